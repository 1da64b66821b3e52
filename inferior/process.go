// Package inferior is the contract between the stub and the engines that run one debugged
// process: natively, or under a recorder.
//
// An *engine* is a Process: it runs the threads that it is told to, is handed their ptrace events
// one by one, and has a Stop whenever there is something for the client to hear. A stop means that
// its own thread is stopped; for all-stop, the client then calls Pause. A Handover is a process
// between two engines. Package driver has the wait loop that serves them all, on the tracer's thread.
package inferior

import (
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/decode/agent"
	"github.com/backstep-dev/backstep/linux/clock"
	"github.com/backstep-dev/backstep/linux/restart"
	"github.com/backstep-dev/backstep/ptrace"
)

// State is what can be inspected and changed. Only the program's own state shows through
// it: never a breakpoint instruction, nor anything else of the engine's.
type State interface {
	Registers(ptrace.TID) (arch.Registers, error)
	SetRegisters(ptrace.TID, arch.Registers) error
	ExtraRegisters(ptrace.TID) (arch.ExtraRegisters, error)
	SetExtraRegisters(ptrace.TID, arch.ExtraRegisters) error
	Siginfo(ptrace.TID) (ptrace.Siginfo, error)
	SetSiginfo(ptrace.TID, ptrace.Siginfo) error
	// ReadMemory returns the count of bytes read; a short count comes with an error.
	ReadMemory(arch.Addr, []byte) (int, error)
	WriteMemory(arch.Addr, []byte) error
}

// Process is one traced process. An exec drops its breakpoints and watchpoints.
type Process interface {
	State
	PID() ptrace.TID
	// Threads lists the living threads, oldest first.
	Threads() []ptrace.TID

	// SetBreakpoint inserts a breakpoint, or replaces the one of the same address and kind.
	SetBreakpoint(Breakpoint) error
	ClearBreakpoint(addr arch.Addr, hardware bool) error
	SetWatchpoint(Watchpoint) error
	ClearWatchpoint(Watchpoint) error
	Configure(Settings)

	// Resume starts the stopped threads that actions name. It leaves the others as they are.
	// A thread with a stop still to be collected stays stopped, and NextStop returns that stop.
	Resume(actions map[ptrace.TID]Action) error
	// Owns reports whether events of the thread belong to this process.
	Owns(ptrace.TID) bool
	// Handle takes an event of one of its threads, or a Woken event once Deadline has passed.
	Handle(ptrace.Event) error
	// Deadline is when Handle is due without any event. It is zero for never.
	Deadline() time.Time
	// NextStop collects a stop of a resumed thread, or of the process as a whole.
	NextStop() (Stop, bool)
	// Pause returns once every thread is stopped. What threads ran into meanwhile is
	// kept until they are resumed. Blocked system calls go on waiting after the next Resume.
	Pause() error

	// Release ends the engine's control of a paused process and removes all that it put there.
	// The threads stay traced and stopped, for another engine or for detaching.
	Release() (Handover, error)
	// Kill ends and reaps the process.
	Kill() error
}

// Handover is a traced process, every thread of it stopped, with nothing of ours in it.
type Handover struct {
	PID     ptrace.TID
	Threads []HeldThread
	// Launched processes die with the stub (PTRACE_O_EXITKILL).
	Launched bool
	// SharesMemory marks the child of a vfork, until it execs.
	SharesMemory bool
	// Parent is the native engine's own link from such a child to the process whose
	// breakpoints lie in that memory. Other engines leave it nil.
	Parent Process
}

// PassReported gives the program the signals that the client has seen, except those to drop.
func (h Handover) PassReported(drop []unix.Signal) {
	for i := range h.Threads {
		held := &h.Threads[i]
		if held.Reported != nil && !slices.Contains(drop, held.Reported.Signal()) {
			held.Pending = slices.Insert(held.Pending, 0, *held.Reported)
		}
		held.Reported = nil
	}
}

// Refusal is an engine's failure to adopt a process. Process is as the program had it, and is the caller's again.
type Refusal struct {
	Cause   error
	Process Handover
}

func (r *Refusal) Error() string { return r.Cause.Error() }

func (r *Refusal) Unwrap() error { return r.Cause }

// HeldThread is a stopped thread. It is not in a syscall-enter-stop.
type HeldThread struct {
	TID ptrace.TID
	// Reported is the signal of the thread's last stop if the client has been told of it, and
	// the thread has not run since. The client's next action decides whether it is delivered.
	Reported *ptrace.Siginfo
	// Pending are signals taken from the kernel that neither the client nor the program has seen.
	Pending []ptrace.Siginfo
	// Call, unless nil, is a system call that a stop has ended early. The registers have its Result so far.
	Call *restart.Call
	// CallBegan, unless 0, is when the thread entered the system call that it is in.
	CallBegan clock.Time
}

