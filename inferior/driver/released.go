package driver

import (
	"fmt"
	"time"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/ptrace"
)

// released is the engine of a process that the driver has stepped aside from, and that is not the
// tracer's child. Linux sends no word of its end, and its status can be read only until its parent has it.
type released struct {
	hidden
	pid     ptrace.TID
	started uint64
	due     time.Time
	ended   bool
	stop    *inferior.Stop
}

const releasedInterval = 10 * time.Millisecond

func (r *released) PID() ptrace.TID { return r.pid }

func (r *released) Threads() []ptrace.TID {
	if r.ended {
		return nil
	}
	return []ptrace.TID{r.pid}
}

func (r *released) Owns(ptrace.TID) bool { return false }

func (r *released) Deadline() time.Time { return r.due }

func (r *released) Handle(ptrace.Event) error {
	r.due = time.Now().Add(releasedInterval)
	stat, exists := r.stat()
	if exists && (stat.State != 'Z' || stat.Threads > 1) {
		return nil
	}
	r.ended, r.due = true, time.Time{}
	switch status := stat.ExitStatus; {
	case !exists || !procfs.MayInspect(r.pid) && status == 0: // /proc shows 0 to one who may not know
		message := fmt.Sprintf("process %d has ended, and only its parent was told how", r.pid)
		r.stop = &inferior.Stop{Reason: inferior.Killed, TID: r.pid, Signal: inferior.UnknownSignal, Message: message}
	case status.Signaled():
		r.stop = &inferior.Stop{Reason: inferior.Killed, TID: r.pid, Signal: status.Signal()}
	default:
		r.stop = &inferior.Stop{Reason: inferior.Exited, TID: r.pid, Code: status.ExitStatus()}
	}
	return nil
}

func (r *released) stat() (stat procfs.Stat, exists bool) {
	stat, err := procfs.ReadStat(r.pid)
	return stat, err == nil && stat.Started == r.started
}

func (r *released) NextStop() (inferior.Stop, bool) {
	stop := r.stop
	r.stop = nil
	if stop == nil {
		return inferior.Stop{}, false
	}
	return *stop, true
}

func (r *released) Kill() error {
	r.ended, r.due = true, time.Time{}
	if _, exists := r.stat(); !exists {
		return nil
	}
	return unix.Kill(int(r.pid), unix.SIGKILL)
}
