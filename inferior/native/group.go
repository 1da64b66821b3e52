package native

import (
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/linux/restart"
	"github.com/backstep-dev/backstep/ptrace"
)

// threadGroup is the threads of a process, and which of them may run.
type threadGroup struct {
	pid      ptrace.TID
	launched bool
	mortal   bool            // it is known not to be the first process of a PID namespace
	sleeps   *restart.Sleeps // nil while it is being attached to

	threads      map[ptrace.TID]*thread // until they are reaped
	living       []*thread              // oldest first
	ready        []*thread              // those that the scheduler is to look at
	exclusive    *thread                // the only one that may run, for one step
	vforkParents []*thread              // those whose vfork children run untraced in the memory

	groupExit bool // the kernel is ending every thread, for an exit or an exec
	killing   bool // that is Kill's doing
	ended     bool // the process has ended, or been released
}

// options are those of a Handover. The engine adds exit stops: nothing else tells it that a
// leader has gone before its threads.
func (g *threadGroup) options() int {
	if g.launched {
		return ptrace.Options | unix.PTRACE_O_EXITKILL
	}
	return ptrace.Options
}

func inProcess(pid, tid ptrace.TID) bool {
	return !errors.Is(unix.Tgkill(int(pid), int(tid), 0), unix.ESRCH)
}

func (g *threadGroup) add(t *thread) *thread {
	t.callStart.sleeps = g.sleeps
	g.threads[t.tid] = t
	g.living = append(g.living, t)
	return t
}

func (g *threadGroup) owns(tid ptrace.TID) bool {
	return !g.ended && (tid == g.pid || g.threads[tid] != nil || inProcess(g.pid, tid))
}

func (g *threadGroup) any(wanted func(*thread) bool) bool {
	return slices.ContainsFunc(g.living, wanted)
}

func (g *threadGroup) stoppedThread(tid ptrace.TID) (*thread, error) {
	switch t := g.threads[tid]; {
	case t == nil || t.state == dying:
		return nil, fmt.Errorf("thread %d of process %d: %w", tid, g.pid, unix.ESRCH)
	case t.stoppable():
		return nil, fmt.Errorf("thread %d is running", tid)
	default:
		return t, nil
	}
}

// startable reports whether a thread may run now. While the child of a vfork runs untraced,
// the traps are out of the space, and a thread that would miss them waits.
func (g *threadGroup) startable(t *thread, s *space) bool {
	missesTraps := len(g.vforkParents) > 0 && len(s.sites) > 0 && !t.vforking
	return t.state == stopped && t.resumed && t.pendingStops == 0 && !g.groupExit && !missesTraps
}

// endExclusive lets the other threads run again, if this one had kept them from it.
func (g *threadGroup) endExclusive(t *thread) {
	if g.exclusive == t {
		g.exclusive = nil
	}
}

// clear forgets every thread.
func (g *threadGroup) clear() {
	g.threads, g.living, g.ready, g.vforkParents = map[ptrace.TID]*thread{}, nil, nil, nil
	g.exclusive, g.groupExit = nil, false
}
