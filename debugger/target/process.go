package target

import (
	"fmt"
	"io"
	"os"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/arch/hostarch"
	"github.com/backstep-dev/backstep/gdbstub"
	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/inferior/driver"
	"github.com/backstep-dev/backstep/linux/clock"
	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder"
)

// process is an entry of the processTable.
type process struct {
	*program
	// calls and steps are what the client is in the midst of, in this program.
	calls *inferiorCalls
	steps *displacedSteps

	tree   *tree
	motion motion
	// birth is nil unless its parent was recorded. heir, while it is being detached, is the child that gets its history.
	birth *birth
	heir  *process

	recording recordingState
	// pastSignals were reported in history. The client passes each on when it next resumes the thread, wherever that then is.
	pastSignals map[ptrace.TID]unix.Signal
	branches    io.Closer  // the branch trace, if the client has asked for one
	stoppedAt   clock.Time // of its last stop
	echo        echo
	libraries   libraryNames
}

func (p *process) setProgram(running *program) {
	p.program, p.calls, p.steps = running, newInferiorCalls(running), newDisplacedSteps(running)
}

// program is a process from one exec to the next, seen through whichever engine it has.
type program struct {
	*driver.Process
	// replayed ones come from a recording or have ended, and have no present.
	replayed bool
	// part is its history's number in a moment.
	part       int
	alias      threadAlias
	is32Bit    bool
	executable string
	auxv       []byte
	symbols    map[string]arch.Addr // those that the client has told of
	ignored    map[arch.Addr]*inferior.Count
	// freezerArmedIn is the engine that --freeze-on has been set in.
	freezerArmedIn inferior.Process
}

func newProgram(p *driver.Process) *program {
	return &program{Process: p, part: 1, symbols: map[string]arch.Addr{}, ignored: map[arch.Addr]*inferior.Count{}}
}

// readProgram describes what a live process now runs. If the process has been killed meanwhile
// the description stays empty, and the engine reports the death.
func readProgram(p *driver.Process) *program {
	running, tid := newProgram(p), p.AnyThread()
	regs, _ := p.Engine.Registers(tid)
	running.is32Bit = regs.Is32Bit()
	running.executable, _ = procfs.Executable(tid)
	running.auxv, _ = os.ReadFile(fmt.Sprintf("/proc/%d/auxv", tid))
	return running
}

func (p *program) thread(tid ptrace.TID) gdbstub.Thread { return thread(p.Process, p.alias.swap(tid)) }

func (p *program) tid(thread gdbstub.Thread) ptrace.TID { return p.alias.swap(ptrace.TID(thread.TID)) }

func (p *program) arch() *arch.Arch { return hostarch.Arch(p.is32Bit) }

func (p *program) description() *arch.Description { return p.arch().Describe() }

// registers fetches the vector registers only if they are among the numbers.
func (p *program) registers(tid ptrace.TID, numbers []int) (regs arch.Registers, state arch.ExtraRegisters, err error) {
	regs, err = p.Engine.Registers(tid)
	if err == nil && p.description().NeedsExtraRegisters(numbers) {
		state, err = p.Engine.ExtraRegisters(tid)
	}
	return regs, state, err
}

// history returns nil unless the process is being recorded or replayed.
func (p *program) history() recorder.History {
	history, _ := p.Engine.(recorder.History)
	return history
}

// controlFlow returns nil unless the process has a PT history.
func (p *program) controlFlow() recorder.ControlFlow {
	flow, _ := p.Engine.(recorder.ControlFlow)
	return flow
}

// underlying returns the engine below any PT history.
func (p *program) underlying() inferior.Process {
	if flow := p.controlFlow(); flow != nil {
		return flow.Engine()
	}
	return p.Engine
}

// atPresent reports whether the engine shows the real process, and not its history.
func (p *program) atPresent() bool {
	if p.replayed {
		return false
	}
	if flow := p.controlFlow(); flow != nil {
		return !flow.InPast()
	}
	history := p.history()
	return history == nil || len(history.Threads()) == 0 || history.Position() == history.Extent().Present
}
