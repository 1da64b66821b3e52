//go:build amd64

package record

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/linux/syscalls"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder/full/internal/codecache"
	"github.com/backstep-dev/backstep/recorder/full/internal/cpu"
	"github.com/backstep-dev/backstep/recorder/full/internal/eventlog"
	"github.com/backstep-dev/backstep/recorder/full/internal/history"
	"github.com/backstep-dev/backstep/recorder/full/internal/tracefile"
)

// threadRecorder follows the calls that make and end tasks: clone, exit and exec. A child process
// is handed to the client, with nothing of the recorder's in it.
type threadRecorder struct {
	*addressSpace
	log       *eventWriter
	sink      *sink
	client    *client
	scheduler *scheduler
	// exec is what the new program starts with, once the status is Execed.
	exec struct {
		thread inferior.HeldThread
		call   int
	}
}

// birth is what a fork, vfork or clone is to make, and has made.
type birth struct {
	flags uint64
	child ptrace.TID
	stop  *inferior.Stop // for when the call has been logged
}

func (b birth) has(flags uint64) bool { return b.flags&flags != 0 }

func (b birth) madeThread() bool {
	return b.child != 0 && (b.has(unix.CLONE_THREAD) || b.makesSharer())
}

func (r *threadRecorder) prepareClone(t *task, c *call) (err error) {
	var ids []uint64 // where the kernel may store the child's id or descriptor
	switch c.number {
	case unix.SYS_VFORK:
		c.birth.flags = unix.CLONE_VM | unix.CLONE_VFORK
	case unix.SYS_CLONE:
		c.birth.flags, ids = c.args[0], c.args[2:4]
	case unix.SYS_CLONE3:
		args := arch.Addr(c.args[0])
		c.birth.flags, ids = r.Word(args), []uint64{r.Word(args + 8), r.Word(args + 16), r.Word(args + 24)}
	}
	for _, addr := range ids {
		if addr != 0 && c.birth.has(unix.CLONE_PARENT_SETTID|unix.CLONE_CHILD_SETTID|unix.CLONE_CHILD_CLEARTID|unix.CLONE_PIDFD) {
			c.buffers = append(c.buffers, syscalls.Buffer{Range: arch.Span(arch.Addr(addr), 4)})
		}
	}
	switch b := c.birth; {
	case b.has(unix.CLONE_UNTRACED):
		return unrecordable("makes a child that cannot be traced")
	case b.has(unix.CLONE_THREAD) && (b.has(unix.CLONE_VFORK) || t.sharer != nil), b.makesSharer() && b.has(unix.CLONE_NEWPID):
		return unrecordable("shares its memory with a child that is neither a plain thread nor a plain process")
	case b.has(unix.CLONE_VM) && b.has(unix.CLONE_VFORK):
		c.reference, err = newReference(r.addressSpace)
	}
	return err
}

// born takes a task's fork, vfork or clone event.
func (r *threadRecorder) born(t *task, kind ptrace.EventKind) (err error) {
	b := &t.call.birth
	b.child, err = t.Tracer.WaitForChild(t.TID)
	if err != nil {
		return err
	}
	t.GiveOwnMask(b.child)
	if b.madeThread() {
		return t.TID.ContinueToSyscall(0)
	}
	r.history.Clones.LiveForked = true
	t.bequeathPolicy(b.child)
	r.sink.noteFork(b.child)
	if !b.has(unix.CLONE_VM) {
		r.Cache.Shelve()
	}
	r.sink.bequeathGroup(b.child, !b.has(unix.CLONE_VM))
	child := &cpu.Task{Tracer: r.tracer, TID: b.child, Exemption: t.Exemption}
	if !b.has(unix.CLONE_VM) {
		if err := r.cleanChild(child, t.rseq); err != nil && !errors.Is(err, unix.ESRCH) {
			r.client.notify(fmt.Sprintf("child %d keeps the recorder's unused memory: %v", b.child, err))
		}
	}
	if !r.launched {
		_ = b.child.SetOptions(ptrace.Options) // it is to outlive us; this fails only if it has been killed
	}
	process := &inferior.Handover{
		PID: b.child, Launched: r.launched, SharesMemory: b.has(unix.CLONE_VM),
		Threads: []inferior.HeldThread{{TID: b.child, Pending: child.Signals}},
	}
	if kind != ptrace.Vforked {
		b.stop = &inferior.Stop{Reason: inferior.Forked, Child: process}
		return t.TID.ContinueToSyscall(0)
	}
	b.stop = &inferior.Stop{Reason: inferior.VforkDone}
	t.phase = atVfork
	r.client.report(t, inferior.Stop{Reason: inferior.Vforked, Child: process})
	return nil
}

