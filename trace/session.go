package trace

import (
	"cmp"
	"errors"
	"os"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/debuginfo/symbols"
	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/inferior/driver"
	"github.com/backstep-dev/backstep/inferior/job"
	"github.com/backstep-dev/backstep/linux/inherited"
	"github.com/backstep-dev/backstep/ptrace"
)

// session is the tracer thread's side of a trace: a client of the driver.
type session struct {
	Options
	collector *collector
	output    *printer
	// close ends the collector and the output, once.
	close   func() error
	engines []engine
	probes  []*probe
	signals chan os.Signal

	// recording is nil for a live trace.
	recording *recording
	// syscalls is nil unless system calls are traced by stopping at them.
	syscalls *syscallStops

	driver    *driver.Driver
	processes map[*driver.Process]*process
	// unattached are the running processes that are being prepared, or that the observer follows.
	unattached map[ptrace.TID]*process
	observer   *observer // or nil
	finder     finder
	listing    []listed
	// running is set once the requests have been checked, and the program's own code may run.
	running  bool
	said     []string
	launched *driver.Process // or nil
	job      *job.Job        // or nil

	interrupted atomic.Bool // a signal has ended the trace
	failed      atomic.Bool // the output has given up
	storesFail  atomic.Bool // some group has set afterStore
}

func (s *session) newDriver(tracer *ptrace.Tracer) {
	s.processes = map[*driver.Process]*process{}
	s.driver = driver.New(tracer, driver.Config{
		Settings:     inferior.Settings{PassSignals: ^ptrace.SignalSet(0), ThreadEvents: s.collector.kernel != nil, CatchSyscall: s.syscalls.catcher()},
		JobControl:   true,
		Warn:         func(_ *driver.Process, text string) { s.warn("%s", text) },
		Removed:      s.remove,
		SteppedAside: s.disarm,
	})
}

func (s *session) run(tracer *ptrace.Tracer) error {
	s.newDriver(tracer)
	finished := make(chan struct{})
	defer close(finished)
	go s.watchSignals(finished)

	err := s.start()
	if err == nil && s.observer != nil {
		err = s.observer.run()
	}
	for err == nil && len(s.processes) > 0 {
		err = s.step()
	}
	s.dropUnattached()
	if err == nil && !s.running { // it ended in the loader
		err = s.release()
	}
	if !s.attaches() && !s.running {
		err = errors.Join(err, s.killAll())
	}
	err = errors.Join(err, s.detachAll(), s.close())
	if !s.driver.HasDetachedChildren() {
		return cmp.Or(err, s.checkAllFound())
	}
	if err == nil && s.output.exited {
		return s.job.Wait()
	}
	s.warn("%v\nThe program runs on untraced.", cmp.Or(err, errOutOfTime))
	return cmp.Or(s.job.Wait(), errReported)
}

var errOutOfTime = errors.New("backstep has reached its limit on processor time")

// errReported stands for an error that was shown when it happened.
var errReported = errors.New("the trace has failed")

func (s *session) watchSignals(finished <-chan struct{}) {
	for {
		select {
		case <-s.signals:
			s.interrupted.Store(true)
			s.driver.Wake()
		case <-finished:
			return
		}
	}
}

func (s *session) start() error {
	if s.attaches() {
		return s.attach()
	}
	first, err := s.job.Launch(s.driver, ptrace.Command{Path: s.Command[0], Args: s.Command[1:], Env: inherited.Environ()})
	if err != nil {
		return err
	}
	s.launched = first
	p := s.add(first)
	err = s.locked(func() error {
		if err := p.begin(true); err != nil || s.collector.kernel == nil {
			return err
		}
		return s.collector.kernel.Start(p.PID, p.Engine.Threads())
	})
	if err == nil && !s.running && (len(s.probes) == 0 || p.Leaving()) {
		err = s.release()
	}
	if err != nil {
		return err
	}
	return p.ResumeAll()
}

func (s *session) locked(body func() error) error {
	s.collector.mu.Lock()
	defer s.collector.mu.Unlock()
	return body()
}

