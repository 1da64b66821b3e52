package gdbstub

import (
	"slices"
	"syscall"

	"github.com/backstep-dev/backstep/gdbstub/internal/wire"
)

func defaultPolicy() EventPolicy {
	return EventPolicy{DropOnDetach: []syscall.Signal{syscall.SIGINT, syscall.SIGTRAP}}
}

func (s *session) applyPolicy() error {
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
	if err := parseFlag(args, &s.policy.Threads); err != nil {
		return err
	}
	return s.applyPolicy()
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
