//go:build amd64

package tracefile

import (
	"slices"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder"
	"github.com/backstep-dev/backstep/recorder/full/internal/pages"
	"github.com/backstep-dev/backstep/recorder/recfile"
)

// Summary bounds what happened from one position up to another, so that a search can pass over that.
type Summary struct {
	From, To recorder.Position
	// Signals are those that threads saw.
	Signals ptrace.SignalSet
	// Ran has every address that a thread came to, and Written all memory that may have changed.
	Ran, Written pages.Runs
}

// MaxSummaryRuns is the most ranges that each set of a Summary has.
const MaxSummaryRuns = 1 << 20

// Encode writes a Summary section.
func (s *Summary) Encode(e *recfile.Encoder) {
	encodePosition(e, s.From)
	encodePosition(e, s.To)
	e.Number(uint64(s.Signals))
	for _, runs := range []pages.Runs{s.Ran, s.Written} {
		e.Number(uint64(len(runs)))
		var end arch.Addr
		for _, r := range runs {
			e.Number(uint64(r.Start-end), r.Len())
			end = r.End
		}
	}
}

func decodeRuns(d *recfile.Decoder) pages.Runs {
	var end arch.Addr
	return recfile.List(d, MaxSummaryRuns, "ranges", func() arch.Range {
		r := arch.Span(end+arch.Addr(d.Number()), d.Number())
		if r.Start < end || r.End <= r.Start {
			d.Fail("the ranges of a summary are out of order")
		}
		end = r.End
		return r
	})
}

func (h *History) takeSummary(d *recfile.Decoder) {
	s := Summary{From: decodePosition(d), To: decodePosition(d), Signals: ptrace.SignalSet(d.Number()), Ran: decodeRuns(d), Written: decodeRuns(d)}
	if n := len(h.summaries); !s.From.Before(s.To) || n > 0 && !h.summaries[n-1].To.Before(s.To) {
		d.Fail("the summary up to %v is out of order", s.To)
	}
	h.summaries = append(h.summaries, s)
}

// SummaryBefore returns one that has the way to a position, or nil.
func (h *History) SummaryBefore(p recorder.Position) *Summary {
	i, _ := slices.BinarySearchFunc(h.summaries, p, func(s Summary, p recorder.Position) int { return s.To.Compare(p) })
	if i == len(h.summaries) || !h.summaries[i].From.Before(p) {
		return nil
	}
	return &h.summaries[i]
}
