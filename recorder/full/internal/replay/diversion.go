//go:build amd64

package replay

import (
	"cmp"
	"errors"
	"math"

	"golang.org/x/sys/unix"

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
	calls   *divertedCalls
	results callResults
	// trap is where the first call was to return to, and second the register in which a result of two words ends.
	trap, second arch.Addr
}

func newDiversion(from *Session) (*Diversion, error) {
	s, err := from.fork()
	if err != nil {
		return nil, err
	}
	if err := s.protectUnknown(); err != nil {
		s.discard()
		return nil, err
	}
	// Its versions of the code are like no others.
	d := &Diversion{Session: s, shown: true, version: 1<<63 | space.Version(s.Task.TID)<<32}
	d.calls = newDivertedCalls(d)
	return d, nil
}

// protectUnknown makes a function fault where it would read shared memory whose contents are not known.
func (s *Session) protectUnknown() error {
	var requests []codecache.Request
	protect := func(r arch.Range, prot uint16) {
		requests = append(requests, cpu.Request(unix.SYS_MPROTECT, uint64(r.Start), r.Len(), uint64(prot)))
	}
	observed := s.Observed()
	for m := range s.Space.External() {
		if m.Executable() || s.KnownPrefix(s.mapper.history, m.Range) == m.Range {
			continue
		}
		protect(m.Range, unix.PROT_NONE)
		for _, r := range observed {
			if r.Overlaps(m.Range) {
				protect(r.Intersect(m.Range), m.Prot)
			}
		}
	}
	if len(requests) == 0 {
		return nil
	}
	return s.mapper.inject(requests...)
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

// hide follows the end of a call, whose thread has its stack at sp again.
func (d *Diversion) hide(past *Session, sp arch.Addr) {
	const redZone, mostStack = 128, 8 << 20
	d.shown, d.unread = false, d.result.Start
	if lowest := d.results.stack.Start; lowest < sp-redZone && sp-lowest < mostStack {
		d.results.stack.End = sp - redZone
	} else {
		d.results.stack = arch.Range{}
	}
	d.results.collect(d.Session, past, d.result.Start, d.second)
}

// amongTemporaries reports whether a call that returns to addr belongs to the same expression as the
// last. gdb then keeps the earlier results on the stack, and builds the new frame below them.
func (d *Diversion) amongTemporaries(addr arch.Addr) bool {
	const padding = 256
	return addr < d.trap && d.results.stack.Start <= addr+padding
}

func (d *Diversion) newVersion() space.Version {
	d.version++
	return d.version
}

func (d *Diversion) write(addr arch.Addr, data []byte) error {
	d.trap = cmp.Or(d.trap, addr)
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
		d.results.beginCall(tid, d.Guest.Regs.SP())
	}
	for {
		if pc := d.Guest.Regs.PC(); d.Guest.Repeats == 0 && d.Points.Breaks(pc) {
			if stop := d.Points.Hit(tid, pc, true); stop != nil && !d.Points.Ignores(pc) {
				d.result = arch.Span(arch.Addr(d.Guest.Regs.Rax), min(d.firstArg, math.MaxInt32))
				d.second = arch.Addr(d.Guest.Regs.Rdx)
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
		result, err := d.calls.perform(number, notify)
		if err != nil {
			return nil, err
		}
		extra := codecache.CallExtra(inst.Kind, &d.Guest.Regs, d.source.History().Clones.Arena.VDSO.Return)
		codecache.FinishCall(&d.Guest.Regs, &eventlog.Header{Kind: inst.Kind, Result: result, Extra: extra})
		return nil, nil
	}
	repeats := uint64(math.MaxUint64)
	if step {
		repeats = 1
	}
	stepped, err := d.Repeat(&inst, repeats)
	return stepped.Access, err
}
