package arm64

import (
	"encoding/binary"
	"slices"
	"sync"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/decode/a64"
)

// Arch is a 64-bit thread.
var Arch = &arch.Arch{
	ABI: ABI, Stepper: stepper{}, Emulate: emulate, Describe: sync.OnceValue(describe),
	PlanStep: func(regs *arch.Registers, memory arch.Memory) arch.Plan { return ABI.PlanSequence(regs.PC(), memory) },
	Trap:     arch.Trap{Bytes: []byte{0x00, 0x00, 0x20, 0xd4}, Code: 1}, // brk #0
	Syscall:  []byte{0x01, 0x00, 0x00, 0xd4}, SyscallAlign: a64.Len, WatchesEarly: true, CallsReturnToEntry: true,
}

func emulate(code []byte, regs *arch.Registers, memory arch.Memory) bool {
	inst, err := a64.Decode(code, regs.PC())
	state := a64.State{X: regs.X, PC: regs.Pc, Status: regs.Pstate}
	if err != nil || !state.Execute(&inst, memory) {
		return false
	}
	regs.X = state.X
	regs.SetCodePC(arch.Addr(state.PC))
	return true
}

type stepper struct{}

func (stepper) RangeExits(code []byte, span arch.Range, pc arch.Addr) (outside, inside []arch.Addr) {
	return arch.WalkRange(span, 0, pc, func(at arch.Addr) []arch.Addr {
		inst, err := a64.Decode(code[min(uint64(at-span.Start), uint64(len(code))):], at)
		if err != nil {
			return nil
		}
		return inst.Successors(at)
	})
}

func (stepper) Accesses(dst []arch.Range, code []byte, regs *arch.Registers) ([]arch.Range, bool) {
	inst, err := a64.Decode(code, regs.PC())
	return dst, err == nil && !inst.Memory
}

// EmulateCall leaves that to Emulate.
func (stepper) EmulateCall(arch.Instruction, *arch.Registers, arch.Stack) bool { return false }

func (stepper) ReturnAddress(regs *arch.Registers, _ arch.Memory) (pc, sp arch.Addr, err error) {
	return arch.Addr(regs.X[a64.LR] &^ regs.CodeMask), regs.SP(), nil
}

func (stepper) Displace(code []byte, from, to arch.Addr) (arch.Displaced, bool) {
	const jump, reach = 0x14000000, 1 << 27
	distance := int64(from - to)
	return arch.Displaced{
		Code:   binary.LittleEndian.AppendUint32(slices.Clone(code), jump|uint32(distance>>2)&(1<<26-1)),
		Onward: map[arch.Addr]arch.Addr{to + a64.Len: from + a64.Len},
	}, -reach <= distance && distance < reach
}
