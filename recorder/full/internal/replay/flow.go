//go:build amd64

package replay

import (
	"slices"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/decode/x86"
	"github.com/backstep-dev/backstep/linux/clock"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder"
	"github.com/backstep-dev/backstep/recorder/full/internal/codecache"
	"github.com/backstep-dev/backstep/recorder/full/internal/eventlog"
	"github.com/backstep-dev/backstep/recorder/full/internal/space"
)

// Flow hears of a program's control flow, much as a processor's trace would show it.
// Each Enter is followed by Syscall or Interrupt before the next.
type Flow interface {
	// Code says what an executable range holds from now on. It is nil if that can change unseen.
	Code(r arch.Range, path string, offset uint64, code []byte, at clock.TSC)
	// Stack shows a thread's stack where the flow begins.
	Stack(sp arch.Addr, contents []byte)
	// Enter says that a thread runs from pc, no earlier than at.
	Enter(tid ptrace.TID, pc arch.Addr, at clock.TSC)
	Branches([]codecache.Branch)
	// Skip says that a function of the vDSO did its work at once, and stands at a return.
	Skip(from, to arch.Addr, at clock.TSC)
	// Syscall says that the thread entered the kernel by the next syscall instruction.
	Syscall()
	// Interrupt says that the thread stopped before it finished the instruction at pc.
	Interrupt(pc arch.Addr)
	// Proceed is told often how far the replay has got. An error ends that.
	Proceed(recorder.Position) error
	// End shows the threads where the flow ends.
	End(registers map[ptrace.TID]arch.Registers, read func(arch.Addr, []byte) (int, error))
}

// Retrace replays from one position of the history to another, in a session of its own, and tells flow what happens.
func Retrace(source Source, from, to recorder.Position, flow Flow) error {
	if err := prepare(source); err != nil {
		return err
	}
	k := newSeeker(source)
	defer k.dropSession()
	from = later(from, source.History().PartBegin(to))
	return source.File().contain(func() error {
		if err := k.startBefore(from); err != nil {
			return err
		}
		if err := k.runTo(from); err != nil {
			return err
		}
		if err := (&retracing{k.session, flow}).run(to); err != nil {
			return err
		}
		return k.checkHere()
	})
}

// retracing is a session whose translated code lists its branches.
type retracing struct {
	*Session
	flow Flow
}

func (r *retracing) run(goal recorder.Position) error {
	r.showCode(arch.Range{End: ^arch.Addr(0)})
	r.showStacks()
	r.flow.Enter(r.Current, r.Guest.Regs.PC(), r.TSC)
	r.executed = r.showStep
	for r.Position().Before(goal) {
		r.source.File().feedWatchdog()
		event, err := r.due()
		if event != nil {
			err = r.checking(goal, func(recorder.Position) error { return r.passEvent(event) })
		} else if err == nil {
			err = r.passCode(goal)
		}
		if err == nil {
			err = r.flow.Proceed(r.Position())
		}
		if err != nil {
			return err
		}
	}
	r.flow.Interrupt(r.Guest.Regs.PC())
	registers := map[ptrace.TID]arch.Registers{}
	for _, tid := range r.ThreadIDs() {
		registers[tid], _ = r.ThreadRegisters(tid) // it exists
	}
	r.flow.End(registers, r.readMemory)
	return nil
}

func (r *retracing) showStacks() {
	const most = 2 << 20 // a coroutine's stack may lie in a large heap
	for _, tid := range r.ThreadIDs() {
		regs, _ := r.ThreadRegisters(tid) // it exists
		if m, mapped := r.Space.At(regs.SP()); mapped {
			stack := make([]byte, min(m.End-regs.SP(), most))
			n, _ := r.readMemory(regs.SP(), stack) // what is missing vouches for no frame
			r.flow.Stack(regs.SP(), stack[:n])
		}
	}
}

func (r *retracing) passCode(goal recorder.Position) error {
	cursor := r.Cursor
	if err := r.Cache.Branches.Start(); err != nil {
		return err
	}
	_, err := r.move(goal, nil)
	branches := r.Cache.Branches.Take()
	for len(branches) > 0 {
		n := slices.IndexFunc(branches, func(b codecache.Branch) bool { return b.Flow == x86.Next })
		if n < 0 {
			r.flow.Branches(branches)
			break
		}
		r.flow.Branches(branches[:n])
		event, err := EventAt(r.source, cursor)
		if err != nil {
			return err
		}
		r.showCall(event.Header(), branches[n].Next)
		branches, cursor = branches[n+1:], cursor.After(event)
	}
	return err
}

// showCall shows an event that translated code could replay, after which the thread is at next.
func (r *retracing) showCall(event *eventlog.Header, next arch.Addr) {
	switch event.Kind {
	case eventlog.Syscall:
		r.flow.Syscall()
		r.flow.Enter(r.Current, next, event.TSC)
	case eventlog.VDSOCall:
		r.flow.Skip(event.PC, arch.Addr(event.Extra), event.TSC)
	}
}

// showStep shows an instruction that the stub has run.
func (r *retracing) showStep(inst *codecache.Instruction) {
	branch := codecache.Branch{Next: inst.End(), Target: r.Guest.Regs.PC(), Flow: inst.Flow}
	if inst.Flow == x86.Branch || inst.Flow == x86.Loop {
		branch.Flow, branch.Taken = x86.Branch, branch.Target != branch.Next
	}
	if x86.Branch <= branch.Flow && branch.Flow <= x86.Return {
		r.flow.Branches([]codecache.Branch{branch})
	}
}

func (r *retracing) passEvent(event eventlog.Record) error {
	header, version := event.Header(), r.Space.Code
	var inst codecache.Instruction
	if header.Kind == eventlog.Instruction {
		inst = r.Fetch()
	}
	if _, err := r.applyEvent(event); err != nil {
		return err
	}
	switch {
	case header.Kind == eventlog.Syscall:
		r.flow.Syscall()
	case !header.Kind.Executes() || inst.Flow == x86.Interrupt:
		r.flow.Interrupt(header.PC)
	case header.Kind == eventlog.Instruction:
		r.showStep(&inst)
		return nil
	default:
		r.showCall(header, r.Guest.Regs.PC())
		return nil
	}
	if r.Space.Code != version {
		r.showChangedCode(event)
	}
	r.flow.Enter(r.Current, r.Guest.Regs.PC(), header.TSC)
	return nil
}

func (r *retracing) showChangedCode(event eventlog.Record) {
	for effect := range event.Effects() {
		switch effect.Tag {
		case eventlog.Memory:
			r.showCode(effect.Range())
		case eventlog.Mapping:
			change := eventlog.Value[space.Change](effect.Data)
			r.showCode(change.Range)
			r.showCode(change.To)
		}
	}
}

func (r *retracing) showCode(span arch.Range) {
	for m := range r.Space.Within(span) {
		if !m.Executable() {
			continue
		}
		var path string
		var code []byte
		if m.Has(space.VDSO) {
			path = "[vdso]"
		} else if file := r.source.History().Files.Get(m.File); file != nil {
			path = file.Name
		}
		if r.ReadOnly(m.Range) {
			code = r.ReadSome(m.Range)
		}
		r.flow.Code(m.Range, path, m.Offset, code, r.TSC)
	}
}
