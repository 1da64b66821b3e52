package native

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/arch/hostarch"
	"github.com/backstep-dev/backstep/hwbp"
	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/linux/clock"
	"github.com/backstep-dev/backstep/ptrace"
)

type threadState uint8

const (
	stopped threadState = iota
	running
	dying // past its exit stop
)

// callPhase places a thread in a system call of its own.
type callPhase uint8

const (
	outsideCall callPhase = iota
	enteringCall
	insideCall // at a fork, clone or exec event
)

// resumeMode is the way in which the kernel is asked to run a thread.
type resumeMode uint8

const (
	freely resumeMode = iota
	toSyscall
	oneStep
)

type thread struct {
	tid ptrace.TID
	// A sibling shares the memory but not the thread group: clone with CLONE_VM alone.
	sibling bool

	state               threadState
	mode                resumeMode
	phase               callPhase // at its last stop
	atSignal            bool      // that stop can deliver a signal
	interrupted         bool
	vforking            bool                // it cannot stop until its child execs
	lastChild           ptrace.TID          // the latest thread or process that it was seen to make
	vforkExtraRegisters arch.ExtraRegisters // kept for the client meanwhile, as are regs

	resumed      bool // by the client
	action       inferior.Action
	pendingStops int // its share of the stopQueue

	regs                 arch.Registers
	regsValid, regsDirty bool
	slots                hwbp.Slots

	reported *ptrace.Siginfo  // the signal of the last stop that the client collected
	deliver  []ptrace.Siginfo // for the program, once the thread runs
	raised   []ptrace.Siginfo // sent again, to bring the thread to a stop that can deliver them
	throttle timerThrottle

	call         int // the system call that it last entered
	stopsAtRisk  int // system call stops to make, in case another thread takes the signal that wakes it
	callStart    callStart
	retry        retry
	callsToWatch int  // for a trace request
	caught       bool // the client is told of this stop at its entry
	reentering   bool // its next entry repeats one that was seen

	stepOverAt    arch.Addr      // a breakpoint that it has hit to no effect, and is to pass
	displaced     *displacedCopy // where it was sent to do so
	uninserted    []*site        // or what was taken out of its way
	stoppedInCopy arch.Addr      // the displaced copy at whose start it last stopped, or 0

	midRange bool        // a step has just left it within its range
	exits    []arch.Addr // traps that end its run through that range, or its step

	planned    plannedStep
	early      earlyHit
	hidden     hiddenCall
	closedFork forkStage
	mask       threadMask
	guardUse
}

// arrive notes a stop of the given kind.
func (t *thread) arrive(kind ptrace.EventKind) {
	t.state, t.interrupted, t.regsValid, t.regsDirty = stopped, false, false, false
	t.atSignal, t.vforking, t.caught = kind == ptrace.Signalled, kind == ptrace.Vforked, false
	switch kind {
	case ptrace.Forked, ptrace.Vforked, ptrace.VforkDone, ptrace.Cloned, ptrace.Execed:
		t.phase = insideCall
	default:
		t.phase = outsideCall
	}
}

func (t *thread) start(how resumeMode, signal unix.Signal) error {
	if err := t.flush(); err != nil {
		return err
	}
	resume := [...]func(ptrace.TID, unix.Signal) error{
		freely: ptrace.TID.Continue, toSyscall: ptrace.TID.ContinueToSyscall, oneStep: ptrace.TID.Step,
	}[how]
	if t.planned.byTraps {
		resume = ptrace.TID.Continue
	}
	follows := t.mask.follows || t.stopsAtRisk > 0
	if how == freely && follows {
		resume = ptrace.TID.ContinueToSyscall
	}
	t.noteStart(how != freely || follows)
	if err := resume(t.tid, signal); err != nil {
		return err
	}
	if how == oneStep || how == freely && !follows {
		t.callStart.known = 0
	} else if t.phase == enteringCall {
		t.callStart.known = clock.Now()
	}
	t.state, t.mode = running, how
	t.regsValid = t.regsValid && t.vforking
	return nil
}

// stoppable reports whether the thread runs, and would heed an interrupt.
func (t *thread) stoppable() bool { return t.state == running && !t.vforking }

// mayRunCode reports whether the thread can execute an instruction before it next stops.
func (t *thread) mayRunCode() bool {
	return t.stoppable() && (t.phase == outsideCall || t.mode == freely)
}

func (t *thread) interrupt() {
	if t.stoppable() && !t.interrupted {
		t.interrupted = true
		_ = t.tid.Interrupt() // fails only if its death is on the way
	}
}

var errKilled = fmt.Errorf("the thread has been killed: %w", unix.ESRCH)

func (t *thread) tolerateDeath(err error) error {
	if !errors.Is(err, unix.ESRCH) {
		return err
	}
	if t.state == stopped {
		t.state, t.mode, t.vforking = running, freely, false
	}
	return nil
}

// registers returns the cached registers. Whoever changes them sets regsDirty.
func (t *thread) registers() (*arch.Registers, error) {
	if !t.regsValid {
		var err error
		t.regs, err = t.tid.Registers()
		if err != nil {
			return nil, err
		}
		t.regsValid = true
		t.noteRegisters(&t.regs)
	}
	return &t.regs, nil
}

// jump needs the registers cached.
func (t *thread) jump(pc arch.Addr) {
	t.regs.SetPC(pc)
	t.regsDirty = true
}

func (t *thread) flush() error {
	if !t.regsDirty {
		return nil
	}
	t.regsDirty = false
	t.noteRegisters(&t.regs)
	return t.tid.SetRegisters(&t.regs)
}

// flushIfAlive precedes a long stop. If we are killed in it, the thread must not go on from the middle of an instruction.
func (t *thread) flushIfAlive() {
	_ = t.flush() // fails only if it has been killed
}

// arch needs the registers cached.
func (t *thread) arch() *arch.Arch { return hostarch.Of(&t.regs) }
