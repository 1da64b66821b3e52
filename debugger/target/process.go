package target

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/arch/hostarch"
	"github.com/backstep-dev/backstep/gdbstub"
	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/inferior/native"
	"github.com/backstep-dev/backstep/linux/clock"
	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/ptrace"
)

// process is an engine, with all that another engine would need to take its place.
type process struct {
	pid    gdbstub.ID
	engine inferior.Process
	// attached processes, and their children, outlive the stub. Launched ones are its own children.
	attached, launched bool
	image              image
	// replayed ones come from a recording, and have no present.
	replayed bool
	// pastSignals were reported in history. The client passes each on when it next resumes the thread, wherever that then is.
	pastSignals map[ptrace.TID]unix.Signal
	history     history
	branches    *branchTrace
	// armed is the engine that --freeze-on has been set in.
	armed     inferior.Process
	stoppedAt clock.Time // of its last stop

	breakpoints map[breakpointKey]inferior.Breakpoint
	watchpoints map[inferior.Watchpoint]bool
	settings    inferior.Settings
	// displaced and calls are what the client is in the midst of. Calls nest, the innermost last.
	displaced        displacements
	calls, pastCalls map[ptrace.TID][]*call

	// paused means that the client holds every thread. Otherwise it holds those in held, and
	// the others run, as actions says or else freely.
	paused  bool
	held    map[ptrace.TID]bool
	actions map[ptrace.TID]inferior.Action
	// suspended means that the engine is paused without the client's knowledge. The next wait undoes it.
	suspended bool
}

// image is what stays the same until the process execs.
type image struct {
	is32Bit    bool
	executable string
	auxv       []byte
	symbols    map[string]arch.Addr // those that the client has told of
	ignored    map[arch.Addr]*inferior.Count
}

// constructor makes an engine for a process that has none.
type constructor func(inferior.Handover) (inferior.Process, error)

func (t *Target) nativeEngine(handover inferior.Handover) (inferior.Process, error) {
	return native.Adopt(t.tracer, handover)
}

// adopt adds a stopped process to the target.
func (t *Target) adopt(handover inferior.Handover) (*process, error) {
	engine, err := t.nativeEngine(handover)
	if err != nil {
		return nil, errors.Join(err, t.abandon(handover))
	}
	p := t.add(engine)
	p.attached = !handover.Launched
	p.loadImage()
	return p, nil
}

// add adds a paused engine's process, with no image yet.
func (t *Target) add(engine inferior.Process) *process {
	p := &process{
		pid: gdbstub.ID(engine.PID()), engine: engine, paused: true, stoppedAt: clock.Now(),
		held: map[ptrace.TID]bool{}, actions: map[ptrace.TID]inferior.Action{},
	}
	p.applyPolicy(t.policy)
	t.processes = append(t.processes, p)
	return p
}

// abandon gets rid of a process that no engine would take.
func (t *Target) abandon(handover inferior.Handover) error {
	if handover.Launched {
		return t.tracer.Kill(handover.PID)
	}
	return native.Detach(t.tracer, handover)
}

// loadImage starts afresh with the program that the process now runs. If the process has been
// killed meanwhile the image stays empty, and the engine reports the death.
func (p *process) loadImage() {
	tid := p.anyThread()
	regs, _ := p.engine.Registers(tid)
	p.setImage(image{is32Bit: regs.Is32Bit()})
	p.image.executable, _ = procfs.Executable(tid)
	p.image.auxv, _ = os.ReadFile(fmt.Sprintf("/proc/%d/auxv", tid))
}

func (p *process) setImage(program image) {
	p.breakpoints, p.watchpoints = map[breakpointKey]inferior.Breakpoint{}, map[inferior.Watchpoint]bool{}
	p.displaced, p.calls = displacements{map[ptrace.TID]*displacedStep{}, map[arch.Addr][]byte{}}, map[ptrace.TID][]*call{}
	p.pastCalls = map[ptrace.TID][]*call{}
	p.image = program
	p.image.symbols = map[string]arch.Addr{}
}

