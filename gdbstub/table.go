package gdbstub

import (
	"errors"
	"strings"

	"github.com/backstep-dev/backstep/gdbstub/internal/wire"
)

// handler answers a packet, whose name it is spared, by writing to link.out. Writing nothing means OK.
// An error discards what it has written. It leaves the target alone until args.End has passed the packet.
type handler func(args *wire.Args) error

// errNoReply is what a handler returns for a packet that is answered later, or never.
var errNoReply = errors.New("no reply is due")

// need picks out the ability that a packet or a feature depends on. It is asked anew each time.
type need func(*Abilities) bool

func always(*Abilities) bool            { return true }
func hasBreakpoints(a *Abilities) bool  { return a.Breakpoints != nil }
func hasEvents(a *Abilities) bool       { return a.Events != nil }
func hasNonStop(a *Abilities) bool      { return a.NonStop != nil }
func hasReverser(a *Abilities) bool     { return a.Reverser != nil }
func hasBranchTracer(a *Abilities) bool { return a.BranchTracer != nil }
func hasProcesses(a *Abilities) bool    { return a.Processes != nil }
func hasInspector(a *Abilities) bool    { return a.Inspector != nil }
func hasLocals(a *Abilities) bool       { return a.Locals != nil }
func hasFiles(a *Abilities) bool        { return a.Host != nil || a.Archive != nil }
func hasHost(a *Abilities) bool         { return a.Host != nil }

// table has a session's packets, by the names that packetName gives, and the features of its qSupported.
type table struct {
	packets  map[string]packet
	features []feature
}

type packet struct {
	needs need
	run   handler
}

type feature struct {
	needs need
	name  string
}

// add makes a row for a packet, and announces the features that go with it.
func (t *table) add(name string, needs need, run handler, features ...string) {
	t.packets[name] = packet{needs, run}
	t.announce(needs, features...)
}

// offer is add, for a packet that qSupported announces by its own name.
func (t *table) offer(name string, needs need, run handler) { t.add(name, needs, run, name+"+") }

func (t *table) announce(needs need, features ...string) {
	for _, name := range features {
		t.features = append(t.features, feature{needs, name})
	}
}

// packetName returns the first word of a packet that has a long name, and else its first byte.
// The name of a qXfer includes the object and the operation.
func packetName(packet string) string {
	switch {
	case packet == "" || !strings.Contains("qQvjb", packet[:1]):
		return packet[:min(len(packet), 1)]
	case strings.HasPrefix(packet, "qThreadStopInfo"): // has no separator
		return "qThreadStopInfo"
	case strings.HasPrefix(packet, "qXfer:"):
		args := wire.NewArgs(packet, len("qXfer:"))
		args.Until(":")
		args.Expect(":").Until(":")
		return strings.TrimSuffix(packet, args.Rest())
	}
	return wire.NewArgs(packet, 0).Until(":;,")
}

// bare serves a packet that has no arguments.
func bare(run func() error) handler {
	return func(args *wire.Args) error {
		if err := args.End(); err != nil {
			return err
		}
		return run()
	}
}

// taking serves a packet that has one argument. Its parser may fail for its own reasons, as in finding a thread.
func taking[T any](parse func(*wire.Args) (T, error), run func(T) error) handler {
	return func(args *wire.Args) error {
		value, err := parse(args)
		if err != nil {
			return err
		}
		return run(value)
	}
}

// storing serves a packet that only sets a variable.
func storing[T any](parse func(*wire.Args) (T, error), variable *T) handler {
	return taking(parse, func(value T) error {
		*variable = value
		return nil
	})
}

func parseFlag(args *wire.Args) (bool, error) {
	value := args.Expect(":").Flag()
	return value, args.End()
}

func parseText(args *wire.Args) (string, error) {
	text := string(args.Expect(":").Hex())
	return text, args.End()
}
