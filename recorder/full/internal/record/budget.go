//go:build amd64

package record

import (
	"time"

	"github.com/backstep-dev/backstep/arch/amd64"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder/full/internal/eventlog"
	"github.com/backstep-dev/backstep/recorder/full/internal/history"
	"github.com/backstep-dev/backstep/recorder/full/internal/pages"
)

const (
	// eventCost is about what an event that the stub handles takes, live or in replay.
	eventCost = 50 * time.Microsecond
	// pollInterval is the work between looks at how much memory the program has written.
	pollInterval = 10 * time.Millisecond
	// A look takes longer for each task, so it is that much rarer for each so many.
	tasksPerPoll = 256
	// Checkpoints take one part in savedShare of a run that is saved to a file, and are at least savedInterval apart.
	savedShare, savedInterval = 100, 2 * time.Second
	// This much memory is left to the program, whatever the bound.
	memoryReserve = 128 << 20
)

// budget is the time and memory that the history may take. It decides when a checkpoint is due.
type budget struct {
	room     uint64
	pool     *Pool
	interval time.Duration // of work, between checkpoints
	longest  time.Duration // of work between the program's own checkpoints, while a follower leaves the others
	// trimAfter, unless 0, is the work after which a checkpoint is worth taking so that the log can use its memory again.
	trimAfter time.Duration
	resumedAt time.Time // when the user began to wait

	// These count from the last checkpoint.
	worked   time.Duration
	polledAt time.Duration // in worked
	followed time.Duration // how much of worked a follower has replayed, or 0 without one
	digested time.Duration // in worked, when a digest last stood in for a checkpoint
	faults   uint64

	ahead measurement
}

// measurement is of the program's memory, and of the machine's.
type measurement struct {
	pages.Usage
	available uint64
	faults    uint64 // before it began
	at        time.Time
}

func measure(tid ptrace.TID) measurement {
	return measurement{Usage: pages.Measure(tid), available: min(pages.Available(tid), pages.OwnRoom()), at: time.Now()}
}

// measureAhead walks the page tables while the program still runs, for a checkpoint that is about to stop it.
func (b *budget) measureAhead(tid ptrace.TID) {
	faults := pages.Faults(tid)
	b.ahead = measure(tid)
	b.ahead.faults = faults
}

// measured returns what measureAhead has just found, or else measures now.
func (b *budget) measured(tid ptrace.TID) measurement {
	const fresh = 2 * time.Millisecond
	ahead := b.ahead
	b.ahead = measurement{}
	if time.Since(ahead.at) > fresh {
		return measure(tid)
	}
	ahead.Private += (max(pages.Faults(tid), ahead.faults) - ahead.faults) * amd64.PageSize
	return ahead
}

// checkpointDue reports whether a replay from the last checkpoint would be long, or the history has grown much.
func (b *budget) checkpointDue(a *addressSpace) bool {
	h := a.history
	last := h.Checkpoints.LastOriginal()
	if last == nil || b.isLong() {
		return true
	}
	growth := uint64(h.Log.End() - last.Cursor)
	if growth > eventlog.MaxSpare/2 && b.trimAfter != 0 && b.worked >= b.trimAfter {
		return true
	}
	if b.worked-b.polledAt >= pollInterval*time.Duration(1+len(a.tasks)/tasksPerPoll) {
		b.polledAt = b.worked
		growth += (pages.Faults(a.pid) - b.faults) * amd64.PageSize
	}
	return growth > b.pool.share(b.room)/history.GrowthDivisor
}

// digestDue reports whether a checkpoint would be, but for the follower.
func (b *budget) digestDue() bool { return b.followed != 0 && b.worked >= b.digested+b.interval }

// isLong reports whether the present is an interval past the last checkpoint, or past the follower. If that keeps up, the limit is longest.
func (b *budget) isLong() bool {
	if b.followed == 0 || b.interval == 0 {
		return b.worked >= b.interval
	}
	return b.worked >= min(b.followed+b.interval, b.longest)
}

// intervalAfter returns the work to follow a checkpoint that cost so much. Nobody goes back in a
// history that is meant for a file.
func (b *budget) intervalAfter(cost time.Duration, saved bool) time.Duration {
	if saved {
		return max(savedInterval, savedShare*cost)
	}
	return history.CheckpointInterval(cost, time.Since(b.resumedAt))
}

// renew follows a checkpoint.
func (b *budget) renew(a *addressSpace, interval time.Duration, free uint64) {
	available := a.history.Size() + free
	b.room = min(a.history.Bound, max(available, memoryReserve+history.MinBound)-memoryReserve)
	b.room = b.pool.claim(a.history, b.room)
	b.interval, b.worked, b.polledAt, b.followed, b.digested = interval, 0, 0, 0, 0
	b.faults = pages.Faults(a.pid)
}
