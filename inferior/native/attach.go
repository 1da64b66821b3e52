package native

import (
	"errors"
	"fmt"
	"io/fs"
	"time"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/linux/restart"
	"github.com/backstep-dev/backstep/ptrace"
)

// Launch starts a program, and returns it stopped before its first instruction.
func Launch(tracer *ptrace.Tracer, command ptrace.Command) (inferior.Handover, error) {
	pid, err := tracer.Launch(command)
	if err != nil {
		return inferior.Handover{}, err
	}
	return inferior.Handover{PID: pid, Threads: []inferior.HeldThread{{TID: pid}}, Launched: true}, nil
}

// Attach seizes and stops every thread of a process, with no signal that it could see.
// Given the id of any thread, it takes that thread's process.
func Attach(tracer *ptrace.Tracer, pid ptrace.TID) (inferior.Handover, error) {
	handover, err := attach(tracer, pid)
	if errors.Is(err, fs.ErrNotExist) {
		err = unix.ESRCH
	}
	if err != nil {
		return handover, fmt.Errorf("cannot attach to process %d: %w", pid, err)
	}
	return handover, nil
}

func attach(tracer *ptrace.Tracer, pid ptrace.TID) (inferior.Handover, error) {
	status, err := procfs.ReadStatus(pid)
	if err != nil {
		return inferior.Handover{}, err
	}
	if status.Tracer != 0 {
		return inferior.Handover{}, fmt.Errorf("it is already traced by process %d: %w", status.Tracer, unix.EPERM)
	}
	p := newProcess(tracer, status.Process, false)
	err = p.seizeAll()
	if p.image.space == nil {
		return inferior.Handover{}, err
	}
	handover, releaseErr := p.Release()
	if err != nil && releaseErr == nil {
		releaseErr = Detach(tracer, handover)
	}
	return handover, errors.Join(err, releaseErr)
}

// seizeAll goes on until a list of the threads, made while those known are stopped, has no new one.
func (p *Process) seizeAll() error {
	tried := map[ptrace.TID]bool{}
	for known := -1; known < len(tried) && !p.group.ended; {
		known = len(tried)
		tids, err := procfs.Threads(p.group.pid)
		if err != nil {
			return err
		}
		for _, tid := range tids {
			if !tried[tid] && p.group.threads[tid] == nil {
				tried[tid] = true
				if err := p.seize(tid); err != nil {
					return err
				}
			}
		}
		if p.image.space == nil {
			return fmt.Errorf("it has exited: %w", unix.ESRCH)
		}
		if err := p.Pause(); err != nil {
			return err
		}
	}
	return nil
}

func (p *Process) seize(tid ptrace.TID) error {
	began := restart.BeforeAttach(tid)
	if err := tid.Seize(p.group.options() | unix.PTRACE_O_TRACEEXIT); err != nil {
		// It may have exited, or be the work of a thread that we trace, and so ours already.
		status, statusErr := procfs.ReadStatus(tid)
		if statusErr != nil || status.Dead() || int(status.Tracer) == unix.Gettid() {
			return nil
		}
		return ptrace.ExplainRefusal(err)
	}
	_ = tid.Interrupt() // fails only if its death is on the way
	if tid == p.group.pid && !leaderStops(tid) {
		return nil
	}
	t := p.group.add(&thread{tid: tid})
	t.state, t.interrupted, t.callStart.seized, t.hidden.unseen = running, true, began, !ptrace.ShowsCalls
	if p.image.space != nil {
		return nil
	}
	if err := p.image.openSpace(tid); !errors.Is(err, unix.ESRCH) {
		return err
	}
	return nil // it is exiting, so the next thread has to serve
}

// leaderStops waits until a leader that has just been interrupted stops or dies. To wait for its event
// will not do: one that was seized past its exit stop has none until every other thread has ended.
func leaderStops(leader ptrace.TID) bool {
	const longestPause = 10 * time.Millisecond
	for pause := 20 * time.Microsecond; ; pause = min(2*pause, longestPause) {
		status, err := procfs.ReadStatus(leader)
		if err != nil || status.Dead() || int(status.Tracer) != unix.Gettid() { // another thread's exec may have taken its id
			return false
		}
		if status.State == 't' {
			return true
		}
		time.Sleep(pause)
	}
}
