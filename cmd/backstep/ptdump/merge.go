package ptdump

import (
	"errors"
	"math"
	"slices"

	"github.com/backstep-dev/backstep/decode/perfdata"
	"github.com/backstep-dev/backstep/decode/pt"
)

// A cursor reads the steps of one stream.
type cursor struct {
	stream  *perfdata.Stream
	pieces  [][]byte // not yet begun
	decoder *pt.Decoder
	read    int // of the current piece
	buffer  [256]pt.Step
	steps   []pt.Step
	thread  perfdata.Stamp
	until   uint64 // when thread may change
}

var errPacketsLost = errors.New(packetsLost)

// fill reports whether there is another step.
func (d *dump) fill(c *cursor) bool {
	if len(c.steps) == 0 {
		c.steps = c.buffer[:c.decoder.Read(c.buffer[:])]
		d.progress.add(c.decoder.Offset() - c.read)
		c.read = c.decoder.Offset()
	}
	if len(c.steps) == 0 && len(c.pieces) > 0 {
		c.decoder.Reset(c.pieces[0])
		c.pieces, c.read = c.pieces[1:], 0
		c.steps = append(c.steps, pt.Step{Event: &pt.Event{Kind: pt.Gap, Err: errPacketsLost}})
	}
	return len(c.steps) > 0
}

// walk visits every step, those of each thread in order. A thread moves between the streams of
// CPUs, so those are merged by time.
func (d *dump) walk(visit func(perfdata.Stamp, pt.Step) error) error {
	var cpus []*cursor
	for i := range d.Streams {
		stream := &d.Streams[i]
		c := &cursor{stream: stream, pieces: stream.Pieces[1:], decoder: pt.NewDecoder(stream.Pieces[0], streamCode{d.machine, stream}, d.Config)}
		if stream.CPU != perfdata.Any {
			cpus = append(cpus, c)
		} else if err := d.merge([]*cursor{c}, visit); err != nil {
			return err
		}
	}
	return d.merge(cpus, visit)
}

func (d *dump) merge(cursors []*cursor, visit func(perfdata.Stamp, pt.Step) error) error {
	for {
		if cursors = slices.DeleteFunc(cursors, func(c *cursor) bool { return !d.fill(c) }); len(cursors) == 0 {
			return nil
		}
		first, limit := cursors[0], uint64(math.MaxUint64)
		for _, c := range cursors[1:] {
			later := c
			if c.steps[0].TSC < first.steps[0].TSC {
				first, later = c, first
			}
			limit = min(limit, later.steps[0].TSC)
		}
		for c := first; d.fill(c) && c.steps[0].TSC <= limit; c.steps = c.steps[1:] {
			step := c.steps[0]
			if step.TSC >= c.until {
				c.thread, c.until = d.machine.running(c.stream, step.TSC)
			}
			if e := step.Event; e != nil && e.Kind == pt.Gap && e.Err != errPacketsLost {
				d.gaps.add(1, e.Err)
			}
			if err := visit(c.thread, step); err != nil {
				return err
			}
		}
	}
}
