package record

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/debugger/target"
	"github.com/backstep-dev/backstep/gdbstub"
	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder/full"
	"github.com/backstep-dev/backstep/recorder/recfile"
)

// flushInterval is the most of a run that a killed recorder loses.
const flushInterval = 200 * time.Millisecond

// run is one recording. But for watch, its methods belong to the tracer's thread.
type run struct {
	*Options
	target *target.Target
	writer *recfile.Writer
	// signals are those that watch has heard, and serve has not.
	signals chan unix.Signal

	first       gdbstub.ID
	ended       bool // the first process has
	status      int
	signal      unix.Signal // that ended it
	interrupted bool
	kept        bool
	// failure is why the file is cut short.
	failure error
	// skipped are the names of the programs that children ran unrecorded.
	skipped []string
}

func (r *run) record(ctx context.Context, tracer *ptrace.Tracer) (err error) {
	out, err := createOutput(r.Output)
	if err != nil {
		return err
	}
	defer func() { r.failure = cmp.Or(r.failure, out.close()) }()
	config := target.Config{Recording: r.Recording, Foreground: true}
	config.Warnings = r.Messages
	r.target, r.writer, r.signals = target.New(tracer, config), recfile.NewWriter(out), make(chan unix.Signal, 8)
	closeJournal, err := r.target.OpenJournal()
	if err != nil {
		return errors.Join(err, r.writer.Close())
	}
	r.target.SaveTo(r.writer)
	if err = r.start(); err == nil && !r.UntilFailure {
		err = out.keep()
	}
	watching, stopWatching := context.WithCancel(context.Background())
	defer stopWatching()
	go r.watch(watching)
	if err != nil {
		err = errors.Join(err, r.target.Close())
	} else {
		err = r.serve(ctx)
	}
	err = errors.Join(err, r.letGo(), closeJournal())
	if r.failure = r.writer.Close(); r.failure != nil && err == nil {
		r.say("recording has stopped: cannot write %s: %v", r.Output, r.failure)
	}
	if r.first != 0 && r.PID == 0 && !r.ended {
		err = errors.Join(err, r.await(tracer))
	}
	if r.kept = err == nil && (r.status != 0 || !r.UntilFailure); r.kept {
		err = out.keep()
	}
	return err
}

func (r *run) start() error {
	policy := gdbstub.EventPolicy{}
	for signal := range unix.Signal(64) {
		policy.Pass = append(policy.Pass, signal+1)
	}
	err := r.target.SetEventPolicy(policy)
	if err == nil && r.PID != 0 {
		err = r.target.Attach(r.PID)
	} else if err == nil {
		_, err = r.target.Launch(r.Program)
	}
	if refusal, ok := errors.AsType[*inferior.Refusal](err); ok {
		return fmt.Errorf("cannot record: %w", refusal)
	}
	if err == nil {
		r.first = r.target.Processes()[0]
	}
	return err
}

// watch wakes the tracer's thread for each signal, and whenever it is time to flush.
func (r *run) watch(ctx context.Context) {
	for flushes := time.Tick(flushInterval); ; r.target.Wake() {
		select {
		case <-ctx.Done():
			return
		case signal := <-r.Signals:
			select {
			case r.signals <- signal.(unix.Signal):
			default: // enough are waiting
			}
		case <-flushes:
		}
	}
}

// heedSignals passes signals on to a launched program.
func (r *run) heedSignals() {
	for len(r.signals) > 0 {
		if signal := <-r.signals; r.PID == 0 {
			_ = unix.Kill(int(r.first), signal) // it is our child, and not yet reaped
		}
		r.interrupted = true
	}
}

// serve runs the processes until the first ends, or recording has to.
func (r *run) serve(ctx context.Context) error {
	err := r.resume(r.first)
	for err == nil && !r.ended {
		stop, ok, waitErr := r.target.Wait()
		switch {
		case waitErr != nil:
			return waitErr
		case ok:
			err = r.follow(stop)
			continue
		}
		r.target.Flush()
		if r.heedSignals(); ctx.Err() != nil {
			r.interrupted = true
			r.say("recording has stopped: %v", context.Cause(ctx))
			break
		}
		if r.writer.Err() != nil || r.interrupted && r.PID != 0 {
			break
		}
	}
	return err
}

