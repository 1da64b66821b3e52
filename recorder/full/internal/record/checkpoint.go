//go:build amd64

package record

import (
	"errors"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/arch/amd64"
	"github.com/backstep-dev/backstep/linux/clock"
	"github.com/backstep-dev/backstep/recorder/full/internal/eventlog"
	"github.com/backstep-dev/backstep/recorder/full/internal/history"
	"github.com/backstep-dev/backstep/recorder/full/internal/pages"
	"github.com/backstep-dev/backstep/recorder/full/internal/space"
)

const (
	// A clone does without a mapping of a kept file up to this size, and replay fills it in.
	cheapToRefill = 4 << 20
	// A small process starts its history with an image, and a large one with a fork.
	maxImageBytes = 16 << 20
	maxImageSpan  = 8 << 30
	// Up to this much memory, replay compares all of it, and the program need not wait while its written pages are listed.
	quickToCompare = 32 << 20
)

// checkpointer takes checkpoints: the first, which begins a history, and those that follow.
// The current task must be stopped.
type checkpointer struct {
	*addressSpace
	log        *eventWriter
	sink       *sink
	files      *fileTracker
	mappings   *mappingTracker
	budget     *budget
	following  *following
	clock      *Clock
	notify     func(string)
	dropReplay func()
}

// beginHistory starts a part at the present position. It drops what there is, unless that ends in a gap.
func (k *checkpointer) beginHistory(afterGap bool) error {
	k.dropReplay()
	k.Guest.Tick++
	complete, err := k.mappings.load()
	if err != nil {
		return err
	}
	k.mappings.complete = complete
	k.readSurroundings()
	k.keepFiles(k.Space.All()...)
	if !afterGap {
		k.history.Clear(k.Guest.Tick)
	}
	k.clock.sample()
	k.Cursor, k.TSC = k.history.Log.End(), clock.ReadTSC()
	k.clock.stoppedAt = k.TSC
	usage, span := measure(k.Current), uint64(0)
	for _, m := range k.Space.All() {
		span += m.Len()
	}
	small := usage.Anonymous <= min(maxImageBytes, k.history.Bound/history.GrowthDivisor) && span <= maxImageSpan
	c, err := k.capture(usage.Usage, complete && small)
	if err != nil {
		return err
	}
	k.history.Checkpoints.Add(c)
	k.began = k.now()
	err = k.sink.begin(c, k.clock.scale[0])
	interval := history.Instant // much of a program's start is translation, which replay does not repeat
	if k.isForFile() {
		interval = savedInterval
	}
	k.budget.renew(k.addressSpace, interval, usage.available)
	k.clock.sample()
	return err
}

// checkFiles begins the history anew if a mapped file has changed under it.
func (k *checkpointer) checkFiles(scope fileScope) error {
	return k.restartOnBreak(k.files.changes.check(scope))
}

func (k *checkpointer) isForFile() bool { return k.sink.begun() || k.sink.keeper.ring != nil }

func (k *checkpointer) due() bool { return k.budget.checkpointDue(k.addressSpace) }

// take adds a checkpoint at the present position, and trims the history.
func (k *checkpointer) take() error {
	if err := k.checkFiles(allFiles); err != nil {
		return err
	}
	h, began := k.history, time.Now()
	if len(k.overstaying) > 0 {
		k.runs++ // a fork hides which pages a sleeper that wakes meanwhile has written
	}
	k.dropReplay()
	h.Checkpoints.DropDead()
	h.Checkpoints.DropIf(func(c *history.Checkpoint) bool { return c.Temporary && !c.Followed })
	summarizing := k.sink.summarize()
	usage, copied := k.budget.measured(k.Current), uint64(0)
	if last := h.Checkpoints.LastOriginal(); last != nil && !last.Image {
		// The last checkpoint alone has the pages that the program no longer shares with it.
		shared := usage.Anonymous - min(usage.Anonymous, usage.Private)
		copied = last.Anonymous - min(last.Anonymous, shared)
		last.Cost += copied
	}
	// There may be no processes to be had just now. If the history can do without, replay has further to go.
	switch c, err := k.capture(usage.Usage, false); {
	case err == nil:
		h.Checkpoints.Add(c)
	case errors.Is(err, unix.ESRCH) || len(h.Checkpoints) == 0 || h.Size() > k.budget.room:
		return err
	}
	cost := time.Since(began) + summarizing + time.Duration(copied/amd64.PageSize)*history.PageCopyTime
	k.budget.renew(k.addressSpace, k.budget.intervalAfter(cost, k.isForFile()), usage.available)
	k.clock.sample()
	if k.sink.begun() {
		h.Log.Reuses, k.budget.trimAfter = k.budget.pool.share(k.budget.room) > history.GrowthDivisor*eventlog.MaxSpare, savedShare*cost
		h.Trim(0)
	}
	h.Trim(history.Kept(k.budget.room))
	if !k.isForFile() {
		k.following.renew(h.Checkpoints.LastOriginal(), cost)
	}
	return nil
}

