//go:build amd64

package replay

import (
	"errors"

	"github.com/backstep-dev/backstep/recorder"
	"github.com/backstep-dev/backstep/recorder/full/internal/cpu"
	"github.com/backstep-dev/backstep/recorder/full/internal/digest"
	"github.com/backstep-dev/backstep/recorder/full/internal/eventlog"
	"github.com/backstep-dev/backstep/recorder/full/internal/history"
	"github.com/backstep-dev/backstep/recorder/full/internal/pages"
	"github.com/backstep-dev/backstep/recorder/full/internal/tracefile"
)

// A session that comes to a reference for the first time is compared with it, which checks the
// segment that ends there. Before a position is shown, its segment is replayed to that end.

// reference is a position at which the program's whole state is known: a recording's digest, or
// else a checkpoint of the live process, or that process itself.
type reference struct {
	tracefile.Mark
	load func(history.Untouched) (*digest.Digest, error)
}

// referenceAfter returns the first that is later than p, if there is one.
func referenceAfter(source Source, p recorder.Position) (reference, bool) {
	if file := source.File(); file != nil {
		stored, ok := file.part.DigestAfter(p)
		return reference{stored.Mark, func(history.Untouched) (*digest.Digest, error) { return file.part.loadDigest(stored) }}, ok
	}
	all := source.History().Checkpoints
	gap, broken := source.History().GapAfter(p)
	for _, c := range all[all.FirstAfter(p):] {
		if broken && gap.End.Before(c.Position()) {
			break
		}
		if c.IsReference() {
			return reference{tracefile.Mark{Position: c.Position(), Check: eventlog.Checksum(&c.Guest.Regs)}, c.Digest}, true
		}
	}
	if broken {
		return gapReference(gap), p.Before(gap.End)
	}
	end := source.End()
	return reference{end, source.Digest}, p.Before(end.Position)
}

func (p *Part) loadDigest(stored tracefile.StoredDigest) (*digest.Digest, error) {
	data, err := p.ReadDigest(stored)
	if err != nil {
		return nil, err
	}
	return digest.Decode(data)
}

// lastSound returns the last position of p's segment, or of a recording, that is known to be true.
func lastSound(h *history.History, p recorder.Position) recorder.Position {
	return earlier(h.Checked.Reach(h.OriginalBefore(p).Position()), p)
}

func earlier(p, q recorder.Position) recorder.Position {
	if p.Before(q) {
		return p
	}
	return q
}

// checking makes a move towards goal that stops at the next reference, unless that has been checked, and checks it.
func (s *Session) checking(goal recorder.Position, move func(goal recorder.Position) error) error {
	from := s.Position()
	next, found := referenceAfter(s.source, from)
	if !found || s.unchecked || s.isChecked(next.Position) {
		return move(goal)
	}
	if err := move(earlier(goal, next.Position)); err != nil {
		return err
	}
	for found && !s.Position().Before(next.Position) {
		if err := s.checkAt(next); !errors.Is(err, history.ErrCloneKilled) {
			return err
		}
		next, found = referenceAfter(s.source, from) // which may stand here too
	}
	return nil
}

// checkAt compares the session with a reference that it has come to.
func (s *Session) checkAt(next reference) error {
	switch {
	case s.Position() != next.Position:
		return s.diverged("it never stands at %v", next.Position)
	case eventlog.Checksum(&s.Guest.Regs) != next.Check:
		return s.diverged("its registers are different")
	}
	d, err := next.load(s.untouched())
	if err != nil {
		s.spoilt = !errors.Is(err, history.ErrCloneKilled)
		return err
	}
	return s.compareWith(d)
}

// checkedFrom returns where the part of the history begins that a comparison of the session at p would check.
func (s *Session) checkedFrom(p recorder.Position) recorder.Position {
	return later(s.began, s.source.History().OriginalBefore(p).Position())
}

