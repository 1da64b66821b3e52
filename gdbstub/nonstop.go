package gdbstub

import (
	"fmt"
	"slices"

	"github.com/backstep-dev/backstep/gdbstub/internal/wire"
)

// In non-stop mode a stop is taken from the target only when it can be sent. So the child of a
// fork that the client has not heard of is not yet a process, and needs no hiding.

func (s *session) setNonStop(args *wire.Args) error {
	if err := parseFlag(args, &s.nonStop); err != nil {
		return err
	}
	s.policy.NonStop = s.nonStop
	if err := s.applyPolicy(); err != nil {
		return err
	}
	if !s.nonStop {
		s.queue = nil
		return s.target.Pause()
	}
	actions := map[Thread]Action{}
	for _, thread := range s.found {
		actions[thread] = Action{}
	}
	s.found, s.greeting = nil, len(actions) > 0
	return s.resume(actions)
}

// unclaimedThreads returns the threads that are running, and of a process that no client has seen
// yet, all but the first. gdb 13 aborts if it connects in non-stop mode to several stopped threads.
func (s *Server) unclaimedThreads() (threads []Thread) {
	nonStop := s.target.Abilities().NonStop
	seen := map[ID]bool{}
	for thread := range s.stops {
		seen[thread.PID] = true
	}
	var previous Thread
	for _, thread := range s.target.Threads() {
		if nonStop != nil && nonStop.Running(thread) || !seen[thread.PID] && thread.PID == previous.PID {
			threads = append(threads, thread)
		}
		previous = thread
	}
	return threads
}

// clientHolds reports whether the thread is stopped and the client has acknowledged that.
func (s *session) clientHolds(thread Thread) bool {
	return !s.target.Abilities().NonStop.Running(thread) &&
		!slices.ContainsFunc(s.queue, func(stop Stop) bool { return stop.Thread == thread || stop.Child == thread })
}

func (s *session) enqueue(stop Stop) {
	if s.queue = append(s.queue, stop); len(s.queue) == 1 {
		s.reportStop(s.aside.Reset().Text("Stop:"), stop)
		s.conn.Notify(&s.aside)
	}
}

func (s *session) nextQueuedStop(args *wire.Args) error {
	if err := args.End(); err != nil {
		return err
	}
	if !s.nonStop {
		return fmt.Errorf("%w: it belongs to non-stop mode", wire.ErrMalformed)
	}
	if len(s.queue) > 0 {
		s.queue = s.queue[1:]
	}
	if len(s.queue) == 0 && s.greeting {
		s.greeting = false
		return nil
	}
	if len(s.queue) == 0 {
		stop, ok, err := s.nextClientStop(s.target.Abilities().NonStop.Poll)
		if err != nil || !ok {
			return err
		}
		s.queue = append(s.queue, stop)
	}
	s.reportStop(&s.out, s.queue[0])
	return nil
}

// listStopped begins the sequence of vStopped anew, with every thread that is stopped.
func (s *session) listStopped() error {
	s.queue = nil
	for _, thread := range s.target.Threads() {
		if !s.target.Abilities().NonStop.Running(thread) {
			s.queue = append(s.queue, s.standing(thread))
		}
	}
	if len(s.queue) > 0 {
		s.reportStop(&s.out, s.queue[0])
	} else {
		s.greeting = false
	}
	return nil
}

// dropQueued forgets the stops of a process that the client has let go, but for the one already sent.
func (s *session) dropQueued(pid ID) {
	if len(s.queue) > 0 {
		rest := slices.DeleteFunc(s.queue[1:], func(stop Stop) bool { return stop.Thread.PID == pid })
		s.queue = s.queue[:1+len(rest)]
	}
}
