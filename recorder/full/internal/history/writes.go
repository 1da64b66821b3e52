//go:build amd64

package history

import (
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder"
	"github.com/backstep-dev/backstep/recorder/full/internal/digest"
	"github.com/backstep-dev/backstep/recorder/full/internal/pages"
	"github.com/backstep-dev/backstep/recorder/full/internal/space"
)

// Untouched are pages that a process has not written since the checkpoint at Since. Those that neither
// the program nor its replay has touched are still the same, and need not be compared. The zero value has none.
type Untouched struct {
	Since recorder.Position
	Pages pages.Runs
}

// Common returns the pages that both have left as they were at one checkpoint.
func (u Untouched) Common(other Untouched) pages.Runs {
	if u.Since != other.Since {
		return nil
	}
	return u.Pages.Within(other.Pages)
}

// SplitPages returns a process's anonymous pages: those that it still shares with a fork, and
// those that it may have written since it last forked, or was forked.
func SplitPages(tid ptrace.TID, mappings *space.Space) (shared, written pages.Runs, err error) {
	populated, err := digest.Process{TID: tid, Space: mappings}.Populated(pages.AnonymousOnly)
	if err != nil {
		return nil, nil, err
	}
	written, err = pages.Find(tid, populated, pages.Unshared)
	if err != nil {
		return nil, nil, err
	}
	return populated.Without(written), written, nil
}

// OriginalBefore returns the last checkpoint before p that is a reference, or else the first.
func (h *History) OriginalBefore(p recorder.Position) *Checkpoint {
	for i := h.Checkpoints.FirstAfter(p) - 1; i > 0; i-- {
		if c := h.Checkpoints[i]; c.IsReference() && c.Position().Before(p) {
			return c
		}
	}
	return h.Checkpoints[0]
}
