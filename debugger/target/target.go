// Package target is the gdbstub.Target of real processes and of recordings: a client of the driver.
//
// Each of gdbstub's abilities is a part with its own state, and Open joins them. They share the
// processTable, whose entries add to the driver's processes what only a debugger needs: the
// program that each runs, and what the client is in the midst of doing to it.
//
// Threads, registers and memory come only from a process's engine and are never kept, since an
// engine may be showing the past. The recorders are reached as abilities of an engine
// (recorder.History), and are started only by the files that are built for amd64.
//
// Everything but Wake runs on the tracer's thread.
package target

import (
	"cmp"
	"errors"
	"io"
	"log"
	"os"
	"slices"

	"github.com/backstep-dev/backstep/gdbstub"
	"github.com/backstep-dev/backstep/linux/tty"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/trace/kernel"
)

// Config is how processes are started and recorded.
type Config struct {
	Recording
	// Replay, unless nil, is served in place of live processes.
	Replay *Replay
	// Wrapper, Stdin, Stdout, Stderr, Foreground and NewSession are those of ptrace.Command.
	Wrapper                []string
	Stdin, Stdout, Stderr  *os.File
	Foreground, NewSession bool
	// AvoidShell starts a program without the shell, which changes the environment, unless it is needed.
	AvoidShell bool
	// Terminal, unless nil, is the program's while it runs.
	Terminal *tty.Shared
	// Ending, unless nil, reports whether the stub has been asked to end.
	Ending func() bool
	// BeforeAttach, unless nil, is called before each attach.
	BeforeAttach func()
	// Log takes a line whenever a process comes or goes.
	Log io.Writer
}

// Target is the processes that one tracer controls, as a client sees them.
type Target struct {
	*execution
	state
	*lifetime
	abilities gdbstub.Abilities
	replayed  *replayed       // or nil
	journal   *kernel.Journal // nil unless KernelEvents are being collected
}

// Open returns a target with no process.
func Open(tracer *ptrace.Tracer, config Config) (*Target, error) {
	logger := log.New(cmp.Or(config.Log, io.Discard), "", 0)
	table := newProcessTable(tracer, logger)
	journal, err := kernel.OpenJournal(tracer, config.KernelEvents)
	if err != nil {
		return nil, err
	}
	freezer, err := openFreezer(tracer, table, journal, &config.Recording)
	if err != nil {
		return nil, errors.Join(err, journal.Close())
	}
	events := &events{table: table}
	points := &points{table: table, freezer: freezer}
	recording := &recording{recorders: recorders{table, &config, tracer, new(translations)}, events: events, log: logger}
	switcher := switcher{table, events}
	navigation := &navigation{table: table, recording: recording, switcher: switcher}
	kernelEvents := kernelEvents{navigation, journal, config.Replay}
	t := &Target{
		execution: &execution{
			table: table, recording: recording, edges: edges{switcher}, writers: &writers{edges: edges{switcher}, tracer: tracer},
			freezer: freezer, journal: journal, terminal: config.Terminal, log: logger,
		},
		state:    state{table},
		lifetime: &lifetime{table: table, config: &config, events: events, recording: recording, journal: journal, log: logger},
		journal:  journal,
	}
	t.abilities = gdbstub.Abilities{
		Breakpoints: points, Events: events, NonStop: t.execution, Processes: t.lifetime,
		Inspector: liveInspector{inspector{table}}, Locals: locals{table}, Host: host{table}, StandIns: pastProc{table}, BeforeCall: t.beforeCall,
		Monitor: slices.Concat(points.commands(), navigation.commands(), partCommands{navigation}.commands(), kernelEvents.commands()),
	}
	if config.Mode != RecordOff && errNoRecorder == nil {
		t.abilities.Reverser = t.execution
	}
	offerOutput(t, navigation, config.Replay)
	offerSave(&t.abilities, recording, journal)
	offerOrigins(&t.abilities, recording)
	offerPT(&t.abilities, recording, kernelEvents)
	if config.Replay != nil {
		replayed := &replayed{inspector: inspector{table}, lifetime: t.lifetime, tracer: tracer, opened: config.Replay, stored: map[int]*Replay{}}
		t.replayed = replayed
		t.abilities.Processes, t.abilities.Inspector, t.abilities.Archive = replayed, replayed, replayed
		t.abilities.Host, t.abilities.NonStop = nil, nil
		t.abilities.FirstShown = replayed.currentThread
		t.abilities.Monitor = append(t.abilities.Monitor, replayed.commands()...)
	}
	return t, nil
}

// Abilities says what the target can do.
func (t *Target) Abilities() *gdbstub.Abilities { return &t.abilities }

// Close ends the debugging of every process, and puts the kernel's tracing back as it was.
func (t *Target) Close() error {
	t.writers.drop()
	defer t.execution.recording.library.Save()
	return errors.Join(t.EndAll(), t.replayed.close(), t.freezer.close(), t.journal.Close())
}
