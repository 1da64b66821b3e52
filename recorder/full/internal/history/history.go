//go:build amd64

// Package history holds what recording writes and replay reads.
//
// A History is a log of events, the files that the program mapped, and checkpoints. A
// Checkpoint is a position from which replay can start: the program's State there, and its
// memory, either in a Clone (a stopped fork of the program) or as an image (files and saved
// pages). A Machine is a process that holds the program at one position, be it the real process
// or a replay. An Arena is the memory for translated code, which all of these processes share
// with the stub.
//
// Everything runs on the tracer's thread.
package history

import (
	"math"
	"slices"
	"time"

	"github.com/backstep-dev/backstep/arch/amd64"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder"
	"github.com/backstep-dev/backstep/recorder/full/internal/eventlog"
	"github.com/backstep-dev/backstep/recorder/full/internal/pages"
	"github.com/backstep-dev/backstep/recorder/full/internal/space"
)

const (
	// MinBound is the smallest Bound.
	MinBound = 16 << 20
	// GrowthDivisor says that a history grows by about one part in this many of its bound between checkpoints.
	GrowthDivisor = 8
	// ReplayOverhead is the memory that a replay with a code cache of its own takes beyond its copy of the program's.
	ReplayOverhead = 32 << 20
	// MaxCheckpoints is how many a history keeps.
	MaxCheckpoints = 40
	// Below this many, the oldest history goes before checkpoints are thinned.
	minCheckpoints = 6
)

// History is the recorded part of the run of one address space.
type History struct {
	// Log is empty if the events lie in a file.
	Log         eventlog.Log
	Files       space.Files
	Checkpoints Checkpoints
	Clones      *Clones
	Calls       InferiorCalls
	Checked     Checked
	// Doubts are the memory that is not known for a time.
	Doubts []eventlog.Doubt
	// Bound is the most memory that it is to take. Trimmed says that its beginning has been dropped for that.
	Bound   uint64
	Trimmed bool
	gaps    []Gap // in order
}

// Following is what a replay behind the running program is to do.
type Following struct {
	// To is the tick up to which the log is complete.
	To recorder.Tick
	// Interval is the time between its checkpoints. With them and the replay itself, the history must fit in Room.
	Interval time.Duration
	Room     uint64
}

// New returns an empty history of the process pid. It owns the arena from here on.
func New(tracer *ptrace.Tracer, pid ptrace.TID, arena *Arena, bound uint64) *History {
	return &History{Bound: bound, Clones: &Clones{Tracer: tracer, Arena: arena, PID: pid, living: map[ptrace.TID]*Clone{}}}
}

// Begin returns the first position. There must be a checkpoint.
func (h *History) Begin() recorder.Position { return h.Checkpoints[0].Position() }

// Size returns the memory that the history takes.
func (h *History) Size() uint64 { return h.Log.Size() + h.Files.Size() + h.Checkpoints.cost() }

// Kept returns what to trim a history to, so that it stays within room until its next checkpoint.
func Kept(room uint64) uint64 { return room - 2*room/GrowthDivisor }

// Trim makes the history take no more than room, by thinning its checkpoints and dropping
// its oldest part. It keeps the program's last checkpoint. Temporary ones go first.
func (h *History) Trim(room uint64) {
	isTemporary := func(c *Checkpoint) bool { return c.Temporary }
	for h.Size() > room && slices.ContainsFunc(h.Checkpoints, isTemporary) {
		h.Checkpoints.Drop(h.Checkpoints[slices.IndexFunc(h.Checkpoints, isTemporary)])
	}
	temporary := slices.DeleteFunc(slices.Clone(h.Checkpoints), func(c *Checkpoint) bool { return !c.Temporary })
	h.Checkpoints = slices.DeleteFunc(h.Checkpoints, isTemporary)
	h.trimOriginals(room)
	for _, c := range temporary {
		h.Checkpoints.Add(c)
	}
	h.Checkpoints.dropOrphans()
}

func (h *History) trimOriginals(room uint64) {
	for len(h.Checkpoints) > MaxCheckpoints {
		h.thin()
	}
	for h.Size() > room && len(h.Checkpoints) > 1 {
		if len(h.Checkpoints) > minCheckpoints && h.Checkpoints.cost() > room/2 {
			h.thin()
			continue
		}
		h.Checkpoints.Drop(h.Checkpoints[0])
		h.Trimmed = true
		h.Log.DropBefore(h.Checkpoints[0].Cursor)
		h.Files.DropUnusedSince(h.Begin().Tick)
		h.Doubts = slices.DeleteFunc(h.Doubts, func(d eventlog.Doubt) bool { return d.To < h.Begin().Tick })
	}
}

// thin drops the checkpoint whose loss leaves the smallest gap for its age. Gaps are in
// time, but no gap may hold much of the log, which can only be dropped a gap at a time.
func (h *History) thin() {
	all := h.Checkpoints
	now := all[len(all)-1].TSC
	victim, least := 1, math.Inf(1)
	for i := 1; i < len(all)-1; i++ {
		loss := float64(all[i+1].TSC-all[i-1].TSC) / float64(now-all[i].TSC+1)
		loss += 16 * float64(all[i+1].Cursor-all[i-1].Cursor) / float64(h.Bound)
		if loss < least && h.PartBegin(all[i].Position()) != all[i].Position() {
			victim, least = i, loss
		}
	}
	// What it shares with the one before stays in use.
	c, before := all[victim], all[victim-1]
	freed := c.Cost
	if c.Image {
		for addr, page := range c.Pages {
			if page != before.Pages[addr] && page == all[victim+1].Pages[addr] {
				freed -= min(freed, amd64.PageSize)
			}
		}
	} else {
		freed = min(freed, pages.Measure(c.Clone.TID).Private+pages.Tables(c.Clone.TID))
	}
	before.Cost = min(before.Cost+c.Cost-freed, 2*before.Anonymous+uint64(len(before.Pages))*amd64.PageSize)
	h.Checkpoints.Drop(c)
}

// Clear drops everything but the files that are in use at tick.
func (h *History) Clear(tick recorder.Tick) {
	h.Checkpoints.DropIf(func(*Checkpoint) bool { return true })
	h.gaps, h.Trimmed = nil, false
	h.Log.DropBefore(h.Log.End())
	h.Files.DropUnusedSince(tick)
	h.Doubts = nil
}

// Close frees everything, and waits until the clones are gone.
func (h *History) Close() {
	h.Log.Reuses = false
	h.Clear(math.MaxUint64)
	h.Clones.KillAll()
	h.Clones.Arena.Close()
}
