//go:build amd64

package record

import (
	"time"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/arch/amd64"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder"
	"github.com/backstep-dev/backstep/recorder/full/internal/digest"
	"github.com/backstep-dev/backstep/recorder/full/internal/eventlog"
	"github.com/backstep-dev/backstep/recorder/full/internal/pages"
	"github.com/backstep-dev/backstep/recorder/full/internal/space"
	"github.com/backstep-dev/backstep/recorder/full/internal/tracefile"
	"github.com/backstep-dev/backstep/recorder/recfile"
)

// A part has a summary of the way to each checkpoint, and from the last to its end. The code cache knows which pages ran.
// A page that the program still shares with the checkpoint before is one that it has not written.

// attachTime is about what it costs that a page of code runs for the first time in an interval.
const attachTime = 30 * time.Microsecond

// summarizer gathers what the stub itself has done since the last summary.
type summarizer struct {
	// The interval began at from, and the latest summary ends at last.
	from, last recorder.Position
	signals    ptrace.SignalSet
	// ran has where threads stood at events, and written the memory that events changed, which a page's state may not show.
	ran, written pageSet
	// isLong says that the part has had a checkpoint since its beginning.
	isLong bool
}

// pageSet grows by ranges, and joins them now and then.
type pageSet struct {
	ranges []arch.Range
	joined int
}

func (s *pageSet) add(r arch.Range) {
	const leastJoined = 1 << 10
	if r.Len() > 0 {
		s.ranges = append(s.ranges, arch.Range{Start: r.Start.PageDown(), End: max(r.End, r.End.PageUp())})
	}
	if len(s.ranges) > 2*s.joined+leastJoined {
		s.ranges = pages.Join(s.ranges)
		s.joined = len(s.ranges)
	}
}

// restart begins an interval at the present position.
func (k *summarizer) restart(a *addressSpace) {
	*k = summarizer{from: a.Position(), last: a.Position(), isLong: k.isLong}
	k.ran.add(arch.Span(a.Guest.Regs.PC(), 1))
	for _, t := range a.Threads {
		if t.SignalAt == a.Position() {
			k.signals = k.signals.With(t.Signal.Signal())
		}
	}
	for _, r := range a.unsettled() {
		k.written.add(r)
	}
}

// note takes an event that the stub has made, after which the current thread is at pc.
func (k *summarizer) note(record eventlog.Record, pc arch.Addr) {
	k.ran.add(arch.Span(record.Header().PC, 1))
	k.ran.add(arch.Span(pc, 1))
	for effect := range record.Effects() {
		switch effect.Tag {
		case eventlog.Memory:
			k.written.add(effect.Range())
		case eventlog.Signal:
			k.signals = k.signals.With((*ptrace.Siginfo)(effect.Data).Signal())
		case eventlog.Mapping:
			if change := eventlog.Value[space.Change](effect.Data); change.Op != space.Protect {
				k.written.add(change.Range)
				k.written.add(change.To)
			}
		}
	}
}

// summarize ends an interval, just before a checkpoint. It returns what the next will cost the program.
func (s *sink) summarize() time.Duration {
	if s.pending == nil {
		return 0
	}
	s.summaries.isLong = true
	s.writeSummary()
	cost := time.Duration(len(s.Cache.RanPages())) * attachTime
	s.Cache.RestartRanPages()
	s.summaries.restart(s.addressSpace)
	return cost
}

// writeSummary writes that of the interval so far. A short part is quick to search without one.
func (s *sink) writeSummary() {
	k := &s.summaries
	if s.pending == nil || !k.isLong || !k.last.Before(s.Position()) {
		return
	}
	k.last = s.Position()
	k.ran.add(arch.Span(s.Guest.Regs.PC(), 1))
	for _, page := range s.Cache.RanPages() {
		k.ran.add(arch.Span(page, amd64.PageSize))
	}
	written := pages.Runs{{End: ^arch.Addr(0)}}.Without(s.unwritten())
	summary := tracefile.Summary{
		From: k.from, To: k.last, Signals: k.signals, Ran: pages.Join(k.ran.ranges), Written: pages.Join(k.written.ranges, written),
	}
	if max(len(summary.Ran), len(summary.Written)) <= tracefile.MaxSummaryRuns {
		s.saver.out.Add(recfile.Summary, s.stream, summary.Encode)
	}
}

// unwritten returns memory that is known to have had no store since the last checkpoint, if its mappings have not changed.
func (a *addressSpace) unwritten() pages.Runs {
	witness := a.firstStopped()
	if a.history.Clones.LiveForked || !witness.isStopped() || pages.AnyMerged() {
		return nil
	}
	var private []arch.Range
	for _, m := range a.Space.All() {
		if digest.Covers(m) && !m.Has(space.Shared|space.Huge|space.Unforked) && m.Len() <= pages.MaxWalked {
			private = append(private, m.Range)
		}
	}
	written, err := pages.MayBeWritten(witness.TID, private)
	if _, killed := witness.TID.Registers(); err != nil || killed != nil { // then pages may have been missing
		return nil
	}
	return pages.Join(private).Without(written)
}
