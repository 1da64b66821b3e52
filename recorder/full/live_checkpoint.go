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
	minInterval  = 20 * time.Millisecond
	instant      = 60 * time.Millisecond // to a user
	pageCopyTime = 4 * time.Microsecond
	pollInterval = 10 * time.Millisecond
	// The history grows by about one part in this many of its bound between checkpoints.
	growthDivisor = 8
	// This much memory is left to the program, whatever the bound.
	memoryReserve = 128 << 20

	cheapToRefill = 4 << 20

	// A small process starts its history with an image, and a large one with a fork.
	maxImageBytes = 16 << 20
	maxImageSpan  = 8 << 30
)

func (l *live) checkpointDue() bool {
	p, h := &l.pacing, l.history
	if len(h.checkpoints) == 0 || p.worked >= p.interval {
		return true
	}
	growth := uint64(h.log.End() - h.checkpoints[len(h.checkpoints)-1].cursor)
	if p.worked-p.polledAt >= pollInterval {
		p.polledAt = p.worked
		growth += (pages.Faults(l.pid) - p.faults) * arch.PageSize
	}
	return growth > p.room/growthDivisor
}

// checkpoint takes one of the current thread's position, and trims the history.
func (l *live) checkpoint() error {
	if err := l.checkFiles(true); err != nil {
		return err
	}
	h, began := l.history, time.Now()
	l.dropReplay()
	h.dropDead()
	h.dropIf(func(c *checkpoint) bool { return c.temporary })
	usage, copied := pages.Measure(l.current), uint64(0)
	if n := len(h.checkpoints); n > 0 {
		// The last checkpoint alone has the pages that the program no longer shares with it.
		last, shared := h.checkpoints[n-1], usage.Anonymous-min(usage.Anonymous, usage.Private)
		if !last.image {
			copied = last.anonymous - min(last.anonymous, shared)
			last.cost += copied
		}
	}
	c, err := l.capture(usage, false)
	if errors.Is(err, unix.ESRCH) || err != nil && (len(h.checkpoints) == 0 || h.size() > l.pacing.room) {
		return err
	}
	if err == nil { // else there are no processes to be had just now, and replay has further to go
		h.add(c)
	}
	l.pace(time.Since(began) + time.Duration(copied/arch.PageSize)*pageCopyTime)
	if l.saving != nil {
		h.trim(0)
	}
	h.trim(l.pacing.room - 2*l.pacing.room/growthDivisor)
	return nil
}

// interval returns the work between checkpoints that each cost so much. They take from a sixth
// of the run down to a 24th: more while that keeps a first step back all but instant, and
// short beside the time that the user has just waited.
func interval(cost, waited time.Duration) time.Duration {
	const least, most = 6, 24
	shortest := least * cost
	if shortest > instant {
		shortest = time.Duration(float64(shortest) * float64(shortest) / float64(instant))
	}
	return max(minInterval, min(most*cost, max(shortest, waited/12)))
}

func (l *live) pace(cost time.Duration) {
	available := min(pages.Available(l.current), pages.OwnRoom())
	l.pacing = pacing{
		interval: interval(cost, time.Since(l.resumedAt)),
		faults:   pages.Faults(l.pid),
		room:     min(l.history.bound, max(l.history.size()+available, memoryReserve+MinHistory)-memoryReserve),
	}
	if l.saving != nil {
		l.pacing.interval = savingInterval(cost)
	}
	l.noteClock()
}

// capture makes a checkpoint of the live process.
func (l *live) capture(usage pages.Usage, image bool) (*checkpoint, error) {
	if err := l.syncVolatile(); err != nil {
		return nil, err
	}
	l.markFilesUsed(l.Space.All()...)
	c := &checkpoint{moment: l.moment(), mappings: l.Space.Clone(), image: image, anonymous: usage.Anonymous}
	c.tsc = clock.ReadTSC()
	if err := l.saveVectors(c); err != nil {
		return nil, err
	}
	saved := l.plan(c)
	if err := l.savePages(c, saved); err != nil || image {
		return c, err
	}
	var err error
	if c.clone, err = l.history.clones.forkLive(l.Task, l.Space, c.absent); err != nil {
		return nil, err
	}
	c.cost += pages.Tables(c.clone.TID)
	return c, nil
}

func (l *live) saveVectors(c *checkpoint) error {
	c.threads = slices.Clone(c.threads)
	for i, s := range c.threads {
		t, saved := l.tasks[s.id], *s
		if t.TID == l.current {
			t.forgetVectors()
		}
		if t.vectors == nil {
			t.vectors = new(vectorState)
		}
		saved.vectors, c.threads[i] = t.vectors, &saved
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
func (l *live) plan(c *checkpoint) (saved []arch.Range) {
	for _, m := range l.Space.All() {
		file := l.history.files.Get(m.File)
		switch {
		case m.Has(space.ExternallyWritable):
			c.absent = append(c.absent, m.Range)
			continue
		case c.image:
		case file == nil:
			continue
		case file.Kept() && !file.System && (l.locksFiles || m.Len() <= cheapToRefill): // a mapping holds its file's locks
			c.absent = append(c.absent, m.Range)
		case !slices.Contains(c.onDisk, file):
			c.onDisk = append(c.onDisk, file)
		}
		if m.Has(space.Dirtyable) && (c.image || file.Kept()) {
			saved = append(saved, m.Range)
		}
	}
	return saved
}

func (l *live) savePages(c *checkpoint, saved []arch.Range) error {
	written, err := pages.Find(l.current, saved, pages.Anonymous)
	if err != nil {
		return err
	}
	var earlier pages.Set
	if n := len(l.history.checkpoints); n > 0 {
		earlier = l.history.checkpoints[n-1].pages
	}
	for _, m := range l.Space.All() {
		if c.image && m.Has(space.VDSO) {
			written = append(written, m.Range)
		}
	}
	c.pages = maps.Clone(l.shadow)
	for _, r := range written {
		pages.Read(l.Memory, r, func(addr arch.Addr, contents []byte) {
			if c.pages[addr] = earlier[addr]; !earlier.Holds(addr, contents) {
				c.pages[addr] = (*pages.Page)(slices.Clone(contents))
			}
		})
	}
	for addr, page := range c.pages {
		if earlier[addr] != page {
			c.cost += arch.PageSize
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
	l.history.clear(l.Guest.Tick)
	l.noteClock()
	l.cursor, l.tsc = l.history.log.End(), clock.ReadTSC()
	l.stoppedAt = l.tsc
	usage, span := pages.Measure(l.current), uint64(0)
	for _, m := range l.Space.All() {
		span += m.Len()
	}
	c, err := l.capture(usage, complete && usage.Anonymous <= min(maxImageBytes, l.history.bound/growthDivisor) && span <= maxImageSpan)
	if err != nil {
		return err
	}
	l.history.add(c)
	err = l.beginSaving(c)
	l.pace(0)
	l.pacing.interval = instant // much of a program's start is translation, which replay does not repeat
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
