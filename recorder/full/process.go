//go:build amd64

// Package full records a process in software, and replays it to show any moment of its past.
//
// The program runs as translated code that counts ticks (internal/codecache), one thread at a
// time, and whatever its instructions do not determine goes into a log (internal/eventlog).
// Now and then the process is forked into a checkpoint. To go back, a copy of a checkpoint
// runs forwards again with its inputs from the log, checking its registers at each event.
//
// internal/record writes a history (internal/history), and internal/replay reads one. This
// package joins the two into an engine. A history ends either at the present, where the live
// process stands, or where a recording does; the user sees the present, or else the past.
//
// Everything runs on the tracer's thread.
package full

import (
	"time"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/decode/x86"
	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder"
	"github.com/backstep-dev/backstep/recorder/full/internal/history"
	"github.com/backstep-dev/backstep/recorder/full/internal/record"
	"github.com/backstep-dev/backstep/recorder/full/internal/replay"
)

// MinHistory is the smallest Config.History.
const MinHistory = history.MinBound

// Config says how to record.
type Config struct {
	// History bounds the memory that the log, the checkpoints and copies of mapped files take.
	History uint64
	// StopAtExit stops the program just before it ends.
	StopAtExit bool
	// Chaos varies the thread schedule, by ChaosSeed.
	Chaos     bool
	ChaosSeed uint64
	// Paranoid logs a digest of all memory with every event.
	Paranoid bool
	// Notify tells the user something that is not a stop.
	Notify func(string)
	// Resuming, unless nil, is called whenever the real process is about to run.
	Resuming func()
	// HitsWhereResumed makes a thread that is resumed at a breakpoint in the past hit it, as one in the present does.
	HitsWhereResumed bool
	// Saver, unless nil, takes the history, of which little then stays in memory.
	Saver *Saver
	// Ring, unless nil, is given the history once that has ended.
	Ring *Ring
	// Pool, unless nil, shares History with other processes.
	Pool *Pool
	// Library, unless nil, has translations from earlier processes, and gets this one's.
	Library *Library
	// Admit, unless nil, is asked after an exec. With an error, the new program is not recorded, and its stop has a Message.
	Admit func(executable string) error
	// Ended, unless nil, is given the history during the Release that follows an Unrecordable stop, and must close it.
	Ended func(*Ended)
	// Earlier, unless nil, is given the history that an exec ends, or that KeepAtRelease has asked for, and must Kill it.
	// Its ending completes "the program ...".
	Earlier func(history *Process, ending string)

	followPolicy record.FollowPolicy // or nil
}

// Process is a recorded process, or a recording that is replayed as one. It implements
// inferior.Recorded and inferior.CallHost.
type Process struct {
	control
	*view
	*navigator
	breakpoints
	queries
}

var (
	_ inferior.Recorded = (*Process)(nil)
	_ inferior.CallHost = (*Process)(nil)
)

// control is the part of an engine that differs between a live process and a recording.
type control interface {
	PID() ptrace.TID
	Threads() []ptrace.TID
	Configure(inferior.Settings)
	Resume(map[ptrace.TID]inferior.Action) error
	Owns(ptrace.TID) bool
	Handle(ptrace.Event) error
	Deadline() time.Time
	NextStop() (inferior.Stop, bool)
	Pause() error
	Release() (inferior.Handover, error)
	Kill() error
	BeginCall(ptrace.TID) (end func())
	// Flush hands all that is known of the history to Config.Saver. The process may be running.
	Flush()
}

func newProcess(c control, n *navigator) *Process {
	return &Process{c, n.view, n, breakpoints{&n.client.Points, n.view}, queries{n.source, n.view}}
}

// ReadMemory implements inferior.State. If a file has changed under the past while the user was
// looking, it first goes there anew.
func (p *Process) ReadMemory(addr arch.Addr, buffer []byte) (int, error) {
	for p.inPast() && p.past.Stale(arch.Span(addr, uint64(len(buffer)))) {
		if err := p.GoTo(p.Position()); err != nil {
			return 0, err
		}
	}
	return p.state.ReadMemory(addr, buffer)
}

// SetRegisters implements inferior.State. A debugger passes an int3 of the program's that it has a breakpoint
// at by moving the pc. In the past that is a step.
func (p *Process) SetRegisters(tid ptrace.TID, regs arch.Registers) error {
	const mostEvents = 8 // between a thread's reaching an instruction and its running it
	if p.skipsTrap(tid, regs) {
		origin := p.Position()
		for ticks := range recorder.Tick(mostEvents) {
			if p.GoTo(recorder.Position{Tick: origin.Tick + 1 + ticks}) != nil {
				break
			}
			if now, _ := p.Registers(tid); now == regs {
				return nil
			}
		}
		if err := p.GoTo(origin); err != nil {
			return err
		}
	}
	return p.state.SetRegisters(tid, regs)
}

func (p *Process) skipsTrap(tid ptrace.TID, regs arch.Registers) bool {
	if !p.inPast() || p.past.Diverted() {
		return false
	}
	now, err := p.Registers(tid)
	var code [1]byte
	_, readErr := p.ReadMemory(now.PC(), code[:])
	now.Rip++
	return err == nil && readErr == nil && now == regs && x86.Opcode(code[0]) == x86.OpInt3
}

// state is embedded under a name that is not exported.
type state = inferior.State

// view is what the user sees: the past, or the live process.
type view struct {
	state
	past    *replay.View
	present *history.Machine // nil while the past is shown
}

func (v *view) showPast() { v.state, v.present = v.past, nil }

func (v *view) showPresent(s inferior.State, m *history.Machine) { v.state, v.present = s, m }

func (v *view) inPast() bool { return v.present == nil }

func (v *view) machine() *history.Machine {
	if v.inPast() {
		return v.past.Machine()
	}
	return v.present
}

// Current implements inferior.Recorded.
func (v *view) Current() ptrace.TID { return v.machine().Current }
