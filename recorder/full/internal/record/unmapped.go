//go:build amd64

package record

import (
	"fmt"
	"slices"

	"github.com/backstep-dev/backstep/recorder/full/internal/history"
	"github.com/backstep-dev/backstep/recorder/full/internal/space"
)

// fileReleaser lets go of the files that the program no longer maps, so that their locks end and,
// once they are deleted, their space comes back. Replay then reads the history's copy. A file
// that has none is held until it is deleted.
type fileReleaser struct {
	*addressSpace
	sink       *sink
	budget     *budget
	dropReplay func()
	// touched have lost a mapping in the current call. idle are held although they have none.
	touched, idle []*space.File
}

// note precedes a change to the mappings.
func (r *fileReleaser) note(change space.Change) {
	lost := change.Range
	if change.Op == space.Move {
		lost = change.To
	} else if change.Op != space.Map && change.Op != space.Unmap {
		return
	}
	for m := range r.Space.Within(lost) {
		if file := r.history.Files.Get(m.File); file != nil && !slices.Contains(r.touched, file) {
			r.touched = append(r.touched, file)
		}
	}
}

func (r *fileReleaser) mapped(file *space.File) bool { return r.Space.Maps(file.ID) }

// releaseUnmapped follows a call that has been logged. Its error is that of releaseDeleted.
func (r *fileReleaser) releaseUnmapped() error {
	for _, file := range r.touched {
		switch {
		case !file.Held() || r.mapped(file):
		case file.Kept():
			r.release(file)
		case !slices.Contains(r.idle, file):
			file.GiveBack()
			r.idle = append(r.idle, file)
		}
	}
	r.touched = nil
	return r.releaseDeleted()
}

// releaseDeleted returns a historyBreak if the past cannot do without one of them.
func (r *fileReleaser) releaseDeleted() (err error) {
	r.idle = slices.DeleteFunc(r.idle, func(file *space.File) bool { return !file.Held() })
	for _, file := range r.idle {
		if !file.Deleted() || r.mapped(file) {
			continue
		}
		r.release(file)
		if r.sink.begun() { // the recording has it, but the last checkpoint is of no more use
			r.budget.interval = 0
		} else {
			err = historyBreak(fmt.Sprintf("no longer maps %q, which has been deleted and was too large to keep", file.Name))
		}
	}
	return err
}

func (r *fileReleaser) release(file *space.File) {
	file.Release()
	mapsIt := func(c *history.Checkpoint) bool { return slices.Contains(c.OnDisk, file) }
	if !slices.ContainsFunc(r.history.Checkpoints, mapsIt) {
		return
	}
	r.dropReplay()
	r.history.Checkpoints.DropIf(func(c *history.Checkpoint) bool { return c.Temporary && mapsIt(c) })
	for _, c := range r.history.Checkpoints {
		if mapsIt(c) {
			c.Unmap(file, r.Cache)
		}
	}
}
