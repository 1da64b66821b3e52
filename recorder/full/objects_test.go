//go:build amd64

package full_test

import (
	"strings"
	"testing"
	"time"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/inferior"
)

// eachPast records a scenario of objects.c unwatched, and calls check at the beginning of the live history, and of a file.
func eachPast(t *testing.T, program, name string, check func(*session)) {
	t.Run(name, func(t *testing.T) {
		withSession(t, func(s *session) {
			s.patience = time.Minute
			s.launch(program, name, dataFile(t))
			s.runToEnd()
			s.Require(len(s.notices) == 0, "the history is not whole: %q", s.notices)
			s.Must(s.GoTo(s.Extent().Begin))
			check(s)
			s.finish()

			open := s.saveTo()
			s.launch(program, name, dataFile(t))
			s.runToEnd()
			s.finish()
			s.Require(len(s.notices) == 0, "the recording is not whole: %q", s.notices)
			s.replayPart(open(), 0)
			check(s)
		})
	})
}

// checkShown runs to the end, and compares memory with what each call of show says. It returns how many there were.
func (s *session) checkShown() (shown int) {
	show, ifKnown := s.symbol("show").Start, s.symbol("show_if_known").Start
	for {
		clearShow, clearIfKnown := s.breakAt(show), s.breakAt(ifKnown)
		stop := s.run()
		clearShow()
		clearIfKnown()
		if stop.Reason != inferior.HitBreakpoint {
			s.Require(strings.Contains(stop.Message, "status 0"), "got %+v", stop)
			return shown
		}
		regs, got := s.regs(stop.TID), make([]byte, 1)
		_, err := s.ReadMemory(arch.Addr(regs.Rdi), got)
		s.Require(err == nil && got[0] == byte(regs.Rsi) || err != nil && regs.PC() == ifKnown,
			"after %d, the past has %q (%v), and not %q", shown, got[0], err, byte(regs.Rsi))
		if regs.PC() == show {
			shown++
		}
		s.stepAlone(stop.TID)
	}
}

// countHits runs to the end with a watchpoint on the byte that the program names.
func (s *session) countHits() (hits int) {
	s.runTo("ready")
	defer s.watch(arch.Span(arch.Addr(s.variable("watched")), 1))()
	for s.run().Reason == inferior.HitWatchpoint {
		hits++
	}
	return hits
}

var ownWrites = map[string]int{
	"shared_file": 12, "opened_later": 12, "memory_file": 12, "with_a_thread": 12, "truncations": 3, "two_views": 5,
	"view_after_close": 5, "segment": 5, "duplicated": 5, "dual_mapped_code": 6, "own_memory": 3,
}

func TestOwnWritesShowInEveryView(t *testing.T) {
	program := fixture(t, "objects.c", "-w")
	for name, writes := range ownWrites {
		eachPast(t, program, name, func(s *session) {
			shown := s.checkShown()
			s.Require(shown == writes, "%d writes are shown", shown)
		})
	}
}

func TestWatchpointsSeeWritesByOtherWays(t *testing.T) {
	program := fixture(t, "objects.c", "-w")
	for name, hits := range map[string]int{"shared_file": 12, "two_views": 5, "dual_mapped_code": 6, "own_memory": 3} {
		t.Run(name, func(t *testing.T) {
			withSession(t, func(s *session) {
				s.launch(program, name, dataFile(t))
				live := s.countHits()
				s.Must(s.GoTo(s.Extent().Begin))
				replayed := s.countHits()
				s.Require(live == hits && replayed == hits, "%d hits live, and %d in the past", live, replayed)
			})
		})
	}
}

func TestWhatOthersWriteIsTrueOrUnavailable(t *testing.T) {
	program := fixture(t, "objects.c", "-w")
	for _, name := range []string{
		"child_stores", "child_stores_to_much", "child_writes_shared_file", "child_writes_private_file", "child_stores_unnoticed",
		"child_writes_memory", "changed_while_running", "child_maps_first", "child_maps_before_private",
		"child_undoes_shared", "child_undoes_writable", "child_undoes_private", "child_undoes_write",
	} {
		eachPast(t, program, name, func(s *session) { s.Require(s.checkShown() == 1, "what the program read is not shown") })
	}
}
