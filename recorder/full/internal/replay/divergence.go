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
	return s.divergence(what, s.blame(func(event eventlog.Record) suspicion { return suspectOfWriting(event, d.First) }))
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

// suspectOfWriting takes a call that has logged writes elsewhere, or has failed, to be the less likely.
func suspectOfWriting(event eventlog.Record, r arch.Range) suspicion {
	elsewhere := false
	for effect := range event.Effects() {
		switch effect.Tag {
		case eventlog.Memory:
			if effect.Range().Overlaps(r) {
				return likely
			}
			elsewhere = true
		case eventlog.Mapping:
			if change := eventlog.Value[space.Change](effect.Data); change.Op != space.Protect && (change.Overlaps(r) || change.To.Overlaps(r)) {
				return likely
			}
		}
	}
	switch header := event.Header(); {
	case header.Kind > eventlog.VDSOCall && header.Kind != eventlog.Delivery:
		return cleared
	case header.Kind <= eventlog.VDSOCall && !syscalls.AMD64.MayWrite(uint64(header.Number)):
		return cleared
	case elsewhere || syscalls.Errno(header.Result) != 0:
		return possible
	}
	return likely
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
