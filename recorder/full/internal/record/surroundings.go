//go:build amd64

package record

import (
	"fmt"
	"os"
	"path"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/linux/syscalls"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder/full/internal/eventlog"
	"github.com/backstep-dev/backstep/recorder/full/internal/history"
	"github.com/backstep-dev/backstep/recorder/full/internal/tracefile"
)

// This file keeps what /proc tells of a process beside its mappings, for a debugger to see in the past.
// Each of its reads fails only if the process has been killed.

// readSurroundings precedes a history's first checkpoint.
func (a *addressSpace) readSurroundings() {
	threads := make([]*history.Thread, len(a.Threads))
	for i, t := range a.Threads {
		named := *t
		named.Name = threadName(t.ID)
		threads[i] = &named
	}
	a.Threads, a.Directory = threads, workingDirectory(a.Current)
	a.Landmarks, _ = procfs.ReadLandmarks(a.Current)
}

func surroundingsOf(c *history.Context) *tracefile.Surroundings {
	s := &tracefile.Surroundings{Landmarks: c.Landmarks, Directory: c.Directory, Names: map[ptrace.TID]string{}}
	for _, t := range c.Threads {
		s.Names[t.ID] = t.Name
	}
	return s
}

func threadName(tid ptrace.TID) string {
	text, _ := procfs.ReadFile(fmt.Sprintf("/proc/%d/comm", tid))
	return strings.TrimSuffix(string(text), "\n")
}

func workingDirectory(tid ptrace.TID) string {
	directory, _ := os.Readlink(fmt.Sprintf("/proc/%d/cwd", tid))
	return directory
}

// withSurroundings adds what a call has changed of them.
func (r *syscallRecorder) withSurroundings(record eventlog.Record, t *task, c *call) eventlog.Record {
	use := c.DescriptorUse()
	switch {
	case c.kind != eventlog.Syscall || syscalls.Errno(c.result) != 0:
	case c.Name == "chdir" || c.Name == "fchdir" || c.Name == "setns" || c.Name == "pivot_root":
		return r.withNote(record, eventlog.Directory, 0, workingDirectory(t.TID))
	case c.Name == "prctl" && uint32(c.args[0]) == unix.PR_SET_NAME:
		return r.withNote(record, eventlog.ThreadName, t.TID, threadName(t.TID))
	case c.Kind == syscalls.Opens && c.target.found && c.target.stat.Size == 0 && len(r.namedBy(int32(c.result))) > 0:
		r.nameFiles[int32(c.result)] = true
		r.Cache.Calls.Intercept(uint32(c.result), true)
	case use.Effect == syscalls.WritesAtPosition && r.nameFiles[int32(c.args[0])]:
		r.Cache.Calls.Intercept(uint32(c.args[0]), true)
		return r.withNamesWritten(record, int32(c.args[0]))
	}
	return record
}

func (r *syscallRecorder) withNamesWritten(record eventlog.Record, fd int32) eventlog.Record {
	named := r.namedBy(fd)
	if len(named) == 0 { // the descriptor is another file's by now
		delete(r.nameFiles, fd)
	}
	for _, tid := range named {
		record = r.withNote(record, eventlog.ThreadName, tid, threadName(tid))
	}
	return record
}

// namedBy returns the threads whose comm file a descriptor may be, or none if it is not one.
func (a *addressSpace) namedBy(fd int32) []ptrace.TID {
	name := procfs.DescriptorPath(a.Current, int(fd))
	tid, err := strconv.ParseInt(path.Base(path.Dir(name)), 10, 32)
	switch {
	case err != nil || path.Base(name) != "comm":
		return nil
	case a.byID[ptrace.TID(tid)] != nil && procfs.InOurPIDNamespace(a.Current):
		return []ptrace.TID{ptrace.TID(tid)}
	}
	return a.ThreadIDs()
}

func (a *addressSpace) withNote(record eventlog.Record, tag eventlog.Tag, tid ptrace.TID, text string) eventlog.Record {
	note := eventlog.Effect{Tag: tag, Addr: arch.Addr(tid), Data: []byte(text)}
	a.ApplyNote(note)
	record = record.With(note.Tag, note.Addr, note.Data)
	record.Header().Flags &^= eventlog.Simple
	return record
}
