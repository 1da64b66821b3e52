package trace

import (
	"cmp"
	"errors"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/inferior/native"
	"github.com/backstep-dev/backstep/ptrace"
)

// grace is how long a launched program has to end, once we have passed it a signal to do so.
const grace = 2 * time.Second

// session is the tracer thread's side of a trace.
type session struct {
	Options
	collector *collector
	output    *output
	// close ends the collector and the output, once.
	close   func() error
	engines []engine
	probes  []*probe
	signals chan os.Signal

	// recording is nil for a live trace.
	recording *recording

	tracer    *ptrace.Tracer
	processes []*process
	// running is set once the requests have been checked, and the program's own code may run.
	running bool
	said    []string
	leader  ptrace.TID // the launched process, until it has ended
	status  int
	killAt  time.Time

	interrupt atomic.Int32 // a signal still to be acted on
	failed    atomic.Bool  // the output has given up
}

func (s *session) run(tracer *ptrace.Tracer) error {
	s.tracer = tracer
	finished := make(chan struct{})
	defer close(finished)
	go s.relaySignals(finished)

	err := s.start()
	for err == nil && len(s.processes) > 0 {
		err = s.step()
	}
	if err == nil && !s.running { // it ended in the loader
		err = s.release()
	}
	if s.PID == 0 && !s.running {
		err = errors.Join(err, s.killAll())
	}
	if err = errors.Join(err, s.detachAll(), s.close()); s.leader == 0 || !s.running {
		return cmp.Or(err, s.checkAllFound())
	}
	s.warn("%v\nThe program runs on untraced.", err)
	return cmp.Or(s.awaitLeader(), errReported)
}

// errReported stands for an error that was shown when it happened.
var errReported = errors.New("the trace has failed")

func (s *session) relaySignals(finished <-chan struct{}) {
	for {
		select {
		case sig := <-s.signals:
			s.interrupt.Store(int32(sig.(unix.Signal)))
			s.tracer.Wake()
		case <-finished:
			return
		}
	}
}

func (s *session) start() (err error) {
	var handover inferior.Handover
	if s.PID != 0 {
		handover, err = native.Attach(s.tracer, s.PID)
	} else {
		handover, err = native.Launch(s.tracer, ptrace.Command{Path: s.Command[0], Args: s.Command[1:], Foreground: true})
		s.leader = handover.PID
	}
	if err != nil {
		return err
	}
	s.catchSignals(true)
	inner, err := native.Adopt(s.tracer, handover)
	if err != nil {
		return err
	}
	p := s.add(inner)
	err = s.locked(func() error {
		if err := p.begin(s.PID == 0); err != nil || s.collector.kernel == nil {
			return err
		}
		return s.collector.kernel.Start(p.PID(), p.Threads())
	})
	if err == nil && !s.running && len(s.probes) == 0 {
		err = s.release()
	}
	if err != nil {
		return err
	}
	return p.resumeAll()
}

func (s *session) locked(body func() error) error {
	s.collector.mu.Lock()
	defer s.collector.mu.Unlock()
	return body()
}

// release starts the output. Until then, bad input costs neither an old output file nor a run of the program.
func (s *session) release() error {
	batches, err := s.output.start(s.Output, func(err error) {
		if errors.Is(err, unix.EPIPE) { // the signal itself may come later than the error
			s.interrupt.Store(int32(unix.SIGPIPE))
		} else {
			s.failed.Store(true)
		}
		s.tracer.Wake()
	})
	if s.running = err == nil; s.running && s.recording != nil {
		s.recording.start(batches, s.isCalledOff)
	} else if s.running {
		s.collector.start(batches)
	}
	return err
}

// step serves one stop, or waits for one event.
func (s *session) step() error {
	var deadline time.Time
	for _, p := range s.processes {
		if stop, ok := p.NextStop(); ok {
			return s.serve(p, stop)
		}
		if due := p.Deadline(); !due.IsZero() {
			deadline = due
		}
	}
	if deadline.IsZero() {
		deadline = s.killAt
	}
	event, err := s.tracer.Wait(deadline)
	if err != nil {
		return err
	}
	if p := s.owner(event.TID); p != nil && event.Kind != ptrace.Woken && !s.staysStopped(event) {
		if err := p.Handle(event); err != nil {
			return err
		}
	}
	for _, p := range s.processes {
		if !p.Deadline().IsZero() {
			if err := p.Handle(ptrace.Event{Kind: ptrace.Woken}); err != nil {
				return err
			}
		}
	}
	return s.checkEnding()
}

