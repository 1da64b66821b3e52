//go:build amd64

package replay

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder/full/internal/codecache"
	"github.com/backstep-dev/backstep/recorder/full/internal/cpu"
	"github.com/backstep-dev/backstep/recorder/full/internal/eventlog"
	"github.com/backstep-dev/backstep/recorder/full/internal/history"
	"github.com/backstep-dev/backstep/recorder/full/internal/space"
)

// due returns the event at the present position, or nil.
func (s *Session) due() (eventlog.Record, error) {
	event, err := EventAt(s.source, s.Cursor)
	if event == nil {
		return nil, err
	}
	switch at := event.Header().Position(); at.Compare(s.Position()) {
	case -1:
		return nil, s.diverged("it missed the event at %v", at)
	case 1:
		return nil, nil
	}
	return event, nil
}

// isStep reports whether what comes next, an event or else an instruction, is what a user would
// call a step: an instruction, or the entry to a handler.
func isStep(next eventlog.Record) bool { return next == nil || next.Header().Kind <= eventlog.Delivery }

// applyEvent does what the log says happened at the present position.
func (s *Session) applyEvent(event eventlog.Record) (*cpu.Access, error) {
	header := event.Header()
	if eventlog.Checksum(&s.Guest.Regs) != header.Check {
		return nil, s.diverged("its registers are different")
	}
	var watched cpu.Watched
	var overwritten *cpu.Access
	var digest []byte
	for effect := range event.Effects() {
		switch effect.Tag {
		case eventlog.Memory:
			watched = append(watched, s.Remember(effect.Range())...)
			overwritten = cmp.Or(overwritten, s.Overwritten(effect.Range()))
		case eventlog.Digest:
			digest = effect.Data
		case eventlog.Mapping:
			change := eventlog.Value[space.Change](effect.Data)
			watched = append(watched, s.Remember(change.Range, change.To)...)
			overwritten = cmp.Or(overwritten, s.Overwritten(change.Replaced()))
		}
	}
	codecache.FinishCall(&s.Guest.Regs, header)
	for effect := range event.Effects() {
		if err := s.applyEffect(effect); err != nil {
			return nil, fmt.Errorf("replay the event at %v: %w", header.Position(), err)
		}
	}
	s.Guest.Tick++
	s.Cursor, s.TSC, s.needsStub = s.Cursor.After(event), header.TSC, false
	s.NoteObserved(event)
	access := cmp.Or(s.Changed(watched), overwritten)
	if digest != nil {
		return access, s.checkEvent(digest)
	}
	return access, nil
}

func (s *Session) applyEffect(e eventlog.Effect) error {
	switch tid := ptrace.TID(e.Addr); e.Tag {
	case eventlog.Memory:
		s.NoteWrite(e.Range(), s.NextVersion())
		return s.Memory.Write(e.Addr, e.Data)
	case eventlog.Registers:
		s.SetThreadRegisters(tid, eventlog.Value[arch.Registers](e.Data))
	case eventlog.ExtraRegisters:
		if file := s.source.File(); file != nil {
			return s.setXState(tid, file.part.AdoptXState(e.Data))
		}
		return s.setXState(tid, slices.Clone(e.Data))
	case eventlog.Signal:
		s.NoteSignal(tid, ptrace.Siginfo(e.Data))
	case eventlog.Mapping:
		change := eventlog.Value[space.Change](e.Data)
		err := s.mapper.apply(change, s.Space)
		s.ChangeMappings(change, s.NextVersion())
		return err
	case eventlog.NewThread:
		s.AddThread(tid)
		if file := s.source.File(); file != nil && file.part.LastNames[tid] != "" {
			s.EditThread(tid, func(t *history.Thread) { t.Name = file.part.LastNames[tid] })
		}
	case eventlog.ThreadName, eventlog.Directory:
		s.ApplyNote(e)
	case eventlog.RunThread:
		return s.switchTo(tid)
	case eventlog.ThreadExit:
		s.RemoveThread(tid)
	}
	return nil
}
