//go:build amd64

package full_test

import (
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder/full/internal/pages"
	"github.com/backstep-dev/backstep/recorder/full/internal/tracefile"
)

// roundsOfHits goes back from the end of phases.c to its beginning, and returns the round of each stop.
func (s *session) roundsOfHits() (rounds []uint64) {
	s.T.Helper()
	s.Must(s.GoTo(s.Extent().Present))
	for s.runBack().Reason != inferior.HistoryBegin {
		rounds = append(rounds, s.variable("round_now"))
	}
	return rounds
}

func TestSummariesHideNoHit(t *testing.T) {
	program := fixture(t, "phases.c", "-O1")
	withSession(t, func(s *session) {
		s.config.History = 16 << 20
		open := s.saveTo()
		s.launch(program)
		s.runToEnd()
		s.finish()
		s.config.History = 1 << 30
		run, err := open().Load(0, func(int64) {})
		s.Must(err)
		s.Process, err = run.Replay(s.Tracer, s.config)
		s.Must(err)
		s.ended = false
		s.Configure(inferior.Settings{PassSignals: ^ptrace.SignalSet(0)})

		expect := func(name string, clear func(), want []uint64) {
			defer clear()
			got := s.roundsOfHits()
			s.Require(slices.Equal(got, want), "%s is hit in the rounds %v, not %v", name, got, want)
		}
		for name, want := range map[string][]uint64{"rare": {18, 3}, "through_pointer": {18, 3}, "handler": {15}, "uncalled": nil} {
			expect(name, s.breakAt(s.symbol(name).Start), want)
		}
		for name, want := range map[string][]uint64{
			"stored": {18, 3}, "restored": {6, 6}, "filled": {9}, "discarded": {12, 12}, "before_fork": {21}, "never": nil,
		} {
			cell := s.symbol(name)
			cell.End = cell.Start + 1
			expect(name, s.watch(cell), want)
		}
		s.Configure(inferior.Settings{PassSignals: ptrace.SignalSet(0).With(unix.SIGCHLD)})
		expect("a signal", func() {}, []uint64{15})

		summaries := run.Summaries()
		isQuiet := func(summary *tracefile.Summary) bool {
			return !summary.Ran.Overlaps(s.symbol("rare")) && (!summary.Written.Overlaps(s.symbol("stored")) || pages.AnyMerged())
		}
		s.Require(slices.ContainsFunc(summaries, isQuiet), "none of %d summaries would let a search pass", len(summaries))
		for _, summary := range summaries {
			summary.Ran, summary.Signals = nil, 0
		}
		expect("what false summaries hide", s.breakAt(s.symbol("rare").Start), nil)
	})
}
