package gdbstub

import (
	"errors"
	"slices"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/gdbstub/internal/wire"
)

// threadLocals finds thread-local variables, with symbols that it asks the client for.
type threadLocals struct {
	*link
	threads *selection
	unasked []string // the symbols that are left for qSymbol
}

func (l *threadLocals) register(t *table) {
	t.add("qSymbol", hasLocals, l.symbol)
	t.add("qGetTLSAddr", hasLocals, l.localAddress)
}

// symbol takes the client's answer, if it has one, and asks for the next symbol.
func (l *threadLocals) symbol(args *wire.Args) error {
	var addr arch.Addr
	known := !args.Expect(":").Accept(":")
	if known {
		addr = args.Addr()
		args.Expect(":")
	}
	name := string(args.Hex())
	thread, err := l.threads.current(args)
	if errors.Is(err, errNoProcess) {
		return nil
	} else if err != nil {
		return err
	}
	locals := l.target.Abilities().Locals
	switch wanted := locals.WantedSymbols(thread.PID); {
	case name == "":
		l.unasked = wanted
	case known:
		locals.DefineSymbol(thread.PID, name, addr)
	case slices.Index(wanted, name) == 0:
		l.unasked = nil
	}
	if len(l.unasked) > 0 {
		l.out.Text("qSymbol:").Hex([]byte(l.unasked[0]))
		l.unasked = l.unasked[1:]
	}
	return nil
}

func (l *threadLocals) localAddress(args *wire.Args) error {
	pattern := parseThread(args.Expect(":"))
	offset, linkMap := args.Expect(",").Addr(), args.Expect(",").Addr()
	thread, err := l.threads.resolve(args, pattern)
	if err != nil {
		return err
	}
	block, err := l.target.Abilities().Locals.LocalStorage(thread, linkMap)
	l.out.Number(uint64(block + offset))
	return err
}
