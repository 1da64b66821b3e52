package arm

import (
	"slices"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/decode/a32"
)

// The instructions that Linux takes for breakpoints. One in an IT block may be skipped, so it must be as long as what it covers.
var (
	armTrap, narrowTrap, wideTrap = []byte{0xf0, 0x01, 0xf0, 0xe7}, []byte{0x01, 0xde}, []byte{0xf0, 0xf7, 0x00, 0xa0}
)

// TrapFor returns the breakpoint that is to cover the instruction which begins with the two bytes of code.
func TrapFor(code []byte, pc arch.Addr) []byte {
	switch {
	case pc&a32.Thumb == 0:
		return armTrap
	case a32.Len(code, pc) == 2:
		return narrowTrap
	}
	return wideTrap
}

// helperPage has the kernel's helpers for old processors. It takes no trap, and they return to lr.
const helperPage = 0xffff0000

func fetch(pc arch.Addr, memory arch.Memory) (a32.Inst, error) {
	code := make([]byte, a32.MaxLen)
	if err := memory.Read(pc&^a32.Thumb, code[:2]); err != nil {
		return a32.Inst{}, err
	}
	_ = memory.Read(pc&^a32.Thumb+2, code[2:a32.Len(code, pc)]) // then the thread faults
	return a32.Decode(code, pc)
}

// Successors returns the code addresses of which a thread reaches one by its next instruction.
func Successors(state *a32.State, memory arch.Memory) []arch.Addr {
	pc := state.CodePC()
	inst, err := fetch(pc, memory)
	if pc >= helperPage || err != nil {
		return []arch.Addr{arch.Addr(state.R[a32.LR])}
	}
	if after, done := state.Execute(&inst, memory); done && inst.Flow != arch.Next {
		if after.R[a32.PC] >= helperPage {
			return Successors(&after, memory)
		}
		return []arch.Addr{after.CodePC()}
	}
	// The instruction may change the flags, so any that follow in an IT block may be skipped, and their traps too.
	successors := []arch.Addr{pc + arch.Addr(inst.Len)}
	for range max(inst.Governs, state.Governed()-1) {
		last := successors[len(successors)-1]
		inst, _ = fetch(last, memory) // or the thread faults there
		successors = append(successors, last+arch.Addr(inst.Len))
	}
	return successors
}

// RangeExits is that of arch.Stepper, for a pc that is outside any IT block.
func RangeExits(code []byte, span arch.Range, pc arch.Addr) (outside, inside []arch.Addr) {
	return arch.WalkRange(span, a32.Thumb, pc, func(at arch.Addr) (successors []arch.Addr) {
		rest := code[min(uint64(at&^a32.Thumb-span.Start), uint64(len(code))):]
		inst, err := a32.Decode(rest, at)
		if err != nil {
			return nil
		}
		if inst.Conditional && inst.Flow == arch.Call {
			return []arch.Addr{inst.Target, at + arch.Addr(inst.Len)}
		}
		if inst.Governs == 0 {
			return inst.Successors(at)
		}
		// An IT block runs as a whole, if it lies in the range and has no transfer whose end is unknown.
		for range inst.Governs {
			at, rest = at+arch.Addr(inst.Len), rest[inst.Len:]
			inst, err = a32.Decode(rest, at)
			if err != nil || !span.Contains(at&^a32.Thumb) || inst.Flow > arch.Call {
				return nil
			}
		}
		return slices.Compact(append(inst.Successors(at), at+arch.Addr(inst.Len)))
	})
}
