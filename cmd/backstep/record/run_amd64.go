package record

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/inferior/driver"
	"github.com/backstep-dev/backstep/inferior/job"
	"github.com/backstep-dev/backstep/linux/inherited"
	"github.com/backstep-dev/backstep/linux/output"
	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder/full"
	"github.com/backstep-dev/backstep/recorder/recfile"
	"github.com/backstep-dev/backstep/trace/kernel"
)

// flushInterval is the most of a run that a killed recorder loses.
const flushInterval = 200 * time.Millisecond

// run is one recording: a client of the driver that resumes whatever stops. But for watch, its
// methods belong to the tracer's thread.
type run struct {
	*Options
	driver  *driver.Driver
	out     *output.File
	writer  *recfile.Writer
	saver   *full.Saver
	ring    *full.Ring      // or nil
	journal *kernel.Journal // or nil
	job     *job.Job        // or nil, for an attached process or one of several jobs
	capture capture         // of one of several jobs

	number int
	seed   uint64
	// wanted, unless nil, is asked at the end whether to keep the recording.
	wanted func(*run) bool
	// abandoned ends when the program is to be killed, since another run has failed.
	abandoned context.Context
	began     time.Time
	// cut says that backstep has killed the program, and timedOut that --run-timeout was why.
	cut, timedOut bool
	name          string // of the output

	policy  *policy
	census  census
	pool    *full.Pool
	library full.Library

	first       *driver.Process
	interrupted atomic.Bool
	kept        bool
	// failure is why the file is cut short.
	failure error
	// untraced has the start time of each process that has left the driver alive, if the run may have to be killed.
	untraced map[ptrace.TID]uint64
}

func (r *run) perform(ctx context.Context) (err error) {
	if r.Jobs > 1 {
		r.capture, err = openCapture()
		if err != nil {
			return err
		}
		defer func() { err = errors.Join(err, r.capture.close(r.kept)) }()
	}
	return ptrace.Run(func(tracer *ptrace.Tracer) error { return r.record(ctx, tracer) })
}

func (r *run) record(ctx context.Context, tracer *ptrace.Tracer) (err error) {
	r.driver = driver.New(tracer, driver.Config{
		Settings:   inferior.Settings{PassSignals: ^ptrace.SignalSet(0)},
		JobControl: true,
		Warn:       func(_ *driver.Process, text string) { r.say("%s", text) },
		Removed:    r.noteRemoved,
	})
	r.policy, r.pool = newPolicy(r.Options), full.NewPool(r.History)
	defer r.library.Save()
	watching, stopWatching := context.WithCancel(context.Background())
	defer stopWatching()
	go r.watch(watching)

	if err := r.launch(); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, r.killUnstarted()) }()
	if err := r.openOutput(); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, r.closeOutput()) }()
	r.journal, err = kernel.OpenJournal(tracer, r.KernelEvents)
	if err != nil {
		return err
	}
	r.writer = recfile.NewWriter(r.out)
	r.saver = full.NewSaver(r.writer, r.Sources, func(text string) { r.say("%s", text) })
	if r.Ring {
		r.ring = r.newRing()
	} else if r.journal != nil {
		r.journal.SaveTo(r.writer)
	}

	err = r.start()
	if err == nil {
		err = r.beginOutput()
	}
	if err == nil {
		err = r.serve(ctx)
	} else {
		err = errors.Join(err, r.killUnstarted())
	}
	err = errors.Join(err, r.finish())
	if err == nil && !r.kept && r.isWanted() {
		r.kept = true
		err = r.out.Begin()
	}
	return err
}

// beginOutput gives the recording its name as soon as it is sure to be kept.
func (r *run) beginOutput() error {
	if r.kept || r.wanted != nil || r.Ring || r.saver.Empty() {
		return nil
	}
	r.kept = true
	return r.out.Begin()
}

// launch leaves the program, if there is one, before its first instruction. The output's name may need its pid.
func (r *run) launch() (err error) {
	command := ptrace.Command{Path: r.Program.Path, Args: r.Program.Args, Env: r.Program.Env, Randomize: r.Program.Randomize}
	switch {
	case r.PID != 0:
	case r.job != nil:
		r.first, err = r.job.Launch(r.driver, command)
	default:
		command.Stdin, command.Stdout, command.Stderr = r.capture.input, r.capture.output, r.capture.output
		r.first, err = r.driver.Launch(command)
	}
	return err
}

func (r *run) killUnstarted() error {
	if r.PID != 0 || !r.began.IsZero() || r.first.End != nil {
		return nil
	}
	return r.driver.Kill(r.first)
}

func (r *run) start() (err error) {
	if r.PID != 0 {
		r.first, err = r.driver.Attach(ptrace.TID(r.PID))
	}
	if err != nil {
		return err
	}
	executable, _ := procfs.Executable(r.first.AnyThread()) // the recorder says why not
	r.census.member(r.first).executable = executable
	wanted := r.policy.atStart(r.first.PID, executable)
	var children []*driver.Process
	if r.PID != 0 {
		children = r.attachDescendants()
	}
	for _, p := range r.driver.Processes() {
		if r.journal != nil {
			err = errors.Join(err, r.journal.Follow(p.PID, p.Engine.Threads()))
		}
	}
	if err != nil {
		return err
	}
	if wanted != recordIt {
		r.census.noteUnrecorded(executable)
	} else if err := r.startRecorder(r.first); err != nil && !r.first.Leaving() {
		return fmt.Errorf("cannot record: %w", err)
	}
	for _, child := range children {
		r.tryRecorder(child)
	}
	return nil
}

