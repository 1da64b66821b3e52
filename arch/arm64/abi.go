// Package arm64 defines 64-bit ARM.
//
// The ABI is there on every host. What needs a thread's registers or this processor is in the
// files that end in _arm64. Package decode/a64 does the decoding.
package arm64

import (
	"debug/elf"
	"encoding/binary"
	"fmt"
	"iter"

	"golang.org/x/arch/arm64/arm64asm"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/decode/a64"
)

// v0 is DWARF's number of the first vector register.
const v0 = 64

// ABI is the AAPCS64.
var ABI = &arch.ABI{
	InstructionSet: instructionSet{}, Machine: elf.EM_AARCH64, WordSize: 8, MaxLen: a64.Len,
	Names: names(), SP: 31, FP: 29, PC: 32, FlagsName: "cpsr", FloatName: "d0", Aliases: aliases(),
	Arguments: []int{0, 1, 2, 3, 4, 5, 6, 7}, FloatArguments: []int{v0, v0 + 1, v0 + 2, v0 + 3, v0 + 4, v0 + 5, v0 + 6, v0 + 7},
	Results: [2]int{0, 1}, FloatResult: func(int) int { return v0 }, MaxStructResult: 16, Vector: vector,
	SymbolSlots: []uint32{uint32(elf.R_AARCH64_JUMP_SLOT), uint32(elf.R_AARCH64_GLOB_DAT)}, IRelative: uint32(elf.R_AARCH64_IRELATIVE),
	ThreadLocals: func(p *elf.Prog) int64 { return int64(max(16, p.Align)) }, TLSDirection: 1,
}

func names() (all []string) {
	for n := range 31 {
		all = append(all, fmt.Sprint("x", n))
	}
	return append(all, "sp", "pc")
}

func aliases() map[string]arch.Alias {
	all := map[string]arch.Alias{"lr": {Register: a64.LR, Size: 8}}
	for n := range 32 {
		all[fmt.Sprint("s", n)] = arch.Alias{Register: v0 + n, Size: 4, Float: true}
		all[fmt.Sprint("d", n)] = arch.Alias{Register: v0 + n, Size: 8, Float: true}
		if n <= a64.LR {
			all[fmt.Sprint("w", n)] = arch.Alias{Register: n, Size: 4}
		}
	}
	return all
}

func vector(state arch.ExtraRegisters, n int) (value []byte, extended bool) {
	if n < v0 || n >= v0+32 {
		return nil, false
	}
	return state[quadword*(n-v0):][:quadword], false
}

type instructionSet struct{}

func (instructionSet) Decode(code []byte, pc arch.Addr) (arch.Instruction, error) {
	inst, err := a64.Decode(code, pc)
	return inst.Instruction, err
}

func (instructionSet) Disassemble(code []byte, _ arch.Addr) string {
	if inst, err := arm64asm.Decode(code); err == nil {
		return arm64asm.GNUSyntax(inst)
	}
	return fmt.Sprintf("(% x)", code[:min(len(code), a64.Len)])
}

func (instructionSet) FrameSize([]byte, int) (uint64, bool) { return 0, false }

// Stubs knows an entry by its `adrp x16` and `ldr x17, [x16, #offset]`, which may follow a `bti c`.
func (instructionSet) Stubs(code []byte, pc, _ arch.Addr) iter.Seq2[arch.Addr, arch.Addr] {
	const landingPad = 0xd503245f
	word := func(at int) uint32 { return binary.LittleEndian.Uint32(code[at:]) }
	return func(yield func(start, slot arch.Addr) bool) {
		for at := 0; at+2*a64.Len <= len(code); at += a64.Len {
			load, start := word(at+a64.Len), pc+arch.Addr(at)
			if word(at)&0x9f00001f != 0x90000010 || load&0xffc003ff != 0xf9400211 {
				continue
			}
			state := a64.State{PC: uint64(start)}
			page, _ := a64.Decode(code[at:], start) // it is whole
			state.Execute(&page, nil)
			if at > 0 && word(at-a64.Len) == landingPad {
				start -= a64.Len
			}
			if !yield(start, arch.Addr(state.X[16])+8*arch.Addr(load>>10&0xfff)) {
				return
			}
		}
	}
}
