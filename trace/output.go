package trace

import (
	"cmp"
	"errors"
	"slices"

	"github.com/backstep-dev/backstep/debuginfo/symbols"
	"github.com/backstep-dev/backstep/linux/output"
	"github.com/backstep-dev/backstep/trace/kernel"
	"github.com/backstep-dev/backstep/trace/report"
	"github.com/backstep-dev/backstep/trace/script"
)

// printer names stacks, runs the script and writes, on a goroutine of its own, since each can be slow.
type printer struct {
	format report.Format
	script *script.Script // or nil
	timer  *callTimer     // or nil
	// hitsTimed says that hits have passed a timer of their own part.
	hitsTimed bool
	file      *output.File
	writer    *report.Writer
	lost      uint64
	// cutSamples counts the hits whose stacks went beyond what was sampled.
	cutSamples int
	// exited says that the script has called exit.
	exited bool
	done   chan error
	// written, unless nil, takes the batches for reuse.
	written chan<- []*report.Event
}

// openOutput comes before any process is touched, since it may wait for a reader.
func (s *session) openOutput() (err error) {
	inputs := output.Inputs{Processes: s.PIDs, Script: s.Script, Recording: s.From.Path}
	if len(s.Command) > 0 {
		inputs.Program, inputs.Args = s.Command[0], s.Command[1:]
	}
	s.output.file, err = output.Open(cmp.Or(s.Output, output.Standard), output.Options{
		Inputs: inputs,
		Ending: func() bool { return len(s.signals) > 0 || s.interrupted.Load() || s.job.Interrupted() },
	})
	return err
}

// start writes the batches sent to the channel that it returns, until that is closed.
// If it cannot go on it calls failed, and discards the rest.
func (o *printer) start(failed func(error)) (chan<- []*report.Event, error) {
	if err := o.file.Begin(); err != nil {
		return nil, err
	}
	o.writer, o.done = report.NewWriter(o.file, o.format), make(chan error, 1)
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
		if errors.Is(err, script.ErrExit) {
			o.exited, err = true, nil
		}
		if err == nil && o.script != nil {
			err = o.script.End(o.writer.Write)
		}
		o.done <- cmp.Or(err, o.writer.Close())
	}()
	return batches, nil
}

func (o *printer) write(batch []*report.Event) error {
	idle := !slices.ContainsFunc(batch, func(e *report.Event) bool { return e.Kind != report.Progress })
	for i, e := range batch {
		if o.written == nil {
			batch[i] = nil // a long batch need not be kept whole
		}
		o.lost += e.Count
		timed := o.hitsTimed && e.Kind == report.Breakpoint
		if o.timer != nil && !timed && !o.timer.passes(e) {
			continue
		}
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
	if len(batch) > 0 {
		select {
		case o.written <- batch:
		default:
		}
	}
	return o.writer.Flush(idle)
}

func nameStack(e *report.Event) {
	frames, complete := e.Backtrace.Frames()
	// At its first instruction, an inlined call has not yet begun for a hit in its caller.
	if e.Kind == report.Breakpoint && frames[0].PC == e.Site.PC {
		isOwn := func(f symbols.Frame) bool { return !f.Inlined || f.Function == e.Site.Function }
		frames = frames[max(0, slices.IndexFunc(frames, isOwn)):]
	}
	e.Stack, e.StackCut = append(kernel.Frames(e.Callchain), frames...), !complete
}

// close waits until all has been written.
func (o *printer) close() (err error) {
	if o.done != nil {
		err = <-o.done
	}
	return errors.Join(err, o.file.Close(err == nil))
}
