package target

import (
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/gdbstub"
	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/linux/clock"
	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder"
	"github.com/backstep-dev/backstep/recorder/full"
	"github.com/backstep-dev/backstep/recorder/pt"
)

// RecordMode says whether and how processes are recorded.
type RecordMode string

// The values of --record.
const (
	RecordAuto   RecordMode = "auto"
	RecordFull   RecordMode = "full"
	RecordPT     RecordMode = "pt"
	RecordPTSoft RecordMode = "pt-soft"
	RecordOff    RecordMode = "off"
)

// RecordModes lists them.
var RecordModes = []RecordMode{RecordAuto, RecordFull, RecordPT, RecordPTSoft, RecordOff}

// Recording is the options that concern history.
type Recording struct {
	Mode RecordMode
	// History bounds the bytes that history takes.
	History uint64
	// StopAtExit stops a process just before it ends.
	StopAtExit bool
	// Chaos varies the thread schedule, as Seed decides.
	Chaos bool
	Seed  uint64
	// Attached makes RecordAuto record a process that is attached to, though that slows it.
	Attached bool
	// KernelEvents are the trace events to collect beside the history.
	KernelEvents []string
	// PT says what the processor traces, and FreezeOn at what event it and the kernel stop.
	PT       pt.HardwareConfig
	FreezeOn string
	// ClientFlushes says that the client forgets registers and memory after each monitor command.
	ClientFlushes bool
	// Warnings, unless nil, is told why a process is not recorded, for a user who does not see the Log.
	Warnings io.Writer
}

// history is a process's side of recording.
type history struct {
	wanted bool
	// light keeps to Intel PT, for a process that is not to be slowed.
	light bool
	// refusal says why the program is not recorded although that is wanted. An exec clears it.
	refusal   string
	bookmarks []bookmark
}

func (t *Target) enableHistory() {
	if t.config.Mode != RecordOff {
		t.abilities.Reverser = t
	}
	t.abilities.Monitor = append(append(t.abilities.Monitor, t.ignoreCommand()), t.historyCommands()...)
	t.enablePT()
}

// timeline is a history of either kind.
type timeline interface {
	inferior.Recorded
	Position() recorder.Position
	Extent() recorder.Extent
	GoTo(recorder.Position) error
	Time() (last, next clock.Time)
	PositionAt(clock.Time) recorder.Position
}

func (p *process) recorded() timeline {
	recorded, _ := p.engine.(timeline)
	return recorded
}

// atPresent reports whether the engine shows the real process, and not its history.
func (p *process) atPresent() bool {
	if p.replayed {
		return false
	}
	if traced := p.traced(); traced != nil { // asking for its position would index the whole trace
		return !traced.InPast()
	}
	r := p.recorded()
	return r == nil || len(r.Threads()) == 0 || r.Position() == r.Extent().Present
}

// afterStart starts recording a process that has been launched or attached to, as the options say.
func (t *Target) afterStart(p *process) error {
	mode := t.config.Mode
	if mode == RecordOff {
		return nil
	}
	if p.attached && mode == RecordAuto && !t.config.Attached {
		if !t.policy.NonStop && pt.Probe() == nil && t.startTracing(p) == nil {
			p.history.wanted, p.history.light = true, true
			t.logf("Recording control flow with Intel PT, which does not slow a running process.")
			return nil
		}
		t.logf("Not recording, so as not to slow a running process; `monitor record start` begins.")
		return nil
	}
	p.history.wanted = true
	err := t.startRecording(p)
	switch {
	case err == nil && p.traced() != nil:
		t.logf("Recording control flow as Intel PT packets, with those past values that they prove.")
	case err == nil && t.config.Chaos:
		t.logf("Recording with the full recorder; --chaos=%d repeats this schedule.", t.config.Seed)
	case err == nil:
		t.logf("Recording with the full recorder, which keeps every past value.")
	case mode != RecordAuto:
		return errors.Join(fmt.Errorf("cannot record: %w; --record=off debugs it without a history", err), t.Close())
	default:
		t.stepAside(p, err)
	}
	return nil
}

var errNonStop = errors.New("the recorder runs one thread at a time, which non-stop mode does not allow")

func (t *Target) startRecording(p *process) error {
	if t.policy.NonStop {
		return errNonStop
	}
	if t.config.Mode == RecordPT || p.history.light {
		return errors.Join(p.suspend(), t.startTracing(p))
	}
	err := t.startFullRecorder(p)
	switch {
	case err == nil && t.config.Mode == RecordPTSoft:
		return t.startTracing(p)
	case err != nil && t.fallBackToPT(p, err):
		return nil
	}
	return err
}

