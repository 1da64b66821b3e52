// Package arm defines 32-bit ARM with the hard-float ABI, in ARM and Thumb-2 code.
//
// The ABI is there on every host. What needs a thread's registers is built only for ARM hosts.
// Package decode/a32 does the decoding.
package arm

import (
	"debug/elf"
	"encoding/binary"
	"fmt"
	"iter"
	"math/bits"
	"strings"

	"golang.org/x/arch/arm/armasm"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/decode/a32"
)

// DWARF's numbers of s0 and d0.
const s0, d0 = 64, 256

// ABI is the AAPCS, with floating-point arguments in VFP registers.
var ABI = &arch.ABI{
	InstructionSet: instructionSet{}, Machine: elf.EM_ARM, WordSize: 4, MaxLen: a32.MaxLen, ModeBit: a32.Thumb,
	Names: strings.Fields("r0 r1 r2 r3 r4 r5 r6 r7 r8 r9 r10 r11 r12 sp lr pc"), SP: a32.SP, FP: 11, PC: a32.PC,
	FlagsName: "cpsr", FloatName: "d0", Aliases: aliases(),
	Arguments: []int{0, 1, 2, 3}, FloatArguments: []int{d0, d0 + 1, d0 + 2, d0 + 3, d0 + 4, d0 + 5, d0 + 6, d0 + 7},
	Results: [2]int{0, 1}, FloatResult: func(int) int { return d0 }, MaxStructResult: 4, Vector: vector,
	SymbolSlots: []uint32{uint32(elf.R_ARM_JUMP_SLOT), uint32(elf.R_ARM_GLOB_DAT)}, IRelative: uint32(elf.R_ARM_IRELATIVE),
	ThreadLocals: func(p *elf.Prog) int64 { return int64(max(8, p.Align)) }, TLSDirection: 1,
}

func aliases() map[string]arch.Alias {
	names := map[string]arch.Alias{"ip": {Register: 12, Size: 4}}
	for n := range 32 {
		names[fmt.Sprint("s", n)] = arch.Alias{Register: s0 + n, Size: 4, Float: true}
		names[fmt.Sprint("d", n)] = arch.Alias{Register: d0 + n, Size: 8, Float: true}
	}
	return names
}

// vector reads the kernel's user_vfp: d0 to d31, and fpscr.
func vector(state arch.ExtraRegisters, n int) (value []byte, extended bool) {
	switch {
	case s0 <= n && n < s0+32:
		return state[4*(n-s0):][:4], false
	case d0 <= n && n < d0+32:
		return state[8*(n-d0):][:8], false
	}
	return nil, false
}

type instructionSet struct{}

func (instructionSet) Decode(code []byte, pc arch.Addr) (arch.Instruction, error) {
	inst, err := a32.Decode(code, pc)
	return inst.Instruction, err
}

func (instructionSet) Disassemble(code []byte, pc arch.Addr) string {
	if inst, err := armasm.Decode(code, armasm.ModeARM); err == nil && pc&a32.Thumb == 0 {
		return armasm.GNUSyntax(inst)
	}
	inst, _ := a32.Decode(code, pc) // then there are no bytes to show
	return fmt.Sprintf("(% x)", code[:inst.Len])
}

func (instructionSet) FrameSize([]byte, int) (uint64, bool) { return 0, false }

// Stubs knows an entry as additions to the pc in ip, and a load of the pc.
func (instructionSet) Stubs(code []byte, pc, _ arch.Addr) iter.Seq2[arch.Addr, arch.Addr] {
	const addToPC, addToIP, loadPC = 0xe28fc, 0xe28cc, 0xe5bcf
	return func(yield func(start, slot arch.Addr) bool) {
		var start arch.Addr
		var ip uint32
		for ; len(code) >= 4; pc, code = pc+4, code[4:] {
			w := binary.LittleEndian.Uint32(code)
			switch immediate := bits.RotateLeft32(w&0xff, -2*int(w>>8&15)); w >> 12 {
			case addToPC:
				start, ip = pc, uint32(pc)+8+immediate
			case addToIP:
				ip += immediate
			case loadPC:
				if !yield(start, arch.Addr(ip+w&0xfff)) {
					return
				}
			}
		}
	}
}