// capture makes a checkpoint of the process: an image, or else a fork.
func (k *checkpointer) capture(usage pages.Usage, image bool) (*history.Checkpoint, error) {
	if err := k.log.logExternalWrites(); err != nil {
		return nil, err
	}
	if k.history.Clones.Barred && !k.mappings.complete {
		return nil, unrecordable("has changed the namespace of its children, and maps a file that cannot be opened")
	}
	image = image || k.history.Clones.Barred
	k.keepFiles(k.Space.All()...)
	c := &history.Checkpoint{State: k.Snapshot(), Mappings: k.Space.Clone(), Image: image, Anonymous: usage.Anonymous}
	c.TSC, c.Unsettled = clock.ReadTSC(), k.unsettled()
	if err := k.saveVectors(&c.State); err != nil {
		return nil, err
	}
	executable := k.executableToHide()
	if err := k.savePages(c, k.plan(c, executable)); err != nil || image {
		return c, err
	}
	if usage.Anonymous > quickToCompare {
		c.Untouched = k.untouched()
	}
	program := k.planDisguise(c, executable)
	clone, err := k.history.Clones.ForkLive(k.Task, k.Space, c.Absent, program)
	if err != nil {
		return nil, err
	}
	c.Clone, k.history.Clones.LiveForked = clone, false
	k.history.Clones.ForkedAt = c.Position()
	c.Cost += pages.Tables(clone.TID)
	return c, nil
}

// saveVectors gives c its own Threads, with vector registers. Those of a task that has not run are the last checkpoint's.
func (a *addressSpace) saveVectors(c *history.State) error {
	a.current().vectors.forget()
	c.Threads = slices.Clone(c.Threads)
	for i, thread := range c.Threads {
		t, saved := a.byID[thread.ID], *thread
		if t.vectors.Vectors == nil {
			t.vectors.Vectors = new(history.Vectors)
		}
		saved.Vectors = t.vectors.Vectors
		c.Threads[i] = &saved
		if !t.isStopped() {
			continue
		}
		if err := t.vectors.fill(t.TID); err != nil {
			return err
		}
	}
	return nil
}

// plan decides which mappings the checkpoint's clone is to lack, and returns those whose
// written pages have to be saved. Truncating a file takes even these from every process that maps it.
func (k *checkpointer) plan(c *history.Checkpoint, executable space.Inode) (saved []arch.Range) {
	for _, m := range k.Space.All() {
		file := k.history.Files.Get(m.File)
		switch {
		case m.Has(space.ExternallyWritable):
			c.Absent = append(c.Absent, m.Range)
			continue
		case c.Image:
		case m.Has(space.Unforked):
			c.Absent, saved = append(c.Absent, m.Range), append(saved, m.Range)
			continue
		case file == nil:
			continue
		case file.Kept() && !file.System && (k.files.locked || m.Len() <= cheapToRefill):
			c.Absent = append(c.Absent, m.Range)
		case !slices.Contains(c.OnDisk, file):
			c.OnDisk = append(c.OnDisk, file)
		}
		if m.Has(space.Dirtyable) && (c.Image || file.Kept() || file.Inode == executable) {
			saved = append(saved, m.Range)
		}
	}
	return saved
}

// savePages gives c the written pages in saved. It shares those that are unchanged with the last checkpoint.
func (k *checkpointer) savePages(c *history.Checkpoint, saved []arch.Range) error {
	written, err := pages.Unbacked(k.Current, saved)
	if err != nil {
		return err
	}
	var earlier pages.Set
	if last := k.history.Checkpoints.LastOriginal(); last != nil {
		earlier = last.Pages
	}
	for _, m := range k.Space.All() {
		if c.Image && m.Has(space.VDSO) {
			written = append(written, m.Range)
		}
	}
	c.Pages = k.shadow.snapshot(k.Space, earlier)
	for _, r := range written {
		pages.Read(k.Memory, r, func(addr arch.Addr, contents []byte) {
			c.Pages[addr] = earlier[addr]
			if !earlier.Holds(addr, contents) {
				c.Pages[addr] = (*pages.Page)(slices.Clone(contents))
			}
		})
	}
	for addr, page := range c.Pages {
		if earlier[addr] != page {
			c.Cost += amd64.PageSize
		}
	}
	return nil
}
