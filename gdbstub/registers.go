package gdbstub

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/backstep-dev/backstep/gdbstub/internal/wire"
)

// registers reads and writes the registers of what is in view.
type registers struct {
	*link
	view *view
}

func (r *registers) register(t *table) {
	t.add("g", always, taking(r.view.viewed, r.readRegisters))
	t.add("G", always, r.writeRegisters)
	t.add("p", always, r.readRegister)
	t.add("P", always, r.writeRegister)
}

func (r *registers) readRegisters(thread Thread) error {
	return r.replyWith(thread, r.view.registerSet(thread.PID))
}

func (r *registers) readRegister(args *wire.Args) error {
	// A gdb without XML asks for registers of its own idea, which must not be errors.
	const mostAssumed = 64
	number := args.Int()
	thread, err := r.view.viewed(args)
	switch count := len(r.view.registerSet(thread.PID)); {
	case err != nil:
		return err
	case number < count:
		return r.replyWith(thread, []int{number})
	case !r.client.xml && number < mostAssumed:
		r.out.Text("xx")
		return nil
	}
	return noSuchRegister(number)
}

func noSuchRegister(number int) error { return fmt.Errorf("there is no register %d", number) }

// replyWith writes the values of registers, with xx for each byte that is not known.
func (r *registers) replyWith(thread Thread, numbers []int) error {
	if frame := r.view.frame; frame != nil {
		for _, n := range numbers {
			value := frame.Register(n)
			r.out.Hex(value).Text(strings.Repeat("xx", frame.Description().Size(n)-len(value)))
		}
		return nil
	}
	values, err := r.target.ReadRegisters(thread, numbers)
	partial, ok := errors.AsType[*UnavailableError](err)
	if !ok {
		r.out.Hex(values)
		return err
	}
	for _, n := range numbers {
		size := r.target.Description(thread.PID).Size(n)
		if slices.Contains(partial.Numbers, n) {
			r.out.Text(strings.Repeat("xx", size))
		} else {
			r.out.Hex(values[:size])
		}
		values = values[size:]
	}
	return nil
}

func (r *registers) writeRegisters(args *wire.Args) error {
	values := args.Hex()
	thread, err := r.view.changed(args)
	if err != nil {
		return err
	}
	return r.target.WriteRegisters(thread, r.view.registerSet(thread.PID), values)
}

func (r *registers) writeRegister(args *wire.Args) error {
	number := args.Int()
	value := args.Expect("=").Hex()
	thread, err := r.view.changed(args)
	if err != nil {
		return err
	}
	if number >= len(r.view.registerSet(thread.PID)) {
		return noSuchRegister(number)
	}
	return r.target.WriteRegisters(thread, []int{number}, value)
}
