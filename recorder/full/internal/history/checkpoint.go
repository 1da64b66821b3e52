//go:build amd64

package history

import (
	"slices"
	"sort"
	"time"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/recorder"
	"github.com/backstep-dev/backstep/recorder/full/internal/codecache"
	"github.com/backstep-dev/backstep/recorder/full/internal/cpu"
	"github.com/backstep-dev/backstep/recorder/full/internal/pages"
	"github.com/backstep-dev/backstep/recorder/full/internal/space"
)

// Checkpoint is a position from which replay can start.
//
// An image has no process. Its memory is its mappings' files, overlaid with Pages; with the
// log, that is all of a history. A forked checkpoint has its memory in a clone, and needs
// Pages only for the mappings that the clone lacks, has made anew, or that have changed under it.
type Checkpoint struct {
	State
	Mappings *space.Space
	Pages    pages.Set
	Clone    *Clone
	Absent   []arch.Range // from the clone
	// Remapped are mappings that the clone has made anew from their file, without their written pages.
	Remapped []arch.Range
	// OnDisk are the files that the clone maps as they lie on disk.
	OnDisk []*space.File
	// Image says that the clone, if there is one yet, was built from the rest and can be again.
	Image bool

	Anonymous uint64 // bytes, in the program at the time
	Cost      uint64 // bytes that it keeps and the next checkpoint does not
	// Unsettled is memory that the kernel may have written for calls that end later.
	Unsettled []arch.Range
	// Untouched, in one of the live process, says what that has not written since the one before.
	Untouched Untouched
	// Written, in one made by replay, is what that has written since it began at one of the live process.
	Written pages.Runs
	// Began, in one made by replay, is the position of that one.
	Began recorder.Position
	// Origin, in a Followed one, is the checkpoint that began its segment.
	Origin *Checkpoint
	// Replayed ones were made by replay. Of those, Temporary ones can go at any time. They are near
	// where the user was looking, or else Followed: left behind the running program.
	Replayed, Temporary, Followed bool
}

// Lost reports whether the checkpoint's clone has been killed.
func (c *Checkpoint) Lost() bool { return c.Clone != nil && c.Clone.Dead }

// IsReference reports whether a replay can be compared with it: it has the program's own state, and has it still.
func (c *Checkpoint) IsReference() bool { return !c.Replayed && (c.Image || !c.Lost()) }

// Unmap takes a file that is OnDisk out of the clone, and leaves it to replay to fill in.
func (c *Checkpoint) Unmap(file *space.File, cache *codecache.Cache) {
	c.OnDisk = slices.DeleteFunc(slices.Clone(c.OnDisk), func(other *space.File) bool { return other == file })
	var requests []codecache.Request
	for _, m := range c.Mappings.All() {
		if m.File == file.ID {
			c.Absent = append(c.Absent, m.Range)
			requests = append(requests, cpu.Request(unix.SYS_MUNMAP, uint64(m.Start), m.Len()))
		}
	}
	if !c.Lost() {
		_, _ = c.Clone.Inject(cache, requests) // fails only if it has been killed, which is heard of in its turn
	}
}

// Checkpoints are in the order of their positions. The first is the history's beginning.
type Checkpoints []*Checkpoint

// FirstAfter returns the index of the first checkpoint later than p.
func (cs Checkpoints) FirstAfter(p recorder.Position) int {
	return sort.Search(len(cs), func(i int) bool { return p.Before(cs[i].Position()) })
}

// AtOrBefore returns the checkpoint to reach p from.
func (cs Checkpoints) AtOrBefore(p recorder.Position) *Checkpoint {
	return cs[max(cs.FirstAfter(p)-1, 0)]
}

// Before returns the position of the latest checkpoint before end, if there is one.
func (cs Checkpoints) Before(end recorder.Position) (recorder.Position, bool) {
	for _, c := range slices.Backward(cs) {
		if c.Position().Before(end) {
			return c.Position(), true
		}
	}
	return recorder.Position{}, false
}

func (cs Checkpoints) cost() (sum uint64) {
	for _, c := range cs {
		sum += c.Cost
	}
	return sum
}

// Add puts c in its place.
func (cs *Checkpoints) Add(c *Checkpoint) { *cs = slices.Insert(*cs, cs.FirstAfter(c.Position()), c) }

// DropIf removes the unwanted ones, and kills their clones.
func (cs *Checkpoints) DropIf(unwanted func(*Checkpoint) bool) {
	*cs = slices.DeleteFunc(*cs, func(c *Checkpoint) bool {
		if !unwanted(c) {
			return false
		}
		c.Clone.Kill()
		return true
	})
}

// Drop removes c, and kills its clone.
func (cs *Checkpoints) Drop(c *Checkpoint) {
	cs.DropIf(func(other *Checkpoint) bool { return other == c })
}

// DropStale removes the temporary ones that map a file which has changed.
func (cs *Checkpoints) DropStale() {
	cs.DropIf(func(c *Checkpoint) bool { return c.Temporary && slices.ContainsFunc(c.OnDisk, (*space.File).Changed) })
}

// LastOriginal returns the latest that is no product of replay, or nil.
func (cs Checkpoints) LastOriginal() *Checkpoint {
	for _, c := range slices.Backward(cs) {
		if !c.Replayed {
			return c
		}
	}
	return nil
}

// DropDead forgets the checkpoints whose clones have been killed, as when memory ran out. If no
// lasting one is left, the latest of them stays, so that the history still has a beginning.
func (cs *Checkpoints) DropDead() {
	var kept *Checkpoint
	for _, c := range *cs {
		if c.Lost() && c.Image {
			c.Clone = nil
		}
		if !c.Temporary && (kept == nil || kept.Lost()) {
			kept = c
		}
	}
	cs.DropIf(func(c *Checkpoint) bool { return c.Lost() && c != kept })
	cs.dropOrphans()
}

// dropOrphans removes those whose Origin has gone. They would keep its memory, and might lie before the beginning.
func (cs *Checkpoints) dropOrphans() {
	all := slices.Clone(*cs)
	cs.DropIf(func(c *Checkpoint) bool { return c.Origin != nil && !slices.Contains(all, c.Origin) })
}

const (
	// Instant is the longest wait that a user does not notice.
	Instant = 60 * time.Millisecond
	// PageCopyTime is about what a copy-on-write fault takes.
	PageCopyTime = 4 * time.Microsecond
	minInterval  = 20 * time.Millisecond
)

// CheckpointInterval returns the work between checkpoints that each cost so much. They take from
// a sixth of the run down to a 24th: more while that keeps a first step back all but instant, and
// short beside the time that the user has just waited.
func CheckpointInterval(cost, waited time.Duration) time.Duration {
	const least, most = 6, 24
	shortest := least * cost
	if shortest > Instant {
		shortest = time.Duration(float64(shortest) * float64(shortest) / float64(Instant))
	}
	return max(minInterval, min(most*cost, max(shortest, waited/12)))
}
