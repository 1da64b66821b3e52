package full

import (
	"slices"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/recorder"
	"github.com/backstep-dev/backstep/recorder/full/internal/eventlog"
	"github.com/backstep-dev/backstep/recorder/full/internal/history"
)

// source is a history to replay.
type source struct {
	*history.History
	stored *stored // nil unless it comes from a file
}

const maxTemporary = 8

func (h *source) size() uint64 { return h.Size() + h.logSize() - h.Log.Size() }

// limitTemporary keeps the temporary checkpoints nearest to p.
func (h *source) limitTemporary(p recorder.Position) {
	distance := func(c *history.Checkpoint) recorder.Tick {
		return max(c.Guest.Tick, p.Tick) - min(c.Guest.Tick, p.Tick)
	}
	for {
		var farthest *history.Checkpoint
		count := 0
		for _, c := range h.Checkpoints[1:] {
			if c.Temporary {
				if count++; farthest == nil || distance(c) > distance(farthest) {
					farthest = c
				}
			}
		}
		if count <= maxTemporary && (count <= 1 || h.size() <= h.Bound) {
			return
		}
		h.Checkpoints.Drop(farthest)
	}
}

// event returns the record at cursor, or nil at the end of the log.
func (h *source) event(cursor eventlog.Cursor) eventlog.Record {
	if records := h.Log.From(cursor); len(records) > 0 {
		return eventlog.First(records)
	}
	return nil
}

// ownXState returns vector registers that the history has, in this processor's layout.
func (h *source) ownXState(state arch.XState) arch.XState {
	if h.stored != nil {
		return h.stored.processor.Adopt(state, &h.stored.recording.Processor)
	}
	return slices.Clone(state)
}
func (h *source) logSize() uint64 {
	if h.stored != nil {
		return h.stored.recording.Kept()
	}
	return h.Log.Size()
}
