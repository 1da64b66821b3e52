package ptdump

import (
	"fmt"
	"path"
	"regexp"
	"strings"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/debuginfo/symbols"
)

// A place names an address: by its function, or else by its file.
type place struct {
	name        string
	offset      uint64
	isFunction  bool
	function    arch.Range
	thunk       thunkKind
	kernelEntry bool
}

// A thunkKind says what branch a function stands in for, to keep the processor from predicting it.
type thunkKind uint8

const (
	noThunk thunkKind = iota
	// A jumpThunk passes a call or a jump on: a retpoline, or the trampoline of a static call.
	jumpThunk
	returnThunk
)

// These are the names that gcc, clang and the kernel give.
var (
	jumpThunkName   = regexp.MustCompile(`^(__x86_indirect_\w*thunk|__llvm_(external_)?retpoline_|__SCT__)`)
	returnThunkName = regexp.MustCompile(`^(__x86|its|srso|srso_alias|retbleed|call_depth)_return_thunk$|^srso_(alias_)?safe_ret$|^__x86_return_skl$`)
)

// kernelEntryName matches the assembly through which the kernel is entered. It leaves by way of
// labels that all entries share, such as error_return.
var kernelEntryName = regexp.MustCompile(`^(asm_(exc|sysvec|common|spurious|int80)_|entry_SYS|(irq|spurious)_entries_start|ret_from_fork)`)

func functionPlace(name string, function arch.Range, addr arch.Addr) place {
	at := place{name: name, offset: uint64(addr - function.Start), isFunction: true, function: function}
	at.kernelEntry = addr.InKernel() && kernelEntryName.MatchString(name)
	if jumpThunkName.MatchString(name) {
		at.thunk = jumpThunk
	} else if returnThunkName.MatchString(name) {
		at.thunk = returnThunk
	}
	return at
}

func (p place) String() string {
	if p.offset == 0 && p.isFunction {
		return p.name
	}
	return fmt.Sprintf("%s+%#x", p.name, p.offset)
}

// wholeName is the same for a function and for the part of it that gcc moved out as unlikely.
func (p place) wholeName() string {
	whole, _, _ := strings.Cut(p.name, ".cold")
	return whole
}

// isInside reports whether the place is in the middle of the function that a frame runs in.
func (p place) isInside(f *frame) bool {
	return p.isFunction && p.offset != 0 && p.wholeName() == f.runsIn
}

// knownPlace is place with a cache, and so for one goroutine only.
func (im *image) knownPlace(addr arch.Addr) place {
	at, known := im.places[addr]
	if !known {
		at = im.place(addr)
		im.places[addr] = at
	}
	return at
}

func (im *image) place(addr arch.Addr) place {
	if s := im.files.kernelSymbols.At(addr); s != nil {
		return functionPlace(s.Name, s.Range, addr)
	}
	m, _, _ := im.find(addr)
	if m == nil {
		return place{name: "?", offset: uint64(addr)}
	}
	file := im.files.open(m)
	im.files.mu.Lock() // symbols are read on first use
	defer im.files.mu.Unlock()
	if loaded, ok := file.elf.MappedAt(m.Range, m.Offset); ok {
		if s := file.functionAt(addr - loaded.Bias); s != nil {
			return functionPlace(symbols.Demangle(s.Name), arch.Span(s.Start+loaded.Bias, s.Len()), addr)
		}
	}
	return place{name: path.Base(m.Path), offset: m.Offset + uint64(addr-m.Start)}
}
