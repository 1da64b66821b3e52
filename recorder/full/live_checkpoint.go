package full

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/linux/clock"
	"github.com/backstep-dev/backstep/recorder/full/internal/history"
	"github.com/backstep-dev/backstep/recorder/full/internal/pages"
	"github.com/backstep-dev/backstep/recorder/full/internal/space"
)

// pacing decides when the live process is checkpointed.
type pacing struct {
	worked   time.Duration // since the last checkpoint
	interval time.Duration
	polledAt time.Duration // in worked
	faults   uint64        // at the last checkpoint
	room     uint64
}

const (
	pollInterval = 10 * time.Millisecond
	// This much memory is left to the program, whatever the bound.
	memoryReserve = 128 << 20

	cheapToRefill = 4 << 20

	// A small process starts its history with an image, and a large one with a fork.
	maxImageBytes = 16 << 20
	maxImageSpan  = 8 << 30
)

func (l *live) checkpointDue() bool {
	p, h := &l.pacing, l.history
	if len(h.Checkpoints) == 0 || p.worked >= p.interval {
		return true
	}
	growth := uint64(h.Log.End() - h.Checkpoints[len(h.Checkpoints)-1].Cursor)
	if p.worked-p.polledAt >= pollInterval {
		p.polledAt = p.worked
		growth += (pages.Faults(l.pid) - p.faults) * arch.PageSize
	}
	return growth > p.room/history.GrowthDivisor
}

// checkpoint takes one of the current thread's position, and trims the history.
func (l *live) checkpoint() error {
	if err := l.checkFiles(true); err != nil {
		return err
	}
	h, began := l.history, time.Now()
	l.dropReplay()
	h.Checkpoints.DropDead()
	h.Checkpoints.DropIf(func(c *history.Checkpoint) bool { return c.Temporary })
	usage, copied := pages.Measure(l.Current), uint64(0)
	if n := len(h.Checkpoints); n > 0 {
		// The last checkpoint alone has the pages that the program no longer shares with it.
		last, shared := h.Checkpoints[n-1], usage.Anonymous-min(usage.Anonymous, usage.Private)
		if !last.Image {
			copied = last.Anonymous - min(last.Anonymous, shared)
			last.Cost += copied
		}
	}
	c, err := l.capture(usage, false)
	if errors.Is(err, unix.ESRCH) || err != nil && (len(h.Checkpoints) == 0 || h.Size() > l.pacing.room) {
		return err
	}
	if err == nil { // else there are no processes to be had just now, and replay has further to go
		h.Checkpoints.Add(c)
	}
	l.pace(time.Since(began) + time.Duration(copied/arch.PageSize)*history.PageCopyTime)
	if l.saving != nil {
		h.Trim(0)
	}
	h.Trim(l.pacing.room - 2*l.pacing.room/history.GrowthDivisor)
	return nil
}

func (l *live) pace(cost time.Duration) {
	available := min(pages.Available(l.Current), pages.OwnRoom())
	l.pacing = pacing{
		interval: history.CheckpointInterval(cost, time.Since(l.resumedAt)),
		faults:   pages.Faults(l.pid),
		room:     min(l.history.Bound, max(l.history.Size()+available, memoryReserve+MinHistory)-memoryReserve),
	}
	if l.saving != nil {
		l.pacing.interval = savingInterval(cost)
	}
	l.noteClock()
}

// capture makes a checkpoint of the live process.
func (l *live) capture(usage pages.Usage, image bool) (*history.Checkpoint, error) {
	if err := l.syncVolatile(); err != nil {
		return nil, err
	}
	l.markFilesUsed(l.Space.All()...)
	c := &history.Checkpoint{State: l.Snapshot(), Mappings: l.Space.Clone(), Image: image, Anonymous: usage.Anonymous}
	c.TSC = clock.ReadTSC()
	if err := l.saveVectors(c); err != nil {
		return nil, err
	}
	saved := l.plan(c)
	if err := l.savePages(c, saved); err != nil || image {
		return c, err
	}
	var err error
	if c.Clone, err = l.history.Clones.ForkLive(l.Task, l.Space, c.Absent); err != nil {
		return nil, err
	}
	c.Cost += pages.Tables(c.Clone.TID)
	return c, nil
}

