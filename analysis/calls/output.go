package calls

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/backstep-dev/backstep/decode/printable"
	"github.com/backstep-dev/backstep/linux/clock"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder"
)

// MaxLine is the length at which a line is cut in two.
const MaxLine = 1 << 20

// Line is a line of output. Its moment, time and thread are those of the write that ends it.
type Line struct {
	Moment   recorder.Moment
	Time     clock.Time
	PID, TID ptrace.TID
	// FD is 1 for standard output and 2 for standard error, whichever descriptor was used.
	FD int
	// Text lacks the newline.
	Text []byte
	// Missing counts bytes that stand here and are not in the history. Text is then empty.
	Missing uint64

	// earlier are its other writes.
	earlier []lineWrite
}

type lineWrite struct {
	at  recorder.Position
	end int // in the line's text
}

// MomentOf returns that of the write of one of its bytes.
func (l *Line) MomentOf(offset int) recorder.Moment {
	if i := slices.IndexFunc(l.earlier, func(w lineWrite) bool { return offset < w.end }); i >= 0 {
		return recorder.Moment{Part: l.Moment.Part, Position: l.earlier[i].at}
	}
	return l.Moment
}

// Printable returns the text for a terminal.
func (l *Line) Printable() string {
	if l.Missing > 0 {
		return fmt.Sprintf("[%d bytes that are not in the history]", l.Missing)
	}
	pieces := strings.Split(string(l.Text), "\t")
	for i, piece := range pieces {
		pieces[i] = printable.Escape(piece)
	}
	return strings.Join(pieces, "\t")
}

// Output visits the lines that a history wrote to what the standard output and error of some owners
// were when those began, until visit returns false. A line is valid only while it is being visited.
func Output(ctx context.Context, h *History, owners []*recorder.Part, visit func(*Line) bool) error {
	d, splitter := newDescriptors(&h.Part, streamsOf(owners...)), lineSplitter{history: h, visit: visit}
	err := h.events(ctx, 0, func(e *recorder.Event) bool {
		d.follow(e)
		if p, moves := payloadOf(e); moves {
			splitter.take(p, d.of(e.TID).stream(p.destination()))
		}
		if e.Kind == recorder.HistoryGap {
			splitter.flush()
		}
		return !splitter.stopped
	})
	splitter.flush()
	return err
}

func (t table) stream(fd int) int {
	if t[fd] == nil {
		return 0
	}
	return t[fd].stream
}

// lineSplitter makes lines of one history's writes.
type lineSplitter struct {
	history *History
	visit   func(*Line) bool
	stopped bool
	// open has what has been written of each stream's next line.
	open [2]Line
}

// take adds a write to a stream, unless that is 0.
func (s *lineSplitter) take(p payload, stream int) {
	if stream == 0 || p.Result == 0 {
		return
	}
	line, moment := &s.open[stream-1], s.history.moment(p.Position)
	stamp := func() {
		if len(line.Text) > 0 && line.Moment != moment {
			line.earlier = append(line.earlier, lineWrite{line.Moment.Position, len(line.Text)})
		}
		line.Moment, line.Time, line.PID, line.TID, line.FD = moment, p.Time, s.history.Part.PID, p.TID, stream
	}
	missing := p.pieces(func(data []byte) {
		for len(data) > 0 {
			stamp()
			text, _, ends := bytes.Cut(data[:min(len(data), MaxLine-len(line.Text))], []byte{'\n'})
			line.Text, data = append(line.Text, text...), data[len(text):]
			if ends {
				data = data[1:]
			}
			if ends || len(line.Text) == MaxLine {
				s.emit(line)
			}
		}
	})
	if missing == 0 {
		return
	}
	if len(line.Text) > 0 {
		s.emit(line)
	}
	stamp()
	line.Missing = missing
	s.emit(line)
}

func (s *lineSplitter) emit(line *Line) {
	s.stopped = s.stopped || !s.visit(line)
	line.Text, line.Missing, line.earlier = line.Text[:0], 0, line.earlier[:0]
}

// flush ends the lines that have no newline.
func (s *lineSplitter) flush() {
	slices.SortFunc(s.open[:], func(a, b Line) int { return cmp.Compare(a.Moment.Tick, b.Moment.Tick) })
	for i := range s.open {
		if len(s.open[i].Text) > 0 {
			s.emit(&s.open[i])
		}
	}
}
