//go:build amd64

package full_test

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/arch/amd64"
	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder"
)

// walker moves at random, and expects the same state whenever it comes to the same position.
type walker struct {
	*session
	random    *rand.Rand
	known     map[recorder.Position]snapshot
	visited   []recorder.Position
	revisited int
}

func (w *walker) check() {
	w.T.Helper()
	if shot, ok := w.known[w.Position()]; ok {
		w.same(shot)
		w.revisited++
		return
	}
	memory := []arch.Range{arch.Span(w.symbol("counter").Start.PageDown(), amd64.PageSize), arch.Span(w.regs(w.Current()).SP().PageDown(), amd64.PageSize)}
	w.known[w.Position()], w.visited = w.snapshotOf(memory), append(w.visited, w.Position())
}

func (w *walker) anyThread() ptrace.TID { return w.Threads()[w.random.IntN(len(w.Threads()))] }

// withPoint makes a move with a breakpoint or a watchpoint set.
func (w *walker) withPoint(move func() inferior.Stop) {
	if w.random.IntN(2) == 0 {
		defer w.watch(w.symbol("counter"))()
	} else {
		defer w.breakAt(w.symbol([]string{"mark", "count_signal"}[w.random.IntN(2)]).Start)()
	}
	move()
}

func (w *walker) move() {
	extent, from := w.Extent(), w.Position()
	switch choice := w.random.IntN(10); {
	case choice < 2:
		w.Must(w.GoTo(w.visited[w.random.IntN(len(w.visited))]))
	case choice < 3:
		w.Must(w.GoTo(recorder.Position{Tick: extent.Begin.Tick + recorder.Tick(w.random.Uint64N(uint64(extent.Present.Tick-extent.Begin.Tick)))}))
	case choice < 5:
		for tid, n := w.anyThread(), w.random.IntN(20); n >= 0; n-- {
			if w.reverse(tid, true).Reason == inferior.HistoryBegin {
				break
			}
			w.Require(w.Position().Before(from) && w.Current() == tid, "a step back of %d from %v led to %v", tid, from, w.Position())
			w.check()
		}
	case choice < 7:
		w.withPoint(w.runBack)
		w.Require(w.Position().Before(from) || from == extent.Begin, "going back from %v led to %v", from, w.Position())
	case from.Tick+1000 > extent.Present.Tick: // any further, and the program would exit
	case choice < 9:
		for tid, n := w.Current(), w.random.IntN(20); n >= 0 && w.Position() != extent.Present && w.step(tid).TID == tid; n-- {
			w.check()
		}
	default:
		w.withPoint(w.run)
	}
}

func TestRandomWalk(t *testing.T) {
	program := historyProgram(t)
	for seed := range uint64(3) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			withSession(t, func(s *session) {
				s.config.Chaos, s.config.ChaosSeed = seed > 0, seed
				s.launch(program, "races")
				w := walker{session: s, random: rand.New(rand.NewPCG(seed, 0)), known: map[recorder.Position]snapshot{}}
				for _, shot := range s.marks() {
					w.known[shot.at], w.visited = shot, append(w.visited, shot.at)
				}
				for range 200 {
					w.move()
					w.check()
				}
				s.Require(w.revisited > 50, "only %d positions were visited twice", w.revisited)
			})
		})
	}
}

// A slice often ends during a call. No other thread may see what that did before the log has it.
func TestCallsAreLoggedBeforeOthersRun(t *testing.T) {
	program := historyProgram(t)
	for _, chaos := range []bool{false, true} {
		withSession(t, func(s *session) {
			s.config.Chaos, s.config.ChaosSeed = chaos, 1
			s.launch(program, "remaps")
			s.runTo("done")
			end := s.snapshot()
			s.Must(s.GoTo(s.Extent().Begin))
			s.runTo("done")
			s.same(end)
		})
	}
}

// The lost update needs a switch inside a window that plain slices hardly ever hit.
func TestChaosFindsRace(t *testing.T) {
	program, outcomes := historyProgram(t), map[uint64]bool{}
	for seed := range uint64(4) {
		withSession(t, func(s *session) {
			s.config.Chaos, s.config.ChaosSeed = true, seed
			s.launch(program, "races")
			s.runTo("done")
			outcomes[s.variable("counter")] = true
		})
	}
	if delete(outcomes, 1200); len(outcomes) < 2 {
		t.Errorf("four schedules gave the wrong counts %v", outcomes)
	}
}

// To pass a breakpoint gdb lifts it and steps that thread alone, and no other's hit may slip by.
func TestEveryThreadsHitsBothWays(t *testing.T) {
	program := historyProgram(t)
	withSession(t, func(s *session) {
		s.config.Chaos, s.config.ChaosSeed = true, 3
		s.launch(program, "hits")
		s.runTo("done")
		count := func(move func() inferior.Stop, pass func(ptrace.TID)) (hits int) {
			for ; ; hits++ {
				clearBreakpoint := s.breakAt(s.symbol("returning").Start)
				stop := move()
				if clearBreakpoint(); stop.Reason != inferior.HitBreakpoint {
					return hits
				}
				pass(stop.TID)
			}
		}
		back := count(s.runBack, func(tid ptrace.TID) {
			s.Must(s.Reverse(tid, true, true))
			s.Await(s.Process, time.Time{})
		})
		forward := count(s.run, s.stepAlone)
		s.Require(back == 150 && forward == 150, "%d hits backwards and %d forwards, not 150", back, forward)
	})
}
