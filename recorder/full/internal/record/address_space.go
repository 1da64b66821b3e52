//go:build amd64

package record

import (
	"slices"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/linux/clock"
	"github.com/backstep-dev/backstep/linux/syscalls"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder/full/internal/codecache"
	"github.com/backstep-dev/backstep/recorder/full/internal/cpu"
	"github.com/backstep-dev/backstep/recorder/full/internal/history"
	"github.com/backstep-dev/backstep/recorder/full/internal/space"
)

// addressSpace is the state of one program, from its exec or from where recording began.
type addressSpace struct {
	history.Machine
	tracer      *ptrace.Tracer
	pid         ptrace.TID
	launched    bool
	status      Status
	tasks       taskList
	index       taskIndex
	sharers     []*task // among the tasks
	overstaying []*call
	byID        map[ptrace.TID]*task

	history *history.History // nil until the recorder is installed, and after it has gone
	// historyParted says that the history is no longer ours to close.
	historyParted bool
	// keepsEarlier says that the history is to outlive an exec, and beforeExec is the state at the last try.
	keepsEarlier bool
	beforeExec   markedDigest
	vdso         codecache.VDSO
	program      *programInfo
	foreseen     foreseen
	objects      objectTable
	mapped       mappedFiles
	runs         uint64 // how often instructions have been set running
	began        look   // the history, or its part since the last gap
	externalState
	member membership
	// expectsWrites says that another process may write to the private memory.
	expectsWrites bool

	epoch       clock.Pair
	nameFiles   map[int32]bool // descriptors that may be of a thread's comm file
	keyed       keyedMemory
	guards      guardPages
	reads       readTracker
	slotTargets []arch.Range // where the buffers of recent calls lay, the latest first

	attributes
}

// holdsBackOutput reports whether a call that may block must write elsewhere than to the program's buffers.
func (a *addressSpace) holdsBackOutput() bool { return len(a.tasks) > 1 || a.reads.datagrams }

// current returns the task whose registers are the Guest's.
func (a *addressSpace) current() *task { return a.byID[a.Current] }

func (a *addressSpace) owns(tid ptrace.TID) bool {
	return a.status != Gone && (tid == a.pid || a.byID[tid] != nil)
}

func (a *addressSpace) addTask(tid ptrace.TID, regs arch.Registers) *task {
	t := &task{Task: cpu.Task{Tracer: a.tracer, TID: tid, JobControl: a.tracer.JobControl}}
	a.byID[tid] = t
	a.tasks = append(a.tasks, t)
	a.index.add(t)
	a.AddThread(tid)
	a.SetThreadRegisters(tid, withoutKernelState(regs))
	return t
}

func (a *addressSpace) removeTask(t *task) {
	delete(a.byID, t.TID)
	a.tasks = slices.DeleteFunc(a.tasks, func(other *task) bool { return other == t })
	a.index.remove(t)
	a.sharers = slices.DeleteFunc(a.sharers, func(other *task) bool { return other == t })
	a.RemoveThread(t.TID)
}

// dropTasks is for when all but the sharers have ended.
func (a *addressSpace) dropTasks() {
	for _, t := range a.tasks {
		if t.sharer == nil {
			a.index.remove(t)
		}
	}
	a.tasks = slices.Clone(a.sharers)
}

// firstStopped returns the oldest task that is stopped, or else the oldest.
func (a *addressSpace) firstStopped() *task {
	for t := range a.index.with(isStopped) {
		return t
	}
	return a.tasks[0]
}

// withoutKernelState clears what the kernel keeps in a thread's registers for itself.
func withoutKernelState(regs arch.Registers) arch.Registers {
	regs.OrigRax = arch.NoSyscall
	regs.Eflags &^= arch.ResumeFlag
	return regs
}

// makeCurrent gives the Machine to t. It logs nothing.
func (a *addressSpace) makeCurrent(t *task) error {
	if last := a.current(); last != nil {
		last.vectors.forget()
	}
	_, err := a.MakeCurrent(t.TID, nil)
	a.Task = &t.Task
	if a.history != nil { // a sharer's fork would be the program's child
		a.history.Clones.Barred = a.movesChildren || t.sharer != nil
	}
	return err
}

// dropCall forgets a task's call, which has ended or will begin again, and frees what that had of the address space.
func (a *addressSpace) dropCall(t *task) {
	c := t.call
	if c == nil {
		return
	}
	t.call = nil
	a.forgetOverstay(c)
	if c.scratch != nil {
		a.Cache.Scratch.Free(c.scratch.area)
	}
	a.Cache.Scratch.Free(c.room)
	a.Cache.Scratch.Free(c.sandbox.withKey)
	c.reference.discard()
	if slices.ContainsFunc(c.buffers, func(b syscalls.Buffer) bool { return b.Fill == syscalls.Shared }) {
		a.updateChecks()
	}
}

// updateChecks has translated code exit on access to externally writable memory, and to words
// that the kernel may write at any time.
func (a *addressSpace) updateChecks() {
	a.Checked, a.knowsLogged = a.Checked[:0], false
	for m := range a.Space.External() {
		a.Checked = append(a.Checked, m.Range)
		if !a.member.inTurns || !a.objects.of(m.Inode).inTurns {
			a.CheckLevel = max(a.CheckLevel, codecache.CheckData)
		}
	}
	for _, t := range a.tasks {
		if t.call == nil || t.call.exclusive || len(a.tasks) == 1 {
			continue
		}
		for _, b := range t.call.buffers {
			a.checkIfShared(b)
		}
	}
}

func (a *addressSpace) checkIfShared(b syscalls.Buffer) {
	if b.Fill == syscalls.Shared {
		a.Checked = append(a.Checked, b.Range)
		a.CheckLevel = codecache.CheckAll
	}
}

// writable reports whether the program can write to all of r.
func (a *addressSpace) writable(r arch.Range) bool {
	return a.Space.MappedPrefix(r) == r && !a.Space.Any(r, func(m space.Mapping) bool { return !m.Writable() })
}

// keepFiles notes that the history needs the mappings' files up to the present.
func (a *addressSpace) keepFiles(mappings ...space.Mapping) {
	for _, m := range mappings {
		if file := a.history.Files.Get(m.File); file != nil {
			file.LastUse = a.Guest.Tick + 1
		}
	}
}
