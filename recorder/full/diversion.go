package full

import (
	"bytes"
	"errors"
	"fmt"
	"math"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/linux/syscalls"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder/full/internal/codecache"
	"github.com/backstep-dev/backstep/recorder/full/internal/cpu"
	"github.com/backstep-dev/backstep/recorder/full/internal/eventlog"
	"github.com/backstep-dev/backstep/recorder/full/internal/history"
	"github.com/backstep-dev/backstep/recorder/full/internal/space"
)

// diversion is a throw-away copy of the past, in which the debugger calls a function.
// It is shown only from the call's first change until the thread is restored.
type diversion struct {
	*replay
	shown, ran bool
	// result is the memory that the last call returned, if that call was malloc. The debugger
	// puts a string argument there, and then the next call must happen in the same copy.
	result   arch.Range
	firstArg uint64
	// unread is the next byte of what the last call's result points to, while the debugger is printing that.
	unread  arch.Addr
	kept    bool
	version space.Version
}

var errReadOnly = errors.New("the past is read-only: functions can be called there, but to change the program, return to the present")

// beginCall lets the debugger change the past, in a diversion, until it calls end or moves on.
func (p *past) beginCall(tid ptrace.TID) (end func()) {
	depth := len(p.callers)
	p.callers = append(p.callers, tid)
	return func() {
		p.callers = p.callers[:min(depth, len(p.callers))]
		if !p.diverted() {
			return
		}
		// The thread may be back inside an outer call, where a breakpoint had stopped it.
		d := p.diversion
		regs, _ := d.ThreadRegisters(tid)
		original, _ := p.replay.ThreadRegisters(tid)
		d.shown = regs != original
		d.unread = d.result.Start
	}
}

func (p *past) diverted() bool { return p.diversion != nil && p.diversion.shown }

// endDiversion is for when the user moves on.
func (p *past) endDiversion() {
	p.callers = nil
	p.dropDiversion()
}

func (p *past) dropDiversion() {
	if p.diversion != nil {
		p.diversion.discard()
		p.diversion = nil
	}
}

// view returns the process that the user is to see.
func (p *past) view() *replay {
	if p.deputy != nil {
		return p.deputy.replay
	}
	if p.diverted() {
		return p.diversion.replay
	}
	return p.replay
}

// readMemory reads the past. The debugger prints a call's result after restoring the
// registers, so the string that it points to is read once from the copy.
func (p *past) readMemory(addr arch.Addr, buffer []byte) (int, error) {
	d := p.diversion
	if d == nil || d.shown || addr != d.unread || addr == 0 {
		return p.view().readMemory(addr, buffer)
	}
	n, err := d.readMemory(addr, buffer)
	if d.unread += arch.Addr(n); err != nil || bytes.IndexByte(buffer, 0) >= 0 {
		d.unread = 0
	}
	return n, err
}

func (p *past) writeMemory(addr arch.Addr, data []byte) error {
	r := arch.Span(addr, uint64(len(data)))
	switch d := p.diversion; {
	case p.diverted():
	case d != nil && r.Overlaps(d.result) && r.Intersect(d.result) == r:
		d.kept = true
	case len(p.callers) == 0:
		return errReadOnly
	default:
		if err := p.divert(); err != nil {
			return err
		}
	}
	d := p.diversion
	d.NoteWrite(r, d.nextVersion())
	return d.Memory.Write(addr, data)
}

func (p *past) divert() error {
	at, err := p.replay.wholeMoment()
	if err != nil {
		return err
	}
	if d := p.diversion; d != nil && d.kept {
		current, _ := at.Thread(at.Current)
		d.Context, d.Guest, d.shown, d.ran, d.kept = at.Context, at.Guest, true, false, false
		return d.Task.TID.SetXState(current.Vectors.XState)
	}
	p.dropDiversion()
	copied, err := p.history.Clones.ForkSibling(p.replay.clone)
	if err != nil {
		return err
	}
	m, err := p.history.mapperOf(copied)
	if err != nil {
		return err
	}
	r, err := m.replayAt(at, p.replay.Space, nil)
	if err == nil { // its versions of the code are like no others
		p.diversion = &diversion{replay: r, shown: true, version: 1<<63 | space.Version(copied.TID)<<32}
	}
	return err
}

func (d *diversion) nextVersion() space.Version {
	d.version++
	return d.version
}

func (p *past) setRegisters(tid ptrace.TID, regs arch.Registers) error {
	original, err := p.replay.ThreadRegisters(tid)
	regs.OrigRax = arch.NoSyscall
	if err != nil || !p.diverted() && regs == original {
		return err
	}
	if !p.diverted() {
		if len(p.callers) == 0 {
			return errReadOnly
		}
		if err := p.divert(); err != nil {
			return err
		}
	}
	p.diversion.SetThreadRegisters(tid, regs)
	return nil
}

func (p *past) setXState(tid ptrace.TID, state arch.XState) error {
	if p.diverted() {
		return p.diversion.setXState(tid, state)
	}
	const headerStart, headerEnd = 512, 576 // says only which parts are in use
	original, err := p.replay.xstate(tid)
	if err != nil || len(state) == len(original) && bytes.Equal(state[:headerStart], original[:headerStart]) &&
		(len(state) <= headerEnd || bytes.Equal(state[headerEnd:], original[headerEnd:])) {
		return err
	}
	if len(p.callers) == 0 {
		return errReadOnly
	}
	if err := p.divert(); err != nil {
		return err
	}
	return p.diversion.setXState(tid, state)
}

