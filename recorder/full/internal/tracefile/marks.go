//go:build amd64

package tracefile

import (
	"math"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/recorder"
	"github.com/backstep-dev/backstep/recorder/full/internal/history"
	"github.com/backstep-dev/backstep/recorder/recfile"
)

// Marks is what a debugger has added to a live history.
type Marks struct {
	Bookmarks []recorder.Bookmark
	Calls     history.InferiorCalls
}

// Encode writes a Marks section.
func (m Marks) Encode(e *recfile.Encoder) {
	e.Number(uint64(len(m.Bookmarks)))
	for _, b := range m.Bookmarks {
		e.Text(b.Name)
		encodePosition(e, b.At)
	}
	e.Number(uint64(len(m.Calls)))
	for _, call := range m.Calls {
		e.Number(uint64(call.TID))
		encodePosition(e, call.From)
		encodePosition(e, call.To)
	}
}

func (p *Part) takeMarks(d *recfile.Decoder) {
	p.Marks.Bookmarks = recfile.List(d, math.MaxInt32, "bookmarks", func() recorder.Bookmark {
		return recorder.Bookmark{Name: d.Text(), At: decodePosition(d)}
	})
	p.Marks.Calls = recfile.List(d, math.MaxInt32, "calls", func() history.InferiorCall {
		return history.InferiorCall{TID: decodeTID(d), From: decodePosition(d), To: decodePosition(d)}
	})
}

func encodePosition(e *recfile.Encoder, p recorder.Position) {
	e.Number(uint64(p.Tick), uint64(p.PC), p.Repeats)
}

func decodePosition(d *recfile.Decoder) recorder.Position {
	return recorder.Position{Tick: decodeTick(d), PC: arch.Addr(d.Number()), Repeats: d.Number()}
}