// release starts the output. Until then, bad input costs neither an old output file nor a run of the program.
func (s *session) release() error {
	batches, err := s.output.start(func(error) {
		s.failed.Store(true)
		s.driver.Wake()
	})
	if err != nil {
		return err
	}
	s.running = true
	if s.job != nil && (s.Output == "" || s.Output == "-") {
		inherited.Relinquish(unix.Stdin)
	} else if s.job != nil {
		inherited.Relinquish(unix.Stdin, unix.Stdout)
	}
	if s.recording != nil {
		s.recording.start(batches, s.isCalledOff)
	} else {
		s.collector.start(batches)
	}
	return nil
}

// step serves one stop, or waits for one event.
func (s *session) step() error { return s.stepUntil(time.Time{}) }

func (s *session) stepUntil(deadline time.Time) error {
	stop, err := s.driver.Next(deadline)
	if err == nil && stop != nil && !stop.Gone() {
		err = s.serve(stop)
	}
	if err != nil {
		return err
	}
	s.rescueStores()
	return s.checkEnding()
}

// checkEnding acts on a signal to us, or on the failure of the output. A launched program gets the
// signal, and is traced for as long as it takes to end. Children that outlive it are then let go.
func (s *session) checkEnding() error {
	ended := s.launched != nil && s.launched.End != nil
	if s.driver.Woken() || ended {
		s.job.Attend()
	}
	if s.interrupted.Load() || s.failed.Load() || ended && s.job.Interrupted() {
		return s.detachAll()
	}
	return nil
}

// serve does what a stop asks for, and lets the process go on.
func (s *session) serve(stop *driver.Stop) error {
	var err error
	switch p := s.processes[stop.Process]; stop.Reason {
	case inferior.HitWatchpoint:
		err = p.watchHit(stop.Stop)
	case inferior.HitBreakpoint:
		err = s.locked(p.doChores)
	case inferior.SyscallEntry, inferior.SyscallReturn:
		s.syscalls.serve(p, stop.Stop)
	case inferior.Execed:
		err = s.locked(func() error {
			p.close()
			return s.add(stop.Process).begin(true)
		})
	case inferior.Forked, inferior.Vforked:
		child := s.add(stop.Adopted)
		err = s.locked(func() error { return child.inherit(p, stop.Child.SharesMemory) })
		err = errors.Join(err, child.ResumeAll())
	case inferior.ThreadCreated, inferior.ThreadExited:
		s.collector.mu.Lock()
		p.noteThread(stop.TID, stop.Reason == inferior.ThreadCreated)
		s.collector.mu.Unlock()
	}
	// Once the program runs, what cannot be traced is no reason to stop it.
	if err != nil && !s.running {
		return err
	} else if err != nil && !errors.Is(err, unix.ESRCH) {
		s.warn("%v", err)
	}
	return stop.Continue()
}

// remove follows a process's end, or precedes its running on untraced.
func (s *session) remove(gone *driver.Process) {
	s.collector.mu.Lock()
	defer s.collector.mu.Unlock()
	p := s.processes[gone]
	p.close()
	p.noteThread(p.PID, false)
	delete(s.processes, gone)
	s.closeDeleted()
}

// closeDeleted needs the collector's lock.
func (s *session) closeDeleted() {
	closed := s.collector.library.CloseDeleted(func() (inUse []*symbols.Space) {
		for _, p := range s.processes {
			inUse = append(inUse, p.space)
		}
		for _, p := range s.unattached {
			inUse = append(inUse, p.space)
		}
		return inUse
	})
	for _, file := range closed {
		s.finder.forget(file)
	}
}

// disarm leaves a launched program with nothing of the trace's in it.
func (s *session) disarm(untraced *driver.Process) {
	s.collector.mu.Lock()
	defer s.collector.mu.Unlock()
	s.processes[untraced].close()
	s.add(untraced)
}

func (s *session) killAll() (err error) {
	for _, p := range s.driver.Processes() {
		err = errors.Join(err, s.driver.Kill(p))
	}
	return err
}

func (s *session) detachAll() (err error) {
	for _, p := range s.driver.Processes() {
		own := s.processes[p]
		s.collector.mu.Lock()
		own.close() // which can take the kernel a while, so the process still runs
		s.collector.mu.Unlock()
		err = errors.Join(err, own.lowerSemaphores(), s.driver.Detach(p, nil))
	}
	return err
}

// status is the exit status of a launched program, as a shell would give it.
func (s *session) status() int {
	if s.launched == nil || s.launched.End == nil {
		return 0
	}
	return s.launched.End.Status()
}
