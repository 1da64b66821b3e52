package target

import (
	"cmp"
	"errors"
	"fmt"
	"log"
	"slices"

	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder"
)

// recording decides which recorder a process runs under, if any, and when that changes.
type recording struct {
	recorders
	events *events
	log    *log.Logger
}

// recorders starts them. Its methods depend on the architecture.
type recorders struct {
	table   *processTable
	config  *Config
	tracer  *ptrace.Tracer
	library *translations
}

// recordingState is a process's side of that.
type recordingState struct {
	wanted bool
	// light keeps to Intel PT, for a process that is not to be slowed.
	light bool
	// refusal says why the program is not recorded although that is wanted. An exec clears it.
	refusal   string
	bookmarks []recorder.Bookmark
	// ended is the history that the full recorder has just left behind, or nil.
	ended endedHistory
}

// endedHistory keeps the past within reach, over the engine of a program that runs on unrecorded.
type endedHistory interface {
	inferior.Process
	Over(inferior.Process)
	Engine() inferior.Process
	Close()
}

// inherited is the state of a child, or of the next program.
func (s *recordingState) inherited() recordingState {
	return recordingState{wanted: s.wanted, light: s.light}
}

// whyNoHistory explains a process that is not recorded.
func (s *recordingState) whyNoHistory() error {
	return errors.New("there is no history: " + cmp.Or(s.refusal, "`monitor record start` begins one"))
}

var errNonStop = errors.New("the recorder runs one thread at a time, which non-stop mode does not allow")

// afterStart starts recording a process that has been launched or attached to, as the options say.
func (r *recording) afterStart(p *process) error {
	mode := r.config.Mode
	if mode == RecordOff || p.Leaving() {
		return nil
	}
	if errNoRecorder != nil {
		r.stepAside(p, errNoRecorder)
		return nil
	}
	if p.Attached && mode == RecordAuto && !r.config.Attached {
		r.recordLightly(p)
		return nil
	}
	p.recording.wanted = true
	err := r.start(p)
	switch {
	case err == nil && p.controlFlow() != nil:
		r.log.Print("Recording control flow as Intel PT packets, with those past values that they prove.")
	case err == nil && r.config.Chaos:
		r.log.Printf("Recording with the full recorder; --chaos=%d repeats this schedule.", r.config.Seed)
	case err == nil:
		r.log.Print("Recording with the full recorder, which keeps every past value.")
	case mode != RecordAuto:
		return fmt.Errorf("cannot record: %w; --record=off debugs it without a history", err)
	default:
		r.stepAside(p, err)
	}
	return nil
}

// recordLightly records a running process only if that does not slow it.
func (r *recording) recordLightly(p *process) {
	if r.events.policy.NonStop || !r.tryPT(p) {
		r.log.Print("Not recording, so as not to slow a running process; `monitor record start` begins.")
		return
	}
	p.recording = recordingState{wanted: true, light: true}
	r.log.Print("Recording control flow with Intel PT, which does not slow a running process.")
}

// tryPT starts a PT history that the user has not asked for by name, and so only where it can be trusted.
func (r *recording) tryPT(p *process) bool {
	err := trustPT()
	if err == nil {
		err = r.startPT(p)
	}
	if err != nil && !errors.Is(err, errors.ErrUnsupported) {
		r.log.Printf("Not using Intel PT: %v.", err)
	}
	return err == nil
}

func (r *recording) start(p *process) error {
	if r.events.policy.NonStop {
		return errNonStop
	}
	if r.config.Mode == RecordPT || p.recording.light {
		return errors.Join(p.Suspend(), r.startPT(p))
	}
	err := r.startFull(p)
	switch {
	case err == nil && r.config.Mode == RecordPTSoft:
		return r.startPT(p)
	case err != nil && r.fallBackToPT(p, err.Error()):
		return nil
	}
	return err
}

