//go:build amd64

package replay

import (
	"bytes"
	"errors"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder/full/internal/history"
)

// View is the past as a debugger sees it. It implements inferior.State and inferior.CallHost.
// The past is read-only, but for a function call, whose changes go to a Diversion.
type View struct {
	seeker *seeker
	// worker, unless nil, is that of the search worker whose turn it is.
	worker    *seeker
	diversion *Diversion // or nil
	// callers are the threads in which the debugger has calls under way, the innermost last.
	callers []ptrace.TID
}

var errReadOnly = errors.New("the past is read-only: functions can be called there, but to change the program, return to the present")

// Diverted reports whether the user sees a changed copy of the past.
func (v *View) Diverted() bool { return v.diversion != nil && v.diversion.shown }

func (v *View) shown() *Session {
	switch {
	case v.worker != nil:
		return v.worker.session
	case v.Diverted():
		return v.diversion.Session
	}
	return v.seeker.session
}

// Machine returns the process that the user sees.
func (v *View) Machine() *history.Machine { return &v.shown().Machine }

// Stale reports whether a file that is mapped in r has changed while the user was looking.
// A navigation to the same position mends that.
func (v *View) Stale(r arch.Range) bool {
	return !v.seeker.job.busy() && v.seeker.session.mapsChangedFile(r)
}

// Registers implements inferior.State.
func (v *View) Registers(tid ptrace.TID) (arch.Registers, error) {
	return v.shown().ThreadRegisters(tid)
}

// ExtraRegisters implements inferior.State.
func (v *View) ExtraRegisters(tid ptrace.TID) (arch.ExtraRegisters, error) {
	return v.shown().xstate(tid)
}

// Siginfo implements inferior.State.
func (v *View) Siginfo(tid ptrace.TID) (ptrace.Siginfo, error) { return v.shown().ThreadSiginfo(tid) }

// ReadMemory implements inferior.State. The debugger prints a call's result after restoring the
// registers, so that is read from the diversion, and so is, once, the string that it points to.
func (v *View) ReadMemory(addr arch.Addr, buffer []byte) (int, error) {
	d := v.diversion
	if d == nil || d.shown || v.worker != nil {
		return v.shown().readMemory(addr, buffer)
	}
	if addr != d.unread || addr == 0 {
		return d.results.read(d.Session, v.seeker.session, addr, buffer)
	}
	n, err := d.readMemory(addr, buffer)
	d.unread += arch.Addr(n)
	if err != nil || bytes.IndexByte(buffer, 0) >= 0 {
		d.unread = 0
	}
	return n, err
}

// SetRegisters implements inferior.State.
func (v *View) SetRegisters(tid ptrace.TID, regs arch.Registers) error {
	original, err := v.seeker.session.ThreadRegisters(tid)
	regs.OrigRax = arch.NoSyscall
	if err != nil || !v.Diverted() && regs == original {
		return err
	}
	return v.change(func(d *Diversion) error {
		d.SetThreadRegisters(tid, regs)
		return nil
	})
}

// SetExtraRegisters implements inferior.State.
func (v *View) SetExtraRegisters(tid ptrace.TID, state arch.ExtraRegisters) error {
	if !v.Diverted() {
		if original, err := v.seeker.session.xstate(tid); err != nil || sameVectors(state, original) {
			return err
		}
	}
	return v.change(func(d *Diversion) error { return d.setXState(tid, state) })
}

// sameVectors leaves out the XSAVE header, which says only which parts are in use.
func sameVectors(a, b arch.ExtraRegisters) bool {
	const headerStart, headerEnd = 512, 576
	return len(a) == len(b) && bytes.Equal(a[:headerStart], b[:headerStart]) && (len(a) <= headerEnd || bytes.Equal(a[headerEnd:], b[headerEnd:]))
}

// SetSiginfo implements inferior.State. The past takes only what it has, which a debugger writes back after a call.
func (v *View) SetSiginfo(tid ptrace.TID, info ptrace.Siginfo) error {
	if original, err := v.seeker.session.ThreadSiginfo(tid); err != nil || info == original || v.Diverted() {
		return err
	}
	return errReadOnly
}

// WriteMemory implements inferior.State.
func (v *View) WriteMemory(addr arch.Addr, data []byte) error {
	write := func(d *Diversion) error { return d.write(addr, data) }
	r := arch.Span(addr, uint64(len(data)))
	if d := v.diversion; d != nil && !d.shown && r.Overlaps(d.result) && r.Intersect(d.result) == r {
		d.kept = true
		d.results.forget(addr) // it is an argument
		return v.seeker.source.File().contain(func() error { return write(d) })
	}
	if d := v.diversion; d != nil && !d.shown && len(v.callers) > 0 && d.amongTemporaries(addr) {
		d.kept = true
	}
	return v.change(write)
}

// change makes a change in the diversion, which it starts or shows if a call is being set up.
func (v *View) change(change func(*Diversion) error) error {
	if !v.Diverted() && len(v.callers) == 0 {
		return errReadOnly
	}
	return v.seeker.source.File().contain(func() error {
		if err := v.divert(); err != nil {
			return err
		}
		return change(v.diversion)
	})
}

func (v *View) divert() (err error) {
	switch d := v.diversion; {
	case v.Diverted():
		return nil
	case d != nil && (d.kept || len(d.results.blocks) > 0): // the next call may be given a result
		return d.rewind(v.seeker.session)
	case d != nil:
		d.discard()
	}
	v.diversion, err = newDiversion(v.seeker.session)
	return err
}

// BeginCall implements inferior.CallHost. It lets the debugger change the past until it calls end, or moves on.
func (v *View) BeginCall(tid ptrace.TID) (end func()) {
	depth := len(v.callers)
	v.callers = append(v.callers, tid)
	return func() {
		v.callers = v.callers[:min(depth, len(v.callers))]
		if !v.Diverted() {
			return
		}
		// The thread may be back inside an outer call, where a breakpoint had stopped it.
		d := v.diversion
		regs, _ := d.ThreadRegisters(tid)
		original, _ := v.seeker.session.ThreadRegisters(tid)
		if regs == original {
			d.hide(v.seeker.session, regs.SP())
		}
	}
}

// Calling reports whether a thread has been set up to call a function, or is inside one.
// The debugger may have given up while it was placing the arguments.
func (v *View) Calling() bool {
	if !v.Diverted() || len(v.callers) == 0 {
		return false
	}
	tid := v.callers[len(v.callers)-1]
	regs, _ := v.diversion.ThreadRegisters(tid)
	original, _ := v.seeker.session.ThreadRegisters(tid)
	return regs != original
}

// RunCall runs the calling thread to its next stop. It returns nil if it is interrupted.
func (v *View) RunCall(client *Client, actions map[ptrace.TID]inferior.Action) *inferior.Stop {
	tid := v.callers[len(v.callers)-1]
	stop, err := v.diversion.run(client, tid, actions[tid].Step, func() error { return v.seeker.poll(false) })
	switch {
	case errors.Is(err, errInterrupted):
		return nil
	case err != nil:
		return &inferior.Stop{Reason: inferior.HistoryEnd, TID: tid, Message: err.Error()}
	}
	return stop
}

// EndDiversion is for when the user moves on.
func (v *View) EndDiversion() {
	if v.diversion != nil {
		v.diversion.discard()
	}
	v.diversion, v.callers = nil, nil
}