func (r *run) follow(stop gdbstub.Stop) (err error) {
	pid := stop.Thread.PID
	if stop.Message != "" {
		r.say("%s", strings.TrimPrefix(stop.Message, "backstep: "))
	}
	switch stop.Reason {
	case gdbstub.Remark, gdbstub.NoneResumed, gdbstub.ThreadExited:
		return nil
	case gdbstub.Exited, gdbstub.Killed:
		if pid == r.first {
			r.noteEnd(stop.Code, stop.Signal)
		}
		return nil
	case gdbstub.Forked, gdbstub.Vforked:
		err = r.adopt(stop.Child.PID)
	case gdbstub.Execed:
		var recorded bool
		recorded, err = r.target.Choose(pid, pid == r.first || r.Children == AllChildren || !full.IsSystemProgram(stop.Path))
		if name := path.Base(stop.Path); !recorded && !slices.Contains(r.skipped, name) {
			r.skipped = append(r.skipped, name)
		}
	}
	err = errors.Join(err, r.target.Resume(map[gdbstub.Thread]gdbstub.Action{stop.Thread: {Signal: stop.Signal}}), r.resume(pid))
	if errors.Is(err, unix.ESRCH) { // its death is still to come
		return nil
	}
	return err
}

func (r *run) adopt(child gdbstub.ID) error {
	if r.Children == NoChildren {
		return r.target.Detach(child)
	}
	_, err := r.target.Choose(child, r.Children == AllChildren)
	return errors.Join(err, r.resume(child))
}

// resume lets all of a process's threads run.
func (r *run) resume(pid gdbstub.ID) error {
	actions := map[gdbstub.Thread]gdbstub.Action{}
	for _, thread := range r.target.Threads() {
		if thread.PID == pid {
			actions[thread] = gdbstub.Action{}
		}
	}
	return r.target.Resume(actions)
}

func (r *run) noteEnd(code int, signal unix.Signal) {
	if r.ended, r.status, r.signal = true, code, signal; signal != 0 {
		r.status = 128 + int(signal)
	}
}

// letGo detaches from every process that is left, children first.
func (r *run) letGo() (err error) {
	for _, pid := range r.target.Processes() {
		if stop, ended := r.target.Ended(pid); ended && pid == r.first {
			r.noteEnd(stop.Code, stop.Signal)
		} else if !ended {
			err = errors.Join(err, r.target.Detach(pid))
		}
	}
	return err
}

// await lets a launched program finish unrecorded.
func (r *run) await(tracer *ptrace.Tracer) error {
	for !r.ended {
		event, err := tracer.Wait(time.Time{})
		if err != nil {
			return err
		}
		if event.Gone() && gdbstub.ID(event.TID) == r.first {
			r.noteEnd(event.Code, event.Signal)
		} else {
			r.heedSignals()
		}
	}
	return nil
}

// outcome completes "the program ...".
func (r *run) outcome() string {
	switch {
	case !r.ended:
		return "runs on"
	case r.signal != 0:
		return "was ended by " + cmp.Or(unix.SignalName(r.signal), r.signal.String())
	}
	return fmt.Sprintf("exited with status %d", r.status)
}

// report says what has been kept.
func (r *run) report() {
	const mostNamed = 5
	if n := len(r.skipped); n > 0 {
		names := strings.Join(r.skipped[:min(n, mostNamed)], ", ")
		if n > mostNamed {
			names += fmt.Sprintf(" and %d more", n-mostNamed)
		}
		r.say("children ran programs of the system, which only --children=all records: %s", names)
	}
	size := ""
	if info, err := os.Stat(r.Output); err == nil && info.Mode().IsRegular() {
		size = fmt.Sprintf(" (%.1f MiB)", float64(info.Size())/(1<<20))
	}
	if r.failure != nil {
		r.say("the program %s; %s%s is cut short: %v", r.outcome(), r.Output, size, r.failure)
	} else {
		r.say("the program %s; `backstep debug --from %s` replays it%s", r.outcome(), r.Output, size)
	}
}
