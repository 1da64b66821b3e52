package origin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/backstep-dev/backstep/analysis/calls"
	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder"
	"github.com/backstep-dev/backstep/recorder/full"
	"github.com/backstep-dev/backstep/recorder/parts"
)

// Start is where a question is asked: a thread of a paused history, which is left where it stands.
type Start struct {
	History recorder.History
	TID     ptrace.TID
	Part    recorder.Part
	// Recording is nil for a live history. Otherwise it has that Part, and Tracer replays the others.
	Recording *parts.Recording
	Tracer    *ptrace.Tracer
	// Lineage is all the parts of a live history, the oldest first.
	Lineage []Ancestor
	// Disposable says that History has no further use, which saves going back to the start.
	Disposable bool
	// Searching is called often, with where the search is.
	Searching func(recorder.Moment)
}

// Ancestor is a live process's history, or that of a parent or a program before it.
type Ancestor struct {
	Part    recorder.Part
	History recorder.History
}

// Question names a value. Its zero value stands for the cause of the failure.
type Question struct {
	Expression string
	// Frame counts from the innermost as gdb does. If it is nil, it is the first in which the expression has a meaning.
	Frame *int
	// Bytes, unless it is empty, is where the expression's value is.
	Bytes arch.Range
}

// Explain follows a value back. Once ctx ends it returns the chain so far.
func Explain(ctx context.Context, start Start, question Question) (*Explanation, error) {
	info, _ := start.History.Siginfo(start.TID) // a thread that has had no signal has not failed by one
	return answer(ctx, start, func(at *cursor, e *Explanation) (err error) {
		w := newWalker(at, true)
		if question == (Question{}) {
			err = w.explainFailure(e, info)
		} else {
			err = w.explainExpression(e, question)
		}
		e.Value = w.Value
		if err == nil {
			at.findMisuse(e, w.accesses)
		}
		return err
	})
}

// Heap lists who allocated and who freed the blocks that have held an address. Once ctx ends it returns the list so far.
func Heap(ctx context.Context, start Start, addr arch.Addr) (*Explanation, error) {
	return answer(ctx, start, func(at *cursor, e *Explanation) error { return at.listBlocks(e, addr) })
}

func answer(ctx context.Context, start Start, find func(*cursor, *Explanation) error) (_ *Explanation, err error) {
	explorable, ok := start.History.(full.Explorable)
	if !ok {
		return nil, errors.New("a history from Intel PT has too few values to follow one: record with --record=full")
	}
	t := &tree{recording: start.Recording, lineage: start.Lineage, tracer: start.Tracer, ctx: ctx}
	all := histories(start)
	for i := range all {
		all[i].Progress = func(e *recorder.Event) {
			start.Searching(recorder.Moment{Part: all[i].Part.Part, Position: e.Position})
		}
	}
	t.transfers = calls.NewTransfers(all)
	t.poll = func(p *part) error {
		start.Searching(recorder.Moment{Part: p.Part.Part, Position: p.history.Position()})
		if ctx.Err() != nil {
			return errInterrupted
		}
		return nil
	}
	first, err := t.add(explorable, start.Part, start.Recording)
	if err != nil {
		return nil, err
	}
	if start.Disposable {
		first.release = func() error { return nil }
	}
	defer func() { err = errors.Join(err, t.close()) }()
	at := &cursor{part: first, tree: t}
	if err := at.choose(cmp.Or(start.TID, first.history.Current())); err != nil {
		return nil, err
	}
	e := &Explanation{Site: at.site(), Value: Value{Chain: []Step{}}, Findings: []string{}, Heap: []Step{}}
	return e, find(at, e)
}

func histories(start Start) (all []calls.History) {
	if start.Recording != nil {
		return calls.OfRecording(start.Recording)
	}
	for _, each := range start.Lineage {
		if journal, listed := each.History.(recorder.Journal); listed {
			all = append(all, calls.History{Part: each.Part, Open: func() (recorder.Journal, error) { return journal, nil }})
		}
	}
	return all
}

// Progress returns a Start.Searching that says something every few seconds.
func Progress(say func(string)) func(recorder.Moment) {
	const interval = 2 * time.Second
	told := time.Now()
	return func(at recorder.Moment) {
		if time.Since(told) > interval {
			told = time.Now()
			say(fmt.Sprintf("searching at tick %d of part %d (Ctrl-C prints what has been found so far)", at.Tick, at.Part))
		}
	}
}
