//go:build amd64

package replay

import (
	"github.com/backstep-dev/backstep/linux/restart"
	"github.com/backstep-dev/backstep/linux/syscalls"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder"
	"github.com/backstep-dev/backstep/recorder/full/internal/eventlog"
)

// witness tells a recorder.Witness of the calls that one move forwards passes. A nil one does nothing.
type witness struct {
	recorder.Witness
	seeker *seeker
	event  recorder.Event
	// These are where the session stood when it last caught up.
	cursor  eventlog.Cursor
	current ptrace.TID
	tick    recorder.Tick
}

func newWitness(w recorder.Witness, k *seeker) *witness {
	if w == nil {
		return nil
	}
	return &witness{Witness: w, seeker: k, cursor: k.session.Cursor, current: k.session.Current, tick: k.session.Guest.Tick}
}

func (n *Navigation) dismissWitness() {
	if n.witness != nil {
		n.witness.Stopped(n.witness.tick)
	}
	n.witness = nil
}

// describe returns nil unless the record is a call that the witness minds.
func (w *witness) describe(record eventlog.Record) *recorder.Event {
	header := record.Header()
	if w == nil || header.Kind != eventlog.Syscall || !w.Minds(uint64(header.Number)) {
		return nil
	}
	w.event = recorder.Event{Position: header.Position(), TID: w.current, Outputs: w.event.Outputs[:0]}
	describeCall(w.seeker.source, &w.event, record)
	return &w.event
}

func (w *witness) wants(call eventlog.Record) bool {
	e := w.describe(call)
	return e != nil && w.Wants(e)
}

// catchUp follows each of the session's moves.
func (w *witness) catchUp() error {
	if w == nil {
		return nil
	}
	for s := w.seeker.session; w.cursor < s.Cursor; {
		records, err := s.source.Records(w.cursor)
		if len(records) == 0 {
			return err
		}
		for record := range eventlog.All(records[:min(len(records), int(s.Cursor-w.cursor))]) {
			w.cursor = w.cursor.After(record)
			if err := w.tell(record); err != nil {
				return err
			}
		}
	}
	w.current, w.tick = w.seeker.session.Current, w.seeker.session.Guest.Tick
	return nil
}

func (w *witness) tell(record eventlog.Record) error {
	e, s := w.describe(record), w.seeker.session
	if e == nil {
		return nil
	}
	if w.cursor == s.Cursor && w.Wants(e) {
		if err := w.seeker.checkHere(); err != nil {
			return err
		}
		e.State = sessionState{s}
		if e.ABI == nil { // a call leaves its arguments in their registers
			e.ABI, e.Args = syscalls.AMD64, restart.Args(&s.Guest.Regs)
		}
	}
	w.Saw(e)
	return nil
}
