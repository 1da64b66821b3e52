//go:build amd64

package full_test

import (
	"strings"
	"testing"
	"time"

	"github.com/backstep-dev/backstep/inferior"
)

// expectMessage checks a stop at an edge of the history.
func (s *session) expectMessage(stop inferior.Stop, reason inferior.Reason, text string) {
	s.T.Helper()
	s.Require(strings.Contains(s.expect(stop, reason).Message, text), "got %+v, want %q", stop, text)
}

// runBackToEdge is runBack for a stop that has a message.
func (s *session) runBackToEdge(text string) {
	s.T.Helper()
	s.Must(s.Reverse(s.Current(), false, false))
	stop, _ := s.Await(s.Process, time.Time{})
	s.expectMessage(stop, inferior.HistoryBegin, text)
}

func TestBreakKeepsThePast(t *testing.T) {
	program := fixture(t, "unusual.c")
	needScenario(t, program, "breaks_history")
	withSession(t, func(s *session) {
		s.launch(program, "breaks_history")
		shots := s.marks()
		s.Require(len(s.notices) == 1 && strings.Contains(s.notices[0], "has a gap"), "the notices are %q", s.notices)
		s.runBackToEdge("gap before this")
		s.runBackTo("main")
		s.expectMessage(s.run(), inferior.HistoryEnd, "gap after this")
		s.Require(strings.Contains(strings.Join(s.notices, "\n"), "only the general registers are checked"), "the notices are %q", s.notices)
		last := s.Position()
		s.expect(s.step(s.Current()), inferior.Stepped)
		s.expect(s.stepBack(), inferior.Stepped)
		s.Require(s.Position() == last, "a step over the gap and back leads from %v to %v", last, s.Position())
		s.revisit(shots)
		s.expect(s.run(), inferior.HistoryEnd)
		s.runToEnd()
		s.finish()

		open := s.saveTo()
		s.launch(program, "breaks_history")
		shots = s.marks()
		s.finish()
		recording := open()
		for part, own := range [][]snapshot{shots[:3], shots[3:]} {
			s.replayPart(recording, part)
			s.revisit(own)
			s.expectMessage(s.run(), inferior.HistoryEnd, []string{"PR_SET_MM", "status 0"}[part])
			s.Must(s.Kill())
		}
	})
}

func TestHistoryIsSoundWhileAVforkChildSleeps(t *testing.T) {
	program := fixture(t, "unusual.c")
	withSession(t, func(s *session) {
		s.launch(program, "vfork_races")
		s.runToEnd()
		s.runBackTo("mark")
		if len(s.notices) > 0 { // else the child happened to wake between turns
			s.runBackToEdge("gap before this")
		}
		s.runBackTo("mark")
		s.Require(s.variable("seen") == 1, "the thread saw %d while the child slept", s.variable("seen"))
		s.runBackTo("main")
	})
}

func TestRecordingReachesWhereItStopped(t *testing.T) {
	for _, scenario := range []string{"stops_recording", "feigns_filter"} {
		t.Run(scenario, func(t *testing.T) { reachesWhereItStopped(t, scenario) })
	}
}

func reachesWhereItStopped(t *testing.T, scenario string) {
	program := fixture(t, "unusual.c")
	needScenario(t, program, scenario)
	withSession(t, func(s *session) {
		open := s.saveTo()
		s.launch(program, scenario)
		s.expect(s.run(), inferior.Unrecordable)
		last := s.snapshot()
		s.detachAndAwait()
		s.replayPart(open(), 0)
		s.expectMessage(s.run(), inferior.HistoryEnd, "ran on unrecorded")
		s.same(last)
	})
}
