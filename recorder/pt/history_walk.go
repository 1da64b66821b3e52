//go:build amd64

package pt

import (
	"cmp"
	"fmt"

	"github.com/backstep-dev/backstep/arch"
	ptcodec "github.com/backstep-dev/backstep/decode/pt"
	"github.com/backstep-dev/backstep/decode/x86"
	"github.com/backstep-dev/backstep/recorder/pt/internal/frames"
)

// pause is what may have happened to a thread between two of its instructions.
type pause uint8

const (
	noPause     pause = iota
	stopped           // only the instruction at its pc may have begun
	memoryPause       // others may have written to memory
	totalPause        // any register may have changed too
)

// boundary is what lies before a thread's next instruction.
type boundary struct {
	pause pause
	// left is the pc at which the thread came to rest, or 0 if that is not known.
	left arch.Addr
	// gap says why instructions are missing here, if they are.
	gap string
}

// walkState is where a walker stands, between two segments.
type walkState struct {
	frames.State
	boundary
	edits   int       // that have been passed
	next    arch.Addr // after the last block
	syscall bool      // the last block ended with one
	running bool
	// interruptedAt is when the thread last left its code other than by a system call.
	interruptedAt uint64
	// entered is when the thread last came back to its code.
	entered uint64
}

// walker takes one thread's frames through its trace.
type walker struct {
	*history
	thread  *thread
	machine frames.Machine
	walkState
}

func (h *history) walkerAt(t *thread, state walkState) *walker {
	return &walker{h, t, frames.Machine{State: state.State, Thread: t.frames}, state}
}

func (w *walker) save() walkState {
	w.State = w.machine.State
	return w.walkState
}

// walk passes on each block of the program's own, for visit to run through the machine.
func (w *walker) walk(s *segment, visit func(b *block, before boundary, tsc uint64)) {
	if s.afterLoss {
		w.gap = "" // a cut packet before it is only a sign of the loss
		w.lose("the trace's buffer was full")
	}
	if s.resumesAt != 0 {
		w.passInterrupt(s.resumesAt, visit)
	}
	for step := range w.decode(s) {
		if pc, ok := resumption(step); ok && !w.running {
			w.passInterrupt(pc, visit)
		}
		switch b := step.Block; {
		case b == nil:
			w.event(step.Event)
		case b.Start.InKernel():
			if w.running {
				w.suspend(w.next, w.syscall)
			}
		default:
			if !w.running {
				w.resume(b.Start, step.TSC)
			}
			w.machine.Arrive(b.Start)
			visit(w.blocks.block(step), w.boundary, step.TSC)
			w.boundary, w.next, w.syscall = boundary{}, b.End, b.Flow == x86.Syscall || b.Flow == x86.Interrupt
		}
	}
}

// resumption returns where in the program a step has the thread run.
func resumption(step ptcodec.Step) (arch.Addr, bool) {
	if step.Block != nil {
		return step.Block.Start, !step.Block.Start.InKernel()
	}
	return step.Event.To, step.Event.Kind == ptcodec.Enabled
}

// passInterrupt is for a thread that comes back to its code at pc. The packets show `int N` as an
// interrupt before that instruction, so that it ran shows only in the thread's going on after it.
func (w *walker) passInterrupt(pc arch.Addr, visit func(b *block, before boundary, tsc uint64)) {
	b := w.blocks.interrupt(w.machine.Suspended(), pc)
	if b == nil {
		return
	}
	if w.pause < totalPause { // or else a signal handler has run since, and there is no place left for it
		visit(b, w.boundary, w.interruptedAt)
		w.boundary = boundary{pause: stopped, left: pc}
	}
	w.machine.Suspend(pc, false)
}

func (w *walker) event(e *ptcodec.Event) {
	if e.HasAt && w.running && (e.Kind == ptcodec.Interrupted || e.Kind == ptcodec.Diverted || e.Kind == ptcodec.Gap) {
		w.machine.Arrive(e.At)
	}
	switch {
	case e.Kind == ptcodec.Gap:
		w.lose(e.Err.Error())
	case e.Kind == ptcodec.Overflow:
		w.lose("the processor dropped packets")
	case e.Kind == ptcodec.Enabled && !e.To.InKernel():
		w.resume(e.To, e.TSC)
	case !w.running:
	case e.Kind == ptcodec.Disabled && w.syscall:
		w.suspend(w.next, true)
	case e.Kind == ptcodec.Disabled:
		w.lose(fmt.Sprintf("the code that ran after %v was not traced", w.next))
	case e.Kind == ptcodec.Interrupted, e.Kind == ptcodec.Diverted && e.To.InKernel():
		w.suspend(e.At, false)
		w.interruptedAt = e.TSC
	case e.Kind == ptcodec.Diverted && w.snapshot.Software: // over a function of the vDSO
		w.machine.Clobber()
		w.pause = totalPause
	case e.Kind == ptcodec.Diverted: // an aborted transaction takes back what its instructions did
		w.machine.Lose()
		w.pause = totalPause
	}
}

func (w *walker) lose(why string) {
	w.machine.Lose()
	w.pause, w.left, w.running = totalPause, 0, false
	if w.gap == "" {
		w.gap = why
	}
}

func (w *walker) suspend(pc arch.Addr, bySyscall bool) {
	w.machine.Suspend(pc, bySyscall)
	if w.pause < totalPause {
		w.left = pc
	}
	w.pause, w.running = max(w.pause, stopped), false
	if w.machine.Suspended() != pc {
		w.pause = totalPause
	}
}

func (w *walker) resume(pc arch.Addr, tsc uint64) {
	if w.entered == 0 && w.gap == "" && len(w.snapshot.FilterFiles) == 0 { // it has stood still since the history began
		if first := w.thread.first; first != nil {
			w.machine.Observe(first)
			w.left = first.PC()
		}
		w.machine.Resume(cmp.Or(w.left, pc))
		w.pause = stopped
	}
	for ; w.edits < len(w.notes.edits) && w.notes.edits[w.edits].tsc <= tsc; w.edits++ {
		e := &w.notes.edits[w.edits]
		w.pause = max(w.pause, memoryPause)
		if e.tid != w.thread.tid {
			continue
		}
		w.pause = totalPause
		if w.entered != 0 || w.thread.first != nil { // or else it is older than the trace
			w.machine.Edit(&e.before, &e.after)
		}
	}
	if w.machine.Suspended() != pc || len(w.snapshot.Filters) > 0 {
		w.pause = totalPause
	} else if len(w.threads) > 1 && tsc != atTheEnd {
		w.pause = max(w.pause, memoryPause)
	}
	if w.pause >= memoryPause {
		w.machine.Clobber()
	}
	w.machine.Resume(pc)
	w.running, w.entered, w.next, w.syscall = true, max(tsc, 1), pc, false
}
