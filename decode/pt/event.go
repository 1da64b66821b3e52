package pt

import (
	"fmt"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/decode/x86"
)

// EventKind says what an Event means.
type EventKind uint8

// The events. A Decoder consumes Branches and Indirect, and passes on the others.
const (
	Branches    EventKind = iota + 1 // conditional branches and compressed returns: Packet is the TNT
	Indirect                         // a branch went to To
	Enabled                          // tracing began at To
	Disabled                         // the last instruction left what is traced, as a system call does
	Interrupted                      // tracing ended before the instruction At completed
	Diverted                         // an interrupt, fault or abort went from At, not completed, to To
	Synced                           // a PSB; tracing is on if it has At
	Overflow                         // the processor dropped packets; tracing is on again if it has To
	Noted                            // Packet tells of paging, power, a transaction, PTWRITE and the like
	Gap                              // Err says why some of the trace cannot be followed
)

var eventNames = [...]string{
	Branches: "branches", Indirect: "indirect", Enabled: "enabled", Disabled: "disabled",
	Interrupted: "interrupted", Diverted: "diverted", Synced: "synced", Overflow: "overflow",
	Noted: "noted", Gap: "gap",
}

func (k EventKind) String() string { return eventNames[k] }

// Event is what one packet, or a few that belong together, say.
type Event struct {
	Kind         EventKind
	HasAt, HasTo bool
	Mode         x86.Mode // of the code that follows
	At, To       arch.Addr
	TSC          uint64 // an estimate that never falls, or 0 if the trace has given no time
	Offset       int
	Packet       Packet
	Err          error // an *Error
}

// Lost reports whether instructions may be missing here.
func (e *Event) Lost() bool { return e.Kind == Gap || e.Kind == Overflow }

func (e *Event) String() string {
	text := e.Kind.String()
	switch e.Kind {
	case Gap:
		return fmt.Sprintf("%s: %v", text, e.Err)
	case Noted, Branches:
		text = e.Packet.String()
	}
	if e.HasAt {
		text += fmt.Sprintf(" at %#x", uint64(e.At))
	}
	if e.HasTo {
		text += fmt.Sprintf(" to %#x", uint64(e.To))
	}
	return text
}
