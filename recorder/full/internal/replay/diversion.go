package replay

import (
	"errors"
	"math"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder/full/internal/codecache"
	"github.com/backstep-dev/backstep/recorder/full/internal/cpu"
	"github.com/backstep-dev/backstep/recorder/full/internal/eventlog"
	"github.com/backstep-dev/backstep/recorder/full/internal/history"
	"github.com/backstep-dev/backstep/recorder/full/internal/space"
)

// Diversion is a throw-away copy of the past, in which the debugger calls a function.
// It is shown only from the call's first change until the thread is restored.
type Diversion struct {
	*Session
	shown, ran bool
	// result is the memory that the last call returned, if that call was malloc. If the debugger
	// puts a string argument there, the copy is kept, since the next call must happen in it.
	result   arch.Range
	firstArg uint64
	kept     bool
	// unread is the next byte of what the last call's result points to, while the debugger is printing that.
	unread  arch.Addr
	version space.Version
}

func newDiversion(from *Session) (*Diversion, error) {
	at, err := from.wholeSnapshot()
	if err != nil {
		return nil, err
	}
	m, err := forkMapper(from.source.History(), from.mapper.clone)
	if err != nil {
		return nil, err
	}
	s, err := newSession(from.source, m, at, from.Space, nil)
	if err != nil {
		return nil, err
	}
	// Its versions of the code are like no others.
	return &Diversion{Session: s, shown: true, version: 1<<63 | space.Version(m.clone.TID)<<32}, nil
}

// rewind readies a kept diversion for the next call: it has the past's registers again, and its own memory still.
func (d *Diversion) rewind(to *Session) error {
	at, err := to.wholeSnapshot()
	if err != nil {
		return err
	}
	d.shown, d.ran, d.kept = true, false, false
	return d.load(at)
}

func (d *Diversion) newVersion() space.Version {
	d.version++
	return d.version
}

func (d *Diversion) write(addr arch.Addr, data []byte) error {
	d.NoteWrite(arch.Span(addr, uint64(len(data))), d.newVersion())
	return d.Memory.Write(addr, data)
}

// run runs one thread to its next stop, and calls poll now and then.
func (d *Diversion) run(client *Client, tid ptrace.TID, step bool, poll func() error) (*inferior.Stop, error) {
	if d.Current != tid {
		if err := d.switchTo(tid); err != nil {
			return nil, err
		}
	}
	d.Points = &client.Points
	if !d.ran {
		d.ran, d.firstArg = true, d.Guest.Regs.Rdi
	}
	for {
		if pc := d.Guest.Regs.PC(); d.Guest.Repeats == 0 && d.Points.Breaks(pc) {
			if stop := d.Points.Hit(tid, pc, true); stop != nil && !d.Points.Ignores(pc) {
				d.result = arch.Span(arch.Addr(d.Guest.Regs.Rax), min(d.firstArg, math.MaxInt32))
				return stop, nil
			}
			d.needsStub = true
		}
		d.Task.Signals = nil
		access, err := d.proceed(step, client.Notify)
		if err == nil {
			err = poll()
		}
		switch signals := d.Task.Signals; {
		case err != nil || access != nil:
			return access.Stop(tid), err
		case len(signals) > 0:
			d.EditThread(tid, func(t *history.Thread) { t.Signal, t.SignalAt = signals[0], d.Position() })
			return &inferior.Stop{Reason: inferior.Signalled, TID: tid, Signal: signals[0].Signal()}, nil
		case step:
			return &inferior.Stop{Reason: inferior.Stepped, TID: tid}, nil
		}
	}
}

// proceed runs translated code as far as that goes, or else one instruction.
func (d *Diversion) proceed(step bool, notify func(string)) (*cpu.Access, error) {
	if !step && !d.needsStub && d.Guest.Repeats == 0 {
		d.Cache.Calls.Start(codecache.CallsExit, nil)
		outcome, err := d.Run(d.Guest.Tick + moveTicks)
		d.PassSamples(d.Current, true)
		d.needsStub = outcome.Exit == codecache.NeedsStub || outcome.Exit == codecache.OutOfTicks
		return outcome.Access, err
	}
	d.needsStub = false
	inst := d.Fetch()
	switch {
	case inst.Class == codecache.Unsupported:
		return nil, errors.New("the function runs an instruction that cannot be run in the past")
	case inst.Class == codecache.Call && inst.Kind <= eventlog.VDSOCall:
		number := d.Guest.Regs.Rax
		if inst.Kind == eventlog.VDSOCall {
			number = uint64(inst.Number)
		}
		result, err := divertSyscall(d, number, notify)
		extra := codecache.CallExtra(inst.Kind, &d.Guest.Regs, d.source.History().Clones.Arena.VDSO.Return)
		codecache.FinishCall(&d.Guest.Regs, &eventlog.Header{Kind: inst.Kind, Result: result, Extra: extra})
		return nil, err
	}
	repeats := uint64(math.MaxUint64)
	if step {
		repeats = 1
	}
	stepped, err := d.Repeat(&inst, repeats)
	return stepped.Access, err
}