func (l *live) saveVectors(c *history.Checkpoint) error {
	c.Threads = slices.Clone(c.Threads)
	for i, s := range c.Threads {
		t, saved := l.tasks[s.ID], *s
		if t.TID == l.Current {
			t.forgetVectors()
		}
		if t.vectors == nil {
			t.vectors = new(history.Vectors)
		}
		saved.Vectors, c.Threads[i] = t.vectors, &saved
		if t.phase == parked {
			if err := t.fillVectors(); err != nil {
				return err
			}
		}
	}
	return nil
}

// forgetVectors is for a thread that may have changed them since they were filled in.
func (t *liveThread) forgetVectors() {
	if t.vectors != nil && t.vectors.XState != nil {
		t.vectors = nil
	}
}

func (t *liveThread) fillVectors() (err error) {
	if t.vectors != nil && t.vectors.XState == nil {
		t.vectors.XState, err = t.TID.XState()
	}
	return err
}

// plan decides which mappings the checkpoint's clone is to lack, and returns those whose
// written pages have to be saved. Truncating a file takes even these from every process that maps it.
func (l *live) plan(c *history.Checkpoint) (saved []arch.Range) {
	for _, m := range l.Space.All() {
		file := l.history.Files.Get(m.File)
		switch {
		case m.Has(space.ExternallyWritable):
			c.Absent = append(c.Absent, m.Range)
			continue
		case c.Image:
		case file == nil:
			continue
		case file.Kept() && !file.System && (l.locksFiles || m.Len() <= cheapToRefill): // a mapping holds its file's locks
			c.Absent = append(c.Absent, m.Range)
		case !slices.Contains(c.OnDisk, file):
			c.OnDisk = append(c.OnDisk, file)
		}
		if m.Has(space.Dirtyable) && (c.Image || file.Kept()) {
			saved = append(saved, m.Range)
		}
	}
	return saved
}

func (l *live) savePages(c *history.Checkpoint, saved []arch.Range) error {
	written, err := pages.Find(l.Current, saved, pages.Anonymous)
	if err != nil {
		return err
	}
	var earlier pages.Set
	if n := len(l.history.Checkpoints); n > 0 {
		earlier = l.history.Checkpoints[n-1].Pages
	}
	for _, m := range l.Space.All() {
		if c.Image && m.Has(space.VDSO) {
			written = append(written, m.Range)
		}
	}
	c.Pages = maps.Clone(l.shadow)
	for _, r := range written {
		pages.Read(l.Memory, r, func(addr arch.Addr, contents []byte) {
			if c.Pages[addr] = earlier[addr]; !earlier.Holds(addr, contents) {
				c.Pages[addr] = (*pages.Page)(slices.Clone(contents))
			}
		})
	}
	for addr, page := range c.Pages {
		if earlier[addr] != page {
			c.Cost += arch.PageSize
		}
	}
	return nil
}

// beginHistory drops whatever history there is, and starts one at the present position.
func (l *live) beginHistory() error {
	l.dropReplay()
	l.Guest.Tick++
	complete, err := l.loadMappings()
	if err != nil {
		return err
	}
	l.markFilesUsed(l.Space.All()...)
	l.history.Clear(l.Guest.Tick)
	l.noteClock()
	l.Cursor, l.TSC = l.history.Log.End(), clock.ReadTSC()
	l.stoppedAt = l.TSC
	usage, span := pages.Measure(l.Current), uint64(0)
	for _, m := range l.Space.All() {
		span += m.Len()
	}
	c, err := l.capture(usage, complete && usage.Anonymous <= min(maxImageBytes, l.history.Bound/history.GrowthDivisor) && span <= maxImageSpan)
	if err != nil {
		return err
	}
	l.history.Checkpoints.Add(c)
	err = l.beginSaving(c)
	l.pace(0)
	l.pacing.interval = history.Instant // much of a program's start is translation, which replay does not repeat
	return err
}

// restartHistory is beginHistory for when the past can no longer be replayed truly.
// The reason completes "the program ...".
func (l *live) restartHistory(reason string) error {
	l.config.Notify(fmt.Sprintf("history starts afresh here: the program %s", reason))
	l.saving.withdraw(reason)
	return l.beginHistory()
}

// noteClock keeps the pairs by which events' times are converted.
func (l *live) noteClock() {
	if n := len(l.scale); n < 2 || clock.Now().Sub(l.scale[n-1].Time) > time.Second {
		l.scale.Add(clock.ReadPair())
	}
}

func (l *live) timeOf(tsc clock.TSC) clock.Time {
	if n := len(l.scale); l.scale[n-1].TSC < tsc {
		l.scale.Add(clock.ReadPair())
	}
	time, _ := l.scale.Time(tsc) // beginHistory has left two pairs
	return time
}