// Action says how one thread is to run.
type Action struct {
	// Step stops the thread after one instruction, or once its pc has left Range if that is not empty.
	Step  bool
	Range arch.Range
	// Signal is delivered first unless it is 0.
	Signal unix.Signal
}

// Breakpoint stops a thread before it executes the instruction at Addr. That includes a
// thread that is resumed at Addr.
type Breakpoint struct {
	Addr     arch.Addr
	Hardware bool
	// Thumb says that the code at Addr is of that instruction set.
	Thumb bool
	// Hit, unless nil, decides whether the thread stops; if not, the engine moves it on
	// unnoticed. It may use the process's State. When replaying, it must have no side effect.
	Hit func(tid ptrace.TID, replaying bool) bool
	// Probe, unless nil, lets an engine do without some calls of Hit. Sampled gets its samples,
	// later but in order with those calls. It must not use the process's State.
	Probe   *agent.Probe
	Sampled func(tid ptrace.TID, replaying bool, sample *agent.Sample)
	// Ignore, unless nil, counts down the hits that pass all the same, in the order in which the user meets them.
	Ignore *Count
}

// CodeAddr returns Addr as a code address.
func (b *Breakpoint) CodeAddr() arch.Addr {
	if b.Thumb {
		return b.Addr | 1
	}
	return b.Addr
}

// Holds reports whether a thread that is at the breakpoint hits it.
func (b *Breakpoint) Holds(tid ptrace.TID, replaying bool) bool {
	return b.Hit == nil || b.Hit(tid, replaying)
}

// Stops is Holds for a hit that the user meets, and that may be ignored.
func (b *Breakpoint) Stops(tid ptrace.TID, replaying bool) bool {
	return b.Holds(tid, replaying) && !b.Ignore.Spend()
}

// Count is a number of hits. The breakpoints at several addresses can share one.
type Count struct{ Left uint64 }

// Spend takes one hit from a count, if there is a count and it has one.
func (c *Count) Spend() bool {
	if c == nil || c.Left == 0 {
		return false
	}
	c.Left--
	return true
}

// Access is the kind of memory access that a watchpoint reports.
type Access uint8

// The kinds of access.
const (
	Write Access = 1 << iota
	Read
	ReadWrite = Read | Write
)

// Watchpoint stops a thread after an instruction that accesses Range.
type Watchpoint struct {
	Range  arch.Range
	Access Access
	// EveryWrite has a replay report even a system call, or a new mapping, that leaves the bytes as they were.
	EveryWrite bool
	// Sampler, unless nil, lets a replay do without some stops, if all its watchpoints share it.
	Sampler *WriteSampler
}

// WriteSampler is to watchpoints what Probe and Sampled are to a Breakpoint. Its samples are taken after the write.
type WriteSampler struct {
	Probe   *agent.Probe
	Sampled func(ptrace.TID, *agent.Sample)
}

// Settings choose which happenings are stops.
type Settings struct {
	// PassSignals go to the program with no stop, unless the thread is being stepped.
	PassSignals ptrace.SignalSet
	// CatchSyscall, unless nil, picks the system calls whose entry and return are stops.
	CatchSyscall func(number int) bool
	// ThreadEvents asks for ThreadCreated and ThreadExited. Without it a new thread runs at once,
	// whichever threads were resumed.
	ThreadEvents bool
	// StopsAtClone, unless nil, picks the threads that stop with Cloned when they make a thread.
	StopsAtClone func(ptrace.TID) bool
	// ClaimTraps makes a trap that the engine did not insert a HitBreakpoint, with the pc
	// rewound, and not a SIGTRAP. A client that announces swbreak expects that.
	ClaimTraps bool
	// InPlace forbids emulating an instruction or running a copy of it, which would falsify the processor's trace.
	InPlace bool
	// TraceRequests asks for TraceRequested, unless the client steps over or catches that call.
	TraceRequests bool
	// LibraryBreakpoint, unless 0, is a breakpoint at which the client only reads the list of libraries. Going back
	// over several of its hits, with no other hit between them and no library that is new to the client, the earliest may stand for all.
	LibraryBreakpoint arch.Addr
}

// WriteLogger is an engine that has to hear of what other processes write to the memory.
type WriteLogger interface {
	// LogWrites follows a write to at most these ranges, since before which the process has been paused.
	LogWrites([]arch.Range)
}

// CallHost is an engine that keeps the functions that a debugger calls apart from the program's own course.
type CallHost interface {
	// BeginCall precedes the changes that set a thread up to call a function. end follows those
	// that restore its general registers, and is never called if the call is abandoned. Calls nest.
	BeginCall(ptrace.TID) (end func())
}
