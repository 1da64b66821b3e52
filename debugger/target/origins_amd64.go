package target

import (
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/backstep-dev/backstep/analysis/origin"
	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/gdbstub"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder"
)

// origins is `monitor origin` and `monitor heap`. gdb cannot interrupt a monitor command, so with --turns
// a long search returns now and then, and the client's next command must be --more or --stop.
type origins struct {
	recorders
	last *inquiry // or nil
}

func offerOrigins(abilities *gdbstub.Abilities, r *recording) {
	o := &origins{recorders: r.recorders}
	abilities.Monitor = append(abilities.Monitor, gdbstub.MonitorCommand{
		Name: "origin", Usage: "[--format json] [--frame N] [EXPR]", Help: "show where a value, or the failure, came from", Run: o.command(askOrigin),
	}, gdbstub.MonitorCommand{
		Name: "heap", Usage: "[--format json] ADDRESS", Help: "show who allocated and freed the blocks that have held an address", Run: o.command(askHeap),
	})
}

// originRequest is the arguments of either command.
type originRequest struct {
	origin.Question
	format            string
	turns, more, stop bool
}

func parseOriginRequest(args []string) (r originRequest, _ error) {
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	flags.SetOutput(io.Discard)
	flags.SetInterspersed(false)
	flags.StringVar(&r.format, "format", "text", "")
	flags.BoolVar(&r.turns, "turns", false, "")
	flags.BoolVar(&r.more, "more", false, "")
	flags.BoolVar(&r.stop, "stop", false, "")
	frame := flags.Int("frame", 0, "")
	flags.Func("bytes", "", func(text string) error {
		start, size, _ := strings.Cut(text, ",")
		addr, addrErr := strconv.ParseUint(start, 0, 63)
		length, err := strconv.ParseUint(size, 0, 63)
		if addrErr != nil || err != nil || length == 0 {
			return errors.New("expected ADDRESS,LENGTH")
		}
		r.Bytes = arch.Span(arch.Addr(addr), length)
		return nil
	})
	if err := flags.Parse(args); err != nil {
		return r, err
	}
	r.Expression = strings.Join(flags.Args(), " ")
	if flags.Changed("frame") && r.Expression != "" {
		r.Frame = frame
	}
	if !slices.Contains(origin.Formats, r.format) {
		return r, fmt.Errorf("--format is text or json, not %q", r.format)
	}
	return r, nil
}

type asker func(context.Context, origin.Start, origin.Question) (*origin.Explanation, error)

func askOrigin(ctx context.Context, start origin.Start, q origin.Question) (*origin.Explanation, error) {
	explanation, err := origin.Explain(ctx, start, q)
	if errors.Is(err, origin.ErrNoFailure) {
		err = fmt.Errorf("%w, as in `origin total`", err)
	}
	return explanation, err
}

func askHeap(ctx context.Context, start origin.Start, q origin.Question) (*origin.Explanation, error) {
	addr, err := strconv.ParseUint(q.Expression, 0, 64)
	if err != nil {
		return nil, errors.New("expected an address, as in `monitor heap 0x5555555592a0`")
	}
	return origin.Heap(ctx, start, arch.Addr(addr))
}

func (o *origins) command(ask asker) monitorFunc {
	return func(out io.Writer, current gdbstub.Thread, args []string) error {
		request, err := parseOriginRequest(args)
		if err == nil && !request.more && !request.stop {
			err = o.begin(ask, current, request.Question)
		}
		if err != nil {
			return err
		}
		if o.last == nil || !slices.Contains(o.table.processes, o.last.process) {
			return errors.New("no search is under way")
		}
		return o.last.answer(out, request, o.config.Ending)
	}
}

func (o *origins) begin(ask asker, current gdbstub.Thread, question origin.Question) error {
	o.last = nil
	return forHistory(o.table, func(p *process, _ []string) (string, error) {
		start, err := o.startOf(p, ptrace.TID(current.TID))
		if err == nil {
			o.last = newInquiry(p, ask, start, question)
		}
		return "", err
	})(io.Discard, current, nil)
}

func (o *origins) startOf(p *process, tid ptrace.TID) (origin.Start, error) {
	start := origin.Start{History: p.history(), TID: tid, Tracer: o.tracer}
	if !slices.Contains(p.Engine.Threads(), tid) {
		start.TID = start.History.Current()
	}
	if t := p.tree; t.present != nil {
		t.describeParts(p) // which names the present's program
		for _, each := range slices.Concat(t.parts[1:], t.parts[:1]) {
			history := each.engine
			if each == t.shown {
				history = start.History
			}
			start.Lineage = append(start.Lineage, origin.Ancestor{Part: each.Part, History: history})
		}
		start.Part = t.shown.Part
		return start, nil
	}
	var err error
	if start.Recording = o.config.Replay.Recording; start.Recording.Part.Part != p.part {
		start.Recording, err = start.Recording.Sibling(p.part, io.Discard)
	}
	if err == nil {
		start.Part = start.Recording.Part
	}
	return start, err
}

// inquiry is a search that goes on in turns.
type inquiry struct {
	process *process
	// turn returns where the search is, or false once it has its result.
	turn     func() (recorder.Moment, bool)
	cancel   context.CancelFunc
	progress func(recorder.Moment)
	out      io.Writer

	explanation *origin.Explanation
	err         error
}

func newInquiry(p *process, ask asker, start origin.Start, question origin.Question) *inquiry {
	const turn = 200 * time.Millisecond
	ctx, cancel := context.WithCancel(context.Background())
	q := &inquiry{process: p, cancel: cancel}
	q.progress = origin.Progress(func(text string) { _, _ = fmt.Fprintln(q.out, text) }) // the reply will fail too
	q.turn, _ = iter.Pull(func(yield func(recorder.Moment) bool) {
		defer cancel()
		began := time.Now()
		start.Searching = func(at recorder.Moment) {
			if time.Since(began) > turn && ctx.Err() == nil {
				yield(at)
				began = time.Now()
			}
		}
		q.explanation, q.err = ask(ctx, start, question)
	})
	return q
}

// answer prints the result, or nothing but any progress if the client takes turns and there is none yet.
func (q *inquiry) answer(out io.Writer, request originRequest, ending func() bool) error {
	inTurns := request.turns || request.more
	q.out = io.Discard
	if inTurns || request.format == "text" {
		q.out = out
	}
	for {
		if request.stop || ending != nil && ending() {
			q.cancel()
		}
		at, searching := q.turn()
		if !searching {
			break
		}
		q.progress(at)
		if inTurns {
			return nil
		}
	}
	if q.err != nil {
		return q.err
	}
	return q.explanation.Write(out, request.format)
}
