package kernel

import (
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/debuginfo/symbols"
	"github.com/backstep-dev/backstep/ftrace"
	"github.com/backstep-dev/backstep/ptrace"
)

// The kernel does not mark where a trap's handling ends. But a thread gets into the kernel for
// reasons of its own only by a system call, a fault or an interrupt. So all that it does from a
// trap of ours until the next of those is left out, as is all that is done to it while it is in
// a ptrace stop. The marker events tell these apart.
const (
	switchEvent   = "sched:sched_switch"
	generateEvent = "signal:signal_generate"
	deliverEvent  = "signal:signal_deliver"
	enterEvent    = "raw_syscalls:sys_enter"
	faultEvent    = "exceptions:page_fault_user"
	notifierEvent = "notifier:notifier_run" // from Linux 6.4, the first sign of a trap
)

var (
	interruptEvents = []string{"irq:irq_handler_entry", "irq_vectors:local_timer_entry", "irq_vectors:reschedule_entry", "ipi:ipi_entry"}
	markerEvents    = append([]string{switchEvent, generateEvent, deliverEvent, enterEvent, faultEvent, notifierEvent}, interruptEvents...)

	// The kernel functions that start the handling of a trap, or a stop inside a system call.
	trapFunctions = []string{
		"exc_int3", "do_int3", "exc_debug", "noist_exc_debug", "notify_die", "hw_breakpoint_exceptions_notify", "uprobe_notify_resume",
		"do_debug_exception", "do_el0_brk64", "do_breakpoint", "do_watchpoint", "do_el0_softstep", "aarch32_break_handler", // arm64
		"break_trap", "hw_breakpoint_pending", "uprobe_trap_handler", // arm
	}
	stopFunctions = []string{"ptrace_notify", "ptrace_stop"}

	faultSignals = []unix.Signal{unix.SIGILL, unix.SIGFPE, unix.SIGSEGV, unix.SIGBUS}
)

// activity is whose work a thread is doing.
type activity uint8

const (
	own       activity = iota
	trapping           // ours, until its hit or its stop
	afterTrap          // ours, unless it has got back to user mode
)

type thread struct {
	pid      ptrace.TID
	ended    bool
	activity activity
	// stopping is on its way to a ptrace stop. switchedOut is in one, or was preempted in our work.
	stopping, switchedOut bool
	// borrowed counts the system calls of ours that the thread is making.
	borrowed int
	// probedCode is set after a uprobe, which may step its instruction in a page outside this code.
	probedCode *symbols.Space
	calls      []call
	lostCalls  bool // so a call may lack its caller
	restart    restart
	syscall    openSyscall
}

func (t *thread) hidden() bool {
	return t.activity != own || t.stopping || t.switchedOut || t.borrowed > 0
}

// threads decides whose event a record is.
type threads struct {
	byID   map[ptrace.TID]*thread
	tracer int // our own thread, which started the session
}

func (s *threads) add(pid, tid ptrace.TID) {
	if t := s.byID[tid]; t == nil || t.ended {
		s.byID[tid] = &thread{pid: pid, activity: afterTrap}
	}
}

// attribute returns the thread that a record is an event of, or nil if it is not to be shown.
func (s *threads) attribute(r *ftrace.Record) (ptrace.TID, *thread) {
	tid := ptrace.TID(r.TID())
	t := s.byID[tid]
	if r.Format.Name == switchEvent {
		return s.attributeSwitch(r, tid, t)
	}
	subject, hasSubject := r.Int("pid")
	hasSubject = hasSubject && (strings.HasPrefix(r.Format.Name, "sched:") || r.Format.Name == generateEvent)
	if t == nil {
		// Others' events are let through when they wake one of the threads.
		t = s.byID[ptrace.TID(subject)]
		if t == nil || !hasSubject || t.hidden() || s.isOurs(int64(tid)) && !r.InInterrupt() {
			return 0, nil
		}
		return ptrace.TID(subject), t
	}
	t.advance(r)
	if r.Format.Name == generateEvent && r.InInterrupt() && s.byID[ptrace.TID(subject)] == nil { // another process's timer
		return 0, nil
	}
	// An interrupt after a trap is the program's, unless it is perf waking us.
	interrupted := t.activity == afterTrap && r.InInterrupt() && !strings.Contains(r.Format.Name, "irq_work")
	if t.hidden() && !interrupted || hasSubject && s.isOurs(subject) {
		return 0, nil
	}
	return tid, t
}

