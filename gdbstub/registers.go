package gdbstub

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/backstep-dev/backstep/gdbstub/internal/wire"
)

var errInTraceFrame = errors.New("a trace frame cannot be changed: leave it with `tfind none`")

// registerSet returns the registers that this client expects in a g packet.
func (s *session) registerSet(pid ID) []int {
	description := s.target.Description(pid)
	if s.frame != nil {
		description = s.frame.Description()
	}
	if s.client.xml {
		return description.All
	}
	return description.Basic
}

func (s *session) readRegisters(args *wire.Args) error {
	thread, err := s.viewed(args)
	if err != nil {
		return err
	}
	return s.writeValues(thread, s.registerSet(thread.PID))
}

func (s *session) readRegister(args *wire.Args) error {
	// A gdb without XML asks for registers of its own idea, which must not be errors.
	const mostAssumed = 64
	number := args.Int()
	thread, err := s.viewed(args)
	switch count := len(s.registerSet(thread.PID)); {
	case err != nil:
		return err
	case number < count:
		return s.writeValues(thread, []int{number})
	case !s.client.xml && number < mostAssumed:
		s.out.Text("xx")
		return nil
	}
	return noSuchRegister(number)
}

func noSuchRegister(number int) error { return fmt.Errorf("there is no register %d", number) }

// viewed is current, except that a trace frame can be looked at after its process has gone.
func (s *session) viewed(args *wire.Args) (Thread, error) {
	if s.frame != nil {
		return Thread{PID: s.traced}, args.End()
	}
	return s.current(args)
}

func (s *session) writeValues(thread Thread, numbers []int) error {
	if s.frame == nil {
		values, err := s.target.ReadRegisters(thread, numbers)
		var partial *UnavailableError
		if err == nil || !errors.As(err, &partial) {
			s.out.Hex(values)
			return err
		}
		for _, n := range numbers {
			size := s.target.Description(thread.PID).Size(n)
			if slices.Contains(partial.Numbers, n) {
				s.out.Text(strings.Repeat("xx", size))
			} else {
				s.out.Hex(values[:size])
			}
			values = values[size:]
		}
		return nil
	}
	for _, n := range numbers {
		if value := s.frame.Register(n); value != nil {
			s.out.Hex(value)
		} else {
			s.out.Text(strings.Repeat("xx", s.frame.Description().Size(n)))
		}
	}
	return nil
}

// changed is current, for a packet that changes the target.
func (s *session) changed(args *wire.Args) (Thread, error) {
	if s.frame != nil {
		return Thread{}, errInTraceFrame
	}
	return s.current(args)
}

func (s *session) writeRegisters(args *wire.Args) error {
	values := args.Hex()
	thread, err := s.changed(args)
	if err != nil {
		return err
	}
	return s.target.WriteRegisters(thread, s.registerSet(thread.PID), values)
}

func (s *session) writeRegister(args *wire.Args) error {
	number := args.Int()
	value := args.Expect("=").Hex()
	thread, err := s.changed(args)
	if err != nil {
		return err
	}
	if number >= len(s.registerSet(thread.PID)) {
		return noSuchRegister(number)
	}
	return s.target.WriteRegisters(thread, []int{number}, value)
}
