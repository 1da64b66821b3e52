// Package amd64 defines x86-64, and the 32-bit x86 that an x86-64 host runs too.
//
// The two ABIs are there on every host. What needs a thread's registers or this processor is
// in the files that end in _amd64. Package decode/x86 does the decoding.
package amd64

import (
	"debug/elf"
	"fmt"
	"strconv"
	"strings"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/decode/x86"
)

// PageSize is arch.PageSize as a constant, for code that runs only on x86.
const PageSize = 4096

// The System V psABIs.
var (
	ABI64 = complete(floatNumbers{xmm0: 17, st0: 33, vectors: 16}, &arch.ABI{
		InstructionSet: instructionSet{x86.Mode64}, Machine: elf.EM_X86_64, WordSize: 8,
		Names: strings.Fields("rax rdx rcx rbx rsi rdi rbp rsp r8 r9 r10 r11 r12 r13 r14 r15 rip"), SP: 7, FP: 6, PC: 16,
		Arguments: []int{5, 4, 1, 2, 8, 9}, FloatArguments: []int{17, 18, 19, 20, 21, 22, 23, 24},
		RedZone: 128, Results: [2]int{0, 1}, MaxStructResult: 16,
		SymbolSlots: []uint32{uint32(elf.R_X86_64_JMP_SLOT), uint32(elf.R_X86_64_GLOB_DAT)}, IRelative: uint32(elf.R_X86_64_IRELATIVE),
	})
	ABI32 = complete(floatNumbers{xmm0: 21, st0: 11, vectors: 8}, &arch.ABI{
		InstructionSet: instructionSet{x86.Mode32}, Machine: elf.EM_386, WordSize: 4,
		Names: strings.Fields("eax ecx edx ebx esp ebp esi edi eip"), SP: 4, FP: 5, PC: 8,
		Results: [2]int{0, 2}, MaxStructResult: -1,
		SymbolSlots: []uint32{uint32(elf.R_386_JMP_SLOT), uint32(elf.R_386_GLOB_DAT)}, IRelative: uint32(elf.R_386_IRELATIVE),
	})
)

// floatNumbers says where DWARF's runs of SSE and x87 registers start.
type floatNumbers struct{ xmm0, st0, vectors int }

// Where those registers lie in a set of ExtraRegisters.
const stOffset, xmmOffset = 32, 160

// complete adds what the two ABIs share.
func complete(floats floatNumbers, abi *arch.ABI) *arch.ABI {
	abi.MaxLen, abi.FlagsName, abi.FloatName, abi.Vector = x86.MaxLen, "eflags", "xmm0", floats.vector
	abi.Aliases = map[string]arch.Alias{}
	for n, full := range abi.Names {
		for i, name := range partNames(full) {
			if size := 8 >> i; size < abi.WordSize {
				abi.Aliases[name] = arch.Alias{Register: n, Size: size}
			}
		}
	}
	for n := range floats.vectors {
		abi.Aliases[fmt.Sprint("xmm", n)] = arch.Alias{Register: floats.xmm0 + n, Size: 8, Float: true}
	}
	abi.FloatResult = func(size int) int {
		if abi.WordSize == 4 || size > 8 {
			return floats.st0
		}
		return floats.xmm0
	}
	abi.TLSDirection, abi.DTVWord = -1, 1
	abi.ThreadLocals = func(p *elf.Prog) int64 { return -int64(p.Memsz + -(p.Vaddr+p.Memsz)%max(p.Align, 1)) }
	return abi
}

// partNames lists a general register's names for 8, 4, 2 and 1 bytes.
func partNames(full string) [4]string {
	base := full[1:]
	if _, err := strconv.Atoi(base); err == nil {
		return [4]string{full, full + "d", full + "w", full + "b"}
	}
	return [4]string{"r" + base, "e" + base, base, strings.TrimSuffix(base, "x") + "l"}
}

func (f floatNumbers) vector(state arch.ExtraRegisters, n int) (value []byte, extended bool) {
	const slot = 16
	switch st, xmm := n-f.st0, n-f.xmm0; {
	case 0 <= st && st < 8:
		return state[stOffset+slot*st:][:slot], true
	case 0 <= xmm && xmm < f.vectors:
		return state[xmmOffset+slot*xmm:][:slot], false
	}
	return nil, false
}
