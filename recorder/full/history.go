package full

import (
	"math"
	"slices"
	"sort"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/recorder"
	"github.com/backstep-dev/backstep/recorder/full/internal/eventlog"
	"github.com/backstep-dev/backstep/recorder/full/internal/pages"
	"github.com/backstep-dev/backstep/recorder/full/internal/space"
)

// checkpoint is a position from which replay can start.
//
// An image has no process. Its memory is its mappings' files, overlaid with pages; with the
// log, that is all of a history. A forked checkpoint has its memory in a clone, and needs
// pages only for the mappings that the clone lacks or that have changed under it.
type checkpoint struct {
	moment
	mappings *space.Space
	pages    pages.Set
	clone    *clone
	absent   []arch.Range // from the clone
	// onDisk are the files that the clone maps as they lie on disk.
	onDisk []*space.File
	// image says that the clone, if there is one yet, was built from the rest and can be again.
	image bool

	anonymous uint64 // bytes, in the program at the time
	cost      uint64 // bytes that it keeps and the next checkpoint does not
	// temporary ones were made by replay, near where the user was looking.
	temporary bool
}

func (c *checkpoint) position() recorder.Position { return c.guest.Position() }

// history is the recorded part of a run.
type history struct {
	log         eventlog.Log
	files       space.Files
	checkpoints []*checkpoint // in order; the first is the beginning
	clones      *clones
	bound       uint64
	stored      *stored // nil unless it comes from a file
}

const (
	maxCheckpoints = 40
	// Below this many, the oldest history goes before checkpoints are thinned.
	minCheckpoints = 6
	maxTemporary   = 8
)

func (h *history) begin() recorder.Position { return h.checkpoints[0].position() }

// size returns the memory that the history takes.
func (h *history) size() uint64 {
	size := h.logSize() + h.files.Size()
	for _, c := range h.checkpoints {
		size += c.cost
	}
	return size
}

func (h *history) logSize() uint64 {
	if h.stored != nil {
		return h.stored.recording.Kept()
	}
	return h.log.Size()
}

// firstAfter returns the index of the first checkpoint later than p.
func (h *history) firstAfter(p recorder.Position) int {
	return sort.Search(len(h.checkpoints), func(i int) bool { return p.Before(h.checkpoints[i].position()) })
}

// atOrBefore returns the checkpoint to reach p from.
func (h *history) atOrBefore(p recorder.Position) *checkpoint {
	return h.checkpoints[max(h.firstAfter(p)-1, 0)]
}

func (h *history) add(c *checkpoint) {
	h.checkpoints = slices.Insert(h.checkpoints, h.firstAfter(c.position()), c)
}

func (h *history) dropIf(unwanted func(*checkpoint) bool) {
	h.checkpoints = slices.DeleteFunc(h.checkpoints, func(c *checkpoint) bool {
		if !unwanted(c) {
			return false
		}
		h.clones.kill(c.clone)
		return true
	})
}

func (h *history) drop(c *checkpoint) { h.dropIf(func(other *checkpoint) bool { return other == c }) }

// dropDead forgets the checkpoints whose clones have been killed, as when memory ran out. If no
// lasting one is left, the latest of them stays, so that the history still has a beginning.
func (h *history) dropDead() {
	var kept *checkpoint
	for _, c := range h.checkpoints {
		if c.lost() && c.image {
			c.clone = nil
		}
		if !c.temporary && (kept == nil || kept.lost()) {
			kept = c
		}
	}
	h.dropIf(func(c *checkpoint) bool { return c.lost() && c != kept })
}

func (c *checkpoint) lost() bool { return c.clone != nil && c.clone.dead }

// limitTemporary keeps the temporary checkpoints nearest to p.
func (h *history) limitTemporary(p recorder.Position) {
	distance := func(c *checkpoint) recorder.Tick { return max(c.guest.Tick, p.Tick) - min(c.guest.Tick, p.Tick) }
	for {
		var farthest *checkpoint
		count := 0
		for _, c := range h.checkpoints[1:] {
			if c.temporary {
				if count++; farthest == nil || distance(c) > distance(farthest) {
					farthest = c
				}
			}
		}
		if count <= maxTemporary && (count <= 1 || h.size() <= h.bound) {
			return
		}
		h.drop(farthest)
	}
}

// trim makes the history take no more than room, though it keeps the last checkpoint.
func (h *history) trim(room uint64) {
	for len(h.checkpoints) > maxCheckpoints {
		h.thin()
	}
	for h.size() > room && len(h.checkpoints) > 1 {
		if len(h.checkpoints) > minCheckpoints && h.size()-h.log.Size()-h.files.Size() > room/2 {
			h.thin()
			continue
		}
		h.drop(h.checkpoints[0])
		h.forgetBeforeBegin()
	}
}

func (h *history) forgetBeforeBegin() {
	h.log.DropBefore(h.checkpoints[0].cursor)
	h.files.DropUnusedSince(h.begin().Tick)
}

// thin drops the checkpoint whose loss leaves the smallest gap for its age. Gaps are in
// time, but no gap may hold much of the log, which can only be dropped a gap at a time.
func (h *history) thin() {
	all := h.checkpoints
	now := all[len(all)-1].tsc
	victim, least := 1, math.Inf(1)
	for i := 1; i < len(all)-1; i++ {
		loss := float64(all[i+1].tsc-all[i-1].tsc) / float64(now-all[i].tsc+1)
		loss += 16 * float64(all[i+1].cursor-all[i-1].cursor) / float64(h.bound)
		if loss < least {
			victim, least = i, loss
		}
	}
	c := all[victim]
	// What it shares with the one before stays in use.
	all[victim-1].cost += c.cost - min(c.cost, pages.Measure(c.clone.TID).Private+pages.Tables(c.clone.TID))
	all[victim-1].cost = min(all[victim-1].cost, 2*all[victim-1].anonymous+uint64(len(all[victim-1].pages))*arch.PageSize)
	h.drop(c)
}

// clear drops everything but the files that are in use at tick.
func (h *history) clear(tick recorder.Tick) {
	h.dropIf(func(*checkpoint) bool { return true })
	h.log.DropBefore(h.log.End())
	h.files.DropUnusedSince(tick)
}

// event returns the record at cursor, or nil at the end of the log.
func (h *history) event(cursor eventlog.Cursor) eventlog.Record {
	if records := h.log.From(cursor); len(records) > 0 {
		return eventlog.First(records)
	}
	return nil
}

// ownXState returns vector registers that the history has, in this processor's layout.
func (h *history) ownXState(state arch.XState) arch.XState {
	if h.stored != nil {
		return h.stored.processor.Adopt(state, &h.stored.recording.Processor)
	}
	return slices.Clone(state)
}
