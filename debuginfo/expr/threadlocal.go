package expr

import (
	"errors"
	"sync"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/debuginfo/symbols"
	"github.com/backstep-dev/backstep/debuginfo/threadlocal"
)

// threadLocals finds one image's thread-local variables.
type threadLocals struct {
	space *symbols.Space
	image symbols.Image
	// What a library's code itself uses is the cheapest way to its block, and needs nothing of glibc's.
	slots   func() []symbols.ThreadSlot
	symbols func() map[string]arch.Addr
	linkMap arch.Addr
}

const loaderDebug = "_r_debug"

func newThreadLocals(space *symbols.Space, image symbols.Image) *threadLocals {
	t := &threadLocals{space: space, image: image, slots: sync.OnceValue(image.ThreadSlots)}
	t.symbols = sync.OnceValue(t.findSymbols)
	return t
}

func (t *threadLocals) findSymbols() map[string]arch.Addr {
	found := map[string]arch.Addr{}
	for _, image := range t.space.Images {
		for _, name := range append([]string{loaderDebug}, threadlocal.Symbols...) {
			if symbol := image.Symbol(name); symbol != nil {
				found[name] = symbol.Start + image.Bias
			}
		}
	}
	return found
}

// address returns that of an offset in the block.
func (t *threadLocals) address(m *machine, offset uint64) (uint64, error) {
	threadPointer := m.thread.Registers().ThreadPointer()
	if t.image == t.space.Images[0] {
		return uint64(threadPointer) + uint64(t.image.ThreadLocals()) + offset, nil
	}
	for _, slot := range t.slots() {
		if slot.Offset == offset || !slot.Named {
			distance, err := m.integerOf(&symbols.Type{Size: m.ABI.WordSize, Signed: true}, value{inMemory: true, bits: uint64(slot.Addr + t.image.Bias)})
			if err == nil && distance.Bits == 0 {
				err = errors.New("the library has not yet been relocated")
			}
			return uint64(threadPointer) + distance.Bits - slot.Offset + offset, err
		}
	}
	if m.dryRun != nil { // the loader's lists cannot be made up
		t.symbols()
		return uint64(threadPointer) + offset, nil
	}
	finder := threadlocal.Finder{Memory: m.thread, ABI: m.ABI, Symbols: t.symbols()}
	if t.linkMap == 0 {
		var err error
		t.linkMap, err = finder.LinkMap(t.symbols()[loaderDebug], t.image.Dynamic()+t.image.Bias)
		if err != nil {
			return 0, err
		}
	}
	block, err := finder.Block(threadPointer, t.linkMap)
	return uint64(block) + offset, err
}
