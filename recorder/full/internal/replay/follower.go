//go:build amd64

package replay

import (
	"errors"
	"time"

	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder"
	"github.com/backstep-dev/backstep/recorder/full/internal/history"
	"github.com/backstep-dev/backstep/recorder/full/internal/pages"
)

// maxFollowed is how many of its checkpoints a Follower keeps.
const maxFollowed = 12

// Follower replays behind the running program, on another core, and leaves the checkpoints that
// the program would otherwise have to stop for. It is a coroutine, which yields whenever its session runs.
//
// It checks the digests in the log as it goes. What it leaves after the last of them is checked before that is shown.
type Follower struct {
	seeker
	order history.Following
	// awaited is the clone that runs, or nil.
	awaited *history.Clone
	// last is when it last had a checkpoint.
	last time.Time
	// failed is the history that it has failed to follow, if any.
	failed *history.History
}

var errUnfollowed = errors.New("the history cannot be followed")

func newFollower(source Source) *Follower {
	f := &Follower{seeker: *newSeeker(source)}
	f.await = f.awaitStop
	return f
}

// Follow lets it go on as far as order says. It returns its process and the tick that it has come to, or 0 if it cannot follow.
func (f *Follower) Follow(order history.Following) (ptrace.TID, recorder.Tick) {
	if f.failed == f.source.History() {
		return 0, 0
	}
	f.order = order
	if !f.job.busy() {
		f.job.start(f.catchUp)
		f.takeTurn()
	}
	if !f.session.usable() {
		return 0, 0
	}
	return f.session.Task.TID, f.session.Guest.Tick
}

// Attend follows each event of a clone.
func (f *Follower) Attend() {
	if f.awaited != nil && f.awaited.Heard != nil {
		f.takeTurn()
	}
}

// takeTurn works until the session runs or has caught up. No fault of its own may reach the program.
func (f *Follower) takeTurn() {
	defer func() {
		if recover() != nil {
			f.fail()
		}
	}()
	if err := f.job.resume(); err != nil {
		f.fail()
	}
}

func (f *Follower) fail() {
	f.failed = f.source.History()
	f.Drop()
}

// catchUp is the coroutine.
func (f *Follower) catchUp() error {
	if !f.session.usable() {
		if err := f.begin(); err != nil {
			return err
		}
	}
	for f.session.Guest.Tick < f.order.To {
		// A checked move might compare it with the program, which is running.
		if _, err := f.session.moveUnchecked(recorder.Position{Tick: f.order.To}, nil); err != nil {
			return err
		}
		if time.Since(f.last) >= f.order.Interval {
			f.keepPlace()
		}
	}
	return nil
}

// begin starts at the latest checkpoint.
func (f *Follower) begin() (err error) {
	h := f.source.History()
	f.spare, err = h.Clones.Arena.FollowerCache()
	if err != nil {
		return err
	}
	f.last = time.Now()
	return f.startBefore(recorder.Position{Tick: f.order.To})
}

// awaitStop leaves the tracer's thread to the program until the session, which runs, has stopped.
func (f *Follower) awaitStop() error {
	c := f.session.mapper.clone
	f.awaited, c.Heard = c, nil
	goOn := f.job.yield(struct{}{})
	f.awaited = nil
	if !goOn {
		return errUnfollowed
	}
	if c.Heard != nil {
		c.Tracer.Defer(*c.Heard)
	}
	return nil
}

// keepPlace leaves a checkpoint, if there is room for one beside the history and the session.
func (f *Follower) keepPlace() {
	h, here := f.source.History(), f.session.Position()
	defer func() { f.last = time.Now() }()
	if h.Checkpoints.AtOrBefore(here).Position() == here {
		return
	}
	needed := 2*pages.Measure(f.session.Task.TID).Anonymous + history.ReplayOverhead
	for {
		victim, count := leastUseful(h.Checkpoints, here, func(c *history.Checkpoint) bool { return c.Followed })
		if count < maxFollowed && h.Size()+needed <= f.order.Room {
			break
		}
		if count == 0 {
			return
		}
		dropReplayed(h, victim)
	}
	if c := f.forkCheckpoint(); c != nil {
		c.Temporary, c.Followed, c.Origin = true, true, h.OriginalBefore(here)
	}
}

// finish precedes a visit to the past, for which it leaves a last checkpoint.
func (f *Follower) finish() {
	f.order.To = 0
	for f.job.busy() {
		f.takeTurn() // it now waits for the move that is under way
	}
	if f.session.usable() {
		f.keepPlace()
	}
	f.Drop()
}

// Drop ends its process, and does not wait for that.
func (f *Follower) Drop() {
	_ = f.job.cancel() // nothing that it was doing matters
	f.awaited = nil
	f.dropSession()
}