// isChecked reports whether a comparison at p would check nothing new. A checkpoint that has gone may have joined two segments.
func (s *Session) isChecked(p recorder.Position) bool {
	return !s.source.History().Checked.Reach(s.checkedFrom(p)).Before(p)
}

// isSound reports whether the session is known to be as the program was. That depends on the way that it came.
func (s *Session) isSound() bool { return s.isChecked(s.Position()) }

// untouched returns the pages that the replay of a live history has not written in this segment.
func (s *Session) untouched() history.Untouched {
	if s.source.File() != nil {
		return history.Untouched{}
	}
	shared, _, _ := history.SplitPages(s.Task.TID, s.Space) // else all are compared
	return history.Untouched{Since: s.source.History().OriginalBefore(s.Position()).Position(), Pages: shared.Without(s.written)}
}

// noteWrites precedes a fork of the session, after which its written pages look like the others.
func (s *Session) noteWrites() {
	if s.source.File() != nil {
		return
	}
	_, written, err := history.SplitPages(s.Task.TID, s.Space)
	if err != nil {
		written = pages.Runs{cpu.Everything}
	}
	s.written = pages.Join(s.written, written)
}

// checkEvent compares the session with the digest in an event that it has just applied.
func (s *Session) checkEvent(data []byte) error {
	if s.unchecked || s.isChecked(s.Position()) {
		return nil
	}
	d, err := digest.Decode(data)
	if err != nil {
		s.spoilt = true
		return err
	}
	return s.compareWith(d)
}

// compareWith checks the way to the present position, of which d is the digest.
func (s *Session) compareWith(d *digest.Digest) error {
	difference, err := d.CompareMemory(digest.Process{TID: s.Task.TID, Memory: s.Memory, Space: s.Space})
	_, killed := s.Task.TID.Registers() // then pages may have been missing
	if err := errors.Join(err, killed); err != nil {
		s.spoilt = true
		return err
	}
	if difference != nil {
		return s.memoryDiverged(difference)
	}
	for _, t := range d.Threads {
		state, err := s.xstate(t.ID)
		if err != nil {
			s.spoilt = true
			return err
		}
		if group := t.Compare(state); group != "" {
			return s.vectorsDiverged(t.ID, group)
		}
	}
	s.source.History().Checked.Add(s.checkedFrom(s.Position()), s.Position())
	return nil
}

// checkHere makes sure that the session's position can be shown.
func (k *seeker) checkHere() error {
	if k.session.isSound() {
		return nil
	}
	return k.checkAhead()
}

// checkAhead replays the rest of the segment that the session is about to run in, in a copy, unless that has been done.
func (k *seeker) checkAhead() error {
	h, shown := k.source.History(), k.session
	here := shown.Position()
	pending := func(p recorder.Position) (reference, bool) {
		next, found := referenceAfter(k.source, p)
		return next, found && !here.Before(h.Checked.Reach(shown.checkedFrom(here)))
	}
	next, due := pending(here)
	if !due {
		return nil
	}
	ahead, err := shown.fork()
	if err != nil {
		return err
	}
	k.session = ahead
	defer func() {
		ahead.discard()
		k.session = shown
	}()
	for ; due; next, due = pending(ahead.Position()) {
		if _, err := ahead.move(next.Position, nil); err != nil {
			return err
		}
		if err := k.poll(true); err != nil {
			return err
		}
	}
	return nil
}

// checkSearched makes sure of a search that found nothing between two positions. Its segments have been checked
// as they were scanned, unless a checkpoint that ended one has gone. In a file none goes, and some are skipped.
func (k *seeker) checkSearched(from, to recorder.Position) error {
	if k.source.File() != nil {
		return nil
	}
	h := k.source.History()
	for from = h.Checked.Reach(from); from.Before(to); from = h.Checked.Reach(from) {
		if err := k.Seek(from); err != nil {
			return err
		}
		if err := k.checkAhead(); err != nil || h.Checked.Reach(from) == from {
			return err
		}
	}
	return nil
}
