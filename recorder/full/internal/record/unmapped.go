//go:build amd64

package record

import (
	"fmt"
	"slices"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/recorder/full/internal/history"
	"github.com/backstep-dev/backstep/recorder/full/internal/space"
	"github.com/backstep-dev/backstep/recorder/full/internal/tracefile"
)

// mappedFile is a file that the history holds open, because the program maps it.
type mappedFile struct {
	*space.File
	bytes int64 // of its mappings
	// checked is when its stamp was last looked at, and compared when its contents were.
	checked, compared look
	mappedAt          look
}

// look is a moment at which something was as the history has it.
type look struct {
	at   tracefile.Mark
	runs uint64 // how often instructions had been set running
}

func (a *addressSpace) now() look { return look{a.mark(), a.runs} }

// sinceGap returns l, or the end of a later gap in the history.
func (a *addressSpace) sinceGap(l look) look {
	if l.at.Before(a.began.at.Position) {
		return a.began
	}
	return l
}

// mappedFiles counts the mappings of each file.
type mappedFiles struct {
	byInode map[space.Inode][]*mappedFile
	// unused have been without a mapping since the last release, or are Reopened and have lost one.
	unused []*mappedFile
}

func (t *mappedFiles) find(inode space.Inode, id space.FileID) *mappedFile {
	for _, file := range t.byInode[inode] {
		if file.ID == id {
			return file
		}
	}
	return nil
}

func (t *mappedFiles) add(file *mappedFile) {
	if t.byInode == nil {
		t.byInode = map[space.Inode][]*mappedFile{}
	}
	t.byInode[file.Inode] = append(t.byInode[file.Inode], file)
	t.unused = append(t.unused, file)
}

func (t *mappedFiles) remove(file *mappedFile) {
	t.byInode[file.Inode] = slices.DeleteFunc(t.byInode[file.Inode], func(other *mappedFile) bool { return other == file })
	if len(t.byInode[file.Inode]) == 0 {
		delete(t.byInode, file.Inode)
	}
}

func (t *mappedFiles) all() (files []*mappedFile) {
	for _, versions := range t.byInode {
		files = append(files, versions...)
	}
	return files
}

// count adds the mappings in ranges to their files' sums, or with a sign of -1 takes them off.
func (t *mappedFiles) count(mappings *space.Space, sign int64, ranges ...arch.Range) {
	for _, r := range ranges {
		for m := range mappings.Within(r) {
			file := t.find(m.Inode, m.File)
			if file == nil {
				continue
			}
			file.bytes += sign * int64(m.Len())
			if sign < 0 && (file.bytes <= 0 || file.Reopened) {
				t.unused = append(t.unused, file)
			}
		}
	}
}

// fileReleaser lets go of the files that the program no longer maps, so that their locks end, their
// file systems can be unmounted and, once they are deleted, their space comes back. Replay then
// reads the history's copy, or else finds the file by its name.
type fileReleaser struct {
	*addressSpace
	budget     *budget
	dropReplay func()
}

// releaseUnmapped follows changes of the mappings that have been logged.
func (r *fileReleaser) releaseUnmapped() {
	const worthACheckpoint = 32 << 20
	for _, file := range r.mapped.unused {
		if r.mapped.find(file.Inode, file.ID) != file {
			continue
		}
		if file.bytes > 0 {
			if file.Reopened && file.Kept() {
				r.unmapFromClones(file.File)
			}
			continue
		}
		r.mapped.remove(file)
		r.release(file.File)
		if !file.Kept() && file.Size() >= worthACheckpoint { // so that what follows does not depend on it
			r.budget.interval = 0
		}
	}
	r.mapped.unused = nil
	r.objects.forgetUnmapped()
}

func (r *fileReleaser) release(file *space.File) {
	file.Release(fmt.Sprintf("/proc/%d/root%s", r.pid, file.Name))
	r.unmapFromClones(file)
}

func (r *fileReleaser) unmapFromClones(file *space.File) {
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
