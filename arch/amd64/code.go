package amd64

import (
	"fmt"
	"iter"
	"slices"

	"golang.org/x/arch/x86/x86asm"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/decode/x86"
)

type instructionSet struct{ mode x86.Mode }

var flows = [...]arch.Flow{
	x86.Next: arch.Next, x86.Jump: arch.Jump, x86.Branch: arch.Branch, x86.Loop: arch.Branch, x86.Call: arch.Call,
	x86.IndirectJump: arch.IndirectJump, x86.IndirectCall: arch.IndirectCall, x86.Return: arch.Return,
	x86.Syscall: arch.Syscall, x86.Interrupt: arch.Irregular, x86.Far: arch.Irregular,
}

func (s instructionSet) Decode(code []byte, pc arch.Addr) (arch.Instruction, error) {
	inst, err := x86.Decode(code, s.mode)
	if err != nil {
		return arch.Instruction{}, err
	}
	decoded := arch.Instruction{Len: inst.Len, Flow: flows[inst.Flow], Repeats: inst.Repeats(), PCRelative: inst.RIPRelative()}
	switch {
	case inst.IsSyscall():
		decoded.Flow = arch.Syscall
	case inst.Flow == x86.Call && inst.OperandSize && inst.Rex&x86.RexW == 0: // Intel and AMD differ on what it pushes
		decoded.Flow = arch.Irregular
	case inst.Flow.Direct():
		decoded.Target = inst.Target(pc)
		decoded.Movable = inst.Flow != x86.Call && !inst.OperandSize
	case inst.Flow == x86.Next, inst.Flow == x86.IndirectJump, inst.Flow == x86.Return:
		decoded.Movable = !inst.IsX87() && (!inst.RIPRelative() || !inst.AddressSize)
	}
	return decoded, nil
}

func (s instructionSet) Disassemble(code []byte, pc arch.Addr) string {
	return Disassemble(code, s.mode, pc)
}

var unknownToX86asm = map[string]string{
	"\xf3\x0f\x1e\xfa": "endbr64", "\xf3\x0f\x1e\xfb": "endbr32",
	"\x0f\x01\xca": "clac", "\x0f\x01\xcb": "stac", "\xf3\x0f\x01\xca": "eretu", "\xf2\x0f\x01\xca": "erets",
}

// Disassemble returns the instruction at the start of code in GNU syntax, or else its bytes.
func Disassemble(code []byte, mode x86.Mode, pc arch.Addr) string {
	exact, _ := x86.DecodeFlow(code, mode)
	code = code[:exact.Len]
	if name := unknownToX86asm[string(code)]; name != "" {
		return name
	}
	if exact.Encoding == x86.Legacy {
		inst, err := x86asm.Decode(code, 64>>mode)
		if err == nil && inst.Op != 0 && inst.Len == len(code) {
			return x86asm.GNUSyntax(inst, uint64(pc), nil)
		}
	}
	return fmt.Sprintf("(% x)", code)
}

// FrameSize adds up the pushes and the subtractions from the stack pointer that follow the setting
// of the frame pointer, as far as the first transfer of control.
func (s instructionSet) FrameSize(code []byte, offset int) (size uint64, known bool) {
	const movToRM, movToReg, subFromRM, immediate32, immediate8, push = 0x89, 0x8b, 0x29, 0x81, 0x83, 0x50
	const addDigit, subDigit = 0, 5
	inPrologue := true
	for at := 0; at < len(code); {
		inst, err := x86.Decode(code[at:], s.mode)
		if err != nil {
			break
		}
		onSP := inst.HasModRM && !inst.HasMemory() && inst.RM() == x86.RSP
		lowers := inst.Digit() == subDigit && inst.Imm > 0 || inst.Digit() == addDigit && inst.Imm <= 0
		counts := known && inPrologue && at < offset
		switch op := inst.Opcode; {
		case op == movToRM && inst.ModRM == 0xe5 || op == movToReg && inst.ModRM == 0xec: // mov %rsp,%rbp
			known = at < offset
		case op == subFromRM && onSP:
			return 0, false
		case counts && op&^7 == push:
			size += 8 >> s.mode
		case counts && onSP && (op == immediate32 || op == immediate8) && lowers:
			size += uint64(max(inst.Imm, -inst.Imm))
		case inst.Flow != x86.Next:
			inPrologue = false
		}
		at += inst.Len
	}
	return size, known
}

// Stubs knows each entry by its indirect jump, since linkers lay entries out in many ways.
func (s instructionSet) Stubs(code []byte, pc, got arch.Addr) iter.Seq2[arch.Addr, arch.Addr] {
	padding := []x86.Opcode{0x00, 0x90, 0x11f, x86.OpInt3} // zeros, nop, the long nop
	return func(yield func(start, slot arch.Addr) bool) {
		start := pc // of the first instruction since the last jump and its padding
		for {
			inst, err := x86.Decode(code, s.mode)
			next := pc + arch.Addr(inst.Len)
			if err != nil || inst.Flow == x86.IndirectJump && !yield(start, slotOf(&inst, next, got)) {
				return
			}
			isPadding := pc == start && slices.Contains(padding, inst.Opcode)
			if isPadding || inst.Flow == x86.Jump || inst.Flow == x86.IndirectJump {
				start = next
			}
			pc, code = next, code[inst.Len:]
		}
	}
}

// slotOf returns the address of a stub's memory operand. next is the address after the instruction.
func slotOf(inst *x86.Inst, next, got arch.Addr) arch.Addr {
	switch inst.Base {
	case x86.RIP:
		return next + arch.Addr(inst.Disp)
	case x86.RBX: // position-independent i386 code keeps the GOT there
		return got + arch.Addr(inst.Disp)
	}
	return arch.Addr(uint32(inst.Disp))
}
