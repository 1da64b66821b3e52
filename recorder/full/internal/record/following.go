//go:build amd64

package record

import (
	"slices"
	"time"

	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder"
	"github.com/backstep-dev/backstep/recorder/full/internal/eventlog"
	"github.com/backstep-dev/backstep/recorder/full/internal/history"
	"github.com/backstep-dev/backstep/recorder/full/internal/pages"
)

// Follower replays behind the program, and leaves checkpoints.
type Follower interface {
	// Follow returns its process and the tick that it has come to, or 0 if it cannot follow.
	Follow(history.Following) (ptrace.TID, recorder.Tick)
	Drop()
}

// following leaves the checkpoints of a program that computes alone to a Follower, while its policy agrees and memory
// is to spare. Where it would have forked, the program then only logs a digest, so that its past is checked as closely.
// It still forks if the follower falls behind, and now and then.
type following struct {
	*addressSpace
	follower Follower
	policy   FollowPolicy
	log      *eventWriter
	budget   *budget
	// from is the program's own last checkpoint, or nil if nothing is to follow it. It has cost so much.
	from     *history.Checkpoint
	cost     time.Duration
	attended time.Time
}

// renew follows a checkpoint of the program's own.
func (f *following) renew(c *history.Checkpoint, cost time.Duration) {
	f.from, f.cost, f.attended = nil, cost, time.Now()
	if f.policy.Begin(cost, c.Anonymous) && f.isPossible(c) {
		f.from, f.budget.longest = c, savedShare*cost
	}
}

func (f *following) isPossible(c *history.Checkpoint) bool {
	if c.Image || f.log.paranoid || f.history.Clones.AnyForProgramToReap() {
		return false
	}
	needed := 2*c.Anonymous + history.ReplayOverhead // the replay, and one checkpoint
	return f.history.Size()+needed <= history.Kept(f.budget.room) && pages.OwnRoom() >= history.ArenaAddresses
}

// attend follows the start of a timed run from the present position.
func (f *following) attend() {
	b, present := f.budget, f.Guest.Tick
	if f.from == nil || present <= f.from.Guest.Tick || time.Since(f.attended) < maxTimedRun/2 {
		return
	}
	f.attended = time.Now()
	if f.expectsWrites || f.history.Checkpoints.LastOriginal() != f.from {
		f.stop()
		return
	}
	tid, reached := f.follower.Follow(history.Following{To: present, Interval: max(b.interval, history.Instant), Room: history.Kept(b.room)})
	if !f.policy.Continue(f.Current, tid) {
		f.stop()
		return
	}
	share := float64(max(reached, f.from.Guest.Tick)-f.from.Guest.Tick) / float64(present-f.from.Guest.Tick)
	b.followed = time.Duration(share*float64(b.worked)) + 2*maxTimedRun // it is always a run or two behind
}

// logDigest stands in for a checkpoint of the stopped task. If it cannot, a checkpoint is due.
func (f *following) logDigest(t *task) error {
	if t.passed || t.announced || t.action.Step || len(f.tasks) > 1 || f.expectsWrites {
		f.stop()
		return nil
	}
	d, err := f.digest(pages.AnonymousOnly, nil)
	if err != nil || slices.Contains(d.Skipped, allMemory) {
		f.stop()
		return nil //nolint:nilerr // the checkpoint will say what is wrong
	}
	f.budget.digested = f.budget.worked
	f.budget.interval = f.budget.intervalAfter(f.cost, false)
	return f.log.commit(f.log.edit().With(eventlog.Digest, 0, d.Encode()))
}

func (f *following) stop() {
	f.follower.Drop()
	f.from, f.budget.followed = nil, 0
}
