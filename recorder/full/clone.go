package full

import (
	"errors"
	"fmt"
	"math"
	"os"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder/full/internal/codecache"
	"github.com/backstep-dev/backstep/recorder/full/internal/cpu"
	"github.com/backstep-dev/backstep/recorder/full/internal/pages"
	"github.com/backstep-dev/backstep/recorder/full/internal/space"
)

// clone is a process that holds a copy of the program's memory. It has one thread, no
// descriptors and no terminal, and it dies with the stub.
type clone struct {
	cpu.Task
	// orphanID is its id as the program sees it, if the program has to reap it; else 0.
	orphanID uint64
	dead     bool
	// heard is its last event that came to the event loop, for a scout that awaits one.
	heard *ptrace.Event
}

// clones makes and ends the clones of one program.
type clones struct {
	tracer  *ptrace.Tracer
	cache   *codecache.Cache
	arenaFD int
	pid     ptrace.TID
	living  map[ptrace.TID]*clone
	zombies []uint64 // for the program to reap
	// texts is where the strings that calls need lie, in the target.
	texts arch.Range
}

const cloneName, rootDirectory = "backstep-past\x00", "/\x00"

func newClones(tracer *ptrace.Tracer, translations *codecache.Cache, arenaFD int, pid ptrace.TID) *clones {
	texts, _ := translations.Scratch.Alloc(arch.PageSize) // the first loan cannot fail
	copy(translations.Bytes(texts), cloneName+rootDirectory)
	return &clones{tracer: tracer, cache: translations, arenaFD: arenaFD, pid: pid, living: map[ptrace.TID]*clone{}, texts: texts}
}

// fork has task clone itself between other requests. The exit signal is none, or with
// CLONE_PARENT that of the task, so the program's own wait calls never see the child.
func (cs *clones) fork(task *cpu.Task, flags uint64, before, after []codecache.Request) (*clone, error) {
	requests := append(append(before, cpu.Request(unix.SYS_CLONE, flags)), after...)
	child, err := task.Inject(cs.cache, requests)
	if child == 0 {
		return nil, fmt.Errorf("fork a copy of the program: %w", errors.Join(err, cpu.Failure(requests[len(before)])))
	}
	c := &clone{Task: cpu.Task{Tracer: cs.tracer, TID: child}, orphanID: uint64(requests[len(before)].Result)}
	cs.living[child] = c
	if err = errors.Join(err, child.SetOptions(ptrace.Options|unix.PTRACE_O_EXITKILL),
		child.SetSignalMask((^ptrace.SignalSet(0)).Without(unix.SIGTRAP))); err != nil {
		cs.kill(c)
		return nil, err
	}
	return c, nil
}

// forkSibling copies a clone.
func (cs *clones) forkSibling(of *clone) (*clone, error) {
	of.Signals = nil
	c, err := cs.fork(&of.Task, unix.CLONE_PARENT, nil, nil)
	if err == nil && of.orphanID == 0 {
		c.orphanID = 0
	}
	return c, err
}

// forkLive copies the live process, less the mappings in absent.
func (cs *clones) forkLive(task *cpu.Task, mappings *space.Space, absent []arch.Range) (*clone, error) {
	before, after := cs.reaping(), []codecache.Request(nil)
	for _, m := range mappings.All() {
		for flag, advice := range forkAdvice {
			if m.Has(flag) {
				before = append(before, cpu.Request(unix.SYS_MADVISE, uint64(m.Start), m.Len(), advice.off))
				after = append(after, cpu.Request(unix.SYS_MADVISE, uint64(m.Start), m.Len(), advice.on))
			}
		}
	}
	c, err := cs.forkAway(task, before, after)
	if err == nil {
		err = cs.isolate(c, absent)
	}
	if err == nil {
		return c, nil
	}
	cs.kill(c)
	if _, own := task.TID.Registers(); own == nil && errors.Is(err, unix.ESRCH) {
		return nil, errCopyKilled
	}
	return nil, err
}

// errCopyKilled is not ESRCH, which would mean that the program has been.
var errCopyKilled = errors.New("a copy of the program was killed, perhaps for lack of memory")

var forkAdvice = map[space.Flags]struct{ on, off uint64 }{
	space.DontFork:   {unix.MADV_DONTFORK, unix.MADV_DOFORK},
	space.WipeOnFork: {unix.MADV_WIPEONFORK, unix.MADV_KEEPONFORK},
}

// forkAway makes a clone that is not the program's child: the stub's, or else an orphan.
// Orphans come back to a process that adopts them, and then it has to reap them for us.
func (cs *clones) forkAway(task *cpu.Task, before, after []codecache.Request) (*clone, error) {
	if cs.parent(cs.pid) == os.Getpid() {
		c, err := cs.fork(task, unix.CLONE_PARENT, before, after)
		if err == nil {
			c.orphanID = 0
		}
		return c, err
	}
	if adopts, err := cs.adoptsOrphans(task); err != nil || adopts {
		if err != nil {
			return nil, err
		}
		return cs.fork(task, 0, before, after)
	}
	middle, err := cs.fork(task, unix.CLONE_VM|unix.CLONE_FILES|unix.CLONE_FS, nil, nil)
	if err != nil {
		return nil, err
	}
	c, err := cs.fork(&middle.Task, 0, before, after)
	if err == nil {
		c.orphanID = 0
	}
	cs.kill(middle)
	cs.await(middle)
	_, reapErr := task.Inject(cs.cache, cs.reaping())
	return c, errors.Join(err, reapErr)
}

