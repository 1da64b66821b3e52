package symbols

import (
	"debug/elf"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/linux/procfs"
)

// MappedAt returns the image that a file's code makes when it is mapped from an offset.
func (f *File) MappedAt(r arch.Range, offset uint64) (Image, bool) {
	return f.mappedAs(procfs.Mapping{Range: r, Offset: offset})
}

// BuildID returns the file's GNU build id, or nil.
func (f *File) BuildID() []byte { return buildIDOf(f.elf) }

func buildIDOf(file *elf.File) []byte {
	const noteHeader = 16
	if note := section(file, ".note.gnu.build-id"); len(note) > noteHeader {
		return note[noteHeader:]
	}
	return nil
}