// fallBackToPT traces a process that the full recorder cannot have, if --record=auto and the machine allow.
func (r *recording) fallBackToPT(p *process, why string) bool {
	if r.config.Mode != RecordAuto || !slices.Contains(r.table.processes, p) || !r.tryPT(p) {
		return false
	}
	r.table.remark(p.Process, "recording only control flow, with Intel PT: "+why)
	return true
}

func (r *recording) stepAside(p *process, reason error) {
	p.recording.refusal = reason.Error()
	r.log.Printf("Not recording: %v.", reason)
	if r.config.Warnings != nil {
		_, _ = fmt.Fprintf(r.config.Warnings, "backstep: not recording: %v\n", reason) // there is nowhere else to say so
	}
}

// beforeResume gives a process the engine that it is to run under. A child is recorded
// only from here, since most are detached without ever being resumed.
func (r *recording) beforeResume(p *process) error {
	switch recorded := p.history() != nil; {
	case recorded && r.events.policy.NonStop:
		r.stepAside(p, errNonStop)
		if err := r.table.driver.RunNatively(p.Process); err != nil {
			return err
		}
	case !recorded && p.recording.wanted && p.recording.refusal == "" && p.Paused():
		if err := r.start(p); err != nil && !errors.Is(err, recorder.ErrInVfork) {
			r.stepAside(p, err)
		}
	}
	if p.history() == nil {
		r.lendTerminal(p)
	}
	return nil
}

// lendTerminal precedes the running of the real process, and not a move through its history.
func (r recorders) lendTerminal(p *process) {
	if !p.Attached {
		r.config.Terminal.Lend(int(p.PID))
	}
}

// afterExec is told why the new program cannot be recorded, if it cannot.
func (r *recording) afterExec(p *process, refusal string) {
	p.recording = p.recording.inherited()
	if ended, ok := p.Engine.(endedHistory); ok {
		_ = r.table.driver.Wrap(p.Process, ended.Engine()) // it has no watchpoint to clear
	}
	if refusal != "" {
		r.afterGivingUp(p, refusal)
	}
}

// afterGivingUp follows the full recorder's leaving a process to the native engine.
func (r *recording) afterGivingUp(p *process, why string) {
	ended := p.recording.ended
	p.recording.refusal, p.recording.ended = why, nil
	r.table.forgetLineage(p)
	traced := r.fallBackToPT(p, why)
	switch {
	case ended == nil:
	case traced || r.config.Mode == RecordPTSoft:
		ended.Close()
	default:
		ended.Over(p.Engine)
		if err := r.table.driver.Wrap(p.Process, ended); err != nil {
			r.log.Printf("A watchpoint may be set twice: %v.", err)
		}
	}
}

// startOnRequest is `monitor record start`.
func (r *recording) startOnRequest(p *process, _ []string) (string, error) {
	switch _, ended := p.Engine.(endedHistory); {
	case errNoRecorder != nil:
		return "", fmt.Errorf("cannot record: %w", errNoRecorder)
	case r.config.Mode == RecordOff:
		return "", errors.New("the client was told that this stub cannot go backwards: start it without --record=off")
	case p.history() != nil && !ended:
		return "Already recording.", nil
	}
	err := r.start(p)
	if err != nil && !errors.Is(err, recorder.ErrInVfork) {
		return "", fmt.Errorf("cannot record: %w", err)
	}
	p.recording = recordingState{wanted: true}
	if err != nil {
		return fmt.Sprintf("Recording will begin at the first stop after this: %v.", err), nil
	}
	return "Recording from here on.", nil
}

// stop drops a process's history, and leaves it at the present.
func (r *recording) stop(p *process) error {
	if p.replayed && p.tree.present != nil {
		return errors.New("this is an earlier part of the history: `part 1` returns to the live program")
	}
	if p.replayed {
		return errors.New("this is the replay of a recording, which has no live program to go on with")
	}
	p.recording = recordingState{}
	r.table.forgetLineage(p)
	return r.table.driver.RunNatively(p.Process)
}
