package full

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/linux/syscalls"
	"github.com/backstep-dev/backstep/recorder/full/internal/codecache"
	"github.com/backstep-dev/backstep/recorder/full/internal/cpu"
	"github.com/backstep-dev/backstep/recorder/full/internal/eventlog"
)

// settleCall logs the end of the current thread's call, or what it wrote before it was interrupted.
func (l *live) settleCall(t *liveThread) error {
	c := t.call
	if c.done {
		return l.completeCall(t)
	}
	c.unsettled = false
	record, _, err := l.withOutputs(l.event(eventlog.Edit, 0), c, syscalls.Failure(c.interrupted))
	if errors.As(err, new(spoiled)) {
		return nil // it is still spoiled when the call ends
	}
	return errors.Join(err, l.commitEdit(record))
}

// spoiled is a reason, which completes "the program ...", why an event cannot be logged.
type spoiled string

func (s spoiled) Error() string { return "the program " + string(s) }

// withOutputs makes what a call wrote visible, and adds it to a record. It returns the
// call's result, which is EFAULT if the program's buffer has gone.
func (l *live) withOutputs(record eventlog.Record, c *call, result uint64) (eventlog.Record, uint64, error) {
	written := syscalls.Written(c.buffers, result)
	if !l.deliverOutputs(c, written) && c.done {
		result = syscalls.Failure(unix.EFAULT)
	}
	for _, r := range written {
		record = l.withMemory(record, r)
	}
	if c.reference == nil {
		return record, result, nil
	}
	changed, err := l.changedSince(c.reference, c)
	for _, r := range changed {
		record = l.withMemory(record, r)
	}
	return record, result, err
}

func (l *live) completeCall(t *liveThread) error {
	c := t.call
	if lack := l.mayHaveCrowdedOut(c); lack != "" {
		l.dropCall(t) // it is made again, natively
		return unrecordable(fmt.Sprintf("has reached its limit on %s, of which recording takes a part", lack))
	}
	if err := l.checkFiles(false); err != nil {
		return err
	}
	if c.accompanied { // what other threads wrote meanwhile has been reported
		c.watched = l.Remember(cpu.Everything)
	}
	record, result, err := l.withOutputs(l.event(c.kind, eventlog.Simple|eventlog.AtExit), c, c.result)
	header := record.Header()
	header.Number, header.Result, header.Extra = uint16(c.number), result, codecache.CallExtra(c.kind, &c.regs, l.vdsoReturn)
	regs := c.regs
	codecache.FinishCall(&regs, header)
	if err == nil {
		record, err = l.withConsequences(record, t, c)
	}
	l.Guest.Regs = regs
	if actual := c.actual(regs); actual != regs {
		record = l.withRegisters(record, t.TID, actual)
	}
	l.dropCall(t)
	t.moved()
	var reason spoiled
	switch {
	case errors.As(err, &reason):
		err = l.restartHistory(string(reason))
	case err != nil:
	case c.spoilsHistory():
		err = l.restartHistory(overstayReason)
	default:
		err = l.commit(record)
	}
	if err != nil {
		return err
	}
	l.announceReturn(t, c)
	return l.afterCall(t, c)
}

// actual returns the registers that the call left, given those of an ordinary one.
func (c *call) actual(ordinary arch.Registers) arch.Registers {
	if c.Kind == syscalls.SetsState {
		return c.after
	}
	ordinary.FsBase, ordinary.GsBase, ordinary.Fs, ordinary.Gs = c.after.FsBase, c.after.GsBase, c.after.Fs, c.after.Gs
	return ordinary
}

// withConsequences adds what a call did beyond writing to its buffers.
func (l *live) withConsequences(record eventlog.Record, t *liveThread, c *call) (eventlog.Record, error) {
	switch c.Kind {
	case syscalls.SetsState:
		return l.withXState(record, t.TID)
	case syscalls.Maps:
		return l.withMappings(record, c)
	case syscalls.Clones:
		return l.withChild(record, c)
	case syscalls.Opaque:
		if syscalls.Errno(c.result) == 0 {
			return record, spoiled(c.Why)
		}
	}
	return record, nil
}

func (l *live) announceReturn(t *liveThread, c *call) {
	access := l.Changed(c.watched)
	caught := c.kind == eventlog.Syscall && l.catches(c.number)
	if c.birth.stop != nil {
		l.report(t, *c.birth.stop)
	}
	if caught || c.birth.stop != nil { // the client may ask for it at the stop before
		l.report(t, inferior.Stop{Reason: inferior.SyscallReturn, Syscall: int(int32(c.number))})
	}
	l.finishStep(t, access)
}

// afterCall follows up a call that has been logged.
func (l *live) afterCall(t *liveThread, c *call) error {
	switch {
	case c.Kind == syscalls.Opens && syscalls.Errno(c.result) == 0:
		return l.opened(c)
	case c.number == unix.SYS_RT_SIGACTION && unix.Signal(c.args[0]) == unix.SIGTRAP:
		return l.readTrapAction()
	case c.number == unix.SYS_RT_SIGRETURN:
		resumed, _ := l.ResumedInterruption()
		t.storm.returnedAt, t.passed = l.Guest.Tick, resumed.Passed
	case c.number == unix.SYS_SCHED_YIELD:
		l.sliceEnd = 0
	}
	return t.unblockTrap()
}
