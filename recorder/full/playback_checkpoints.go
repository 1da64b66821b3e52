package full

import (
	"math"
	"time"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/recorder"
)

// pacer decides when the replay of a recording leaves checkpoints, of which a file has none.
type pacer struct {
	// worked is how long replay has run since it was at the checkpoint since.
	replay           *replay
	since            *checkpoint
	worked, interval time.Duration
}

// paceCheckpoints is called after each breathInterval of replay.
func (p *past) paceCheckpoints() {
	k, h, r := &p.pacer, p.history, p.replay
	if r == nil || p.diverted() {
		return
	}
	if last := h.atOrBefore(r.position()); k.replay != r || k.since != last {
		k.replay, k.since, k.worked = r, last, 0
	}
	const least = 3 * breathInterval
	if k.worked += breathInterval; k.worked < max(k.interval, least) || k.since.position() == r.position() {
		return
	}
	began := time.Now()
	if k.worked = 0; p.leaveCheckpoint(false) {
		k.interval = interval(time.Since(began)+time.Duration(h.atOrBefore(r.position()).cost/arch.PageSize)*pageCopyTime, 0)
		h.trimAround(r.position())
	}
}

// trimAround keeps a history that can always be replayed from its beginning within its
// bound, with checkpoints that are sparser with their distance from p.
func (h *history) trimAround(p recorder.Position) {
	for len(h.checkpoints) > maxCheckpoints || len(h.checkpoints) > 1 && h.size() > h.bound-h.bound/growthDivisor {
		all, victim, least := h.checkpoints, 1, math.Inf(1)
		for i := 1; i < len(all); i++ {
			at, next := all[i].guest.Tick, max(p.Tick, all[i].guest.Tick)
			if i+1 < len(all) {
				next = all[i+1].guest.Tick
			}
			if loss := float64(next-all[i-1].guest.Tick) / float64(max(at, p.Tick)-min(at, p.Tick)+1); loss < least {
				victim, least = i, loss
			}
		}
		if victim+1 < len(all) { // what it shares with the next stays in use
			next := all[victim+1]
			next.cost = max(next.cost, min(next.cost+all[victim].cost, next.anonymous))
		}
		h.drop(all[victim])
	}
}
