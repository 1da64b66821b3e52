//go:build amd64

package history

import (
	"errors"
	"fmt"
	"math"
	"os"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder/full/internal/codecache"
	"github.com/backstep-dev/backstep/recorder/full/internal/cpu"
	"github.com/backstep-dev/backstep/recorder/full/internal/pages"
	"github.com/backstep-dev/backstep/recorder/full/internal/space"
)

// ErrCloneKilled is not ESRCH, which would mean that the program has been.
var ErrCloneKilled = errors.New("a copy of the program was killed, perhaps for lack of memory")

// BlockSignals leaves a clone only the signal that the stub's traps need.
func (c *Clone) BlockSignals() error {
	return c.TID.SetSignalMask((^ptrace.SignalSet(0)).Without(unix.SIGTRAP))
}

// fork has task clone itself between other requests. The exit signal is none, or with
// CLONE_PARENT that of the task, so the program's own wait calls never see the child.
// With reaped, the program will have to reap it.
func (cs *Clones) fork(task *cpu.Task, cache *codecache.Cache, flags uint64, reaped bool, before, after []codecache.Request) (*Clone, error) {
	requests := slices.Concat(before, []codecache.Request{cpu.Request(unix.SYS_CLONE, flags)}, after)
	child, err := task.Inject(cache, requests)
	if child == 0 {
		return nil, fmt.Errorf("fork a copy of the program: %w", errors.Join(err, cpu.Failure(requests[len(before)])))
	}
	c := cs.Adopt(child)
	c.Exemption = task.Exemption
	if reaped {
		c.orphanID = uint64(requests[len(before)].Result)
	}
	if err := errors.Join(err, child.SetOptions(cpu.Options), c.BlockSignals()); err != nil {
		c.Kill()
		return nil, err
	}
	return c, nil
}

// ForkSibling copies a clone, which has that cache mapped.
func (cs *Clones) ForkSibling(of *Clone, cache *codecache.Cache) (*Clone, error) {
	of.Signals = nil
	return cs.fork(&of.Task, cache, unix.CLONE_PARENT, of.orphanID != 0, nil, nil)
}

// ForkLive copies the live process, less the mappings in absent. program is for Disguise. Task must be stopped.
func (cs *Clones) ForkLive(task *cpu.Task, mappings *space.Space, absent []arch.Range, program *Executable) (*Clone, error) {
	if cs.Barred {
		return nil, errors.New("a fork would be seen by the program")
	}
	before, after := cs.Reaping(), []codecache.Request(nil)
	for _, m := range mappings.All() {
		for flag, advice := range forkAdvice {
			if m.Has(flag) && m.Flags&leftOut != leftOut {
				before = append(before, cpu.Request(unix.SYS_MADVISE, uint64(m.Start), m.Len(), advice.off))
				after = append(after, cpu.Request(unix.SYS_MADVISE, uint64(m.Start), m.Len(), advice.on))
			}
		}
	}
	cs.LiveForked = true
	c, err := cs.forkAway(task, before, after)
	if err == nil {
		err = cs.Isolate(c, absent)
	}
	if err == nil {
		err = cs.Disguise(c, program)
	}
	if err == nil {
		return c, nil
	}
	c.Kill()
	if _, own := task.TID.Registers(); own == nil && errors.Is(err, unix.ESRCH) {
		return nil, ErrCloneKilled
	}
	return nil, err
}

// leftOut marks memory that neither the program's forks nor ours have.
const leftOut = space.DontFork | space.Unforked

// forkAdvice changes, for the time of our fork, what the program has asked of its own forks.
var forkAdvice = map[space.Flags]struct{ on, off uint64 }{
	space.DontFork:   {unix.MADV_DONTFORK, unix.MADV_DOFORK},
	space.WipeOnFork: {unix.MADV_WIPEONFORK, unix.MADV_KEEPONFORK},
	space.Unforked:   {unix.MADV_DOFORK, unix.MADV_DONTFORK},
}