// calling returns the thread that has been set up to call a function, or is inside one; or 0.
func (p *past) calling() ptrace.TID {
	if !p.diverted() || len(p.callers) == 0 {
		return 0
	}
	return p.callers[len(p.callers)-1]
}

// call runs one thread of the diversion to its next stop.
func (j *journey) call(tid ptrace.TID, action inferior.Action) (*inferior.Stop, error) {
	d := j.diversion
	if d.Current != tid {
		if err := d.switchTo(tid); err != nil {
			return nil, err
		}
	}
	if d.Points = j.points; !d.ran {
		d.ran, d.firstArg = true, d.Guest.Regs.Rdi
	}
	for {
		if pc := d.Guest.Regs.PC(); d.Guest.Repeats == 0 && j.points.Breaks(pc) {
			if stop := j.points.Hit(tid, pc, true); stop != nil && !j.points.Ignores(pc) {
				d.result = arch.Span(arch.Addr(d.Guest.Regs.Rax), min(d.firstArg, math.MaxInt32))
				return stop, nil
			}
			d.needsStub = true
		}
		d.Task.Signals = nil
		access, err := d.proceed(action.Step, j.live.config.Notify, j.live.vdsoReturn)
		if err == nil {
			err = j.checkIn()
		}
		switch signals := d.Task.Signals; {
		case err != nil || access != nil:
			return access.Stop(tid), err
		case len(signals) > 0:
			d.EditThread(tid, func(s *history.Thread) { s.Signal, s.SignalAt = signals[0], d.Position() })
			return &inferior.Stop{Reason: inferior.Signalled, TID: tid, Signal: signals[0].Signal()}, nil
		case action.Step:
			return &inferior.Stop{Reason: inferior.Stepped, TID: tid}, nil
		}
	}
}

func (d *diversion) proceed(step bool, notify func(string), vdsoReturn arch.Addr) (*cpu.Access, error) {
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
		result, err := d.syscall(number, notify)
		codecache.FinishCall(&d.Guest.Regs, &eventlog.Header{Kind: inst.Kind, Result: result, Extra: codecache.CallExtra(inst.Kind, &d.Guest.Regs, vdsoReturn)})
		return nil, err
	}
	repeats := uint64(math.MaxUint64)
	if step {
		repeats = 1
	}
	stepped, err := d.Repeat(&inst, repeats)
	return stepped.Access, err
}

// harmlessCalls are made for real in a diversion: they touch nothing outside it.
var harmlessCalls = map[uint64]bool{
	unix.SYS_CLOCK_GETTIME: true, unix.SYS_CLOCK_GETRES: true, unix.SYS_GETTIMEOFDAY: true, unix.SYS_TIME: true,
	unix.SYS_GETCPU: true, unix.SYS_GETRANDOM: true, unix.SYS_UNAME: true, unix.SYS_GETUID: true, unix.SYS_GETEUID: true,
	unix.SYS_GETGID: true, unix.SYS_GETEGID: true, unix.SYS_SYSINFO: true,
}

// syscall makes a call of the function's, as far as it stays inside the copy. Others fail with ENOSYS.
func (d *diversion) syscall(number uint64, notify func(string)) (uint64, error) {
	var args syscalls.Args
	for n := range args {
		args[n] = *d.Guest.Regs.SyscallArg(n)
	}
	const maxOutput = 64 << 10
	change := space.NewChange(space.Protect, space.PageSpan(args[0], args[1]))
	change.Prot = uint16(args[2] & space.ProtBits)
	switch {
	case number == unix.SYS_WRITE && (args[0] == 1 || args[0] == 2):
		text := d.ReadSome(arch.Span(arch.Addr(args[1]), min(args[2], maxOutput)))
		notify(fmt.Sprintf("the function writes %q", text))
		return uint64(len(text)), nil
	case number == unix.SYS_GETPID:
		return uint64(d.Clones.PID), nil
	case number == unix.SYS_GETTID:
		return uint64(d.Current), nil
	case number == unix.SYS_BRK: // never grows, so that malloc turns to mmap
		return 0, nil
	case number == unix.SYS_MUNMAP:
		change.Op = space.Unmap
	case number == unix.SYS_MMAP && args[3]&(unix.MAP_ANONYMOUS|unix.MAP_FIXED) == unix.MAP_ANONYMOUS:
		change.Op = space.Map
	case number != unix.SYS_MPROTECT && !harmlessCalls[number]:
		return syscalls.Failure(unix.ENOSYS), nil
	}
	requests := []codecache.Request{cpu.Request(number, args[:]...)}
	_, err := d.Task.Inject(d.Cache, requests)
	result := uint64(requests[0].Result)
	if change.Op == space.Map {
		change.Range = space.PageSpan(result, args[1])
	}
	if !harmlessCalls[number] && syscalls.Errno(result) == 0 {
		d.ChangeMappings(change, d.nextVersion())
	}
	return result, err
}
