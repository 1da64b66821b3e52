//go:build amd64

package record

import (
	"errors"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/inferior/native"
	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/linux/program"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder/full/internal/eventlog"
)

// A sharer is a child that has the program's memory (CLONE_VM), and is a process of its own. It takes
// turns as a thread does, and the history has it as one. But it can end or exec alone, and outlive the rest.

// sharing is what only a sharer has.
type sharing struct {
	// idWords are where the kernel may clear its id when it is killed or execs.
	idWords    []arch.Range
	robustList arch.Addr
}

// noteCall follows a call of the sharer's that has ended.
func (s *sharing) noteCall(c *call) {
	switch {
	case c.number == unix.SYS_SET_TID_ADDRESS && !c.sandbox.denied:
		s.idWords = []arch.Range{arch.Span(arch.Addr(c.args[0]), 4)}
	case c.number == unix.SYS_SET_ROBUST_LIST && c.result == 0:
		s.robustList = arch.Addr(c.args[0])
	}
}

// partingWords returns what the kernel may write when a sharer is killed or execs.
func (a *addressSpace) partingWords(t *task) []arch.Range {
	words := slices.Clone(t.sharer.idWords)
	for _, addr := range a.robustFutexes(t.sharer.robustList) {
		words = append(words, arch.Span(addr, 4))
	}
	return words
}

const errSharerLost unrecordable = "shares its memory with a child that was killed in the midst of its turn"

func (b birth) makesSharer() bool {
	return b.has(unix.CLONE_VM) && !b.has(unix.CLONE_THREAD|unix.CLONE_VFORK)
}

// addSharer follows the call c that has made t.
func (a *addressSpace) addSharer(t *task, c *call) {
	t.sharer = new(sharing)
	for _, b := range c.buffers {
		t.sharer.idWords = append(t.sharer.idWords, b.Range)
	}
	a.sharers = append(a.sharers, t)
}

// isKilled reports whether a sharer has been sent SIGKILL, and its death has yet to be heard of.
func (t *task) isKilled() bool {
	if t.phase == departed {
		return false
	}
	status, err := procfs.ReadStatus(t.TID)
	return err == nil && (status.Dead() || (status.Pending | status.SharedPending).Has(unix.SIGKILL))
}

// sharerLeft takes the death or the exec of a sharer. The log hears of it in logDepartures.
func (r *threadRecorder) sharerLeft(t *task) error {
	lost := t.phase == translated
	if t.phase == inSlot {
		r.Cache.Slots.Release(t.slot)
	}
	if r.scheduler.running == t {
		r.scheduler.running = nil
	}
	r.dropCall(t)
	t.phase, t.listening, t.stops = departed, false, nil
	if lost {
		return errSharerLost
	}
	return nil
}

// awaitSharer returns once a sharer that is dying has left.
func (r *threadRecorder) awaitSharer(t *task) error {
	for {
		if event, err := r.tracer.WaitFor(t.TID); err != nil || event.Gone() {
			return errors.Join(err, r.sharerLeft(t))
		}
	}
}

var killCalls = []uint64{unix.SYS_KILL, unix.SYS_TKILL, unix.SYS_TGKILL, unix.SYS_PIDFD_SEND_SIGNAL}

// withKilled waits for the sharers that a call has sent SIGKILL, and adds what their deaths write.
func (r *threadRecorder) withKilled(record eventlog.Record) (_ eventlog.Record, err error) {
	for _, t := range r.sharers {
		if t.isKilled() {
			err = errors.Join(err, r.awaitSharer(t))
			record = r.log.withMemory(record, r.partingWords(t)...)
		}
	}
	return record, err
}

// sharerExeced lets a sharer run its new program natively.
func (r *threadRecorder) sharerExeced(t *task) error {
	err := t.TID.ContinueToSyscall(0)
	if err == nil {
		_, err = t.Wait()
	}
	regs, _ := t.TID.Registers() // these fail only if it has been killed
	process := inferior.Handover{PID: t.TID, Threads: []inferior.HeldThread{{TID: t.TID, Pending: t.Signals}}}
	switch {
	case err != nil:
		return r.awaitSharer(t)
	case program.LostRights(t.TID) != "":
		_ = native.DetachAndExec(r.tracer, process, regs.SP())
	default:
		_ = native.Detach(r.tracer, process)
	}
	return r.sharerLeft(t)
}

// logDepartures takes the sharers that have left out of the history. No task may be running instructions.
func (r *threadRecorder) logDepartures() error {
	for _, t := range slices.Clone(r.sharers) {
		if t.phase != departed {
			continue
		}
		record := r.log.withMemory(r.log.edit(), r.partingWords(t)...).With(eventlog.ThreadExit, arch.Addr(t.TID), nil)
		wasCurrent := r.Current == t.TID
		r.removeTask(t)
		var err error
		if wasCurrent {
			err = r.log.commitSwitch(record, r.firstStopped())
		} else {
			err = r.log.commit(record)
		}
		if err != nil {
			return err
		}
		r.reportExit(t, 0)
	}
	return nil
}

// detachSharer lets go of one that releaseTask has readied.
func (h *handover) detachSharer(t *task, held inferior.HeldThread, releaseErr error) error {
	h.removeTask(t)
	process := inferior.Handover{PID: t.TID, Threads: []inferior.HeldThread{held}}
	process.PassReported(nil)
	err := errors.Join(releaseErr, native.Detach(h.tracer, process))
	if errors.Is(err, unix.ESRCH) { // its parent hears of its death only after we have
		_, err = h.tracer.WaitFor(t.TID)
	}
	return err
}

// releaseSharers lets those that have outlived the process, or its program, run on natively.
func (p *process) releaseSharers() error {
	a := p.space
	if len(a.sharers) == 0 {
		return nil
	}
	a.dropTasks()
	if i := slices.IndexFunc(a.sharers, func(t *task) bool { return t.phase != departed }); i >= 0 {
		if memory, err := ptrace.OpenMemory(a.sharers[i].TID); err == nil { // else it has been killed
			a.Memory.Close()
			a.Memory = memory
		}
	}
	status := a.status
	defer func() { a.status = status }()
	a.status = GivenUp
	stopErr := p.loop.stopAll()
	_, err := p.handover.release()
	return errors.Join(stopErr, err)
}
