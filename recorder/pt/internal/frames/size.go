//go:build amd64

package frames

import (
	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/decode/x86"
	"github.com/backstep-dev/backstep/recorder/pt/internal/effect"
)

// layout is rsp and rbp, as offsets from the stack pointer at a function's entry.
type layout struct {
	sp, fp int64
	framed bool
}

func (l layout) after(moves []Move) layout {
	for _, m := range moves {
		switch {
		case m.kind == save:
			l.sp -= wordSize
		case m.kind == restore:
			l.sp, l.framed = l.sp+wordSize, l.framed && m.reg != effect.RBP
		case m.kind == unframe:
			l.sp = l.fp
		case m.reg == effect.RSP && m.from == effect.RSP:
			l.sp += int64(m.operand)
		case m.reg == effect.RBP:
			l.fp, l.framed = l.sp+int64(m.operand), m.kind == set && m.from == effect.RSP
		}
	}
	return l
}

// FrameSize returns how far rsp is below rbp at an instruction of the function whose code begins
// at entry. It reports false unless every way there gives the same, and the frame never grows by a variable amount.
func FrameSize(code []byte, entry, at arch.Addr) (int64, bool) {
	instructions, moves := map[arch.Addr]*x86.Inst{}, map[arch.Addr][]Move{}
	for pc := entry; pc < entry+arch.Addr(len(code)); {
		inst, err := x86.Decode(code[pc-entry:], x86.Mode64)
		if err != nil {
			return 0, false
		}
		instructions[pc], moves[pc] = &inst, Moves(&inst, pc, effect.Of(&inst, pc))
		for _, m := range moves[pc] {
			if m.reg == effect.RSP && m.kind != unframe && (m.kind != set || m.from != effect.RSP) {
				return 0, false
			}
		}
		pc += arch.Addr(inst.Len)
	}
	layouts := map[arch.Addr]layout{entry: {}}
	for work := []arch.Addr{entry}; len(work) > 0; work = work[1:] {
		pc := work[0]
		inst := instructions[pc]
		if inst == nil {
			continue
		}
		var successors []arch.Addr
		if inst.Flow.Direct() && inst.Flow != x86.Call {
			successors = append(successors, inst.Target(pc))
		}
		if inst.Flow != x86.Jump && inst.Flow != x86.IndirectJump && inst.Flow != x86.Return {
			successors = append(successors, pc+arch.Addr(inst.Len))
		}
		for _, next := range successors {
			now := layouts[pc].after(moves[pc])
			if earlier, seen := layouts[next]; !seen {
				layouts[next], work = now, append(work, next)
			} else if earlier != now {
				return 0, false
			}
		}
	}
	return layouts[at].fp - layouts[at].sp, layouts[at].framed
}

// JumpsAway reports whether the function whose code begins at entry can pass its caller's return
// address on to another: by a tail call, by running off its end, or as a retpoline does.
func JumpsAway(code []byte, entry arch.Addr) bool {
	function, last := arch.Span(entry, uint64(len(code))), x86.Next
	for pc := entry; pc < function.End; {
		inst, err := x86.Decode(code[pc-entry:], x86.Mode64)
		if err != nil || inst.Flow == x86.IndirectJump {
			return true
		}
		switch inside := function.Contains(inst.Target(pc)); {
		case inst.Flow == x86.Call && inside && inst.Target(pc) != entry:
			return true
		case inst.Flow != x86.Call && inst.Flow.Direct() && !inside:
			return true
		}
		pc, last = pc+arch.Addr(inst.Len), inst.Flow
	}
	return last != x86.Return && last != x86.Jump && last != x86.Call
}
