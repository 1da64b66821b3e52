//go:build amd64

package record

import (
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/recorder/full/internal/history"
	"github.com/backstep-dev/backstep/recorder/full/internal/pages"
	"github.com/backstep-dev/backstep/recorder/full/internal/space"
)

// A disguised clone loses the written pages of the executable, so each checkpoint and each replay copies them.
const maxWrittenToHide = 64 << 20

// executableToHide returns the program's executable, or no file if a clone has to keep it.
func (k *checkpointer) executableToHide() space.Inode {
	var stat unix.Stat_t
	if k.history.Clones.KeepsProgram() || unix.Stat(fmt.Sprintf("/proc/%d/exe", k.Current), &stat) != nil {
		return space.Inode{}
	}
	executable := space.InodeOf(&stat)
	if k.isMuchWritten(executable) {
		return space.Inode{}
	}
	return executable
}

// isMuchWritten reports whether the program has written more than maxWrittenToHide of its mappings of a file.
func (k *checkpointer) isMuchWritten(inode space.Inode) bool {
	var writable []arch.Range
	for _, m := range k.Space.All() {
		if file := k.history.Files.Get(m.File); file != nil && file.Inode == inode && m.Has(space.Dirtyable) {
			writable = append(writable, m.Range)
		}
	}
	if totalLen(writable) <= maxWrittenToHide {
		return false
	}
	written, err := pages.Find(k.Current, writable, pages.Anonymous)
	return err != nil || totalLen(written) > maxWrittenToHide
}

func totalLen(ranges []arch.Range) (bytes uint64) {
	for _, r := range ranges {
		bytes += r.Len()
	}
	return bytes
}

// planDisguise returns what Clones.Disguise needs, and leaves what that loses to replay.
func (k *checkpointer) planDisguise(c *history.Checkpoint, executable space.Inode) *history.Executable {
	if executable == (space.Inode{}) {
		return nil
	}
	program := new(history.Executable)
	for _, m := range k.Space.All() {
		file := k.history.Files.Get(m.File)
		switch {
		case file == nil || file.Inode != executable || slices.Contains(c.Absent, m.Range):
		case k.files.watching: // the clone would open the file to map it again
			c.Absent = append(c.Absent, m.Range)
		default:
			program.Mappings = append(program.Mappings, m)
			c.Remapped = append(c.Remapped, m.Range)
		}
	}
	return program
}
