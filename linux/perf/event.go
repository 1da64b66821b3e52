// Package perf samples threads at breakpoints and trace events through perf_event_open,
// without stopping them, and maps the AUX areas that tracing hardware writes to.
//
// A Trigger is what an event counts. A ring is the memory through which the kernel hands over an
// event's records. All events of a Sampler share one ring for each CPU; an Aux is of one thread.
package perf

import (
	"errors"
	"fmt"
	"os"
	"runtime"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/hwbp"
	"github.com/backstep-dev/backstep/linux/clock"
	"github.com/backstep-dev/backstep/linux/privilege"
	"github.com/backstep-dev/backstep/ptrace"
)

// Trigger is what an event counts.
type Trigger struct {
	attr   unix.PerfEventAttr
	filter string
	// followsForks is set by FollowingForks.
	followsForks bool
}

// FollowingForks returns a trigger whose events children inherit. That of a trace event also outlasts an exec.
func (t Trigger) FollowingForks() Trigger {
	t.followsForks = true
	return t
}

// Bits of perf_event_attr that x/sys lacks. They need Linux 5.13.
const inheritThread, removeOnExec = 1 << 35, 1 << 36

// instructionLen is what the kernel wants of a breakpoint: x86's sizeof(long), or the two bytes that suit all of ARM's instruction sets.
var instructionLen = map[string]uint64{"amd64": 8, "arm64": 2, "arm": 2}[runtime.GOARCH]

// Breakpoint triggers at the accesses that a debug register can trap, made in user mode.
func Breakpoint(slot hwbp.Slot) Trigger {
	const write, readWrite, execute = 2, 3, 4 // HW_BREAKPOINT_
	attr := unix.PerfEventAttr{
		Type: unix.PERF_TYPE_BREAKPOINT, Bits: unix.PerfBitExcludeKernel | unix.PerfBitExcludeHv,
		Bp_type: map[hwbp.Kind]uint32{hwbp.Write: write, hwbp.ReadWrite: readWrite, hwbp.Execute: execute}[slot.Kind],
		Ext1:    uint64(slot.Range.Start), Ext2: slot.Range.Len(),
	}
	if slot.Kind == hwbp.Execute {
		attr.Ext2 = instructionLen
	}
	return Trigger{attr: attr}
}

// Tracepoint triggers at a trace event, such as a uprobe, where it passes a filter that may be empty.
func Tracepoint(id uint16, filter string) Trigger {
	return Trigger{attr: unix.PerfEventAttr{Type: unix.PERF_TYPE_TRACEPOINT, Config: uint64(id)}, filter: filter}
}

// Contents is what a sample holds besides its thread and time.
type Contents struct {
	// Raw asks for a trace event's record.
	Raw, Registers bool
	// Callchain asks for the kernel's stack.
	Callchain bool
	// StackBytes needs Registers.
	StackBytes int
}

// Event is one trigger in all threads of a process, and in the threads that they create.
type Event struct {
	// Handle is the caller's, for its samples.
	Handle   func(*Sample)
	contents Contents
	fds      []int
	ids      []uint64
	// latest is where the last sample in each ring came from.
	latest []sampleOrigin
}

type sampleOrigin struct {
	tid ptrace.TID
	id  uint64
}

// isRepeat recognizes the second sample of one hit. A thread that began during OpenRunning
// has the event twice: its own, and the one that it inherited.
func (e *Event) isRepeat(ring int, from sampleOrigin) bool {
	if last := e.latest[ring]; last.tid == from.tid && last.id != from.id {
		return true
	}
	e.latest[ring] = from
	return false
}

const errUnsupportedInstruction = unix.Errno(524) // the kernel's own ENOTSUPP

func open(attr *unix.PerfEventAttr, tid ptrace.TID, cpu int) (int, error) {
	attr.Size, attr.Clockid = unix.PERF_ATTR_SIZE_VER5, clock.ID
	attr.Bits |= unix.PerfBitUseClockID
	fd, err := unix.PerfEventOpen(attr, int(tid), cpu, -1, unix.PERF_FLAG_FD_CLOEXEC)
	return fd, explain(err)
}

// explain adds the fix to an error from perf_event_open.
func explain(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, os.ErrPermission), errors.Is(err, unix.ENOSYS):
		return fmt.Errorf("perf_event_open: %w; %s", err, whyRefused(err))
	case errors.Is(err, unix.EBUSY):
		return fmt.Errorf("perf_event_open: %w: another tracer, such as perf, has this hardware; end it first", err)
	case errors.Is(err, unix.ENOSPC):
		return fmt.Errorf("perf_event_open: %w", hwbp.ErrFull)
	case errors.Is(err, unix.EMFILE):
		return fmt.Errorf("perf_event_open: %w; raise ulimit -n above threads x CPUs x locations", err)
	case errors.Is(err, errUnsupportedInstruction):
		return errors.New("the kernel cannot probe one of these instructions, such as a locked or a vector one")
	case errors.Is(err, unix.ENOENT), errors.Is(err, unix.ENODEV):
		return fmt.Errorf("perf_event_open: %w: the kernel or the processor lacks this kind of event", errors.ErrUnsupported)
	}
	return fmt.Errorf("perf_event_open: %w", err)
}

