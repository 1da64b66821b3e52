package full

import (
	"errors"
	"fmt"
	"slices"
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
)

// birth is what a fork, vfork or clone is to make, and has made.
type birth struct {
	flags uint64
	child ptrace.TID
	stop  *inferior.Stop // for when the call has been logged
}

func (b birth) has(flags uint64) bool { return b.flags&flags != 0 }

func (l *live) prepareClone(c *call) (err error) {
	var ids []uint64 // where the kernel may store the child's id or descriptor
	switch c.number {
	case unix.SYS_VFORK:
		c.birth.flags = unix.CLONE_VM | unix.CLONE_VFORK
	case unix.SYS_CLONE:
		c.birth.flags, ids = c.args[0], c.args[2:4]
	case unix.SYS_CLONE3:
		args := arch.Addr(c.args[0])
		c.birth.flags, ids = l.Word(args), []uint64{l.Word(args + 8), l.Word(args + 16), l.Word(args + 24)}
	}
	for _, addr := range ids {
		if addr != 0 && c.birth.has(unix.CLONE_PARENT_SETTID|unix.CLONE_CHILD_SETTID|unix.CLONE_PIDFD) {
			c.buffers = append(c.buffers, syscalls.Buffer{Range: arch.Span(arch.Addr(addr), 4)})
		}
	}
	switch b := c.birth; {
	case b.has(unix.CLONE_UNTRACED):
		return unrecordable("makes a child that cannot be traced")
	case b.has(unix.CLONE_VM) && b.has(unix.CLONE_THREAD) == b.has(unix.CLONE_VFORK):
		return unrecordable("shares its memory with a child that is not a thread")
	case b.has(unix.CLONE_VM) && b.has(unix.CLONE_VFORK):
		c.reference, err = l.newReference()
	}
	return err
}

// born takes a thread's fork, vfork or clone event. A child process is left to run natively.
func (l *live) born(t *liveThread, kind ptrace.EventKind) (err error) {
	b := &t.call.birth
	if b.child, err = t.Birth(); err != nil {
		return err
	}
	if b.has(unix.CLONE_THREAD) {
		return t.TID.ContinueToSyscall(0)
	}
	child := liveThread{Task: cpu.Task{Tracer: l.tracer, TID: b.child}}
	if !b.has(unix.CLONE_VM) {
		child.rseq = t.rseq
		if err := l.cleanChild(&child); err != nil && !errors.Is(err, unix.ESRCH) {
			l.config.Notify(fmt.Sprintf("child %d keeps the recorder's unused memory: %v", b.child, err))
		}
	}
	if !l.launched {
		_ = b.child.SetOptions(ptrace.Options) // it is to outlive us; this fails only if it has been killed
	}
	stop := inferior.Stop{Reason: inferior.Forked, Child: &inferior.Handover{
		PID: b.child, Launched: l.launched, SharesMemory: b.has(unix.CLONE_VM),
		Threads: []inferior.HeldThread{{TID: b.child, Pending: child.Signals}},
	}}
	if kind != ptrace.Vforked {
		b.stop = &stop
		return t.TID.ContinueToSyscall(0)
	}
	stop.Reason, b.stop = inferior.Vforked, &inferior.Stop{Reason: inferior.VforkDone}
	t.phase = atVfork
	l.report(t, stop)
	return nil
}

// freeChildren lets those of a thread's children go that the client will now never hear of.
func (t *liveThread) freeChildren() {
	stops := slices.Clone(t.stops)
	if t.call != nil && t.call.birth.stop != nil {
		stops = append(stops, *t.call.birth.stop)
	}
	for _, stop := range stops {
		if child := stop.Child; child != nil { // these fail only if it has been killed
			for _, info := range child.Threads[0].Pending {
				_ = child.PID.Requeue(child.PID, &info)
			}
			_ = child.PID.Detach(0)
		}
	}
}

func (l *live) cleanChild(child *liveThread) error {
	regs, err := child.TID.Registers()
	if err != nil {
		return err
	}
	gate := regs.PC() - ptrace.SyscallLen
	return errors.Join(history.UnmapArena(&child.Task, gate, l.Cache.Range().Start), child.registerRseq(gate), child.TID.SetRegisters(&regs))
}

// withChild adds a new thread to a record, and to the process.
func (l *live) withChild(record eventlog.Record, c *call) (eventlog.Record, error) {
	tid := c.birth.child
	if tid == 0 || !c.birth.has(unix.CLONE_THREAD) {
		return record, nil
	}
	regs, err := tid.Registers()
	if err != nil {
		return record, err
	}
	t := l.addTask(tid, regs)
	if l.chaos != nil { // a lone thread's slice is long enough for it to finish a short race unchallenged
		l.sliceEnd = 0
	}
	if t.resumed = !l.halted || l.settings.ThreadEvents; l.settings.ThreadEvents {
		l.report(t, inferior.Stop{Reason: inferior.ThreadCreated})
	}
	return l.withXState(l.withRegisters(record.With(eventlog.NewThread, arch.Addr(tid), nil), tid, regs), tid)
}

