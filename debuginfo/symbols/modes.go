package symbols

import (
	"debug/elf"
	"io"
	"iter"
	"regexp"
	"slices"
	"sort"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/decode/a32"
	"github.com/backstep-dev/backstep/decode/prologue"
)

// ARM's code sections mix ARM instructions, Thumb instructions and data. A breakpoint of the
// wrong kind corrupts the program, so this file says which is where, and whether that is certain.

// mappingSymbol matches those that mark where each kind begins. Stripping removes them.
var mappingSymbol = regexp.MustCompile(`^\$[atdx](\.|$)`)

type region struct {
	start arch.Addr
	kind  byte // a mapping symbol's letter
}

// kindAt returns the letter of the mapping symbol that covers an address, or 0.
func (st *symbolTable) kindAt(addr arch.Addr) byte {
	st.symbols()
	if i := sort.Search(len(st.regions), func(i int) bool { return st.regions[i].start > addr }); i > 0 {
		return st.regions[i-1].kind
	}
	return 0
}

// addRegion leaves out the symbols of sections that are not loaded, whose values are offsets.
func (st *symbolTable) addRegion(s elf.Symbol, sections []*elf.Section) {
	if int(s.Section) < len(sections) && sections[s.Section].Flags&(elf.SHF_ALLOC|elf.SHF_TLS) == elf.SHF_ALLOC {
		st.regions = append(st.regions, region{arch.Addr(s.Value), s.Name[1]})
	}
}

// NoteCode takes a code address, such as a function pointer's value, and returns the plain one. IsThumb then knows of it.
func (f *File) NoteCode(addr arch.Addr) arch.Addr {
	plain := addr &^ f.ABI.ModeBit
	if f.ABI.ModeBit != 0 {
		f.noted[plain] = addr != plain
	}
	return plain
}

// IsThumb reports whether the instruction at an address is Thumb. Without any symbol, it goes by the look of the code.
func (f *File) IsThumb(addr arch.Addr) (thumb, certain bool) {
	if f.ABI.ModeBit == 0 {
		return false, true
	}
	if kind := f.kindAt(addr); kind == 'a' || kind == 't' {
		return kind == 't', true
	}
	if function := f.FunctionAt(addr); function != nil && (function.Len() > 0 || function.Start == addr) {
		return function.thumb, true
	}
	if thumb, ok := f.noted[addr]; ok {
		return thumb, true
	}
	if addr%4 != 0 {
		return true, true
	}
	return f.looksThumb(addr)
}

// looksThumb counts the words nearby whose top four bits say "always": about nine in ten of ARM code, and one in ten of Thumb code.
func (f *File) looksThumb(addr arch.Addr) (thumb, certain bool) {
	const words, armSupervisorCall = 16, 0xef00_0000
	if arch.Word(f.Code(arch.Span(addr-4, 4))) == armSupervisorCall {
		return false, true
	}
	_, code := f.Around(addr, 4*words/2)
	always := 0
	for word := range slices.Chunk(code, 4) {
		if word[len(word)-1]>>4 == 0xe {
			always++
		}
	}
	return always < words/2, always >= words*3/4
}

// CodeAddress returns an instruction's address with the ABI's ModeBit.
func (f *File) CodeAddress(addr arch.Addr) arch.Addr {
	if thumb, _ := f.IsThumb(addr); thumb {
		return addr | f.ABI.ModeBit
	}
	return addr
}

// IsInstruction returns a test of whether an instruction, and not data, is at each address of the function around addr.
// In a stripped function, only what can be reached from its start passes.
func (f *File) IsInstruction(addr arch.Addr) func(arch.Addr) bool {
	start := f.FunctionStart(addr)
	if f.ABI.ModeBit == 0 || f.kindAt(addr) != 0 || start == 0 {
		return func(addr arch.Addr) bool { return f.kindAt(addr) != 'd' }
	}
	first, code := f.Around(start, prologue.Reach)
	reaches := (&prologue.Code{Addr: uint32(first), Bytes: code}).Reachable(uint32(f.CodeAddress(start)))
	return func(addr arch.Addr) bool { return reaches(uint32(addr)) }
}

// Instructions decodes the code in r, up to any that is invalid. It passes over data.
// Addresses are plain, and a return that has a condition counts as an indirect jump.
func (f *File) Instructions(r arch.Range) iter.Seq2[arch.Addr, arch.Instruction] {
	return func(yield func(arch.Addr, arch.Instruction) bool) {
		code, isCode := f.Code(arch.Span(r.Start, r.Len()+uint64(f.ABI.MaxLen))), f.IsInstruction(r.Start)
		mode, governed := f.CodeAddress(r.Start)-r.Start, 0
		for addr := r.Start; addr < r.End && uint64(addr-r.Start) < uint64(len(code)); {
			if !isCode(addr) {
				addr += 2
				continue
			}
			rest := code[addr-r.Start:]
			inst, err := f.ABI.Decode(rest, addr|mode)
			if f.ABI.ModeBit != 0 {
				details, _ := a32.Decode(rest, addr|mode) // err has any failure
				if inst.Flow == arch.Return && (details.Conditional || governed > 0) {
					inst.Flow = arch.IndirectJump
				}
				governed, inst.Target = max(governed-1, details.Governs), inst.Target&^f.ABI.ModeBit
			}
			if err != nil || !yield(addr, inst) {
				return
			}
			addr += arch.Addr(inst.Len)
		}
	}
}

// InAtomicSequence reports whether an instruction lies between an exclusive load and its store, or is one of them.
func (f *File) InAtomicSequence(addr arch.Addr) bool {
	return f.ABI.PlanSequence(f.CodeAddress(addr), codeMemory{f.segments}).Through.Contains(addr)
}

// codeMemory reads a file's code as if it were loaded where it was linked.
type codeMemory struct{ *segments }

func (m codeMemory) Read(addr arch.Addr, buffer []byte) error {
	if copy(buffer, m.Code(arch.Span(addr, uint64(len(buffer))))) < len(buffer) {
		return io.ErrUnexpectedEOF
	}
	return nil
}
