//go:build amd64

package record

import (
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/linux/procfs"
)

// An outsider is a process that could write to a file before the program mapped it. Its stores
// reach no watch and need not change the file's times, so it has to be found in /proc.

const (
	// Scans of /proc that can be done without take one part in scanShare of the run, after a first scanBurst.
	scanShare = 20
	scanBurst = 100 * time.Millisecond
	// A store to a clean page sets a file's times, and a disk's pages do not stay dirty for longer than this.
	longestDirty = time.Hour
	// A file's times lag behind the clock by less than this.
	timeLag = 20 * time.Millisecond
)

// lastScan serves all the processes that are recorded.
var lastScan struct {
	sync.Mutex
	procfs.Writers
	began time.Time
	// spentUntil is when the time that scans have taken will have been earned.
	spentUntil time.Time
}

// writersOf returns a scan that will do for a file. own says that the program has made the file's last change.
func (a *addressSpace) writersOf(stat *unix.Stat_t, own bool) procfs.Writers {
	s := &lastScan
	s.Lock()
	defer s.Unlock()
	changedSince := !own && time.Unix(stat.Ctim.Unix()).Add(timeLag).After(s.began)
	mayHaveLeft := slices.ContainsFunc(s.ByInode[stat.Ino], func(w procfs.Writer) bool { return !a.owns(w.PID) })
	if changedSince || mayHaveLeft || time.Until(s.spentUntil) < scanShare*scanBurst {
		s.began = time.Now()
		s.Writers = procfs.ReadWriters()
		if s.spentUntil.Before(s.began) {
			s.spentUntil = s.began
		}
		s.spentUntil = s.spentUntil.Add(scanShare * time.Since(s.began))
	}
	return s.Writers
}

// hasOutsider reports whether another process may write to a file that is to be watched as an object.
func (a *addressSpace) hasOutsider(stat *unix.Stat_t, name string, own bool) bool {
	writers := a.writersOf(stat, own)
	return writers.Unseen[stat.Uid] && int(stat.Uid) != os.Geteuid() ||
		slices.ContainsFunc(writers.ByInode[stat.Ino], func(w procfs.Writer) bool { return a.isOutsider(w, stat, name) })
}

func (a *addressSpace) isOutsider(w procfs.Writer, stat *unix.Stat_t, name string) bool {
	return w.Writes(stat.Dev, name) && !a.owns(w.PID)
}

// changesUnseen reports whether another process may change the file at path, and leave its times as they are.
func (a *addressSpace) changesUnseen(path string, stat *unix.Stat_t, name string, own bool) bool {
	const executable = 0o111
	if stat.Mode&executable != 0 {
		return false
	}
	var system unix.Statfs_t
	inMemory := unix.Statfs(path, &system) == nil && system.Type == unix.TMPFS_MAGIC
	if !inMemory && time.Since(time.Unix(stat.Ctim.Unix())) > longestDirty {
		return false
	}
	writers := a.writersOf(stat, own)
	return slices.ContainsFunc(writers.ByInode[stat.Ino], func(w procfs.Writer) bool { return w.Mapped && a.isOutsider(w, stat, name) })
}
