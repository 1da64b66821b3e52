//go:build amd64

package replay

import (
	"cmp"
	"fmt"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/linux/syscalls"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder/full/internal/digest"
	"github.com/backstep-dev/backstep/recorder/full/internal/eventlog"
	"github.com/backstep-dev/backstep/recorder/full/internal/space"
)

// diverged returns replay's finding that it no longer does what the program did.
func (s *Session) diverged(format string, args ...any) error {
	return s.divergence(fmt.Sprintf(format, args...), "")
}

func (s *Session) memoryDiverged(d *digest.Difference) error {
	what := fmt.Sprintf("memory at %v is different", d.First.Start)
	if d.First.Len() > 1 {
		what = fmt.Sprintf("memory in the page at %v is different", d.First.Start)
	}
	if d.Pages > 1 {
		what += fmt.Sprintf(", the first of %d pages", d.Pages)
	}
	return s.divergence(what, s.blame(func(event eventlog.Record) suspicion { return s.suspectOfWriting(event, d.First) }))
}

func (s *Session) vectorsDiverged(tid ptrace.TID, group string) error {
	return s.divergence(fmt.Sprintf("the vector registers of thread %d are different, in %s", tid, group), s.blame(func(event eventlog.Record) suspicion {
		for effect := range event.Effects() {
			if effect.Tag == eventlog.ExtraRegisters && ptrace.TID(effect.Addr) == tid {
				return likely
			}
		}
		return cleared
	}))
}

// divergence leaves the session unusable.
func (s *Session) divergence(what, blame string) error {
	s.spoilt = true
	at := s.Position()
	sound := lastSound(s.source.History(), at)
	cause := "something that the recorder does not see may have changed the program's memory"
	rest := fmt.Sprintf("the past is still sound up to %v", sound)
	if file := s.source.File(); file != nil {
		cause = cmp.Or(file.part.processorDifference(), cause)
	} else if next, found := referenceAfter(s.source, sound); found {
		rest += fmt.Sprintf(" and from %v on, where it is checked anew", later(next.Position, at))
	}
	return fmt.Errorf("replay differs from the recorded run at %v (%s), so that part of the past cannot be shown; %s%s; %s", at, what, blame, rest, cause)
}

// suspicion says how likely an event is to have caused a difference.
type suspicion uint8

const (
	cleared suspicion = iota
	possible
	likely
)

// suspectOfWriting finds an event likely if it logged a write to r, or was given r to write to.
// Any call that writes at all is possible, since the table may be wrong about it.
func (s *Session) suspectOfWriting(event eventlog.Record, r arch.Range) suspicion {
	level := cleared
	for effect := range event.Effects() {
		switch effect.Tag {
		case eventlog.Memory:
			if effect.Range().Overlaps(r) {
				return likely
			}
			level = possible
		case eventlog.Mapping:
			if change := eventlog.Value[space.Change](effect.Data); change.Overlaps(r) || change.To.Overlaps(r) {
				level = possible
			}
		}
	}
	header := event.Header()
	if header.Kind > eventlog.VDSOCall {
		return level
	}
	call := syscalls.AMD64.Lookup(uint64(header.Number), header.Args)
	if call.Kind == syscalls.Compared {
		level = possible
	}
	for _, buffer := range call.Buffers(header.Args, s.Memory) { // nested pointers may have changed since
		if buffer.Overlaps(r) {
			return likely
		}
		level = possible
	}
	return level
}

// blame names the last of the most suspect events since the session was last known to be right.
func (s *Session) blame(suspect func(eventlog.Record) suspicion) string {
	h := s.source.History()
	sound := lastSound(h, s.Position())
	var culprit, last eventlog.Header
	most, count := cleared, 0
	for cursor := h.Checkpoints.AtOrBefore(sound).Cursor; cursor < s.Cursor; {
		s.source.File().feedWatchdog()
		event, _ := EventAt(s.source, cursor) // it has been read before
		if event == nil {
			break
		}
		cursor = cursor.After(event)
		if event.Header().Position().Before(sound) {
			continue
		}
		last = *event.Header()
		count++
		if level := suspect(event); level >= max(most, possible) {
			culprit, most = last, level
		}
	}
	if count == 1 { // whatever its row says
		culprit, most = last, likely
	}
	if most == cleared {
		return "no event since the last check could have written it; "
	}
	return fmt.Sprintf("the last event that could have written it is %s; ", describeEvent(&culprit))
}

var eventNames = map[eventlog.Kind]string{
	eventlog.Rdtsc: "rdtsc", eventlog.Rdtscp: "rdtscp", eventlog.Instruction: "the instruction", eventlog.Delivery: "the entry to a signal handler",
	eventlog.SignalSeen: "the signal", eventlog.Switch: "the switch of threads", eventlog.Edit: "the change from outside",
}

func describeEvent(header *eventlog.Header) string {
	name, named := eventNames[header.Kind]
	if !named {
		name = "the call of " + cmp.Or(syscalls.AMD64.Lookup(uint64(header.Number), syscalls.Args{}).Name, fmt.Sprint("number ", header.Number))
	}
	return fmt.Sprintf("%s at %v", name, header.Position())
}
