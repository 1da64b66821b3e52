package full

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime/debug"
	"time"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/linux/clock"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder"
	"github.com/backstep-dev/backstep/recorder/full/internal/codecache"
	"github.com/backstep-dev/backstep/recorder/full/internal/cpu"
	"github.com/backstep-dev/backstep/recorder/full/internal/eventlog"
	"github.com/backstep-dev/backstep/recorder/full/internal/history"
	"github.com/backstep-dev/backstep/recorder/full/internal/pages"
	"github.com/backstep-dev/backstep/recorder/full/internal/space"
)

// live runs the real process and writes its history.
//
// One thread at a time, the holder, runs the program's instructions. The others are parked
// in a ptrace stop, or wait in a system call. To the history a call is one instant, its
// end: until then the thread stands before its syscall instruction.
type live struct {
	history.Machine
	config     Config
	settings   inferior.Settings
	tracer     *ptrace.Tracer
	pid        ptrace.TID
	launched   bool
	gate       arch.Addr // a syscall instruction of the program's, once the cache is gone
	vdsoReturn arch.Addr

	history     *history.History
	saving      *saving // nil unless the history goes to a file
	pacing      pacing
	scale       clock.Scale
	resumedAt   time.Time
	stoppedAt   clock.TSC
	dropReplay  func() // before the history under it changes
	stateBefore func(recorder.Position) (codecache.Guest, error)

	tasks        map[ptrace.TID]*liveThread
	order        []*liveThread // oldest first
	holder       *liveThread
	heldFrom     time.Time
	lane         codecache.Slot
	sliceEnd     recorder.Tick
	sliceBegan   time.Time
	stretch      int // doublings of a lone thread's slice
	chaos        *rand.Rand
	halted       bool // until the next Resume
	endAnnounced bool
	revisited    bool // the user has been in the past since it last ran
	due          time.Time
	// processStops are those that no thread has to be resumed for.
	processStops []inferior.Stop
	end          ending
	execed       inferior.HeldThread
	execCall     int

	heap       arch.Addr // the break
	shadow     pages.Set // volatile memory, as a replay has it
	locksFiles bool
	// uncheckedData and uncheckedSystem say that instructions have run since those files were last checked.
	uncheckedData, uncheckedSystem bool
	trapIgnored                    bool
	keepsRseq                      bool // the program registered it before recording began
}

// ending is how far the live process is from being ours to run.
type ending uint8

const (
	recording ending = iota
	givenUp          // it is to be released
	dying            // it is being killed
	replaced         // it has execed
	gone
)

// phase is where a live thread is.
type phase uint8

const (
	parked     phase = iota
	translated       // running the program
	inKernel         // in a call that the stub started
	inLane           // in a call that translated code started, no longer the holder
	atVfork          // stopped at the event, inside the call
	inVfork          // waiting for its child, and deaf to interrupts
)

// liveThread is a thread of the real process.
type liveThread struct {
	cpu.Task
	phase   phase
	resumed bool
	action  inferior.Action
	stepped int // instructions, since it was resumed
	stops   []inferior.Stop

	vectors *history.Vectors // as the last checkpoint has them, unless it has run since

	call *call
	lane codecache.Slot
	open codecache.OpenCall

	passed    bool // the breakpoint at the pc has had its say
	needsStub bool // for the instruction at the pc
	announced bool // the entry to the call at the pc has been reported

	reported      *ptrace.Siginfo // the client decides its fate
	deliver       *ptrace.Siginfo
	clientsSignal bool // the client chose deliver, and knows what may come of it
	storm         storm
	blockedTrap   *ptrace.Siginfo
	rseq          ptrace.Rseq
}

// moved notes that the thread is no longer at the same instruction.
func (t *liveThread) moved() { t.passed, t.needsStub, t.announced = false, false, false }

func (l *live) addTask(tid ptrace.TID, regs arch.Registers) *liveThread {
	t := &liveThread{Task: cpu.Task{Tracer: l.tracer, TID: tid}}
	l.tasks[tid], l.order = t, append(l.order, t)
	regs.OrigRax = arch.NoSyscall
	regs.Eflags &^= arch.ResumeFlag
	l.AddThread(tid)
	l.SetThreadRegisters(tid, regs)
	return t
}

// event starts the record of an event at the present position.
func (l *live) event(kind eventlog.Kind, flags eventlog.Flags) eventlog.Record {
	return eventlog.New(eventlog.Header{
		Kind: kind, Flags: flags, Tick: l.Guest.Tick, PC: l.Guest.Regs.PC(), Extra: l.Guest.Repeats,
		Check: eventlog.Checksum(&l.Guest.Regs), TSC: clock.ReadTSC(),
	})
}

