//go:build amd64

package codecache

import (
	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/recorder"
)

// Guest is a thread's state, as it would be in a native run.
type Guest struct {
	Regs    arch.Registers
	Tick    recorder.Tick
	Repeats uint64
}

// Position returns the moment that the state belongs to.
func (g *Guest) Position() recorder.Position {
	return recorder.Position{Tick: g.Tick, PC: g.Regs.PC(), Repeats: g.Repeats}
}

// Exit says why translated code stopped.
type Exit uint8

// The exits.
const (
	NotMapped    Exit = iota // not in the pc map: step the host on
	Stopped                  // in the pc map, for a reason that the caller knows
	MissDirect               // the code has no valid translation
	MissIndirect             // likewise, or none that indirect branches can find
	OutOfTicks               // no tick is left, and this or one of the next instructions would take one
	NeedsStub                // the stub has to run the instruction
)

// IsMiss reports whether the exit only asks for a translation.
func (e Exit) IsMiss() bool { return e == MissDirect || e == MissIndirect }

var exits = [...]Exit{
	boundary: Stopped, inside: Stopped, repeating: Stopped, verifying: Stopped, probing: Stopped, probingFlags: Stopped,
	exitDirect: MissDirect, exitStale: MissDirect, exitIndirect: MissIndirect, exitTick: OutOfTicks, exitStep: NeedsStub,
}
