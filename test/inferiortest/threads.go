package inferiortest

import (
	"slices"

	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/inferior/native"
	"github.com/backstep-dev/backstep/ptrace"
)

// detachedChild checks that a child runs through the parent's breakpoint, which still stops the parent.
func detachedChild(reason inferior.Reason) func(*session) {
	return func(s *session) {
		s.passChildSignals()
		s.breakAt("mark")
		s.Must(native.Detach(s.Tracer, *s.expect(s.next(), reason).Child))
		if reason == inferior.Vforked {
			s.expect(s.next(), inferior.VforkDone)
		}
		s.expectAt(s.next(), inferior.HitBreakpoint, "mark")
		s.Must(s.ClearBreakpoint(s.at("mark"), false))
		s.runToExit()
	}
}

func threadsVfork(s *session) {
	s.passChildSignals()
	hits := 0
	s.countHits(s.at("mark"), &hits)
	stop := s.next()
	for ; !s.ended; stop = s.next() {
		s.Must(native.Detach(s.Tracer, *s.expect(stop, inferior.Vforked).Child))
		s.expect(s.alone(stop.TID, inferior.Action{}), inferior.VforkDone) // as gdb does
	}
	s.expectExit(stop, 0)
	s.Require(hits == threadCount*10, "%d hits", hits)
}

// pastForks runs until a stop other than a fork, letting each child go.
func (s *session) pastForks(special map[ptrace.TID]inferior.Action) inferior.Stop {
	for {
		s.Continue(s.Process, special)
		stop := s.wait()
		if stop.Reason != inferior.Forked {
			return stop
		}
		s.Must(native.Detach(s.Tracer, *stop.Child))
	}
}

func rangeWhileOthersFork(s *session) {
	s.passChildSignals()
	s.breakAt("busy")
	tid := s.expect(s.pastForks(nil), inferior.HitBreakpoint).TID
	s.Must(s.ClearBreakpoint(s.at("busy"), false))
	stop := s.pastForks(map[ptrace.TID]inferior.Action{tid: {Step: true, Range: s.program.symbols["busy"]}})
	for stop.Reason == inferior.Signalled { // SIGCHLD is reported while stepping
		stop = s.pastForks(map[ptrace.TID]inferior.Action{tid: {Step: true, Range: s.program.symbols["busy"]}})
	}
	pc := s.regs(s.expect(stop, inferior.Stepped).TID).PC()
	s.Require(stop.TID == tid && s.program.symbols["busy_then_done"].Contains(pc), "thread %d stopped at %v", stop.TID, pc)
	for stop = s.pastForks(nil); stop.Reason == inferior.Signalled; {
		stop = s.pastForks(nil)
	}
	s.expectExit(stop, 0)
}

func leaderExitsFirst(s *session) {
	tid := s.runTo("mark")
	s.Require(slices.Equal(s.Threads(), []ptrace.TID{tid}) && tid != s.PID(), "the threads are %v", s.Threads())
	s.adopt(s.release())
	s.expectExit(s.next(), 9)
}

func threadExecs(s *session) {
	hits := 0
	s.countHits(s.at("mark"), &hits)
	stop := s.expect(s.next(), inferior.Execed)
	s.Require(stop.TID == s.PID() && stop.Path == s.program.path, "got %+v", stop)
	s.Require(slices.Equal(s.Threads(), []ptrace.TID{s.PID()}), "the threads are %v", s.Threads())
	s.runTo("done")
	s.runToExit()
}

func stepOverExit(s *session) {
	s.breakAt("raw_call")
	tid := s.expect(s.next(), inferior.HitBreakpoint).TID
	s.expect(s.stepOver(tid, "raw_call"), inferior.NoneResumed)
	hits := 0
	s.countHits(s.at("raw_call"), &hits) // the engine steps the others over it
	for stop := s.next(); stop.Reason != inferior.Exited; stop = s.next() {
		s.expectAt(stop, inferior.HitBreakpoint, "raw_call") // kept from before
	}
	s.Require(hits == threadCount-1, "%d more threads exited", hits)
}

func stepOverClone(s *session) {
	hits := 0
	s.countHits(s.at("raw_call"), &hits)
	s.Configure(inferior.Settings{ThreadEvents: true})
	stop := s.next()
	s.expectAt(stop, inferior.ThreadCreated, "raw_return")
	s.Require(stop.TID != s.PID() && hits == 1, "got %+v after %d hits", stop, hits)
	s.Configure(inferior.Settings{})
	s.Require(s.runTo("mark") == stop.TID, "the new thread did not reach mark")
	s.runToExit()
}

func exitAmongHits(s *session) {
	s.breakAt("mark")
	stop := s.next()
	for stop.Reason == inferior.HitBreakpoint {
		if slices.Contains(s.Threads(), stop.TID) {
			s.Must(s.ClearBreakpoint(s.at("mark"), false))
			if stop = s.alone(stop.TID, inferior.Action{Step: true}); s.ended {
				break
			}
			_ = s.SetBreakpoint(inferior.Breakpoint{Addr: s.at("mark")}) // the process may have gone
		}
		stop = s.next()
	}
	s.expectExit(stop, 7)
	stop, again := s.NextStop()
	s.Require(!again, "after the exit: %+v", stop)
}

// countStops runs to the exit through a breakpoint on mark.
func (s *session) countStops() (count int) {
	stop := s.next()
	for ; !s.ended; stop = s.next() {
		s.expectAt(stop, inferior.HitBreakpoint, "mark")
		s.expect(s.stepOver(stop.TID, "mark"), inferior.Stepped)
		count++
	}
	s.expectExit(stop, 0)
	return count
}

func everyHitIsReported(s *session) {
	s.breakAt("mark")
	want := threadCount * s.rounds()
	count := s.countStops()
	s.Require(count == want, "%d hits were reported", count)
}

func detachOneOfTwo(s *session) {
	other := &session{Driver: s.Driver, engine: s.engine, program: s.program, peer: s}
	defer other.end()
	other.launch("threads_mark")
	s.peer = other
	for _, each := range []*session{s, other} {
		each.breakAt("mark")
		each.Continue(each.Process, nil)
	}
	other.expect(other.await(), inferior.HitBreakpoint)
	s.expect(s.await(), inferior.HitBreakpoint)
	s.peer = nil
	other.Must(other.Pause())
	other.detach()
	other.awaitUntraced()
	s.Must(s.Pause())
	everyHitIsReported(s)
}

func detachAfterManyStops(s *session) {
	s.breakAt("mark")
	for seen := map[ptrace.TID]bool{}; len(seen) < threadCount; {
		seen[s.expect(s.next(), inferior.HitBreakpoint).TID] = true
	}
	s.Must(s.WriteMemory(s.at("finish"), []byte{1}))
	s.detach()
	s.awaitUntraced()
}
