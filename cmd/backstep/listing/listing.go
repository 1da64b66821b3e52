// Package listing is the subcommands `output` and `syscalls`: it lists a recording's parts on several cores,
// and writes their lines in the order of time.
package listing

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"regexp"
	"sync/atomic"

	"github.com/backstep-dev/backstep/analysis/calls"
	"github.com/backstep-dev/backstep/decode/printable"
	"github.com/backstep-dev/backstep/linux/clock"
	"github.com/backstep-dev/backstep/linux/progress"
	"github.com/backstep-dev/backstep/recorder"
	"github.com/backstep-dev/backstep/recorder/parts"
)

// Options are those of both subcommands.
type Options struct {
	Source parts.Source
	JSON   bool
	// Match, unless nil, picks lines or calls.
	Match *regexp.Regexp
	// Limit is how many bytes of a call's data are shown.
	Limit         int
	Out, Messages io.Writer
}

// emitter takes a line, which is valid only during the call. It reports whether to go on.
type emitter func(at clock.Time, line []byte) bool

// lister lists one part. first is the one that the user has named, or else the recording's first.
type lister func(ctx context.Context, h *calls.History, first *recorder.Part, emit emitter) error

// Output lists what was written to standard output and error.
func Output(ctx context.Context, o Options) error {
	return o.run(ctx, "line of output", func(ctx context.Context, h *calls.History, first *recorder.Part, emit emitter) error {
		var text []byte
		return calls.Output(ctx, h, []*recorder.Part{first}, func(line *calls.Line) bool {
			switch {
			case o.Match != nil && !o.Match.Match(line.Text):
				return true
			case o.JSON:
				text = line.AppendJSON(text[:0])
			default:
				text = line.AppendText(text[:0])
			}
			return emit(line.Time, text)
		})
	})
}

// Syscalls lists the system calls.
func Syscalls(ctx context.Context, o Options) error {
	return o.run(ctx, "system call", func(ctx context.Context, h *calls.History, _ *recorder.Part, emit emitter) error {
		var text []byte
		return calls.List(ctx, h, calls.ListOptions{Match: o.Match, Limit: o.Limit}, func(entry *calls.Entry) bool {
			if o.JSON {
				text = entry.AppendJSON(text[:0])
			} else {
				text = entry.AppendText(text[:0])
			}
			return emit(entry.Time, text)
		})
	})
}

func (o Options) run(ctx context.Context, what string, list lister) error {
	recording, err := parts.OpenAll(o.Source, o.Messages)
	if err != nil {
		return err
	}
	defer recording.Close()
	histories := calls.OfRecording(recording)
	if n := recording.Part.Part; n != 0 {
		histories = histories[n-1 : n]
	}
	out := &counter{Writer: bufio.NewWriterSize(o.Out, 64<<10), flushes: progress.IsTerminal(o.Out)}
	stopProgress := o.showProgress(histories, out)
	listPart := func(n int, emit emitter) error { return list(ctx, &histories[n], &histories[0].Part, emit) }
	if len(histories) == 1 {
		err = listPart(0, out.emit)
	} else {
		err = merge(len(histories), listPart, out.emit)
	}
	stopProgress()
	if failure := out.Flush(); failure != nil {
		return failure
	}
	switch {
	case err != nil:
		return fmt.Errorf("%s: the list lacks what could not be replayed: %s", o.Source.Path, printable.Escape(err.Error()))
	case out.lines.Load() == 0 && o.Match != nil:
		o.say("no %s matches %q", what, o.Match)
	case out.lines.Load() == 0:
		o.say("the recording has no %s", what)
	}
	return nil
}

func (o Options) say(format string, args ...any) {
	_, _ = fmt.Fprintf(o.Messages, "backstep: "+format+"\n", args...) // there is nowhere else to say so
}

// counter writes lines. Its Writer keeps the first error.
type counter struct {
	*bufio.Writer
	flushes bool
	lines   atomic.Int64
	// writing holds while a pager keeps us waiting.
	writing atomic.Bool
}

func (c *counter) emit(_ clock.Time, line []byte) bool {
	c.lines.Add(1)
	c.writing.Store(true)
	defer c.writing.Store(false)
	_, err := c.Write(line)
	if c.flushes {
		err = c.Flush()
	}
	return err == nil
}
