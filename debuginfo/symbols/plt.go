package symbols

import (
	"cmp"
	"debug/elf"
	"slices"

	"github.com/backstep-dev/backstep/arch"
)

// PLTStubs returns the entries of the file's procedure linkage tables, named as in "puts@plt".
// Code that belongs to no one function, such as the call of the lazy resolver, has its section's name.
func (f *File) PLTStubs() (stubs []Symbol) {
	defer survive()
	slots := f.slotNames()
	for _, name := range []string{".plt", ".plt.sec", ".plt.got", ".iplt"} {
		if s := f.elf.Section(name); s != nil {
			stubs = append(stubs, f.stubsIn(s, slots)...)
		}
	}
	return stubs
}

func (f *File) stubsIn(s *elf.Section, slots map[arch.Addr]string) []Symbol {
	code := section(f.elf, s.Name)
	whole := arch.Span(arch.Addr(s.Addr), uint64(len(code)))
	got := cmp.Or(f.elf.Section(".got.plt"), f.elf.Section(".got"), &elf.Section{})
	stubs := []Symbol{{Name: s.Name, Range: whole, Type: elf.STT_FUNC}}
	for start, slot := range f.ABI.Stubs(code, whole.Start, arch.Addr(got.Addr)) {
		if name := slots[slot]; name != "" {
			stubs[len(stubs)-1].End = start
			stubs = append(stubs, Symbol{Name: Demangle(name) + "@plt", Range: arch.Range{Start: start, End: whole.End}, Type: elf.STT_FUNC})
		}
	}
	return slices.DeleteFunc(stubs, func(stub Symbol) bool { return stub.Len() == 0 })
}

// IndirectSlot returns where the loader stores the choice of an IFUNC resolver, if the file has such a slot.
func (f *File) IndirectSlot(resolver arch.Addr) (arch.Addr, bool) {
	for _, r := range f.slotRelocations() {
		if r.resolver == resolver {
			return r.slot, true
		}
	}
	return 0, false
}

// slotNames returns the function that each relocated slot is for: a symbol, or else the IFUNC that fills it.
func (f *File) slotNames() map[arch.Addr]string {
	names := map[arch.Addr]string{}
	dynamic, _ := f.elf.DynamicSymbols() // a static program has none
	for _, r := range f.slotRelocations() {
		if r.symbol > 0 && r.symbol <= uint64(len(dynamic)) {
			names[r.slot] = dynamic[r.symbol-1].Name
		} else if r.resolver != 0 {
			names[r.slot] = f.ifuncName(r.resolver)
		}
	}
	return names
}

// ifuncName returns the name of the IFUNC that a resolver is for, or "".
func (f *File) ifuncName(resolver arch.Addr) string {
	symbols := f.symbols()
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

// slotRelocations reads the 64-bit and 32-bit forms of Rel and Rela, which are all rows of words.
func (f *File) slotRelocations() (found []slotRelocation) {
	defer survive()
	word := f.ABI.WordSize
	typeBits := map[int]int{4: 8, 8: 32}[word]
	for _, s := range f.elf.Sections {
		words := map[elf.SectionType]int{elf.SHT_REL: 2, elf.SHT_RELA: 3}[s.Type]
		if words == 0 || s.Flags&elf.SHF_ALLOC == 0 {
			continue
		}
		for entry := range slices.Chunk(section(f.elf, s.Name), words*word) {
			slot, info, addend := arch.Addr(arch.Word(entry[:word])), arch.Word(entry[word:2*word]), entry[2*word:]
			switch kind := uint32(info & (1<<typeBits - 1)); {
			case slices.Contains(f.ABI.SymbolSlots, kind):
				found = append(found, slotRelocation{slot: slot, symbol: info >> typeBits})
			case kind == f.ABI.IRelative && s.Type == elf.SHT_RELA:
				found = append(found, slotRelocation{slot: slot, resolver: arch.Addr(arch.Word(addend))})
			case kind == f.ABI.IRelative: // the addend is in the slot
				found = append(found, slotRelocation{slot: slot, resolver: f.initialWord(slot)})
			}
		}
	}
	return found
}

func (f *File) initialWord(addr arch.Addr) arch.Addr {
	word := make([]byte, f.ABI.WordSize)
	for _, p := range f.elf.Progs {
		if offset := uint64(addr) - p.Vaddr; p.Type == elf.PT_LOAD && offset < p.Filesz {
			_, _ = p.ReadAt(word, int64(offset)) // zero names no function
		}
	}
	return arch.Addr(arch.Word(word))
}