func (t *Target) startFullRecorder(p *process) error {
	// The engine may have the last descriptor that can be had for the memory.
	if _, err := procfs.Executable(p.anyThread()); errors.Is(err, os.ErrPermission) {
		return errors.New("the program is not dumpable, or is another user's, which needs backstep to have CAP_SYS_PTRACE")
	}
	return t.swapEngine(p, func(handover inferior.Handover) (inferior.Process, error) {
		return full.Start(t.tracer, handover, full.Config{
			History: t.config.History, StopAtExit: t.config.StopAtExit, Chaos: t.config.Chaos, ChaosSeed: t.config.Seed,
			Notify:   func(text string) { t.remark(p, "backstep: %s", text) },
			Resuming: func() { t.lendTerminal(p) },
			Saver:    t.saver,
		})
	})
}

func (t *Target) stepAside(p *process, reason error) {
	p.history.refusal = reason.Error()
	t.logf("Not recording: %v.", reason)
	if t.config.Warnings != nil {
		_, _ = fmt.Fprintf(t.config.Warnings, "backstep: not recording: %v\n", reason) // there is nowhere else to say so
	}
}

func (t *Target) lendTerminal(p *process) {
	if !p.attached {
		t.config.Terminal.Lend(int(p.pid))
	}
}

// beforeResume gives a process the engine that it is to run under. A child is recorded
// only from here, since most are detached without ever being resumed.
func (t *Target) beforeResume(p *process) error {
	switch recorded := p.recorded() != nil; {
	case recorded && t.policy.NonStop:
		t.stepAside(p, errNonStop)
		if err := t.swapEngine(p, t.nativeEngine); err != nil {
			return err
		}
	case !recorded && p.history.wanted && p.history.refusal == "" && p.paused:
		if err := t.startRecording(p); err != nil && !errors.Is(err, full.ErrInVfork) {
			t.stepAside(p, err)
		}
	}
	if p.recorded() == nil {
		t.lendTerminal(p)
	}
	if err := t.armFreezer(p); err != nil {
		return fmt.Errorf("--freeze-on: %w", err)
	}
	return nil
}

func (t *Target) afterExec(p *process, stop inferior.Stop) error {
	p.history = history{wanted: p.history.wanted, light: p.history.light, refusal: stop.Message}
	p.armed = nil
	if p.recorded() == nil || stop.Message == "" {
		return nil
	}
	return t.runNatively(p, stop.Message)
}

func (p *process) notePastSignal(stop inferior.Stop) {
	delete(p.pastSignals, stop.TID)
	if r := p.recorded(); r != nil && stop.Reason == inferior.Signalled && r.Position() != r.Extent().Present {
		if p.pastSignals == nil {
			p.pastSignals = map[ptrace.TID]unix.Signal{}
		}
		p.pastSignals[stop.TID] = stop.Signal
	}
}

// dropPastSignals keeps a signal that the program has had already from reaching it again.
func (p *process) dropPastSignals(actions map[ptrace.TID]inferior.Action) {
	for tid, signal := range p.pastSignals {
		if action, resumed := actions[tid]; resumed {
			if delete(p.pastSignals, tid); action.Signal == signal {
				action.Signal = 0
				actions[tid] = action
			}
		}
	}
}

// whyNoHistory explains a process that is not recorded.
func (p *process) whyNoHistory() error {
	if p.history.refusal != "" {
		return fmt.Errorf("there is no history: %s", p.history.refusal)
	}
	return errors.New("there is no history: `monitor record start` begins one")
}

// Reverse starts going backwards. A process with no history is already at the beginning.
func (t *Target) Reverse(thread gdbstub.Thread, step, alone bool) error {
	return t.with(thread.PID, func(p *process) error {
		recorded, ok := p.engine.(inferior.Recorded)
		if !ok {
			t.queued = append(t.queued, gdbstub.Stop{Reason: gdbstub.HistoryBegin, Thread: thread, Message: p.whyNoHistory().Error()})
			return nil
		}
		if err := p.pause(); err != nil {
			return err
		}
		if err := recorded.Reverse(ptrace.TID(thread.TID), step, alone); err != nil {
			t.queued = append(t.queued, gdbstub.Stop{Reason: gdbstub.HistoryBegin, Thread: thread, Message: err.Error()})
			return nil
		}
		p.paused = false
		return nil
	})
}