// eventCost is about what an event that the stub handles takes, live or in replay.
const eventCost = 50 * time.Microsecond

// commit logs an event whose effects have been made.
func (l *live) commit(record eventlog.Record) error {
	l.Guest.Tick = record.Header().Tick + 1
	l.pacing.worked += eventCost
	return l.append(record, record.Header().TSC)
}

func (l *live) append(records []byte, last clock.TSC) error {
	if len(records) == 0 {
		return nil
	}
	l.saving.add(records)
	err := l.history.Log.Append(records)
	l.Cursor, l.TSC = l.history.Log.End(), last
	return err
}

// withMemory adds the present contents of r to a record, as far as it can be read.
func (l *live) withMemory(record eventlog.Record, r arch.Range) eventlog.Record {
	if r.Len() > arch.PageSize {
		r = l.Space.MappedPrefix(r)
	}
	data := l.ReadSome(r)
	if record.Header().Kind != eventlog.Edit { // only the user writes where the program cannot
		data = data[:l.changeablePrefix(arch.Span(r.Start, uint64(len(data))))]
	}
	if len(data) == 0 {
		return record
	}
	if l.Space.HasAny(r, space.ExternallyWritable) {
		record.Header().Flags &^= eventlog.Simple
		l.shadow.Store(r.Start, data)
	}
	return record.With(eventlog.Memory, r.Start, data)
}

// changeablePrefix returns how many bytes from the start of r the program or the kernel can have written.
func (l *live) changeablePrefix(r arch.Range) uint64 {
	for m := range l.Space.Within(r) {
		if !m.Writable() && !m.Has(space.ExternallyWritable) {
			return uint64(m.Start - r.Start)
		}
	}
	return r.Len()
}

// withRegisters adds a thread's general registers to a record, and makes them its own.
func (l *live) withRegisters(record eventlog.Record, tid ptrace.TID, regs arch.Registers) eventlog.Record {
	regs.OrigRax = arch.NoSyscall
	regs.Eflags &^= arch.ResumeFlag
	l.SetThreadRegisters(tid, regs)
	return record.With(eventlog.Registers, arch.Addr(tid), eventlog.Bytes(&regs))
}

func (l *live) withXState(record eventlog.Record, tid ptrace.TID) (eventlog.Record, error) {
	state, err := tid.XState()
	l.tasks[tid].forgetVectors()
	return record.With(eventlog.XState, arch.Addr(tid), state), err
}

// switchTo makes t the current thread, once the log has whatever the last one's call has done.
func (l *live) switchTo(t *liveThread) error {
	if l.Current == t.TID {
		return nil
	}
	if last := l.tasks[l.Current]; last.phase == parked && last.hasCallToSettle() {
		if err := l.settleCall(last); err != nil {
			return err
		}
	}
	record := l.event(eventlog.Switch, 0)
	record, err := l.withSwitch(record, t)
	return errors.Join(err, l.commit(record))
}

func (l *live) withSwitch(record eventlog.Record, t *liveThread) (eventlog.Record, error) {
	if last := l.tasks[l.Current]; last != nil {
		last.forgetVectors()
	}
	_, err := l.MakeCurrent(t.TID, nil)
	l.Task = &t.Task
	return record.With(eventlog.RunThread, arch.Addr(t.TID), nil), err
}

// report queues a stop of t, and lets nothing more run.
func (l *live) report(t *liveThread, stop inferior.Stop) {
	stop.TID = t.TID
	t.stops = append(t.stops, stop)
	l.halted = l.halted || t.resumed
}

func (l *live) reportAccess(t *liveThread, access *cpu.Access) {
	l.report(t, *access.Stop(t.TID))
}

// unrecordable is a reason, which completes "the program ...", to let it run natively.
type unrecordable string

func (u unrecordable) Error() string { return "the program " + string(u) }

// survive keeps an error from harming the program: it goes on natively, unless it is being killed.
func (l *live) survive(err error) {
	switch {
	case err == nil || l.end != recording:
	case errors.Is(err, unix.ESRCH):
		l.end = dying
	default:
		l.end, l.halted = givenUp, true
		l.processStops = append(l.processStops, inferior.Stop{
			Reason: inferior.Unrecordable, TID: l.Current, Message: fmt.Sprintf("recording has stopped: %v", err),
		})
	}
}

// survivePanic is deferred, so that a bug of ours costs the history and not the program.
func (l *live) survivePanic() {
	if cause := recover(); cause != nil {
		l.survive(fmt.Errorf("internal error: %v\n%s", cause, debug.Stack()))
	}
}