// staysStopped lets a signal suspend the program, which the engine would not. Ctrl-Z is not let
// suspend a launched one, since the shell would not notice, and the terminal would be stuck with it.
func (s *session) staysStopped(event ptrace.Event) bool {
	return event.Kind == ptrace.GroupStop && (s.PID != 0 || event.Signal != unix.SIGTSTP) && event.TID.Listen() == nil
}

func (s *session) owner(tid ptrace.TID) *process {
	if i := slices.IndexFunc(s.processes, func(p *process) bool { return p.Owns(tid) }); i >= 0 {
		return s.processes[i]
	}
	return nil
}

// checkEnding acts on a signal to us, or on the failure of the output.
func (s *session) checkEnding() error {
	sig := unix.Signal(s.interrupt.Swap(0))
	switch {
	case sig != 0 && s.PID == 0:
		if s.killAt.IsZero() {
			s.killAt = time.Now().Add(grace)
		}
		for _, p := range s.processes {
			_ = unix.Kill(int(p.PID()), sig) // fails only if it has ended
		}
	case !s.killAt.IsZero():
		if !time.Now().Before(s.killAt) {
			return s.killAll()
		}
	case sig != 0 || s.failed.Load():
		return s.detachAll()
	}
	return nil
}

func (s *session) serve(p *process, stop inferior.Stop) error {
	var err error
	switch stop.Reason {
	case inferior.Exited, inferior.Killed:
		s.noteExit(p.PID(), stop.Code, stop.Signal)
		return s.locked(p.end)
	case inferior.HitWatchpoint:
		p.watchHit(stop)
	case inferior.HitBreakpoint:
		err = s.locked(p.doChores)
	case inferior.Execed:
		next := s.add(p.Process)
		err = s.locked(func() error { return errors.Join(p.end(), next.begin(true)) })
		p = next
	case inferior.Forked, inferior.Vforked:
		err = s.adopt(p, stop.Child)
	case inferior.ThreadCreated, inferior.ThreadExited:
		_ = s.locked(func() error { return p.noteThread(stop.TID, stop.Reason == inferior.ThreadCreated) })
	}
	// Once the program runs, what cannot be traced is no reason to stop it.
	if err != nil && !s.running {
		return err
	} else if err != nil && !errors.Is(err, unix.ESRCH) {
		s.warn("%v", err)
	}
	if stop.Reason == inferior.HitBreakpoint || s.recording != nil { // a chore may have paused the process, and a replay stops as a whole
		return p.resumeAll()
	}
	return p.Resume(map[ptrace.TID]inferior.Action{stop.TID: {Signal: stop.Signal}})
}

func (s *session) noteExit(pid ptrace.TID, code int, sig unix.Signal) {
	if pid == s.leader {
		if s.leader, s.status = 0, code; sig != 0 {
			s.status = 128 + int(sig)
		}
	}
}

func (s *session) adopt(parent *process, handover *inferior.Handover) error {
	inner, err := native.Adopt(s.tracer, *handover)
	if err != nil {
		return err
	}
	child := s.add(inner)
	err = s.locked(func() error { return child.inherit(parent, handover.SharesMemory) })
	return errors.Join(err, child.resumeAll())
}

func (s *session) killAll() (err error) {
	for _, p := range slices.Clone(s.processes) {
		err = errors.Join(err, p.Kill(), s.locked(p.end))
		s.noteExit(p.PID(), 0, unix.SIGKILL)
	}
	return err
}

// detachAll lets children go first, since a parent may be waiting for a vfork.
func (s *session) detachAll() (err error) {
	for _, p := range slices.Backward(slices.Clone(s.processes)) {
		handover, failure := p.Release()
		_ = s.locked(p.end)
		if failure == nil {
			failure = native.Detach(s.tracer, handover)
		} else if stop, ok := p.NextStop(); ok && errors.Is(failure, unix.ESRCH) {
			s.noteExit(p.PID(), stop.Code, stop.Signal)
			failure = nil
		}
		err = errors.Join(err, failure)
	}
	return err
}

// awaitLeader lets a launched program finish untraced, after the trace has failed.
func (s *session) awaitLeader() error {
	for s.leader != 0 {
		if sig := s.interrupt.Swap(0); sig != 0 {
			_ = unix.Kill(int(s.leader), unix.Signal(sig)) // fails only if it has ended
		}
		event, err := s.tracer.Wait(time.Time{})
		if err != nil {
			return err
		}
		if event.Gone() {
			s.noteExit(event.TID, event.Code, event.Signal)
		}
	}
	return nil
}
