//go:build arm || arm64

package arm

import (
	"encoding/binary"
	"runtime"
	"slices"
	"sync"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/decode/a32"
)

// Arch is a 32-bit thread, under a 32-bit or a 64-bit kernel.
var Arch = &arch.Arch{
	ABI: ABI, Stepper: stepper{}, PlanStep: planStep, Emulate: emulate, Describe: sync.OnceValue(describe),
	Blank: arch.Registers{Narrow: true}, Trap: arch.Trap{Bytes: armTrap, For: TrapFor, Code: 1},
	Syscall: []byte{0x00, 0xdf}, SyscallAlign: 2, WatchesEarly: true, CallsReturnToEntry: true,
}

// kernelSteps is false of a 32-bit build even under a 64-bit kernel, where traps work as well.
const kernelSteps = runtime.GOARCH == "arm64"

func stateOf(regs *arch.Registers) *a32.State {
	state, all := &a32.State{CPSR: uint32(regs.Pstate)}, regs.ByDWARF()
	for n := range state.R {
		state.R[n] = uint32(*all[n])
	}
	return state
}

func planStep(regs *arch.Registers, memory arch.Memory) arch.Plan {
	if plan := ABI.PlanSequence(regs.CodePC(), memory); plan.Successors != nil {
		return plan
	}
	// The hardware would stop at what an IT block skips.
	if inst, _ := fetch(regs.CodePC(), memory); kernelSteps && inst.Governs == 0 && !regs.Conditional() {
		return arch.Plan{}
	}
	return arch.Plan{Successors: Successors(stateOf(regs), memory)}
}

func emulate(code []byte, regs *arch.Registers, memory arch.Memory) bool {
	inst, err := a32.Decode(code, regs.CodePC())
	if err != nil {
		return false
	}
	after, done := stateOf(regs).Execute(&inst, memory)
	if !done {
		return false
	}
	all := regs.ByDWARF()
	for n, value := range after.R {
		*all[n] = uint64(value)
	}
	regs.Pstate = uint64(after.CPSR)
	return true
}

type stepper struct{}

func (stepper) RangeExits(code []byte, span arch.Range, pc arch.Addr) (outside, inside []arch.Addr) {
	return RangeExits(code, span, pc)
}

func (stepper) Accesses(dst []arch.Range, code []byte, regs *arch.Registers) ([]arch.Range, bool) {
	inst, err := a32.Decode(code, regs.CodePC())
	return dst, err == nil && !inst.Memory
}

// EmulateCall leaves that to Emulate.
func (stepper) EmulateCall(arch.Instruction, *arch.Registers, arch.Stack) bool { return false }

func (stepper) ReturnAddress(regs *arch.Registers, _ arch.Memory) (pc, sp arch.Addr, err error) {
	return arch.Addr(regs.X[a32.LR]), regs.SP(), nil
}

// Displace follows the instruction with a load of the pc, which reaches anywhere.
func (stepper) Displace(code []byte, from, to arch.Addr) (arch.Displaced, bool) {
	next, size := from+arch.Addr(len(code)), arch.Addr(len(code))
	jump := []byte{0x04, 0xf0, 0x1f, 0xe5} // ldr pc, [pc, #-4]
	switch {
	case from&a32.Thumb == 0:
	case size == 2:
		jump = []byte{0xdf, 0xf8, 0x04, 0xf0, 0x00, 0xbf} // ldr.w pc, [pc, #4]; nop
	default:
		jump = []byte{0xdf, 0xf8, 0x00, 0xf0} // ldr.w pc, [pc]
	}
	return arch.Displaced{
		Code:   binary.LittleEndian.AppendUint32(slices.Concat(code, jump), uint32(next)),
		Onward: map[arch.Addr]arch.Addr{to + size: next &^ a32.Thumb},
	}, true
}
