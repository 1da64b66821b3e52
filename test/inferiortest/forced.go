package inferiortest

import (
	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/ptrace"
)

// Linux resets the handler of a trap or a fault that it finds blocked or ignored. The program checks that ours do not.

// trapsAreHarmless sets points in a process whose engine has not seen the handlers being installed.
func trapsAreHarmless(set func(*session), reason inferior.Reason) func(*session) {
	return func(s *session) {
		s.runTo("mark")
		s.adopt(s.release())
		set(s)
		stop, hits := s.next(), 0
		for ; stop.Reason == reason; stop = s.next() {
			hits++
		}
		s.expectExit(stop, 0)
		s.Require(hits == 4, "%d hits, want one in each of 4 states", hits)
	}
}

func watchCell(s *session)   { s.watch(s.at("cells"), 8, inferior.Write) }
func watchBuffer(s *session) { s.watch(s.at("buffer"), 100, inferior.Write) }

func breakpointsAreHarmless(hardware bool) func(*session) {
	return func(s *session) {
		hits := 0
		count := func(ptrace.TID, bool) bool { hits++; return false }
		s.Must(s.SetBreakpoint(inferior.Breakpoint{Addr: s.at("done"), Hardware: hardware, Hit: count}))
		s.runToExit()
		s.Require(hits >= 4, "only %d hits", hits)
	}
}

// stepsAreHarmless steps through every change of state. With few rounds, it steps through only the start of each check.
func stepsAreHarmless(s *session) {
	tid := s.runTo("mark")
	stop := s.alone(tid, inferior.Action{Step: true})
	for left := -1; stop.Reason == inferior.Stepped; left-- {
		if left == 0 && s.regs(tid).PC() != s.at("checked") {
			s.runTo("checked")
		}
		switch s.regs(tid).PC() {
		case s.at("done"):
			left = 3 * s.rounds()
		case s.at("checked"):
			left = -1
		}
		stop = s.alone(tid, inferior.Action{Step: true})
	}
	s.expectExit(stop, 0)
}
