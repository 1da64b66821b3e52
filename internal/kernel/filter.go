package kernel

import (
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/ftrace"
	"github.com/backstep-dev/backstep/internal/symbols"
	"github.com/backstep-dev/backstep/ptrace"
)

// The kernel marks neither the start of a trap's handling nor its end. But a thread gets into
// the kernel for reasons of its own only by a system call, a fault or an interrupt. So all that
// it does from a trap of ours until the next of those is left out, as is all that is done
// to it while it is in a ptrace stop. The marker events tell these apart.
const (
	switchEvent   = "sched:sched_switch"
	generateEvent = "signal:signal_generate"
	deliverEvent  = "signal:signal_deliver"
	enterEvent    = "raw_syscalls:sys_enter"
	faultEvent    = "exceptions:page_fault_user"
	notifierEvent = "notifier:notifier_run" // from Linux 6.4, the first sign of a trap
)

var (
	entryEvents = []string{
		enterEvent, faultEvent, deliverEvent, "irq:irq_handler_entry",
		"irq_vectors:local_timer_entry", "irq_vectors:reschedule_entry",
	}
	markerEvents = append([]string{switchEvent, generateEvent, notifierEvent}, entryEvents...)

	// The kernel functions that start the handling of a trap, or a stop inside a system call.
	trapFunctions = []string{
		"exc_int3", "do_int3", "exc_debug", "noist_exc_debug", "notify_die", "hw_breakpoint_exceptions_notify", "uprobe_notify_resume",
	}
	stopFunctions = []string{"ptrace_notify", "ptrace_stop"}

	faultSignals = []unix.Signal{unix.SIGTRAP, unix.SIGILL, unix.SIGFPE, unix.SIGSEGV, unix.SIGBUS}
)

type thread struct {
	pid    ptrace.TID
	ended  bool
	inTrap bool
	parked bool // in a ptrace stop, or preempted in a trap
	// borrowed counts the system calls of ours that the thread is making.
	borrowed int
	// probedCode is set after a uprobe, which may run its instruction from a page outside this code.
	probedCode *symbols.Space
	calls      []call
	restart    restart
}

func (t *thread) hidden() bool { return t.inTrap || t.parked || t.borrowed > 0 }

// attribute returns the thread that a record is an event of, or nil if it is not to be shown.
func (s *Session) attribute(r *ftrace.Record) (ptrace.TID, *thread) {
	tid := ptrace.TID(r.TID())
	t := s.threads[tid]
	if r.Format.Name == switchEvent {
		return s.attributeSwitch(r, tid, t)
	}
	subject, hasSubject := r.Int("pid")
	hasSubject = hasSubject && (strings.HasPrefix(r.Format.Name, "sched:") || r.Format.Name == generateEvent)
	if t == nil {
		// Others' events are let through when they wake one of the threads.
		if t = s.threads[ptrace.TID(subject)]; t == nil || !hasSubject || t.parked || s.isOurs(int64(tid)) && !r.InInterrupt() {
			return 0, nil
		}
		return ptrace.TID(subject), t
	}
	t.advance(r)
	if t.hidden() && (!r.InInterrupt() || strings.Contains(r.Format.Name, "irq_work")) || hasSubject && s.isOurs(subject) {
		return 0, nil
	}
	return tid, t
}

// isOurs knows the tracer's thread even after that has ended.
func (s *Session) isOurs(tid int64) bool {
	return tid > 0 && (int(tid) == s.tracer || unix.Tgkill(os.Getpid(), int(tid), 0) == nil)
}

func (s *Session) attributeSwitch(r *ftrace.Record, tid ptrace.TID, leaving *thread) (ptrace.TID, *thread) {
	const traced = 0x08 // "t"
	state, _ := r.Int("prev_state")
	next, _ := r.Int("next_pid")
	arriving := s.threads[ptrace.TID(next)]
	showArrival := arriving != nil && !arriving.hidden()
	if arriving != nil {
		arriving.parked = false
	}
	if leaving != nil {
		if leaving.parked = leaving.hidden() || state&traced != 0; !leaving.parked {
			return tid, leaving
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
	case t.borrowed > 0:
	case name == faultEvent && t.inTrap && t.probedCode != nil:
		address, _ := r.Int("address")
		ip, _ := r.Int("ip")
		_, inCode := t.probedCode.ImageAt(arch.Addr(ip))
		t.inTrap = address == ip && !inCode
	case isSystemCall(name) || slices.Contains(entryEvents, name):
		t.inTrap, t.parked = false, t.parked && r.InInterrupt()
	case name == generateEvent:
		signal, _ := r.Int("sig")
		code, _ := r.Int("code")
		if code > 0 && !r.InInterrupt() && slices.Contains(faultSignals, unix.Signal(signal)) {
			t.inTrap = unix.Signal(signal) == unix.SIGTRAP // the others begin alike, but are the program's own
		}
	case name == notifierEvent:
		t.enterFunction(symbolOf(r, "cb"))
	case name == ftrace.FunctionEvent:
		t.enterFunction(symbolOf(r, "ip"))
		t.inTrap = t.inTrap || slices.Contains(trapFunctions, symbolOf(r, "parent_ip"))
	case name == ftrace.GraphEntryEvent:
		t.enterFunction(symbolOf(r, "func"))
	}
}

func (t *thread) enterFunction(name string) {
	t.inTrap = t.inTrap || slices.Contains(trapFunctions, name)
	t.parked = t.parked || slices.Contains(stopFunctions, name)
}

func symbolOf(r *ftrace.Record, field string) string {
	addr, _ := r.Int(field)
	return ftrace.Symbol(uint64(addr))
}