// exit runs the current thread's exit or exit_group.
func (l *live) exit(t *liveThread, c *call) error {
	if c.Kind == syscalls.ExitsProcess || len(l.order) == 1 {
		if l.announceEnd(t, fmt.Sprintf("exit with status %d", uint8(c.args[0]))) {
			t.passed = true
			return nil
		}
		started, err := t.StartSyscall(c.regs)
		if started {
			l.end = dying
		}
		return err
	}
	l.saving.nameThreads(t.TID)
	words, known, err := l.wordsWrittenAtExit(t)
	if err != nil || len(t.Signals) > 0 {
		return err
	}
	record := l.event(eventlog.Syscall, eventlog.AtExit)
	record.Header().Number = unix.SYS_EXIT
	// A leader that has exited cannot be detached from, and must not take the rest with it when we go.
	if err := t.TID.SetOptions(ptrace.Options); err != nil {
		return err
	}
	if started, err := t.StartSyscall(c.regs); err != nil || !started {
		return errors.Join(err, t.TID.SetOptions(recordedOptions))
	}
	if err := l.awaitExit(t); err != nil {
		return err
	}
	for _, addr := range words {
		record = l.withMemory(record, arch.Span(addr, 4))
	}
	return l.forgetThread(t, record, known, int(uint8(c.args[0])))
}

func (l *live) forgetThread(t *liveThread, record eventlog.Record, wordsKnown bool, code int) error {
	delete(l.tasks, t.TID)
	l.order = slices.DeleteFunc(l.order, func(other *liveThread) bool { return other == t })
	l.RemoveThread(t.TID)
	next := l.order[max(0, slices.IndexFunc(l.order, func(t *liveThread) bool { return t.phase == parked }))]
	record, err := l.withSwitch(record.With(eventlog.ThreadExit, arch.Addr(t.TID), nil), next)
	if err := errors.Join(err, l.commit(record)); err != nil {
		return err
	}
	if l.settings.ThreadEvents {
		l.processStops, l.halted = append(l.processStops, inferior.Stop{Reason: inferior.ThreadExited, TID: t.TID, Code: code}), true
	}
	if !slices.ContainsFunc(l.order, func(t *liveThread) bool { return t.resumed }) {
		l.processStops = append(l.processStops, inferior.Stop{Reason: inferior.NoneResumed, TID: t.TID})
	}
	if !wordsKnown {
		return unrecordable("ended a thread, and this kernel does not say what that writes (PR_GET_TID_ADDRESS)")
	}
	return nil
}

// awaitExit returns once the kernel has done all that a thread's exit does to memory.
func (l *live) awaitExit(t *liveThread) error {
	if t.TID != l.pid {
		_, err := l.tracer.WaitFor(t.TID)
		return err
	}
	for { // a leader's death is reported only with the last thread's
		if status, err := procfs.ReadStatus(t.TID); err != nil || status.Dead() {
			return err
		}
		time.Sleep(50 * time.Microsecond)
	}
}

// wordsWrittenAtExit returns the thread's id word, and the robust futexes that it holds.
func (l *live) wordsWrittenAtExit(t *liveThread) (words []arch.Addr, known bool, err error) {
	const maxRobust, priorityInheritance = 2048, 1
	answers := l.history.Clones.Arena.Scratch(24)
	at := uint64(answers.Start)
	requests := []codecache.Request{
		cpu.Request(unix.SYS_PRCTL, unix.PR_GET_TID_ADDRESS, at),
		cpu.Request(unix.SYS_GET_ROBUST_LIST, 0, at+8, at+16),
	}
	if _, err := t.Inject(l.Cache, requests); err != nil {
		return nil, false, err
	}
	words = []arch.Addr{arch.Addr(l.Word(answers.Start))}
	if head := arch.Addr(l.Word(answers.Start + 8)); head != 0 {
		link := func(at arch.Addr) arch.Addr { return arch.Addr(l.Word(at) &^ priorityInheritance) }
		offset := arch.Addr(l.Word(head + 8))
		if pending := link(head + 16); pending != 0 {
			words = append(words, pending+offset)
		}
		for entry := link(head); entry != head && entry != 0 && len(words) < maxRobust; entry = link(entry) {
			words = append(words, entry+offset)
		}
	}
	return words, requests[0].Result == 0, nil
}

// finishExec takes the exec event. The new program has nothing of ours in it, and no past.
func (l *live) finishExec() error {
	former, err := l.pid.EventTID()
	task := cpu.Task{Tracer: l.tracer, TID: l.pid}
	if t := l.tasks[former]; t != nil {
		task.Signals = t.Signals
		if t.call != nil {
			l.execCall = int(t.call.number)
		}
	}
	if err = errors.Join(err, l.pid.ContinueToSyscall(0)); err == nil {
		_, err = task.Wait()
	}
	if err != nil {
		return err
	}
	path, err := procfs.Executable(l.pid)
	l.end, l.halted, l.order, l.holder = replaced, true, nil, nil
	l.execed = inferior.HeldThread{TID: l.pid, Pending: task.Signals}
	l.processStops = append(l.processStops, inferior.Stop{Reason: inferior.Execed, TID: l.pid, Path: path})
	return err
}
