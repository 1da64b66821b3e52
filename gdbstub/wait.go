package gdbstub

import (
	"errors"
	"maps"
	"slices"

	"github.com/backstep-dev/backstep/gdbstub/internal/wire"
)

// source is Target.Wait or NonStop.Poll.
type source func() (Stop, bool, error)

// nextStop returns the next stop that is not just the server's own business.
func (s *Server) nextStop(next source) (Stop, bool, error) {
	for {
		stop, ok, err := next()
		if err != nil || !ok {
			return stop, false, err
		}
		if s.options.Debug {
			s.debugf("stop %+v", stop)
		}
		switch stop.Reason {
		case Remark:
			return stop, true, nil
		case Exited, Killed, Execed:
			s.forgetProcess(stop.Thread.PID)
		}
		if own, err := s.traceStop(stop); err != nil || !own {
			return stop, err == nil, err
		}
		if err := s.carryOn(Stop{Thread: stop.Thread}); err != nil {
			return stop, false, err
		}
	}
}

// carryOn resumes a thread whose stop no client is told of, as if it had not been traced.
func (s *Server) carryOn(stop Stop) error {
	if stop.Reason == Forked || stop.Reason == Vforked {
		if err := s.target.Abilities().Processes.Detach(stop.Child.PID); err != nil {
			return err
		}
	}
	if !stop.hasLivingThread() {
		return nil
	}
	actions := map[Thread]Action{stop.Thread: {Step: s.clientSteps[stop.Thread]}}
	switch stop.Reason {
	case Signalled:
		actions[stop.Thread] = Action{Signal: stop.Signal}
	case Cloned:
		actions[stop.Child] = Action{}
	}
	return s.resume(actions)
}

// nextClientStop returns the next stop that this client understands.
func (s *session) nextClientStop(next source) (Stop, bool, error) {
	for {
		stop, ok, err := s.nextStop(next)
		if err != nil || !ok {
			return stop, false, err
		}
		s.tell(stop.Message)
		understood := s.understands(stop)
		s.retireThreadOptions(stop)
		switch {
		case stop.Reason == Remark:
		case understood && (s.lingering == 0 || stop.Thread.PID != s.lingering):
			return stop, true, nil
		default:
			if err := s.carryOn(stop); err != nil {
				return stop, false, err
			}
		}
	}
}

func (s *session) understands(stop Stop) bool {
	switch stop.Reason {
	case Forked:
		return s.client.forkEvents
	case Vforked, VforkDone:
		return s.client.vforkEvents
	case ThreadCreated:
		return s.allThreadEvents
	case ThreadExited:
		return s.allThreadEvents || s.threadOptions[stop.Thread]&exitOption != 0
	case NoneResumed:
		return s.client.noResumed || !s.nonStop
	}
	return true
}

// awaitStop waits until there is a stop to report, or input from the client.
func (s *session) awaitStop() error {
	var stop Stop
	var ok bool
	var err error
	s.conn.Away(s.nonStop, func() { stop, ok, err = s.nextClientStop(s.target.Wait) })
	if err != nil || !ok {
		return err
	}
	if s.nonStop {
		s.enqueue(stop)
		return nil
	}
	if err := s.target.Pause(); err != nil {
		return err
	}
	if stop.hasLivingThread() && !slices.Contains(s.target.Threads(), stop.Thread) {
		// Another thread has ended the process, or replaced it, and that is the stop to report.
		return nil
	}
	s.awaited, stop = false, s.endStepOver(stop)
	s.reportStop(s.out.Reset(), stop)
	s.conn.Send(&s.out)
	return nil
}

// reportStop writes a stop reply, and remembers it for when the client asks again.
func (s *session) reportStop(out *wire.Reply, stop Stop) {
	s.latest, s.found = stop, nil
	switch {
	case stop.hasLivingThread():
		s.stops[stop.Thread] = stop
		if !s.nonStop {
			s.general, s.named = stop.Thread, stop.Thread
		}
	case stop.endsProcess():
		s.leaveProcess(stop.Thread.PID)
	}
	s.writeStop(out, stop)
}

// leaveProcess forgets the client's choices about a process that is gone.
func (s *session) leaveProcess(pid ID) {
	maps.DeleteFunc(s.threadOptions, func(thread Thread, _ uint64) bool { return thread.PID == pid })
	for _, chosen := range []*Thread{&s.general, &s.resumed, &s.named} {
		if chosen.PID == pid {
			*chosen = Thread{}
		}
	}
}

// forgetProcess drops what was known of a process that is gone, or has been replaced.
func (s *Server) forgetProcess(pid ID) {
	maps.DeleteFunc(s.stops, func(thread Thread, _ Stop) bool { return thread.PID == pid })
	maps.DeleteFunc(s.clientSteps, func(thread Thread, _ bool) bool { return thread.PID == pid })
	maps.DeleteFunc(s.sites, func(key siteKey, _ *site) bool { return key.pid == pid })
	maps.DeleteFunc(s.watches, func(key watchKey, _ struct{}) bool { return key.pid == pid })
	s.traceEnded(pid)
}

// standing says why a thread is stopped. Events that a client acts on are not told twice.
func (s *session) standing(thread Thread) Stop {
	stop, known := s.stops[thread]
	switch {
	case !known:
		return Stop{Reason: Signalled, Thread: thread}
	case stop.Reason == Signalled, stop.Reason == Stepped, s.mayStillExplain(stop):
		return stop
	}
	return trapped(thread)
}

// mayStillExplain reports whether the stop is for a breakpoint or a watchpoint of this client's.
func (s *session) mayStillExplain(stop Stop) bool {
	return stop.Reason == HitBreakpoint && len(s.sites) > 0 || stop.Reason == HitWatchpoint && len(s.watches) > 0
}

func (s *session) whyStopped(args *wire.Args) error {
	if err := args.End(); err != nil {
		return err
	}
	if s.nonStop {
		return s.listStopped()
	}
	thread, err := s.find(s.latest.Thread)
	if err != nil {
		thread, err = s.find(Thread{})
	}
	if errors.Is(err, errNoProcess) {
		s.out.Text("W00")
		return nil
	}
	stop := s.standing(thread)
	if stop.Reason == Signalled && stop.Signal == 0 {
		stop = trapped(thread)
	}
	s.reportStop(&s.out, stop)
	return nil
}