func (r *run) startRecorder(p *driver.Process) error {
	if err := p.Pause(); err != nil {
		return err
	}
	defer func() { r.census.setRecorded(p, isRecorded(p)) }()
	return r.driver.ChangeEngine(p, func(tracer *ptrace.Tracer, handover inferior.Handover) (inferior.Process, error) {
		config := full.Config{
			History: r.History, Chaos: r.Chaos, ChaosSeed: r.seed, Paranoid: r.Paranoid, Ring: r.ring, Pool: r.pool, Library: &r.library,
			Admit:  func(executable string) error { return r.admit(p, executable) },
			Notify: func(text string) { r.say("%s", text) },
		}
		if !r.Ring {
			config.Saver = r.saver
		}
		return full.Start(tracer, handover, config)
	})
}

// watch wakes the tracer's thread for each signal, and whenever it is time to flush.
func (r *run) watch(ctx context.Context) {
	flushes, abandoned := time.Tick(flushInterval), r.abandoned.Done()
	signals := r.Signals
	if r.PID == 0 {
		signals = nil // they are the series'
	}
	for {
		select {
		case <-ctx.Done():
			return
		case <-abandoned:
			abandoned = nil
		case <-signals:
			r.interrupted.Store(true)
		case <-flushes:
		}
		r.driver.Wake()
	}
}

// serve runs the processes until the first ends, or with --wait the last; or until recording has to.
func (r *run) serve(ctx context.Context) (err error) {
	if r.job != nil && !r.UntilFailure {
		inherited.Relinquish(unix.Stdin, unix.Stdout)
	}
	r.began = time.Now()
	for _, p := range r.driver.Processes() {
		err = errors.Join(err, p.ResumeAll())
	}
	if err == nil && r.PID != 0 {
		r.say("recording process %d; Ctrl-C ends the recording, and the process runs on", r.PID)
	}
	for err == nil && (r.first.End == nil || r.Wait) && r.driver.Len() > 0 {
		if r.driver.Woken() && !r.attend(ctx) {
			break
		}
		var stop *driver.Stop
		stop, err = r.driver.Next(time.Time{})
		if stop != nil && err == nil {
			err = r.follow(stop)
		}
	}
	return err
}

// attend brings the file up to date, without stopping any process, and acts on signals. It reports whether recording goes on.
func (r *run) attend(ctx context.Context) bool {
	for _, p := range r.driver.Processes() {
		if recorded, ok := p.Engine.(*full.Process); ok {
			recorded.Flush()
		}
	}
	r.flushRing()
	r.job.Attend()
	if r.killIfDue() {
		return false
	}
	if ctx.Err() != nil {
		r.interrupted.Store(true)
		r.say("recording has stopped: %v", context.Cause(ctx))
		return false
	}
	if r.first.End != nil && r.job.Interrupted() { // there is no program left to pass the signal to
		return false
	}
	return r.writer.Err() == nil && !r.interrupted.Load()
}

// finish detaches from every process that is left, closes the file, and lets a launched program end unrecorded.
func (r *run) finish() (err error) {
	for _, p := range r.driver.Processes() {
		name := r.census.describe(p)
		err = errors.Join(err, r.driver.Detach(p, nil))
		if p.End == nil && r.first.End != nil && !r.Wait {
			r.census.left = append(r.census.left, name)
		}
	}
	r.flushRing()
	if r.Ring {
		r.journal.SaveKept(r.writer)
	}
	err = errors.Join(err, r.journal.Close())
	if r.wanted != nil && r.first != nil && r.first.End != nil && r.status() == 0 {
		r.saver.Abandon()
	} else {
		r.saver.Finish()
	}
	r.failure = cmp.Or(r.writer.Close(), r.out.Flush())
	if r.failure != nil && err == nil {
		r.say("recording has stopped: cannot write %s: %v", r.name, r.failure)
	}
	return errors.Join(err, r.awaitUnrecorded())
}

// awaitUnrecorded returns once a launched program has ended.
func (r *run) awaitUnrecorded() (err error) {
	for err == nil && r.driver.HasDetachedChildren() {
		err = r.driver.Advance(time.Time{})
		r.job.Attend()
		if !r.cut {
			r.killIfDue()
		}
	}
	r.job.Attend()
	return err
}

// status is the first process's exit status as a shell would give it, or 0 if it runs on.
func (r *run) status() int {
	if r.timedOut {
		return TimedOut
	}
	if r.first.End == nil {
		return 0
	}
	return r.first.End.Status()
}

// outcome completes "the program ...".
func (r *run) outcome() string {
	switch end := r.first.End; {
	case r.timedOut:
		return fmt.Sprintf("was killed after %v (--run-timeout)", r.RunTimeout)
	case end == nil:
		return "runs on"
	case end.Reason == inferior.Killed:
		return "was ended by " + signalName(end.Signal)
	}
	return fmt.Sprintf("exited with status %d", r.status())
}

func (r *run) summarize() {
	for _, line := range r.census.summary() {
		r.say("%s", line)
	}
}

// report says what has been kept.
func (r *run) report() {
	r.summarize()
	r.say("the program %s; %s", r.outcome(), r.describeOutput())
}