// cleanChild takes the recorder out of a child that has just been forked.
func (r *threadRecorder) cleanChild(child *cpu.Task, rseq ptrace.Rseq) error {
	regs, err := child.TID.Registers()
	if err != nil {
		return err
	}
	gate := r.Cache.SyscallAddr() // the child's own instruction may be int $0x80
	return errors.Join(registerRseq(child, rseq, gate), history.UnmapArena(child, gate, r.Cache.Range().Start), child.TID.SetRegisters(&regs))
}

// withThread adds a new thread to a record, and to the address space.
func (r *threadRecorder) withThread(record eventlog.Record, parent *task, tid ptrace.TID) (eventlog.Record, error) {
	regs, err := tid.Registers()
	if err != nil {
		return record, err
	}
	t := r.addTask(tid, regs)
	t.inheritPolicy(parent)
	if parent.call.birth.makesSharer() {
		r.addSharer(t, parent.call)
	}
	if r.scheduler.chaos != nil { // a lone task's slice is long enough for it to finish a short race unchallenged
		r.scheduler.endSlice()
	}
	t.resumed = !r.client.halted || r.client.settings.ThreadEvents
	if r.client.settings.ThreadEvents {
		r.client.report(t, inferior.Stop{Reason: inferior.ThreadCreated})
	}
	record = record.With(eventlog.NewThread, arch.Addr(tid), nil)
	record = r.log.withRegisters(record, tid, regs)
	return r.log.withXState(record, t)
}

// exit runs the current task's exit or exit_group. If a signal comes first, the task stays before the call.
func (r *threadRecorder) exit(t *task, c *call) error {
	if t.sharer != nil || c.Kind == syscalls.ExitsThread && len(r.tasks)-len(r.sharers) > 1 {
		return r.exitThread(t, c)
	}
	r.sink.writeLastDigest()
	how := fmt.Sprintf("exit with status %d", uint8(c.args[0]))
	r.foresee(tracefile.Exited, int(uint8(c.args[0])))
	if c.sandbox.killedBy != 0 {
		r.foresee(tracefile.Killed, int(c.sandbox.killedBy))
		how = fmt.Sprintf("be ended by %s, as its seccomp policy forbids %v", history.SignalName(c.sandbox.killedBy), c)
	}
	if r.client.announceEnd(t, how) {
		t.passed = true
		return nil
	}
	if entered, err := t.EnterSyscall(c.regs); !entered {
		return err
	}
	r.status = Dying
	return errors.Join(t.RestoreMask(), t.TID.Continue(0))
}

func (r *threadRecorder) exitThread(t *task, c *call) error {
	words, known, err := r.wordsWrittenAtExit(t)
	if err != nil || len(t.Signals) > 0 {
		return err
	}
	record := r.log.event(eventlog.Syscall, eventlog.AtExit)
	record.Header().Number, record.Header().Args = unix.SYS_EXIT, c.given
	// A leader that has exited cannot be detached from, and must not take the rest with it when we go.
	if err := t.TID.SetOptions(ptrace.Options); err != nil {
		return err
	}
	if started, err := t.StartSyscall(c.regs); err != nil || !started {
		return errors.Join(err, t.TID.SetOptions(recordedOptions))
	}
	if err := r.awaitExit(t); err != nil {
		return err
	}
	for _, addr := range words {
		record = r.log.withMemory(record, arch.Span(addr, 4))
	}
	r.removeTask(t)
	if err := r.log.commitSwitch(record.With(eventlog.ThreadExit, arch.Addr(t.TID), nil), r.firstStopped()); err != nil {
		return err
	}
	r.reportExit(t, int(uint8(c.args[0])))
	if !known {
		return unrecordable("ended a thread, and this kernel does not say what that writes (PR_GET_TID_ADDRESS)")
	}
	return nil
}

func (r *threadRecorder) reportExit(t *task, code int) {
	if r.client.settings.ThreadEvents {
		r.client.halt(inferior.Stop{Reason: inferior.ThreadExited, TID: t.TID, Code: code})
	}
	if t.resumed && !slices.ContainsFunc(r.tasks, func(other *task) bool { return other.resumed }) {
		r.client.processStops = append(r.client.processStops, inferior.Stop{Reason: inferior.NoneResumed, TID: t.TID})
	}
}

