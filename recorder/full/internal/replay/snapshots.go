//go:build amd64

package replay

import (
	"errors"
	"slices"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/recorder/full/internal/codecache"
	"github.com/backstep-dev/backstep/recorder/full/internal/digest"
	"github.com/backstep-dev/backstep/recorder/full/internal/history"
	"github.com/backstep-dev/backstep/recorder/full/internal/space"
	"github.com/backstep-dev/backstep/recorder/full/internal/tracefile"
)

// A recording's snapshots are images among its checkpoints. Their pages stay in the file, and only the last few used keep their clones.
const maxRestored = 2

// errSnapshotDiffers says that replay has to start from an earlier checkpoint.
var errSnapshotDiffers = errors.New("a snapshot is not as its digest says")

func (p *Part) snapshotCheckpoint(s *tracefile.StoredSnapshot) *history.Checkpoint {
	c := &history.Checkpoint{Image: true, Mappings: new(space.Space), Anonymous: s.Size}
	c.Current, c.Cursor, c.TSC = s.Current, s.Cursor, s.TSC
	c.Directory, c.Landmarks = s.Surroundings.Directory, s.Surroundings.Landmarks
	c.Guest = codecache.Guest{Regs: s.Running().Regs, Tick: s.Tick, Repeats: s.Running().Repeats}
	for _, stored := range s.Threads {
		t := *stored
		t.Name, t.Vectors = s.Surroundings.Names[t.ID], &history.Vectors{ExtraRegisters: p.AdoptXState(t.Vectors.ExtraRegisters)}
		c.Threads = append(c.Threads, &t)
	}
	for _, m := range s.Mappings {
		c.Mappings.Apply(space.Change{Op: space.Map, Mapping: m}, space.Version(s.Tick))
	}
	return c
}

// loadSnapshot gives a clone that has a snapshot's mappings its pages, and checks them.
func (f *File) loadSnapshot(m *mapper, c *history.Checkpoint, write func(arch.Addr, []byte) error) error {
	s := f.snapshots[c]
	if err := f.part.SnapshotPages(s, write); err != nil {
		return err
	}
	d, err := f.part.loadDigest(s.Digest)
	if err != nil {
		return err
	}
	difference, err := d.CompareMemory(digest.Process{TID: m.clone.TID, Memory: m.clone.Memory, Space: c.Mappings})
	if err != nil {
		return err
	}
	vectorsDiffer := slices.ContainsFunc(d.Threads, func(sums digest.Thread) bool {
		t, err := c.Thread(sums.ID)
		return err != nil || sums.Compare(t.Vectors.ExtraRegisters) != ""
	})
	if difference != nil || vectorsDiffer {
		return errSnapshotDiffers
	}
	f.noteRestored(c)
	return nil
}

func (f *File) noteRestored(c *history.Checkpoint) {
	f.restored = slices.DeleteFunc(f.restored, func(other *history.Checkpoint) bool { return other == c })
	for len(f.restored) >= maxRestored || len(f.restored) > 0 && sizeOf(f)+c.Anonymous > f.history.Bound {
		oldest := f.restored[0]
		oldest.Clone.Kill()
		oldest.Clone, oldest.Cost, f.restored = nil, 0, f.restored[1:]
	}
	c.Cost, f.restored = c.Anonymous, append(f.restored, c)
}
