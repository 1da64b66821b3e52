package gdbstub

import (
	"maps"
	"slices"
	"syscall"

	"github.com/backstep-dev/backstep/gdbstub/internal/wire"
)

func defaultPolicy() EventPolicy {
	return EventPolicy{DropOnDetach: []syscall.Signal{syscall.SIGINT, syscall.SIGTRAP}}
}

func (s *session) applyPolicy() error {
	s.policy.Threads, s.policy.Clones = s.allThreadEvents || len(s.threadOptions) > 0, nil
	if len(s.threadOptions) > 0 {
		s.policy.Clones = func(thread Thread) bool { return s.threadOptions[thread]&cloneOption != 0 }
	}
	if events := s.target.Abilities().Events; events != nil {
		return events.SetEventPolicy(s.policy)
	}
	return nil
}

func (s *session) passSignals(args *wire.Args) error {
	signals, err := parseSignals(args)
	if err != nil {
		return err
	}
	s.policy.Pass = signals
	return s.applyPolicy()
}

func (s *session) programSignals(args *wire.Args) error {
	delivered, err := parseSignals(args)
	if err != nil {
		return err
	}
	s.policy.DropOnDetach = nil
	for signal := syscall.Signal(1); signal <= lastSignal; signal++ {
		if !slices.Contains(delivered, signal) {
			s.policy.DropOnDetach = append(s.policy.DropOnDetach, signal)
		}
	}
	return s.applyPolicy()
}

func (s *session) threadEvents(args *wire.Args) error {
	if err := parseFlag(args, &s.allThreadEvents); err != nil {
		return err
	}
	if !s.allThreadEvents && s.nonStop && s.client.noResumed && len(s.queue)+len(s.target.Threads()) == 0 {
		// gdb 13 has been stopping every thread, has set the end of the process aside, and would wait for ever.
		s.enqueue(Stop{Reason: NoneResumed})
	}
	return s.applyPolicy()
}

// The bits of QThreadOptions.
const (
	cloneOption = 1 << iota
	exitOption
)

// setThreadOptions gives each thread the last of the options that name it.
func (s *session) setThreadOptions(args *wire.Args) error {
	changed := map[Thread]uint64{}
	threads := s.target.Threads()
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
	maps.Copy(s.threadOptions, changed)
	maps.DeleteFunc(s.threadOptions, func(_ Thread, options uint64) bool { return options == 0 })
	return s.applyPolicy()
}

// retireThreadOptions sees to it that a new thread has none, even with the id of one that an exit or an exec has ended.
func (s *session) retireThreadOptions(stop Stop) {
	maps.DeleteFunc(s.threadOptions, func(thread Thread, _ uint64) bool {
		return stop.Reason == ThreadExited && thread == stop.Thread || stop.Reason == Execed && thread.PID == stop.Thread.PID
	})
}

func (s *session) catchSyscalls(args *wire.Args) error {
	enable := args.Expect(":").Flag()
	numbers := map[int]bool{}
	for enable && args.Accept(";") {
		numbers[args.Int()] = true
	}
	thread, err := s.current(args)
	if err != nil {
		return err
	}
	var catch func(int) bool
	if enable {
		catch = func(number int) bool { return len(numbers) == 0 || numbers[number] }
	}
	return s.target.Abilities().Events.CatchSyscalls(thread.PID, catch)
}