func (cs *clones) parent(pid ptrace.TID) int {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid)) // a process that is gone has no parent
	return int(pages.Number(string(status), "PPid:"))
}

func (cs *clones) adoptsOrphans(task *cpu.Task) (bool, error) {
	answer := cs.answer(4)
	requests := []codecache.Request{
		cpu.Request(unix.SYS_GETPID),
		cpu.Request(unix.SYS_PRCTL, unix.PR_GET_CHILD_SUBREAPER, uint64(answer.Start)),
	}
	_, err := task.Inject(cs.cache, requests)
	return requests[0].Result == 1 || cs.cache.Bytes(answer)[0] != 0, err
}

// reaping returns the requests by which the program reaps the clones that have died as its children.
func (cs *clones) reaping() []codecache.Request {
	var requests []codecache.Request
	for _, id := range cs.zombies {
		requests = append(requests, cpu.Request(unix.SYS_WAIT4, id, 0, unix.WNOHANG|unix.WCLONE))
	}
	cs.zombies = nil
	return requests
}

// isolate makes a clone let go of all that it shares with the world outside.
func (cs *clones) isolate(c *clone, absent []arch.Range) error {
	requests := []codecache.Request{
		cpu.Request(unix.SYS_CLOSE_RANGE, 0, math.MaxUint32),
		cpu.Request(unix.SYS_SETSID),
		cpu.Request(unix.SYS_PRCTL, unix.PR_SET_NAME, uint64(cs.texts.Start)),
		cpu.Request(unix.SYS_PRCTL, unix.PR_SET_DUMPABLE, 1),
		cpu.Request(unix.SYS_CHDIR, uint64(cs.texts.Start)+uint64(len(cloneName))),
	}
	for _, r := range absent {
		requests = append(requests, cpu.Request(unix.SYS_MUNMAP, uint64(r.Start), r.Len()))
	}
	if _, err := c.Inject(cs.cache, requests); err != nil {
		return err
	}
	// When memory runs out, the kernel is to take history before it takes the program.
	_ = os.WriteFile(fmt.Sprintf("/proc/%d/oom_score_adj", c.TID), []byte("1000"), 0)
	if requests[0].Result == 0 {
		return nil
	}
	return cs.closeEach(c)
}

// closeEach stands in for close_range, which came with Linux 5.9.
func (cs *clones) closeEach(c *clone) error {
	entries, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", c.TID))
	var requests []codecache.Request
	for _, entry := range entries {
		if fd, err := strconv.ParseUint(entry.Name(), 10, 32); err == nil {
			requests = append(requests, cpu.Request(unix.SYS_CLOSE, fd))
		}
	}
	_, injectErr := c.Inject(cs.cache, requests)
	return errors.Join(err, injectErr)
}

// kill ends a clone. Its death arrives later, for hear.
func (cs *clones) kill(c *clone) {
	if c != nil && !c.dead {
		c.dead = true
		_ = unix.Kill(int(c.TID), unix.SIGKILL) // it is traced, so its id is still its own
	}
}

// hear takes an event of a clone.
func (cs *clones) hear(event ptrace.Event) {
	c := cs.living[event.TID]
	if c == nil {
		return
	}
	if c.heard = &event; event.Gone() {
		c.dead = true
		delete(cs.living, event.TID)
		if c.orphanID != 0 {
			cs.zombies = append(cs.zombies, c.orphanID)
		}
	}
}

func (cs *clones) await(c *clone) {
	for cs.living[c.TID] != nil {
		event, err := cs.tracer.WaitFor(c.TID)
		if err != nil {
			event = ptrace.Event{TID: c.TID, Kind: ptrace.Killed}
		}
		cs.hear(event)
	}
}

// sweep buries those that have died, for a caller that will not return to the event loop for long.
func (cs *clones) sweep() {
	for tid, c := range cs.living {
		if !c.dead {
			continue
		}
		if event, err := cs.tracer.PollFor(tid); err == nil {
			cs.hear(event)
		}
	}
}

// killAll ends every clone, and waits for them.
func (cs *clones) killAll() {
	for _, c := range cs.living {
		cs.kill(c)
	}
	for _, c := range cs.living {
		cs.await(c)
	}
}

// answer returns zeroed memory in the target, for a request's small input or output.
func (cs *clones) answer(size uint64) arch.Range {
	r := arch.Span(cs.texts.End-arch.Addr(size), size)
	clear(cs.cache.Bytes(r))
	return r
}