// isOurs knows the tracer's thread even after that has ended.
func (s *threads) isOurs(tid int64) bool {
	return tid > 0 && (int(tid) == s.tracer || unix.Tgkill(os.Getpid(), int(tid), 0) == nil)
}

func (s *threads) attributeSwitch(r *ftrace.Record, tid ptrace.TID, leaving *thread) (ptrace.TID, *thread) {
	const traced = 0x08 // "t"
	state, _ := r.Int("prev_state")
	next, _ := r.Int("next_pid")
	arriving := s.byID[ptrace.TID(next)]
	showArrival := arriving != nil && !arriving.hidden()
	if arriving != nil {
		arriving.switchedOut = false
	}
	if leaving != nil {
		leaving.switchedOut = leaving.hidden() || state&traced != 0
		if !leaving.switchedOut {
			return tid, leaving
		}
		if state&traced != 0 {
			leaving.stopping = false
			if leaving.activity == trapping {
				leaving.activity = afterTrap
			}
		}
	}
	if showArrival {
		return ptrace.TID(next), arriving
	}
	return 0, nil
}

// advance notes what a record of the thread's own says of why it is in the kernel.
func (t *thread) advance(r *ftrace.Record) {
	switch name := r.Format.Name; {
	case t.borrowed > 0, name == faultEvent && t.steppingProbe(r):
	case isSystemCall(name) || name == faultEvent || name == deliverEvent:
		t.activity, t.stopping, t.switchedOut, t.probedCode = own, false, false, nil
	case slices.Contains(interruptEvents, name) && t.activity == afterTrap:
		t.activity = own
	case name == generateEvent && !r.InInterrupt():
		signal, _ := r.Int("sig")
		if code, _ := r.Int("code"); code > 0 && unix.Signal(signal) == unix.SIGTRAP {
			t.activity = trapping
		} else if code > 0 && slices.Contains(faultSignals, unix.Signal(signal)) {
			t.activity = own // these begin as our traps do
		}
	case name == notifierEvent:
		t.enterFunction(symbolOf(r, "cb"))
	case name == ftrace.FunctionEvent:
		if caller, _, _ := strings.Cut(symbolOf(r, "parent_ip"), "."); slices.Contains(trapFunctions, caller) {
			t.enterFunction(caller)
		}
		t.enterFunction(symbolOf(r, "ip"))
	case name == ftrace.GraphEntryEvent:
		t.enterFunction(symbolOf(r, "func"))
	}
}

// steppingProbe recognizes the first fetch from the page where uprobes step instructions.
func (t *thread) steppingProbe(fault *ftrace.Record) bool {
	address, _ := fault.Int("address")
	if ip, _ := fault.Int("ip"); t.probedCode == nil || address != ip {
		return false
	}
	_, inCode := t.probedCode.ImageAt(arch.Addr(address))
	return !inCode
}

func (t *thread) enterFunction(name string) {
	name, _, _ = strings.Cut(name, ".") // a compiler's suffix, such as .part.0
	switch {
	case slices.Contains(stopFunctions, name):
		t.stopping = true
	case !slices.Contains(trapFunctions, name):
	case t.probedCode != nil: // the end of a uprobe's step, which no hit follows
		t.activity = afterTrap
	default:
		t.activity = trapping
	}
}

func symbolOf(r *ftrace.Record, field string) string {
	addr, _ := r.Int(field)
	return ftrace.Symbol(uint64(addr))
}
