//go:build amd64

package replay

import (
	"encoding/binary"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder/full/internal/eventlog"
)

// A handler that comes between a thread's arriving at a breakpoint and its running the instruction
// there returns to the same pc. That second arrival is the hit, in both directions.

// endsCall reports whether an event enters a handler that has ended the system call at its pc, and so returns past that.
func endsCall(event eventlog.Record) bool {
	const savedPCAt = 176 // in the frame
	if event.Header().Kind != eventlog.Delivery {
		return false
	}
	for effect := range event.Effects() {
		if effect.Tag == eventlog.Memory && len(effect.Data) >= savedPCAt+8 {
			return arch.Addr(binary.LittleEndian.Uint64(effect.Data[savedPCAt:])) != event.Header().PC
		}
	}
	return false
}

// runsInstruction reports whether an event, or nil, stands for the running of the instruction at its position.
func runsInstruction(event eventlog.Record) bool {
	return event == nil || event.Header().Kind.Executes() || faults(event) || endsCall(event)
}

// faults reports whether the instruction at an event's position has raised a signal. A trap is the doing of the one before.
func faults(event eventlog.Record) bool {
	if event.Header().Flags&eventlog.Faulted == 0 {
		return false
	}
	for effect := range event.Effects() {
		if effect.Tag == eventlog.Signal {
			return (*ptrace.Siginfo)(effect.Data).Signal() != unix.SIGTRAP
		}
	}
	return false
}

// handlerComesFirst reports whether the current thread enters a handler before it runs the instruction at its pc.
func (s *Session) handlerComesFirst() (bool, error) {
	at, cursor, running := s.Position(), s.Cursor, s.Current
	for {
		event, err := EventAt(s.source, cursor)
		if event == nil {
			return false, err
		}
		header := event.Header()
		if running == s.Current && (header.Position() != at || runsInstruction(event)) {
			return false, nil
		}
		if running == s.Current && header.Kind == eventlog.Delivery {
			return true, nil
		}
		for effect := range event.Effects() {
			if effect.Tag == eventlog.RunThread {
				running = ptrace.TID(effect.Addr)
			}
		}
		at.Tick, cursor = header.Tick+1, cursor.After(event)
	}
}
