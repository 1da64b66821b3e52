package full

import (
	"math"
	"time"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/recorder"
	"github.com/backstep-dev/backstep/recorder/full/internal/history"
)

// pacer decides when the replay of a recording leaves checkpoints, of which a file has none.
type pacer struct {
	// worked is how long replay has run since it was at the checkpoint since.
	replay           *replay
	since            *history.Checkpoint
	worked, interval time.Duration
}

// paceCheckpoints is called after each breathInterval of replay.
func (p *past) paceCheckpoints() {
	k, h, r := &p.pacer, p.history, p.replay
	if r == nil || p.diverted() {
		return
	}
	if last := h.Checkpoints.AtOrBefore(r.Position()); k.replay != r || k.since != last {
		k.replay, k.since, k.worked = r, last, 0
	}
	const least = 3 * breathInterval
	if k.worked += breathInterval; k.worked < max(k.interval, least) || k.since.Position() == r.Position() {
		return
	}
	began := time.Now()
	if k.worked = 0; p.leaveCheckpoint(false) {
		k.interval = history.CheckpointInterval(time.Since(began)+time.Duration(h.Checkpoints.AtOrBefore(r.Position()).Cost/arch.PageSize)*history.PageCopyTime, 0)
		h.trimAround(r.Position())
	}
}

// trimAround keeps a history that can always be replayed from its beginning within its
// bound, with checkpoints that are sparser with their distance from p.
func (h *source) trimAround(p recorder.Position) {
	for len(h.Checkpoints) > history.MaxCheckpoints || len(h.Checkpoints) > 1 && h.size() > h.Bound-h.Bound/history.GrowthDivisor {
		all, victim, least := h.Checkpoints, 1, math.Inf(1)
		for i := 1; i < len(all); i++ {
			at, next := all[i].Guest.Tick, max(p.Tick, all[i].Guest.Tick)
			if i+1 < len(all) {
				next = all[i+1].Guest.Tick
			}
			if loss := float64(next-all[i-1].Guest.Tick) / float64(max(at, p.Tick)-min(at, p.Tick)+1); loss < least {
				victim, least = i, loss
			}
		}
		if victim+1 < len(all) { // what it shares with the next stays in use
			next := all[victim+1]
			next.Cost = max(next.Cost, min(next.Cost+all[victim].Cost, next.Anonymous))
		}
		h.Checkpoints.Drop(all[victim])
	}
}
