//go:build amd64

package record

import (
	"fmt"
	"os"
	"time"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/linux/clock"
	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder"
	"github.com/backstep-dev/backstep/recorder/full/internal/tracefile"
)

// origins has, for each process, where it last left a recording's parts: at its fork, or at the end of a part of its own.
type origins map[ptrace.TID]origin

type origin struct {
	recorder.Origin
	// started tells the process from a later one with its id.
	started uint64
	// pc is where the child of a fork begins.
	pc arch.Addr
}

// find returns the origin of a part that begins at pc, in a process that has stat.
func (all origins) find(pid ptrace.TID, stat procfs.Stat, pc arch.Addr) recorder.Origin {
	for itself := true; len(all) > 0; itself = false {
		if known, ok := all[pid]; ok && known.started == stat.Started {
			if !itself || known.Kind == recorder.Forked && known.pc != pc {
				known.Kind = recorder.Descended
			}
			return known.Origin
		}
		var err error
		pid = stat.Parent
		stat, err = procfs.ReadStat(pid)
		if err != nil || int(pid) == os.Getpid() {
			break
		}
	}
	return recorder.Origin{}
}

func (s *sink) leave(kind recorder.OriginKind) recorder.Origin {
	return recorder.Origin{Kind: kind, Part: int(s.stream), Tick: s.Guest.Tick}
}

// noteFork follows the birth of a child process, at the current task's syscall instruction.
func (s *sink) noteFork(child ptrace.TID) {
	if s.pending == nil {
		return
	}
	if stat, err := procfs.ReadStat(child); err == nil {
		s.saver.origins[child] = origin{s.leave(recorder.Forked), stat.Started, s.Guest.Regs.PC() + arch.SyscallLen}
	}
}

// noteEnd makes the part the origin of the process's next.
func (s *sink) noteEnd(fate tracefile.Fate) {
	switch fate {
	case tracefile.Exited, tracefile.Killed:
		delete(s.saver.origins, s.pid)
	case tracefile.Execed:
		s.saver.origins[s.pid] = origin{Origin: s.leave(recorder.Execed), started: s.started}
	default:
		s.saver.origins[s.pid] = origin{Origin: s.leave(recorder.Continued), started: s.started}
	}
}

// describeProcess tells of the process whose part is beginning. What /proc will not say stays empty.
func (s *sink) describeProcess() *recorder.Process {
	p, stat := readProcess(s.pid, s.Current)
	s.started = stat.Started
	p.Origin, p.Descriptors = s.saver.origins.find(s.pid, stat, s.Guest.Regs.PC()), procfs.OpenFiles(s.Current, tracefile.MaxDescriptors)
	return &p
}

// readProcess leaves out the origin and the descriptors.
func readProcess(pid, tid ptrace.TID) (recorder.Process, procfs.Stat) {
	stat, _ := procfs.ReadStat(pid)
	p := recorder.Process{Parent: stat.Parent, Began: clock.Now(), Date: time.Now()}
	p.Directory, _ = os.Readlink(fmt.Sprintf("/proc/%d/cwd", tid))
	p.Arguments = procfs.Arguments(tid)
	return p, stat
}
