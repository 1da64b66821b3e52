package trace

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/backstep-dev/backstep/debuginfo/symbols"
	"github.com/backstep-dev/backstep/trace/report"
	"github.com/backstep-dev/backstep/trace/script"
)

// output names stacks, runs the script and writes, on a goroutine of its own, since each can be slow.
type output struct {
	format report.Format
	script *script.Script // or nil
	file   *os.File       // nil for standard output
	writer *report.Writer
	lost   uint64
	// cutSamples counts the hits whose stacks went beyond what was sampled.
	cutSamples int
	done       chan error
}

// start writes the batches sent to the channel that it returns, until that is closed.
// If it cannot go on it calls failed, and discards the rest.
func (o *output) start(path string, failed func(error)) (_ chan<- []*report.Event, err error) {
	if path != "" && path != "-" {
		o.file, err = os.Create(path)
		if err != nil {
			return nil, fmt.Errorf("the output: %w", err)
		}
	}
	o.writer, o.done = report.NewWriter(cmp.Or(o.file, os.Stdout), o.format), make(chan error, 1)
	batches := make(chan []*report.Event)
	go func() {
		var err error
		for batch := range batches {
			if err == nil {
				if err = o.write(batch); err != nil {
					failed(err)
				}
			}
		}
		if err == nil && o.script != nil {
			err = o.script.End(o.writer.Write)
		}
		o.done <- cmp.Or(err, o.writer.Close())
	}()
	return batches, nil
}

func (o *output) write(batch []*report.Event) error {
	for i, e := range batch {
		batch[i] = nil // a long batch need not be kept whole
		o.lost += e.Count
		if e.Backtrace != nil {
			nameStack(e)
			if e.StackCut && e.Site != nil && !usesTraps(e.Site.Engine) {
				o.cutSamples++
			}
		}
		if o.script == nil {
			o.writer.Write(e)
		} else if err := o.script.Handle(e, o.writer.Write); err != nil {
			return err
		}
	}
	return o.writer.Flush(len(batch) == 0)
}

func nameStack(e *report.Event) {
	frames, complete := e.Backtrace.Frames()
	// At its first instruction, an inlined call has not yet begun for a hit in its caller.
	if e.Kind == report.Breakpoint && frames[0].PC == e.Site.PC {
		isOwn := func(f symbols.Frame) bool { return !f.Inlined || f.Function == e.Site.Function }
		frames = frames[max(0, slices.IndexFunc(frames, isOwn)):]
	}
	e.Stack, e.StackCut = frames, !complete
}

// close waits until all has been written.
func (o *output) close() (err error) {
	if o.done != nil {
		err = <-o.done
	}
	if o.file != nil {
		err = errors.Join(err, o.file.Close())
	}
	return err
}