// anyThread returns a living thread if there is one, since /proc says little of a leader that has exited.
func (p *process) anyThread() ptrace.TID {
	if threads := p.engine.Threads(); len(threads) > 0 {
		return threads[0]
	}
	return p.engine.PID()
}

func (p *process) thread(tid ptrace.TID) gdbstub.Thread {
	return gdbstub.Thread{PID: p.pid, TID: gdbstub.ID(tid)}
}

func (p *process) description() *arch.Description { return hostarch.Arch(p.image.is32Bit).Describe() }

// swapEngine gives the process to another engine, with its breakpoints, watchpoints and settings.
// If construct fails it must leave the process as it was handed over, and the native engine takes it.
// Threads that were running go on at the next wait.
func (t *Target) swapEngine(p *process, construct constructor) error {
	if err := p.suspend(); err != nil {
		return err
	}
	handover, err := t.release(p)
	if err != nil {
		return err
	}
	engine, refusal := construct(handover)
	if refusal != nil {
		if changed := new(inferior.Refusal); errors.As(refusal, &changed) {
			handover = changed.Process
		}
		if engine, err = t.nativeEngine(handover); err != nil {
			t.remove(p)
			return errors.Join(refusal, err, t.abandon(handover))
		}
	}
	p.engine = engine
	engine.Configure(p.settings)
	for _, breakpoint := range p.breakpoints {
		if err := engine.SetBreakpoint(breakpoint); err != nil {
			t.remark(p, "The breakpoint at %v is lost: %v", breakpoint.Addr, err)
		}
	}
	for watchpoint := range p.watchpoints {
		if err := engine.SetWatchpoint(watchpoint); err != nil {
			t.remark(p, "The watchpoint at %v is lost: %v", watchpoint.Range.Start, err)
		}
	}
	return refusal
}

// release ends an engine's control. One that has let go of the threads is done with, even if it could not tidy up.
func (t *Target) release(p *process) (inferior.Handover, error) {
	handover, err := p.engine.Release()
	if len(handover.Threads) == 0 {
		return handover, err
	}
	if err != nil && !errors.Is(err, unix.ESRCH) { // a death is reported in its turn
		t.logf("Process %d may keep something of backstep's: %v", p.pid, err)
	}
	return handover, nil
}

// remark tells the user something, ahead of the next stop.
func (t *Target) remark(p *process, format string, args ...any) {
	t.queued = append(t.queued, gdbstub.Stop{
		Reason: gdbstub.Remark, Thread: p.thread(p.engine.PID()), Message: fmt.Sprintf(format, args...),
	})
}

func (t *Target) remove(p *process) {
	if err := p.closeBranchTrace(); err != nil {
		t.logf("%v", err)
	}
	t.processes = slices.DeleteFunc(t.processes, func(other *process) bool { return other == p })
	t.queued = slices.DeleteFunc(t.queued, func(stop gdbstub.Stop) bool { return stop.Thread.PID == p.pid })
}

// registers fetches the vector registers only if they are among the numbers.
func (p *process) registers(tid ptrace.TID, numbers []int) (regs arch.Registers, state arch.XState, err error) {
	regs, err = p.engine.Registers(tid)
	if err == nil && p.description().NeedsXState(numbers) {
		state, err = p.engine.XState(tid)
	}
	return regs, state, err
}

func (p *process) writeRegisters(tid ptrace.TID, numbers []int, values []byte) error {
	oldRegs, oldState, err := p.registers(tid, numbers)
	if err != nil {
		return err
	}
	regs, state := oldRegs, slices.Clone(oldState)
	err = p.description().Write(numbers, values, &regs, state)
	if err == nil && regs != oldRegs {
		if err = p.engine.SetRegisters(tid, regs); err == nil && p.atPresent() {
			p.noteDisplacement(tid, &oldRegs, &regs)
		}
	}
	if err == nil && !bytes.Equal(state, oldState) {
		err = p.engine.SetXState(tid, state)
	}
	p.noteRestoration(tid)
	return err
}

func (p *process) writeMemory(addr arch.Addr, data []byte) error {
	if p.atPresent() {
		p.noteCopy(addr, data)
	}
	p.noteReturnTrap(addr, data)
	return p.engine.WriteMemory(addr, data)
}