func whyRefused(err error) string {
	level, hasPerf := privilege.Sysctl("perf_event_paranoid")
	isExempt := privilege.HasGlobally(unix.CAP_PERFMON) || privilege.HasGlobally(unix.CAP_SYS_ADMIN)
	usual := unix.EFAULT
	if level > 2 && !isExempt && errors.Is(err, unix.EACCES) {
		usual = unix.EACCES // Debian's check comes before any other
	}
	switch {
	case !hasPerf && errors.Is(err, unix.ENOSYS):
		return "the kernel was built without CONFIG_PERF_EVENTS"
	case privilege.Filtered(unix.SYS_PERF_EVENT_OPEN, 0, usual):
		return privilege.FilterAdvice("perf_event_open")
	case level > 2 && !isExempt:
		return fmt.Sprintf("kernel.perf_event_paranoid is %d: run as root, or set it to 2", level)
	case !isExempt:
		return fmt.Sprintf("kernel.perf_event_paranoid is %d, so kernel mode and other users' processes need CAP_PERFMON, and %s", level, privilege.Lack("PERFMON"))
	case privilege.LockedDown():
		return privilege.LockdownAdvice
	}
	return privilege.ModuleAdvice
}

// Open starts sampling threads, which must be all of one process and stopped.
// The event ends at an exec, and does not follow a fork.
func (s *Sampler) Open(trigger Trigger, contents Contents, tids []ptrace.TID, handle func(*Sample)) (*Event, error) {
	return s.OpenRunning(trigger, contents, func() []ptrace.TID { return tids }, handle)
}

// OpenRunning is Open for a process that may be making threads meanwhile.
func (s *Sampler) OpenRunning(trigger Trigger, contents Contents, threads func() []ptrace.TID, handle func(*Sample)) (*Event, error) {
	attr := trigger.attr
	attr.Sample = 1
	attr.Bits |= unix.PerfBitInherit
	if !trigger.followsForks {
		attr.Bits |= inheritThread
	}
	if !trigger.followsForks || attr.Type == unix.PERF_TYPE_BREAKPOINT {
		attr.Bits |= removeOnExec
	}
	attr.Sample_type = unix.PERF_SAMPLE_IDENTIFIER | unix.PERF_SAMPLE_TID | unix.PERF_SAMPLE_TIME
	if contents.Callchain {
		attr.Sample_type |= unix.PERF_SAMPLE_CALLCHAIN
		attr.Bits |= unix.PerfBitExcludeCallchainUser
	}
	if contents.Raw {
		attr.Sample_type |= unix.PERF_SAMPLE_RAW
	}
	if contents.Registers {
		attr.Sample_type |= unix.PERF_SAMPLE_REGS_USER
		attr.Sample_regs_user = arch.PerfMask
	}
	if contents.StackBytes > 0 {
		attr.Sample_type |= unix.PERF_SAMPLE_STACK_USER
		attr.Sample_stack_user = uint32(contents.StackBytes+7) &^ 7
	}
	if s.countsLoss {
		attr.Read_format = unix.PERF_FORMAT_LOST
	}
	event := &Event{Handle: handle, contents: contents, latest: make([]sampleOrigin, len(s.rings))}
	if err := s.addToAll(event, &attr, trigger.filter, threads); err != nil {
		return nil, err
	}
	return event, nil
}

// addToAll lists the threads again until there is no new one, or the new ones must have inherited the event.
func (s *Sampler) addToAll(event *Event, attr *unix.PerfEventAttr, filter string, threads func() []ptrace.TID) error {
	const rounds = 4
	done := map[ptrace.TID]bool{}
	for round, known := 0, -1; round < rounds && known < len(done); round++ {
		known = len(done)
		for _, tid := range threads() {
			for i := 0; i < len(s.rings) && !done[tid]; i++ {
				// A thread that has just died needs no event.
				if err := s.add(event, attr, filter, tid, s.rings[i]); err != nil && !errors.Is(err, unix.ESRCH) {
					s.Stop(event)
					s.Forget(event)
					return err
				}
			}
			done[tid] = true
		}
	}
	return nil
}

func (s *Sampler) add(event *Event, attr *unix.PerfEventAttr, filter string, tid ptrace.TID, r *ring) error {
	fd, err := open(attr, tid, r.cpu)
	if err != nil {
		return err
	}
	event.fds = append(event.fds, fd)
	id, err := eventID(fd)
	if err == nil && filter != "" {
		err = setFilter(fd, filter)
	}
	if err == nil {
		err = unix.IoctlSetInt(fd, unix.PERF_EVENT_IOC_SET_OUTPUT, r.fd)
	}
	if err != nil {
		return fmt.Errorf("set up a perf event: %w", err)
	}
	event.ids, s.events[id] = append(event.ids, id), event
	return nil
}

// Stop ends an event. Read still passes on the samples that it took.
func (s *Sampler) Stop(event *Event) {
	for _, fd := range event.fds {
		var counts [24]byte // the value, then what was lost
		if n, _ := unix.Read(fd, counts[:]); n == 16 {
			s.dropped += order.Uint64(counts[8:])
		}
		_ = unix.Close(fd)
	}
	event.fds = nil
}

// Forget frees a stopped event, once its samples have been read.
func (s *Sampler) Forget(event *Event) {
	for _, id := range event.ids {
		delete(s.events, id)
	}
}