// awaitExit returns once the kernel has done all that a task's exit does to memory.
func (r *threadRecorder) awaitExit(t *task) error {
	if t.TID != r.pid {
		for { // a sharer that its seccomp filter kills stops on the way
			if event, err := r.tracer.WaitFor(t.TID); err != nil || event.Gone() {
				return err
			}
			_ = t.TID.Continue(0) // fails only if it has been killed
		}
	}
	for { // a leader's death is reported only with the last thread's
		if status, err := procfs.ReadStatus(t.TID); err != nil || status.Dead() {
			return err
		}
		time.Sleep(50 * time.Microsecond)
	}
}

// wordsWrittenAtExit returns the task's id word, and the robust futexes that it holds.
func (r *threadRecorder) wordsWrittenAtExit(t *task) (words []arch.Addr, known bool, err error) {
	answers := r.history.Clones.Arena.Scratch(24)
	at := uint64(answers.Start)
	requests := []codecache.Request{
		cpu.Request(unix.SYS_PRCTL, unix.PR_GET_TID_ADDRESS, at),
		cpu.Request(unix.SYS_GET_ROBUST_LIST, 0, at+8, at+16),
	}
	if _, err := t.Inject(r.Cache, requests); err != nil {
		return nil, false, err
	}
	words = append(r.robustFutexes(arch.Addr(r.Word(answers.Start+8))), arch.Addr(r.Word(answers.Start)))
	return words, requests[0].Result == 0, nil
}

// robustFutexes returns those on a task's list, whose head may be 0.
func (a *addressSpace) robustFutexes(head arch.Addr) (words []arch.Addr) {
	const maxRobust, priorityInheritance = 2048, 1 // ROBUST_LIST_LIMIT
	if head == 0 {
		return nil
	}
	link := func(at arch.Addr) arch.Addr { return arch.Addr(a.Word(at) &^ priorityInheritance) }
	offset := arch.Addr(a.Word(head + 8))
	if pending := link(head + 16); pending != 0 {
		words = append(words, pending+offset)
	}
	limit := len(words) + maxRobust
	for entry := link(head); entry != head && len(words) < limit; entry = link(entry) {
		words = append(words, entry+offset)
		if entry == 0 {
			break
		}
	}
	return words
}

// died takes a death that no task's own exit call explains: the process is ending or execing.
func (r *threadRecorder) died(event ptrace.Event) {
	if event.TID != r.pid {
		running := r.scheduler.running
		execing := running != nil && running.call != nil && running.call.Kind == syscalls.Execs
		if r.byID[event.TID] != nil && r.status == Recording && !execing {
			r.status = Dying
		}
		return
	}
	stop := inferior.Stop{Reason: inferior.Exited, TID: r.pid, Code: event.Code}
	if event.Kind == ptrace.Killed {
		stop = inferior.Stop{Reason: inferior.Killed, TID: r.pid, Signal: event.Signal}
	}
	r.status = Gone
	r.dropTasks()
	r.client.processStops = []inferior.Stop{stop}
}

// execed takes the exec event. The new program has nothing of ours in it, and no past.
func (r *threadRecorder) execed() error {
	former, err := r.pid.EventTID()
	leader := cpu.Task{Tracer: r.tracer, TID: r.pid}
	if t := r.byID[former]; t != nil {
		leader.Signals = t.Signals
		t.bequeathPolicy(r.pid)
		if t.call != nil {
			r.exec.call = int(t.call.number)
		}
	}
	if err := errors.Join(err, r.pid.ContinueToSyscall(0)); err != nil {
		return err
	}
	if _, err := leader.Wait(); err != nil {
		return err
	}
	path, _ := procfs.Executable(r.pid) // fails if it has been killed, or is closed to us
	r.status, r.scheduler.running = Execed, nil
	r.dropTasks()
	r.exec.thread = inferior.HeldThread{TID: r.pid, Pending: leader.Signals}
	r.client.halt(inferior.Stop{Reason: inferior.Execed, TID: r.pid, Path: path})
	return nil
}

// needsNoThread reports whether a vfork child seems to get on without its parent's other threads.
func needsNoThread(child ptrace.TID) bool {
	text, _ := procfs.ReadFile(fmt.Sprintf("/proc/%d/syscall", child)) // one that has gone is about to be heard of
	word, _, _ := strings.Cut(string(text), " ")
	number, err := strconv.Atoi(word)
	return err != nil || slices.Contains([]int{-1, unix.SYS_NANOSLEEP, unix.SYS_CLOCK_NANOSLEEP, unix.SYS_WAIT4, unix.SYS_EXECVE}, number)
}
