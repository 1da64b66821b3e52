package gdbstub

import (
	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/gdbstub/internal/wire"
)

// pointPackets serves the client's breakpoints and watchpoints.
type pointPackets struct {
	points   *breakpoints
	threads  *selection
	stepOver *stepOver
}

func (p *pointPackets) register(t *table) {
	t.add("Z", hasBreakpoints, p.insertPoint, "swbreak+", "hwbreak+", "ConditionalBreakpoints+", "BreakpointCommands+")
	t.add("z", hasBreakpoints, p.removePoint)
}

// The types of a Z packet.
const softwareType, hardwareType = 0, 1

var watchTypes = map[int]Access{2: Write, 3: Read, 4: ReadWrite}

func (p *pointPackets) insertPoint(args *wire.Args) error { return p.changePoint(args, true) }
func (p *pointPackets) removePoint(args *wire.Args) error { return p.changePoint(args, false) }

func (p *pointPackets) changePoint(args *wire.Args, insert bool) error {
	kind := args.Int()
	addr, size := parseSpan(args.Expect(","))
	access, watch := watchTypes[kind]
	var breakpoint *clientBreakpoint
	switch {
	case watch && (size == 0 || addr+arch.Addr(size) < addr):
		args.Fail("a range of at least one byte, inside the address space,")
	case watch:
	case kind != softwareType && kind != hardwareType:
		return wire.ErrUnsupported
	case insert:
		breakpoint = parseBreakpoint(args)
		breakpoint.kind = size
	}
	thread, err := p.threads.current(args)
	switch {
	case err != nil:
		return err
	case watch:
		return p.points.changeWatch(watchKey{thread.PID, Watchpoint{arch.Span(addr, size), access}}, insert)
	}
	p.stepOver.lifted[addr] = !insert
	return p.points.setClient(siteKey{thread.PID, addr, kind == hardwareType}, breakpoint)
}

func parseBreakpoint(args *wire.Args) *clientBreakpoint {
	breakpoint := new(clientBreakpoint)
	list := &breakpoint.conditions
	for args.More() {
		switch {
		case args.Accept(";cmds:"):
			breakpoint.persistent = args.Number() != 0
			list = &breakpoint.commands
			args.Expect(",")
		case args.Accept(";"):
		default:
			*list = append(*list, args.Expect("X").Bytecode())
		}
	}
	return breakpoint
}
