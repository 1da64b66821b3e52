package ptdump

import (
	"cmp"
	"errors"
	"slices"

	"github.com/backstep-dev/backstep/decode/perfdata"
	"github.com/backstep-dev/backstep/decode/pt"
)

// A cursor reads the steps of one stream.
type cursor struct {
	pieces  [][]byte // not yet begun
	decoder *pt.Decoder
	read    int // of the current piece
	buffer  [256]pt.Step
	steps   []pt.Step
	threads threadTracker
}

var errPacketsLost = errors.New("packets were lost")

// fill reports whether there is another step.
func (c *cursor) fill(progress *byteProgress) bool {
	if len(c.steps) == 0 {
		c.steps = c.buffer[:c.decoder.Read(c.buffer[:])]
		progress.add(c.decoder.Offset() - c.read)
		c.read = c.decoder.Offset()
	}
	if len(c.steps) == 0 && len(c.pieces) > 0 {
		c.decoder.Reset(c.pieces[0])
		c.pieces, c.read = c.pieces[1:], 0
		c.steps = append(c.steps, pt.Step{Event: &pt.Event{Kind: pt.Gap, Err: errPacketsLost}})
	}
	return len(c.steps) > 0
}

// eachStep visits every step, those of each thread in order. A thread moves between the streams
// of CPUs, so those are merged by time.
func eachStep(t *trace, progress *byteProgress, visit func(perfdata.Stamp, pt.Step) error) error {
	var cpus []*cursor
	for _, stream := range t.Streams {
		c := &cursor{threads: newThreadTracker(t, &stream), pieces: stream.Pieces[1:], decoder: pt.NewDecoder(stream.Pieces[0], streamCode{t, &stream}, t.Config)}
		if stream.CPU != perfdata.Any {
			cpus = append(cpus, c)
		} else if err := merge([]*cursor{c}, progress, visit); err != nil {
			return err
		}
	}
	return merge(cpus, progress, visit)
}

// merge keeps taking the earliest cursor's steps, up to the time of the next earliest.
func merge(cursors []*cursor, progress *byteProgress, visit func(perfdata.Stamp, pt.Step) error) error {
	for {
		cursors = slices.DeleteFunc(cursors, func(c *cursor) bool { return !c.fill(progress) })
		if len(cursors) == 0 {
			return nil
		}
		slices.SortStableFunc(cursors, func(a, b *cursor) int { return cmp.Compare(a.steps[0].TSC, b.steps[0].TSC) })
		for c := cursors[0]; c.fill(progress) && (len(cursors) == 1 || c.steps[0].TSC <= cursors[1].steps[0].TSC); c.steps = c.steps[1:] {
			if err := visit(c.threads.threadOf(c.steps[0]), c.steps[0]); err != nil {
				return err
			}
		}
	}
}
