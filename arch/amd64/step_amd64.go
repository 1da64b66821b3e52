package amd64

import (
	"encoding/binary"
	"slices"
	"sync"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/decode/x86"
)

// The two kinds of thread that an x86-64 kernel runs: in long mode, and in compatibility mode.
var (
	Long = &arch.Arch{
		ABI: ABI64, Stepper: stepper{x86.Mode64}, Trap: int3, Syscall: []byte{0x0f, 0x05},
		Describe: sync.OnceValue(func() *arch.Description { return long.describe(hostLayout()) }),
	}
	Compat = &arch.Arch{
		ABI: ABI32, Stepper: stepper{x86.Mode32}, Trap: int3, Syscall: []byte{0xcd, 0x80},
		Describe: sync.OnceValue(func() *arch.Description { return compat.describe(hostLayout()) }),
		Blank:    arch.Registers{Cs: arch.CompatCodeSegment},
	}
)

// int3 raises SIGTRAP with SI_KERNEL, and so does `int $3`.
var int3 = arch.Trap{Bytes: []byte{0xcc}, Code: 0x80, Advance: 1, Others: [][]byte{{0xcd, 3}}}

type stepper struct{ mode x86.Mode }

func (s stepper) RangeExits(code []byte, span arch.Range, pc arch.Addr) (outside, inside []arch.Addr) {
	return x86.RangeExits(code, span, pc, s.mode)
}

func (s stepper) Accesses(dst []arch.Range, code []byte, regs *arch.Registers) ([]arch.Range, bool) {
	inst, err := x86.Decode(code, s.mode)
	if err != nil {
		return dst, false
	}
	return inst.Accesses(dst, regs)
}

func (s stepper) wordSize() arch.Addr { return 8 >> s.mode }

func (s stepper) EmulateCall(call arch.Instruction, regs *arch.Registers, stack arch.Stack) bool {
	back := binary.LittleEndian.AppendUint64(nil, regs.Rip+uint64(call.Len))
	sp := regs.SP() - s.wordSize()
	if stack.HasShadowStack() || stack.Store(sp, back[:s.wordSize()]) != nil {
		return false
	}
	regs.Rsp, regs.Rip = uint64(sp), uint64(call.Target)
	return true
}

func (s stepper) ReturnAddress(regs *arch.Registers, memory arch.Memory) (pc, sp arch.Addr, err error) {
	word := make([]byte, s.wordSize())
	err = memory.Read(regs.SP(), word)
	return arch.Addr(arch.Word(word)), regs.SP() + s.wordSize(), err
}

// Displace turns a conditional jump into a short one that skips the jump to the next instruction,
// and lands on a jump to the target.
func (s stepper) Displace(code []byte, from, to arch.Addr) (arch.Displaced, bool) {
	const shortBranch, jump, jumpLen = 0x70, 0xe9, 5
	inst, err := x86.Decode(code, s.mode)
	d, ok := arch.Displaced{Onward: map[arch.Addr]arch.Addr{}}, err == nil
	successors := []arch.Addr{from + arch.Addr(inst.Len), inst.Target(from)}
	switch inst.Flow {
	case x86.Jump:
		successors = successors[1:]
	case x86.Branch:
		d.Code = []byte{shortBranch | inst.Condition(), jumpLen}
	case x86.Loop:
		d.Code = append(slices.Clone(code[:inst.Len-1]), jumpLen)
	default:
		d.Code, successors = slices.Clone(code[:inst.Len]), successors[:1]
		if ok && inst.RIPRelative() {
			ok = putOffset(d.Code[inst.DispOffset():], from+arch.Addr(inst.Disp)-to)
		}
	}
	for _, successor := range successors {
		at := len(d.Code)
		if at > 0 {
			d.Onward[to+arch.Addr(at)] = successor
		}
		d.Code = append(d.Code, jump, 0, 0, 0, 0)
		ok = ok && putOffset(d.Code[at+1:], successor-to-arch.Addr(len(d.Code)))
	}
	return d, ok
}

func putOffset(field []byte, offset arch.Addr) (fits bool) {
	binary.LittleEndian.PutUint32(field, uint32(offset))
	return int64(offset) == int64(int32(offset))
}
