//go:build amd64

package replay

import (
	"errors"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/recorder"
	"github.com/backstep-dev/backstep/recorder/full/internal/codecache"
	"github.com/backstep-dev/backstep/recorder/full/internal/history"
	"github.com/backstep-dev/backstep/recorder/full/internal/pages"
)

// seeker takes a session to any position, by replacing it with one from a checkpoint where need be.
type seeker struct {
	source  Source
	session *Session // may be empty, but is never nil
	job     coroutine
	pacer   pacer
	// unchecked is for the sessions that it starts.
	unchecked bool
	// These two are a search worker's or a Follower's: its own code cache or nil, and its session's Await.
	spare *codecache.Cache
	await func() error
}

func newSeeker(source Source) *seeker { return &seeker{source: source, session: emptySession()} }

// newUnchecked returns a seeker whose sessions nobody sees.
func newUnchecked(source Source) *seeker {
	k := newSeeker(source)
	k.unchecked = true
	return k
}

func (k *seeker) dropSession() {
	k.session.discard()
	k.session = emptySession()
}

// checkpointDistances are how far from its goal a seek leaves checkpoints, since the next
// goal is likely to be a little earlier.
var checkpointDistances = []recorder.Tick{1 << 26, 1 << 22, 1 << 18, 1 << 13}

// firstDistances are for the first seek of a visit to the past. Each checkpoint has the written
// pages copied again, so those in the middle wait until a move has gone past the nearest.
var firstDistances = []recorder.Tick{1 << 26, 1 << 13}

// forkTicks is about as many ticks as take as long to run as a checkpoint takes to restore.
const forkTicks = 1 << 16

// Seek moves to the first position at or after goal, with no breakpoint or watchpoint in effect.
func (k *seeker) Seek(goal recorder.Position) error {
	if err := k.startBefore(goal); err != nil {
		return err
	}
	distances := firstDistances
	if slices.ContainsFunc(k.source.History().Checkpoints, func(c *history.Checkpoint) bool { return c.Temporary && !c.Followed }) {
		distances = checkpointDistances
	}
	for _, distance := range distances {
		if goal.Tick < k.session.Guest.Tick+3*distance {
			continue
		}
		if err := k.runTo(recorder.Position{Tick: goal.Tick - distance}); err != nil {
			return err
		}
		if c := k.leaveCheckpoint(); c != nil {
			c.Temporary = true
			limitTemporary(k.source, c.Position())
		}
	}
	return k.runTo(goal)
}

// CheckpointBefore implements recorder.Replayer.
func (k *seeker) CheckpointBefore(end recorder.Position) (recorder.Position, bool) {
	return k.source.History().Checkpoints.Before(end)
}

func (k *seeker) runTo(goal recorder.Position) error {
	k.session.Points = noPoints
	for k.session.Position().Before(goal) {
		if _, err := k.session.move(goal, nil); err != nil {
			return err
		}
		if err := k.poll(true); err != nil {
			return err
		}
	}
	return nil
}

// poll comes between the moves of long work, and yields now and then. With replayed, it was the
// session that moved, and not a diversion.
func (k *seeker) poll(replayed bool) error {
	if !k.job.due() {
		return nil
	}
	file := k.source.File()
	file.feedWatchdog()
	k.source.History().Clones.Sweep()
	if file != nil && replayed {
		k.pacer.pace(k.source, k.session, k.leaveCheckpoint)
	}
	return k.job.yieldIfDue()
}

// startBefore gets a session that stands at or before goal, and as near as can be had at once.
func (k *seeker) startBefore(goal recorder.Position) error {
	h := k.source.History()
	h.Checkpoints.DropStale()
	for {
		h.Checkpoints.DropDead()
		if len(h.Checkpoints) == 0 || goal.Tick < h.Begin().Tick || h.Checkpoints.AtOrBefore(goal).Lost() {
			return errors.New("that part of the history is gone: its checkpoint was killed, perhaps for lack of memory")
		}
		c, s := h.Checkpoints.AtOrBefore(goal), k.session
		if h.InGap(goal) {
			return errors.New("that part of the history lies in a gap")
		}
		nearEnough := s.Guest.Tick+forkTicks >= c.Guest.Tick && c.Cursor <= s.Cursor+forkTicks/64
		// A segment that is not checked yet may be wrong, and then what follows it is still sound.
		nearEnough = nearEnough && (c.Replayed || !s.Position().Before(c.Position()) || h.Checked.Has(c.Position()))
		if s.usable() && !goal.Before(s.Position()) && nearEnough && !s.Position().Before(h.PartBegin(goal)) {
			return nil
		}
		switch err := k.startAt(c); {
		case errors.Is(err, errSnapshotDiffers):
			h.Checkpoints.Drop(c)
		case errors.Is(err, unix.ESRCH) && c.Clone != nil:
			c.Clone.Kill() // it is dead already: try the one before
		default:
			return err
		}
	}
}

func (k *seeker) startAt(c *history.Checkpoint) error {
	k.dropSession()
	m, onDisk, err := restore(k.source, c, k.spare)
	if err != nil {
		return err
	}
	s, err := newSession(k.source, m, c.State, c.Mappings, onDisk)
	if err != nil {
		return err
	}
	s.Await, s.unchecked = k.await, k.unchecked
	s.began, s.written = c.Position(), c.Written
	if c.Replayed {
		s.began = c.Began
	}
	k.session = s
	return nil
}

// leaveCheckpoint adds a checkpoint where the session stands. It returns nil if it cannot.
func (k *seeker) leaveCheckpoint() *history.Checkpoint {
	if k.spare != nil { // a worker's would be far from where the user goes
		return nil
	}
	return k.forkCheckpoint()
}

func (k *seeker) forkCheckpoint() *history.Checkpoint {
	s, h := k.session, k.source.History()
	at, err := s.wholeSnapshot()
	if err != nil {
		return nil
	}
	usage := pages.Measure(s.Task.TID)
	s.noteWrites()
	copied, err := h.Clones.ForkSibling(s.mapper.clone, s.Cache)
	if err != nil {
		return nil
	}
	if first := h.Clones.Arena.Cache; s.Cache != first { // every checkpoint has that one
		m := mapper{h, copied, s.Cache}
		if m.useCache(first) != nil {
			copied.Kill()
			return nil
		}
	}
	c := &history.Checkpoint{
		State: at, Mappings: s.Space.Clone(), Clone: copied, OnDisk: s.onDisk, Replayed: true, Began: s.began, Written: s.written,
		Cost: usage.Private + pages.Tables(copied.TID), Anonymous: usage.Anonymous,
	}
	h.Checkpoints.Add(c)
	return c
}
