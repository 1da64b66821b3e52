//go:build amd64

package record

import (
	"slices"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/linux/seccomp"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder/full/internal/codecache"
	"github.com/backstep-dev/backstep/recorder/full/internal/cpu"
	"github.com/backstep-dev/backstep/recorder/full/internal/history"
)

// phase is where a task is.
type phase uint8

const (
	stopped      phase = iota // in a ptrace stop, at one of the program's instructions
	translated                // running the program
	inKernel                  // in a call that the stub started
	inSlot                    // in a call that translated code started, while other tasks run
	atVfork                   // stopped at the event, inside the call
	inVfork                   // waiting for its child, and deaf to interrupts
	groupStopped              // at one of the program's instructions, and waiting for SIGCONT
	departed                  // a sharer that has died or execed, and that the history still has
)

// task is a thread of the real process. Its registers are in the history.Machine.
type task struct {
	cpu.Task
	indexEntry
	phase     phase
	listening bool // it waits for SIGCONT: groupStopped, or in the midst of translated code

	// What the client has asked for, and has yet to hear.
	resumed bool
	action  inferior.Action
	stepped int // instructions, since it was resumed
	stops   []inferior.Stop

	// What has been done about the instruction at the pc.
	passed    bool // any breakpoint there has been dealt with
	needsStub bool // translated code cannot run it
	announced bool // the entry to its system call has been reported
	// claimedTrap is the address of an int3 of the program's that has been reported as a breakpoint, or 0.
	claimedTrap arch.Addr

	call  *call
	aside asideCall
	// While it is inSlot: the slot, and the call that it makes there.
	slot codecache.Slot
	open codecache.OpenCall
	// recalled says that the stub has interrupted that call, to take it over.
	recalled bool

	reported    *ptrace.Siginfo // the client decides its fate
	deliver     *ptrace.Siginfo
	clientChose bool            // the client chose deliver, and knows what may come of it
	blockedTrap *ptrace.Siginfo // pending, as far as the program can tell
	throttle    timerThrottle
	spin        spinDetector
	contention  contention

	sharer  *sharing // nil for a thread of the process
	policy  seccomp.Policy
	vectors savedVectors
	rseq    ptrace.Rseq // what the program takes to be registered
}

func (t *task) isStopped() bool { return t.phase == stopped }

// isRunning reports whether an interrupt would stop the task.
func (t *task) isRunning() bool {
	return t.phase == translated || t.phase == inKernel || t.phase == inSlot || t.phase == groupStopped
}

func (t *task) isRunnable() bool { return t.resumed && t.isStopped() }

// hasCallToSettle reports whether the task's call has done something that the log lacks.
func (t *task) hasCallToSettle() bool { return t.call != nil && (t.call.done || t.call.unsettled) }

// hasSignalStop reports whether the client has yet to hear of the reported signal.
func (t *task) hasSignalStop() bool {
	return slices.ContainsFunc(t.stops, func(stop inferior.Stop) bool { return stop.Reason == inferior.Signalled })
}

// moved notes that the task is no longer at the same instruction.
func (t *task) moved() {
	t.passed, t.needsStub, t.announced, t.claimedTrap = false, false, false, 0
}

// taskList holds tasks, the oldest first.
type taskList []*task

// savedVectors are a task's vector registers as the last checkpoint has them, or nil if it has run
// since. Those of a task that was in the kernel at the checkpoint are filled in when it next stops.
type savedVectors struct{ *history.Vectors }

// forget is for a task that may have changed them since they were filled in.
func (v *savedVectors) forget() {
	if v.Vectors != nil && v.ExtraRegisters != nil {
		v.Vectors = nil
	}
}

func (v *savedVectors) awaited() bool { return v.Vectors != nil && v.ExtraRegisters == nil }

// fill reads them from a stopped task, if a checkpoint awaits them.
func (v *savedVectors) fill(tid ptrace.TID) (err error) {
	if v.awaited() {
		v.ExtraRegisters, err = tid.ExtraRegisters()
	}
	return err
}
