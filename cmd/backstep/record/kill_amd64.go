package record

import (
	"time"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/inferior/driver"
	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/ptrace"
)

// noteRemoved counts a process out, and remembers one that runs on untraced. Once its parent has ended, nothing else leads to it.
func (r *run) noteRemoved(p *driver.Process) {
	if p != r.first && !r.cut {
		r.census.noteEnd(p)
	}
	r.census.remove(p)
	if p.End != nil || r.RunTimeout == 0 && r.Jobs == 1 {
		return
	}
	stat, err := procfs.ReadStat(p.PID)
	if err != nil {
		return
	}
	if r.untraced == nil {
		r.untraced = map[ptrace.TID]uint64{}
	}
	r.untraced[p.PID] = stat.Started
}

// killIfDue ends a launched program that is out of time or not needed, with its descendants, and reports whether it has.
func (r *run) killIfDue() bool {
	if r.first.End != nil && (!r.Wait || r.driver.Len() == 0) {
		return false
	}
	r.timedOut = r.RunTimeout > 0 && time.Since(r.began) > r.RunTimeout
	r.cut = r.timedOut || r.abandoned.Err() != nil
	if !r.cut {
		return false
	}
	for _, p := range r.driver.Processes() {
		_ = p.Pause() // so that its recording reaches this moment; it may have died
	}
	for _, pid := range r.family() {
		if owner := r.driver.Owner(pid); owner == nil || owner.Untraced() {
			_ = unix.Kill(int(pid), unix.SIGKILL) // it may have ended
		}
	}
	for _, p := range r.driver.Processes() {
		_ = r.driver.Kill(p) // likewise
	}
	return true
}

// family lists the processes of the run, some more than once. The first one's tree is in order, parents
// before children, so that a shell is gone before it can see a command end and start the next.
func (r *run) family() (pids []ptrace.TID) {
	var roots []ptrace.TID
	if r.first.End == nil {
		roots = append(roots, r.first.PID)
	}
	for _, p := range r.driver.Processes() {
		roots = append(roots, p.PID)
	}
	for pid, started := range r.untraced {
		if stat, err := procfs.ReadStat(pid); err == nil && stat.Started == started {
			roots = append(roots, pid)
		}
	}
	listed := map[ptrace.TID]bool{}
	for _, root := range roots {
		if listed[root] {
			continue
		}
		for _, pid := range append([]ptrace.TID{root}, procfs.Descendants(root)...) {
			listed[pid] = true
			pids = append(pids, pid)
		}
	}
	return pids
}
