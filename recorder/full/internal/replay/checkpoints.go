//go:build amd64

package replay

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/backstep-dev/backstep/arch/amd64"
	"github.com/backstep-dev/backstep/recorder"
	"github.com/backstep-dev/backstep/recorder/full/internal/history"
)

// Replay leaves checkpoints of two kinds: temporary ones just before a seek's goal or behind the running program, and lasting
// ones along a recording, between its snapshots. This file decides which of them are kept.

const maxTemporary = 8

func distance(a, b recorder.Tick) recorder.Tick { return max(a, b) - min(a, b) }

// limitTemporary keeps the temporary checkpoints nearest to p.
func limitTemporary(source Source, p recorder.Position) {
	h := source.History()
	for {
		temporary := slices.DeleteFunc(slices.Clone(h.Checkpoints[1:]), func(c *history.Checkpoint) bool { return !c.Temporary })
		if sizeOf(source) <= h.Bound {
			temporary = slices.DeleteFunc(temporary, func(c *history.Checkpoint) bool { return c.Followed })
		}
		if n := len(temporary); n <= 1 || n <= maxTemporary && sizeOf(source) <= h.Bound {
			return
		}
		h.Checkpoints.Drop(slices.MaxFunc(temporary, func(a, b *history.Checkpoint) int {
			return cmp.Compare(distance(a.Guest.Tick, p.Tick), distance(b.Guest.Tick, p.Tick))
		}))
	}
}

// pacer decides when the replay of a recording leaves a lasting checkpoint.
type pacer struct {
	// worked is how long session has run since it was at the checkpoint since.
	session          *Session
	since            *history.Checkpoint
	worked, interval time.Duration
}

// pace is called after each yieldInterval of replay.
func (p *pacer) pace(source Source, s *Session, leaveCheckpoint func() *history.Checkpoint) {
	last := source.History().Checkpoints.AtOrBefore(s.Position())
	if p.session != s || p.since != last {
		p.session, p.since, p.worked = s, last, 0
	}
	p.worked += yieldInterval
	if p.worked < max(p.interval, history.Instant) || last.Position() == s.Position() {
		return
	}
	p.worked = 0
	began := time.Now()
	if c := leaveCheckpoint(); c != nil {
		p.interval = history.CheckpointInterval(time.Since(began)+time.Duration(c.Cost/amd64.PageSize)*history.PageCopyTime, 0)
		trimAround(source, s.Position())
	}
}

// trimAround keeps a history that can always be replayed from its beginning within its
// bound, with checkpoints that are sparser with their distance from p.
func trimAround(source Source, p recorder.Position) {
	h := source.History()
	for {
		victim, count := leastUseful(h.Checkpoints, p, func(c *history.Checkpoint) bool { return c.Replayed })
		if count == 0 || count < history.MaxCheckpoints && sizeOf(source) <= h.Bound-h.Bound/history.GrowthDivisor {
			return
		}
		dropReplayed(h, victim)
	}
}

// leastUseful counts the eligible checkpoints, and finds the one whose loss leaves the smallest gap for its distance from p.
func leastUseful(all history.Checkpoints, p recorder.Position, eligible func(*history.Checkpoint) bool) (victim, count int) {
	least := math.Inf(1)
	for i := 1; i < len(all); i++ {
		if !eligible(all[i]) {
			continue
		}
		count++
		at, next := all[i].Guest.Tick, max(p.Tick, all[i].Guest.Tick)
		if i+1 < len(all) {
			next = all[i+1].Guest.Tick
		}
		if loss := float64(next-all[i-1].Guest.Tick) / float64(distance(at, p.Tick)+1); loss < least {
			victim, least = i, loss
		}
	}
	return victim, count
}

func dropReplayed(h *history.History, victim int) {
	all := h.Checkpoints
	if victim+1 < len(all) && all[victim+1].Replayed { // what it shares with the next stays in use
		next := all[victim+1]
		next.Cost = max(next.Cost, min(next.Cost+all[victim].Cost, next.Anonymous))
	}
	h.Checkpoints.Drop(all[victim])
}
