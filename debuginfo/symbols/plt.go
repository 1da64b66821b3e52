package symbols

import (
	"debug/elf"
	"slices"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/decode/x86"
)

// PLTStubs returns the entries of an x86 file's procedure linkage tables, named as in "puts@plt".
// Code that belongs to no one function, such as the call of the lazy resolver, has its section's name.
// Linkers lay entries out in many ways, so each is known by the GOT slot that it jumps through.
func (f *File) PLTStubs() (stubs []Symbol) {
	defer survive()
	if f.elf.Machine != elf.EM_X86_64 && f.elf.Machine != elf.EM_386 {
		return nil
	}
	slots := f.slotNames()
	for _, name := range []string{".plt", ".plt.sec", ".plt.got", ".iplt"} {
		if s := f.elf.Section(name); s != nil {
			stubs = append(stubs, f.stubsIn(s, slots)...)
		}
	}
	return stubs
}

func (f *File) stubsIn(s *elf.Section, slots map[arch.Addr]string) []Symbol {
	padding := []x86.Opcode{0x00, 0x90, 0x11f, 0xcc} // zeros, nop, the long nop, int3
	mode := x86.Mode64
	if f.elf.Machine == elf.EM_386 {
		mode = x86.Mode32
	}
	code := section(f.elf, s.Name)
	whole := arch.Span(arch.Addr(s.Addr), uint64(len(code)))
	stubs := []Symbol{{Name: s.Name, Range: whole, Type: elf.STT_FUNC}}
	start := whole.Start // of the first instruction since the last jump and its padding
	for pc := whole.Start; pc < whole.End; {
		inst, err := x86.Decode(code[pc-whole.Start:], mode)
		if err != nil {
			break
		}
		next := pc + arch.Addr(inst.Len)
		if name := slots[f.slotOf(&inst, next)]; inst.Flow == x86.IndirectJump && name != "" {
			stubs[len(stubs)-1].End = start
			stubs = append(stubs, Symbol{Name: Demangle(name) + "@plt", Range: arch.Range{Start: start, End: whole.End}, Type: elf.STT_FUNC})
		}
		isPadding := pc == start && slices.Contains(padding, inst.Opcode)
		if isPadding || inst.Flow == x86.Jump || inst.Flow == x86.IndirectJump {
			start = next
		}
		pc = next
	}
	return slices.DeleteFunc(stubs, func(stub Symbol) bool { return stub.Len() == 0 })
}

// slotOf returns the address of a stub's memory operand. next is the address after the instruction.
func (f *File) slotOf(inst *x86.Inst, next arch.Addr) arch.Addr {
	switch inst.Base {
	case x86.RIP:
		return next + arch.Addr(inst.Disp)
	case x86.RBX: // position-independent i386 code keeps the GOT there
		for _, name := range []string{".got.plt", ".got"} {
			if got := f.elf.Section(name); got != nil {
				return arch.Addr(got.Addr) + arch.Addr(inst.Disp)
			}
		}
	}
	return arch.Addr(uint32(inst.Disp))
}

// slotNames returns the function that each relocated slot is for: a symbol, or else the IFUNC that fills it.
func (f *File) slotNames() map[arch.Addr]string {
	names := map[arch.Addr]string{}
	dynamic, _ := f.elf.DynamicSymbols() // a static program has none
	for _, s := range f.elf.Sections {
		for _, r := range f.relocations(s) {
			if r.symbol > 0 && r.symbol <= uint64(len(dynamic)) {
				names[r.slot] = dynamic[r.symbol-1].Name
			} else if r.resolver != 0 {
				names[r.slot] = f.ifuncName(r.resolver)
			}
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

// relocations returns those of a section that can be for a stub.
func (f *File) relocations(s *elf.Section) (found []slotRelocation) {
	const rel32Size, rela64Size = 8, 24
	switch {
	case s.Flags&elf.SHF_ALLOC == 0:
	case s.Type == elf.SHT_RELA && f.elf.Machine == elf.EM_X86_64:
		for entry := range slices.Chunk(section(f.elf, s.Name), rela64Size) {
			slot, info := arch.Addr(arch.Word(entry)), arch.Word(entry[8:])
			switch elf.R_X86_64(elf.R_TYPE64(info)) {
			case elf.R_X86_64_JMP_SLOT, elf.R_X86_64_GLOB_DAT:
				found = append(found, slotRelocation{slot: slot, symbol: uint64(elf.R_SYM64(info))})
			case elf.R_X86_64_IRELATIVE:
				found = append(found, slotRelocation{slot: slot, resolver: arch.Addr(arch.Word(entry[16:]))})
			}
		}
	case s.Type == elf.SHT_REL && f.elf.Machine == elf.EM_386:
		for entry := range slices.Chunk(section(f.elf, s.Name), rel32Size) {
			slot, info := arch.Addr(arch.Word(entry[:4])), uint32(arch.Word(entry[4:]))
			switch elf.R_386(elf.R_TYPE32(info)) {
			case elf.R_386_JMP_SLOT, elf.R_386_GLOB_DAT:
				found = append(found, slotRelocation{slot: slot, symbol: uint64(elf.R_SYM32(info))})
			case elf.R_386_IRELATIVE: // the addend is in the slot
				found = append(found, slotRelocation{slot: slot, resolver: f.initialWord32(slot)})
			}
		}
	}
	return found
}

func (f *File) initialWord32(addr arch.Addr) arch.Addr {
	var word [4]byte
	for _, p := range f.elf.Progs {
		if offset := uint64(addr) - p.Vaddr; p.Type == elf.PT_LOAD && offset < p.Filesz {
			_, _ = p.ReadAt(word[:], int64(offset)) // zero names no function
		}
	}
	return arch.Addr(arch.Word(word[:]))
}
