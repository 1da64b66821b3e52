package gdbstub

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/gdbstub/internal/wire"
)

// resumer serves the packets that set threads going, forwards and backwards.
type resumer struct {
	*link
	control  *runControl
	threads  *selection
	notifier *notifier
	waiter   *waiter
	stepOver *stepOver
}

func (r *resumer) register(t *table) {
	t.add("vCont?", always, r.listActions, "vContSupported+")
	t.add("vCont", always, r.resumeThreads)
	t.add("c", always, r.legacyResume(false, false))
	t.add("C", always, r.legacyResume(false, true))
	t.add("s", always, r.legacyResume(true, false))
	t.add("S", always, r.legacyResume(true, true))
	t.add("bs", hasReverser, r.reverse(true), "ReverseStep+")
	t.add("bc", hasReverser, r.reverse(false), "ReverseContinue+")
}

// order is one action of a vCont packet.
type order struct {
	threads Thread
	action  Action
	halt    bool
}

func (r *resumer) listActions(args *wire.Args) error {
	r.out.Text("vCont;c;C;s;S;t;r")
	return args.End()
}

func (r *resumer) resumeThreads(args *wire.Args) error {
	var orders []order
	for more := true; more; more = args.More() {
		var o order
		letter := args.Expect(";").Letter("cCsStr")
		o.action.Step = letter == 's' || letter == 'S' || letter == 'r'
		o.halt = letter == 't'
		switch letter {
		case 'C', 'S':
			o.action.Signal = parseSignal(args)
		case 'r':
			o.action.Range = arch.Range{Start: args.Addr(), End: args.Expect(",").Addr()}
		}
		if args.Accept(":") {
			o.threads = parseThread(args)
		}
		orders = append(orders, o)
	}
	if err := args.End(); err != nil {
		return err
	}
	return r.obey(orders)
}

// legacyResume serves c, C, s and S, which resume the Hc thread, or else all with the current one leading.
func (r *resumer) legacyResume(step, withSignal bool) handler {
	return func(args *wire.Args) error {
		action := Action{Step: step}
		if withSignal {
			action.Signal = parseSignal(args)
		}
		if args.More() {
			args.Fail("no address (write the pc instead)")
		}
		thread, err := r.threads.find(r.threads.resumed)
		if err := errors.Join(args.End(), err); err != nil {
			return err
		}
		return r.obey([]order{{threads: thread, action: action}, {threads: r.threads.resumed}})
	}
}

// obey gives each thread the first order that names it.
func (r *resumer) obey(orders []order) error {
	actions := map[Thread]Action{}
	var halts []Thread
	threads := r.target.Threads()
	for _, thread := range threads {
		i := slices.IndexFunc(orders, func(o order) bool { return o.threads.matches(thread) })
		switch {
		case i < 0:
		case orders[i].halt:
			halts = append(halts, thread)
		case !r.client.nonStop || r.notifier.clientHolds(thread):
			actions[thread] = orders[i].action
		}
	}
	if r.skipStep && !r.client.nonStop && r.control.skipStep(actions) {
		r.skipStep = false
		r.stepOver.begin(Thread{}, false)
		return r.waiter.awaitResult(nil)
	}
	if !r.client.lldb && r.control.skipWatchedSteps(actions) && !r.client.nonStop {
		return r.waiter.awaitResult(nil)
	}
	if r.client.nonStop {
		r.notifier.greeting = false
		return errors.Join(r.control.resume(actions), r.target.Abilities().NonStop.Halt(halts))
	}
	// Threads that the client knows may have been killed while stopped, and then their end is due.
	if len(actions) == 0 && !slices.ContainsFunc(orders, r.namesLostThread) {
		return fmt.Errorf("%w: it names no thread that can be resumed", wire.ErrMalformed)
	}
	first := orders[0]
	r.stepOver.begin(first.threads, len(orders) == 1 && first.action.Step && actions[first.threads].Step)
	return r.waiter.awaitResult(r.control.resume(actions))
}

func (r *resumer) namesLostThread(o order) bool {
	for thread := range r.control.stops {
		if !o.halt && o.threads.matches(thread) {
			return true
		}
	}
	return false
}

// reverse serves bs and bc. Unless it locks the scheduler, gdb 13 names no thread by Hc, and its
// last Hg may be for another thread than the selected one; selecting a thread sends T.
// That is only a guess, since gdb looks at other threads before it resumes, so our script says which it is.
func (r *resumer) reverse(step bool) handler {
	return func(args *wire.Args) error {
		alone := r.threads.resumed.TID != 0
		thread, err := r.threads.find(cmp.Or(r.threads.selected, r.threads.named))
		if alone || err != nil {
			thread, err = r.threads.find(r.threads.resumed)
		}
		if err := errors.Join(args.End(), err); err != nil {
			return err
		}
		r.stepOver.begin(thread, step && alone)
		return r.waiter.awaitResult(r.control.reverse(thread, step, alone))
	}
}
