package symbols

import (
	"cmp"
	"debug/elf"
	"slices"

	"github.com/backstep-dev/backstep/arch"
)

// linkage is how a file calls the functions that the loader binds.
type linkage struct {
	elf   *elf.File
	abi   *arch.ABI
	code  *segments
	table *symbolTable
}

// PLTStubs returns the entries of the file's procedure linkage tables, named as in "puts@plt".
// Code that belongs to no one function, such as the call of the lazy resolver, has its section's name.
func (l *linkage) PLTStubs() (stubs []Symbol) {
	defer survive()
	slots := l.slotNames()
	for _, name := range []string{".plt", ".plt.sec", ".plt.got", ".iplt"} {
		if s := l.elf.Section(name); s != nil {
			stubs = append(stubs, l.stubsIn(s, slots)...)
		}
	}
	return stubs
}

func (l *linkage) stubsIn(s *elf.Section, slots map[arch.Addr]string) []Symbol {
	code := section(l.elf, s.Name)
	whole := arch.Span(arch.Addr(s.Addr), uint64(len(code)))
	got := cmp.Or(l.elf.Section(".got.plt"), l.elf.Section(".got"), &elf.Section{})
	stubs := []Symbol{{Name: s.Name, Range: whole, Type: elf.STT_FUNC}}
	for start, slot := range l.abi.Stubs(code, whole.Start, arch.Addr(got.Addr)) {
		if name := slots[slot]; name != "" {
			stubs[len(stubs)-1].End = start
			stubs = append(stubs, Symbol{Name: Demangle(name) + "@plt", Range: arch.Range{Start: start, End: whole.End}, Type: elf.STT_FUNC})
		}
	}
	return slices.DeleteFunc(stubs, func(stub Symbol) bool { return stub.Len() == 0 })
}

// Slot is a word of the GOT, and what it holds before the loader has bound it.
type Slot struct{ Addr, Initial arch.Addr }

// Slots returns where the loader stores the function with a name, or the choice of the file's own IFUNC resolver unless that is 0.
func (l *linkage) Slots(name string, resolver arch.Addr) (slots []Slot) {
	defer survive()
	dynamic, _ := l.elf.DynamicSymbols() // a static program has none
	for _, r := range l.slotRelocations() {
		if r.resolver == resolver && resolver != 0 || r.symbol > 0 && r.symbol <= uint64(len(dynamic)) && dynamic[r.symbol-1].Name == name {
			slots = append(slots, Slot{r.slot, l.code.initialWord(r.slot)})
		}
	}
	return slots
}

// slotNames returns the function that each relocated slot is for: a symbol, or else the IFUNC that fills it.
func (l *linkage) slotNames() map[arch.Addr]string {
	names := map[arch.Addr]string{}
	dynamic, _ := l.elf.DynamicSymbols() // a static program has none
	for _, r := range l.slotRelocations() {
		if r.symbol > 0 && r.symbol <= uint64(len(dynamic)) {
			names[r.slot] = dynamic[r.symbol-1].Name
		} else if r.resolver != 0 {
			names[r.slot] = l.table.ifuncName(r.resolver)
		}
	}
	return names
}

// ifuncName returns the name of the IFUNC that a resolver is for, or "".
func (st *symbolTable) ifuncName(resolver arch.Addr) string {
	symbols := st.symbols()
	if i := slices.IndexFunc(symbols, func(s Symbol) bool { return s.Start == resolver && s.Type == elf.STT_GNU_IFUNC }); i >= 0 {
		return symbols[i].Name
	}
	return ""
}

// A slotRelocation fills a slot with a symbol's address, or with what a resolver returns.
type slotRelocation struct {
	slot, resolver arch.Addr
	symbol         uint64
}

func (l *linkage) slotRelocations() (found []slotRelocation) {
	for _, r := range l.relocations(slices.Concat(l.abi.SymbolSlots, []uint32{l.abi.IRelative})...) {
		if r.kind == l.abi.IRelative {
			found = append(found, slotRelocation{slot: r.slot, resolver: r.addend &^ l.abi.ModeBit})
		} else {
			found = append(found, slotRelocation{slot: r.slot, symbol: r.symbol})
		}
	}
	return found
}

// ThreadSlot is where the loader stores how far from the thread pointer an offset in the file's thread-local block is.
type ThreadSlot struct {
	Addr   arch.Addr
	Offset uint64
	// Named says that it is for a symbol, which another file may have overridden, so it tells nothing of other offsets.
	Named bool
}

var threadSlotKinds = map[elf.Machine]uint32{
	elf.EM_X86_64: uint32(elf.R_X86_64_TPOFF64), elf.EM_386: uint32(elf.R_386_TLS_TPOFF),
	elf.EM_AARCH64: uint32(elf.R_AARCH64_TLS_TPREL64), elf.EM_ARM: uint32(elf.R_ARM_TLS_TPOFF32),
}

// ThreadSlots returns those of a library whose block is allocated with each thread, the named ones first.
func (l *linkage) ThreadSlots() (slots []ThreadSlot) {
	defer survive()
	dynamic, _ := l.elf.DynamicSymbols() // then no slot is named
	for _, r := range l.relocations(threadSlotKinds[l.abi.Machine]) {
		if r.symbol == 0 {
			slots = append(slots, ThreadSlot{Addr: r.slot, Offset: uint64(r.addend)})
		} else if symbol := dynamic[r.symbol-1]; symbol.Section != elf.SHN_UNDEF {
			slots = slices.Insert(slots, 0, ThreadSlot{r.slot, symbol.Value + uint64(r.addend), true})
		}
	}
	return slots
}

type relocation struct {
	kind         uint32
	slot, addend arch.Addr
	symbol       uint64
}

// relocations reads those of some kinds, in the 64-bit and 32-bit forms of Rel and Rela, which are all rows of words.
func (l *linkage) relocations(kinds ...uint32) (found []relocation) {
	defer survive()
	word := l.abi.WordSize
	typeBits := map[int]int{4: 8, 8: 32}[word]
	for _, s := range l.elf.Sections {
		words := map[elf.SectionType]int{elf.SHT_REL: 2, elf.SHT_RELA: 3}[s.Type]
		if words == 0 || s.Flags&elf.SHF_ALLOC == 0 {
			continue
		}
		for entry := range slices.Chunk(contents(s), words*word) {
			info := arch.Word(entry[word : 2*word])
			r := relocation{uint32(info & (1<<typeBits - 1)), arch.Addr(arch.Word(entry[:word])), arch.Addr(arch.Word(entry[2*word:])), info >> typeBits}
			if !slices.Contains(kinds, r.kind) {
				continue
			}
			if s.Type == elf.SHT_REL { // the addend is in the slot
				r.addend = l.code.initialWord(r.slot)
			}
			found = append(found, r)
		}
	}
	return found
}
