package record

import (
	"time"

	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder/full"
)

// newRing writes the first process however that ends, and a child only if it is killed or still runs.
// A server's other children would make the file grow without end.
func (r *run) newRing() *full.Ring {
	const interval = 2 * time.Second
	var told, last time.Time
	return &full.Ring{
		Saver: r.saver,
		Wants: func(pid ptrace.TID, status int, killed bool) bool {
			return killed || pid == r.first.PID && (status != 0 || r.wanted == nil)
		},
		Progress: func(share float64) {
			now := time.Now()
			if now.Sub(last) > interval && share < 0.5 { // another history has begun
				told = now
			}
			last = now
			if now.Sub(told) > interval {
				told = now
				r.say("writing the history: %.0f%%", 100*share)
			}
		},
	}
}

func (r *run) flushRing() {
	if r.Ring {
		r.ring.Flush()
	}
}

// isWanted says, at the end of a run, whether to keep a recording that was not sure to be kept.
func (r *run) isWanted() bool {
	wanted := r.wanted == nil || r.wanted(r)
	if wanted && r.saver.Empty() && r.failure == nil {
		r.summarize()
		r.say("the program %s, with no history to write", r.outcome())
		return false
	}
	return wanted
}