// forkAway makes a clone that is not the program's child: the stub's, or else an orphan.
// Orphans come back to a process that adopts them, and then it has to reap them for us.
func (cs *Clones) forkAway(task *cpu.Task, before, after []codecache.Request) (*Clone, error) {
	status, _ := procfs.ReadFile(fmt.Sprintf("/proc/%d/status", cs.PID)) // a process that is gone has no parent
	if int(pages.Number(string(status), "PPid:")) == os.Getpid() {
		return cs.fork(task, cs.Arena.Cache, unix.CLONE_PARENT, false, before, after)
	}
	adopts, err := cs.adoptsOrphans(task)
	if err != nil {
		return nil, err
	}
	if adopts {
		return cs.fork(task, cs.Arena.Cache, 0, true, before, after)
	}
	middle, err := cs.fork(task, cs.Arena.Cache, unix.CLONE_VM|unix.CLONE_FILES|unix.CLONE_FS, true, nil, nil)
	if err != nil {
		return nil, err
	}
	c, err := cs.fork(&middle.Task, cs.Arena.Cache, 0, false, before, after)
	middle.Kill()
	cs.await(middle)
	_, reapErr := task.Inject(cs.Arena.Cache, cs.Reaping())
	return c, errors.Join(err, reapErr)
}

// adoptsOrphans reports whether the program is the init of its namespace, or a subreaper.
func (cs *Clones) adoptsOrphans(task *cpu.Task) (bool, error) {
	answer := cs.Arena.Scratch(4)
	requests := []codecache.Request{
		cpu.Request(unix.SYS_GETPID),
		cpu.Request(unix.SYS_PRCTL, unix.PR_GET_CHILD_SUBREAPER, uint64(answer.Start)),
	}
	_, err := task.Inject(cs.Arena.Cache, requests)
	return requests[0].Result == 1 || cs.Arena.Cache.Bytes(answer)[0] != 0, err
}

// Reaping returns the requests by which the program reaps the clones that have died as its children.
func (cs *Clones) Reaping() []codecache.Request {
	var requests []codecache.Request
	for _, id := range cs.zombies {
		requests = append(requests, cpu.Request(unix.SYS_WAIT4, id, 0, unix.WNOHANG|unix.WCLONE))
	}
	cs.zombies = nil
	return requests
}

const cloneName = "backstep-past"

// Isolate makes a clone let go of all that it shares with the world outside, and of the mappings in absent.
func (cs *Clones) Isolate(c *Clone, absent []arch.Range) error {
	const name, root = cloneName + "\x00", "/\x00"
	texts := cs.Arena.Scratch(uint64(len(name + root)))
	copy(cs.Arena.Cache.Bytes(texts), name+root)
	requests := []codecache.Request{
		cpu.Request(unix.SYS_CLOSE_RANGE, 0, math.MaxUint32),
		cpu.Request(unix.SYS_SETSID),
		cpu.Request(unix.SYS_PRCTL, unix.PR_SET_NAME, uint64(texts.Start)),
		cpu.Request(unix.SYS_PRCTL, unix.PR_SET_DUMPABLE, 1),
		cpu.Request(unix.SYS_CHDIR, uint64(texts.Start)+uint64(len(name))),
	}
	for _, r := range absent {
		requests = append(requests, cpu.Request(unix.SYS_MUNMAP, uint64(r.Start), r.Len()))
	}
	if _, err := c.Inject(cs.Arena.Cache, requests); err != nil {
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
func (cs *Clones) closeEach(c *Clone) error {
	entries, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", c.TID))
	var requests []codecache.Request
	for _, entry := range entries {
		if fd, err := strconv.ParseUint(entry.Name(), 10, 32); err == nil {
			requests = append(requests, cpu.Request(unix.SYS_CLOSE, fd))
		}
	}
	_, injectErr := c.Inject(cs.Arena.Cache, requests)
	return errors.Join(err, injectErr)
}
