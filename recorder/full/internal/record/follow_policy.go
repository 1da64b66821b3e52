//go:build amd64

package record

import (
	"runtime"
	"time"

	"github.com/backstep-dev/backstep/arch/amd64"
	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/ptrace"
)

// FollowPolicy says whether a Follower is worth a core.
type FollowPolicy interface {
	// Begin is asked after a checkpoint that has cost so much, of a program with so many bytes of its own.
	Begin(cost time.Duration, anonymous uint64) bool
	// Continue is asked now and then. It must refuse a follower of 0, which has failed.
	Continue(program, follower ptrace.TID) bool
}

const (
	// With checkpoints that cost less, the first step back is quick enough, and a follower is not worth a core.
	worthFollowing = 20 * time.Millisecond
	// pageDigestTime is about what a digest takes for each page.
	pageDigestTime = time.Microsecond
	// A follower may spend one part in followerWait of its time waiting for a core, and the program one in programWait.
	followerWait, programWait = 4, 25
	// waitSlack is what either may wait in any case.
	waitSlack = 10 * time.Millisecond
	// After a follower has not paid, none is tried for twice as long as the last time, within these bounds.
	leastRest, mostRest = time.Second, time.Minute
)

// idleCorePolicy wants a follower while checkpoints are costly, and neither it nor the program waits for a core.
type idleCorePolicy struct {
	// These are measured from when the follower began.
	program, follower coreWait
	rest              time.Duration
	restUntil         time.Time
}

func (p *idleCorePolicy) Begin(cost time.Duration, anonymous uint64) bool {
	p.program, p.follower = coreWait{}, coreWait{}
	digestCost := time.Duration(anonymous/amd64.PageSize) * pageDigestTime
	return cost >= max(worthFollowing, 2*digestCost) && runtime.NumCPU() > 1 && time.Now().After(p.restUntil)
}

func (p *idleCorePolicy) Continue(program, follower ptrace.TID) bool {
	if follower != 0 && !p.program.exceeds(program, programWait) && !p.follower.exceeds(follower, followerWait) {
		return true
	}
	p.rest = min(max(2*p.rest, leastRest), mostRest)
	p.restUntil = time.Now().Add(p.rest)
	return false
}

// coreWait measures how long a thread waits for a core.
type coreWait struct {
	tid    ptrace.TID
	since  time.Time
	before time.Duration
}

// exceeds reports whether a thread has waited for more than one part in share of the time, or may have.
func (w *coreWait) exceeds(tid ptrace.TID, share time.Duration) bool {
	waited, err := procfs.RunDelay(tid)
	if tid != w.tid {
		*w = coreWait{tid, time.Now(), waited}
	}
	return err != nil || waited-w.before > waitSlack+time.Since(w.since)/share
}
