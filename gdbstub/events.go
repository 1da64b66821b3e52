package gdbstub

import (
	"errors"
	"maps"
	"slices"
	"syscall"

	"github.com/backstep-dev/backstep/gdbstub/internal/wire"
)

// eventFilter decides which happenings the client hears of. The target stops for no more
// than its policy says, and next passes over the stops that this client would not understand.
type eventFilter struct {
	*link
	control *runControl
	threads *selection
	policy  EventPolicy
	// allThreadEvents is what QThreadEvents chose, and threadOptions what QThreadOptions did.
	allThreadEvents bool
	threadOptions   map[Thread]uint64
}

func newEventFilter(l *link, control *runControl, threads *selection) *eventFilter {
	policy := EventPolicy{DropOnDetach: []syscall.Signal{syscall.SIGINT, syscall.SIGTRAP}}
	return &eventFilter{link: l, control: control, threads: threads, policy: policy, threadOptions: map[Thread]uint64{}}
}

func (e *eventFilter) register(t *table) {
	t.offer("QPassSignals", hasEvents, taking(parseSignals, e.passSignals))
	t.offer("QProgramSignals", hasEvents, taking(parseSignals, e.programSignals))
	t.offer("QCatchSyscalls", hasEvents, e.catchSyscalls)
	t.add("QThreadOptions", hasEvents, e.setThreadOptions, "QThreadOptions=3")
	t.add("QLibraryBreakpoint", hasEvents, e.setLibraryBreakpoint)
	t.announce(always, "no-resumed+", "exec-events+")
	t.announce(hasProcesses, "fork-events+", "vfork-events+")
}

func (e *eventFilter) setLibraryBreakpoint(args *wire.Args) error {
	addr := args.Expect(":").Addr()
	if err := args.End(); err != nil {
		return err
	}
	e.policy.LibraryBreakpoint = addr
	return e.apply()
}

// next returns the next stop that this client understands.
func (e *eventFilter) next(wait source) (Stop, bool, error) {
	for {
		stop, ok, err := e.control.next(wait)
		if err != nil || !ok {
			return stop, false, err
		}
		e.tell(stop.Message)
		understood := e.understands(stop)
		e.dropThreadOptions(stop)
		switch {
		case stop.Reason == Remark:
		case understood && (e.control.lingering == 0 || stop.Thread.PID != e.control.lingering):
			return stop, true, nil
		default:
			if err := e.control.carryOn(stop); err != nil {
				return stop, false, err
			}
		}
	}
}

func (e *eventFilter) understands(stop Stop) bool {
	switch stop.Reason {
	case Forked:
		return e.client.forkEvents
	case Vforked, VforkDone:
		return e.client.vforkEvents
	case ThreadCreated:
		return e.allThreadEvents
	case ThreadExited:
		return e.allThreadEvents || e.threadOptions[stop.Thread]&exitOption != 0
	case NoneResumed:
		return e.client.noResumed || !e.client.nonStop
	}
	return true
}

// reset withdraws what a client that has left was to hear of. The signals that it had passed still pass.
func (e *eventFilter) reset() error {
	e.allThreadEvents, e.threadOptions, e.policy.ClaimTraps = false, nil, false
	problems := []error{e.apply()}
	if events := e.target.Abilities().Events; events != nil {
		for _, pid := range e.processes() {
			problems = append(problems, events.CatchSyscalls(pid, nil))
		}
	}
	return errors.Join(problems...)
}

func (e *eventFilter) apply() error {
	e.policy.NonStop, e.policy.Execs = e.client.nonStop, e.client.execEvents
	e.policy.Threads = e.allThreadEvents || len(e.threadOptions) > 0
	e.policy.Clones = nil
	if len(e.threadOptions) > 0 {
		e.policy.Clones = func(thread Thread) bool { return e.threadOptions[thread]&cloneOption != 0 }
	}
	if events := e.target.Abilities().Events; events != nil {
		return events.SetEventPolicy(e.policy)
	}
	return nil
}

func (e *eventFilter) passSignals(signals []syscall.Signal) error {
	e.policy.Pass = signals
	return e.apply()
}

func (e *eventFilter) programSignals(delivered []syscall.Signal) error {
	e.policy.DropOnDetach = nil
	for signal := syscall.Signal(1); signal <= lastSignal; signal++ {
		if !slices.Contains(delivered, signal) {
			e.policy.DropOnDetach = append(e.policy.DropOnDetach, signal)
		}
	}
	return e.apply()
}

// The bits of QThreadOptions.
const (
	cloneOption = 1 << iota
	exitOption
)

// setThreadOptions gives each thread the last of the options that name it.
func (e *eventFilter) setThreadOptions(args *wire.Args) error {
	changed := map[Thread]uint64{}
	threads := e.target.Threads()
	for more := true; more; more = args.More() {
		options := args.Expect(";").AtMost(cloneOption | exitOption)
		var pattern Thread
		if args.Accept(":") {
			pattern = parseThread(args)
		}
		for _, thread := range threads {
			if pattern.matches(thread) {
				changed[thread] = options
			}
		}
	}
	if err := args.End(); err != nil {
		return err
	}
	maps.Copy(e.threadOptions, changed)
	maps.DeleteFunc(e.threadOptions, func(_ Thread, options uint64) bool { return options == 0 })
	return e.apply()
}

// dropThreadOptions sees to it that a new thread has none, even with the id of one that an exit or an exec has ended.
func (e *eventFilter) dropThreadOptions(stop Stop) {
	maps.DeleteFunc(e.threadOptions, func(thread Thread, _ uint64) bool {
		return stop.Reason == ThreadExited && thread == stop.Thread || stop.Reason == Execed && thread.PID == stop.Thread.PID
	})
}

func (e *eventFilter) catchSyscalls(args *wire.Args) error {
	enable := args.Expect(":").Flag()
	numbers := map[int]bool{}
	for enable && args.Accept(";") {
		numbers[args.Int()] = true
	}
	thread, err := e.threads.current(args)
	if err != nil {
		return err
	}
	var catch func(int) bool
	if enable {
		catch = func(number int) bool { return len(numbers) == 0 || numbers[number] }
	}
	return e.target.Abilities().Events.CatchSyscalls(thread.PID, catch)
}
