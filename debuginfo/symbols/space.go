package symbols

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/ptrace"
)

// Image is a file loaded in a process, Bias bytes above where it was linked.
type Image struct {
	*File
	Bias arch.Addr
}

// Space is the code of a process at one time.
type Space struct {
	// Images starts with the executable.
	Images []Image
	code   []mappedCode
	chains map[callKey][]Frame
	// pages is the code that ARM's kernels supply outside any file. top is the end of the highest mapping.
	pages []*kernelPage
	top   arch.Addr
}

type mappedCode struct {
	arch.Range
	Image
}

// ImageAt returns the image whose code holds addr.
func (s *Space) ImageAt(addr arch.Addr) (Image, bool) {
	for i := range s.code {
		if s.code[i].Contains(addr) {
			return s.code[i].Image, true
		}
	}
	return Image{}, false
}

// Library keeps the files of any number of processes, each opened once.
type Library struct{ files map[fileID]*File }

type fileID struct {
	device, inode uint64
	contents      string // of a vDSO
}

// Close closes the files.
func (l *Library) Close() {
	for _, f := range l.files {
		if f != nil && f.OS != nil {
			_ = f.OS.Close()
		}
	}
}

// Read returns the code that a thread has mapped now. It leaves out what is not an ELF file.
func (l *Library) Read(tid ptrace.TID, memory arch.Memory) (*Space, error) {
	maps, err := procfs.Maps(tid)
	if err != nil {
		return nil, err
	}
	executable, _ := procfs.Executable(tid)
	return l.read(maps, executable, memory, func(m procfs.Mapping, isExecutable bool) *File { return openMapped(tid, m, isExecutable) })
}

// Stored has the files of a process that is not this machine's, by its mappings' inodes. File may return nil.
type Stored interface {
	File(inode uint64) *io.SectionReader
	DebugFiles(inode uint64) []Kept
}

// Kept is a recording's copy of a companion.
type Kept struct {
	Companion
	Contents *io.SectionReader
}

// ReadStored is Read for such a process.
func (l *Library) ReadStored(maps []procfs.Mapping, executable string, memory arch.Memory, stored Stored) (*Space, error) {
	return l.read(maps, executable, memory, func(m procfs.Mapping, _ bool) *File {
		contents := stored.File(m.Inode)
		if contents == nil {
			return nil
		}
		file, err := NewFile(strings.TrimSuffix(m.Path, deleted), contents)
		if err == nil {
			file.files.kept = sync.OnceValue(func() []Kept { return stored.DebugFiles(m.Inode) })
		}
		return file
	})
}

// opener returns nil for what is not a readable ELF file.
type opener func(m procfs.Mapping, isExecutable bool) *File

func (l *Library) read(maps []procfs.Mapping, executable string, memory arch.Memory, open opener) (*Space, error) {
	space := &Space{}
	for _, m := range maps {
		space.top = max(space.top, m.End)
		if m.Prot&unix.PROT_EXEC == 0 {
			continue
		}
		if m.Path == "[sigpage]" || m.Path == "[vectors]" {
			space.pages = append(space.pages, readKernelPage(m.Range, memory))
		}
		isExecutable := strings.TrimSuffix(m.Path, deleted) == strings.TrimSuffix(executable, deleted)
		image, ok := l.fileOf(m, isExecutable, memory, open).MappedAt(m.Range, m.Offset)
		if !ok {
			continue
		}
		space.code = append(space.code, mappedCode{m.Range, image})
		switch {
		case slices.Contains(space.Images, image):
		case isExecutable:
			space.Images = slices.Insert(space.Images, 0, image)
		default:
			space.Images = append(space.Images, image)
		}
	}
	if len(space.Images) == 0 {
		return nil, errors.New("the process has no readable ELF file mapped")
	}
	return space, nil
}

const deleted = " (deleted)"

func (l *Library) fileOf(m procfs.Mapping, isExecutable bool, memory arch.Memory, open opener) *File {
	id := fileID{device: m.Device, inode: m.Inode}
	if m.Path == "[vdso]" {
		contents := make([]byte, m.Len())
		if memory.Read(m.Start, contents) == nil {
			id.contents = string(contents)
		}
	}
	file, known := l.files[id]
	if known || id == (fileID{}) {
		return file
	}
	if id.contents != "" {
		file, _ = NewFile(m.Path, bytes.NewReader([]byte(id.contents)))
	} else {
		file = open(m, isExecutable)
	}
	if l.files == nil {
		l.files = map[fileID]*File{}
	}
	l.files[id] = file
	return file
}

// openMapped prefers the ways that give the very file that is mapped, even if it has been replaced.
func openMapped(tid ptrace.TID, m procfs.Mapping, isExecutable bool) *File {
	names := []string{fmt.Sprintf("map_files/%x-%x", uint64(m.Start), uint64(m.End)), "root" + m.Path}
	if isExecutable {
		names[0] = "exe"
	}
	for _, name := range names {
		path := fmt.Sprintf("/proc/%d/%s", tid, name)
		if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
			continue
		}
		if opened, err := os.Open(path); err == nil {
			if file, err := NewFile(strings.TrimSuffix(m.Path, deleted), opened); err == nil {
				return file
			}
			_ = opened.Close()
		}
	}
	return nil
}

// MappedAt returns the image that a file's code makes when it is mapped from an offset. The file may be nil.
func (f *File) MappedAt(r arch.Range, offset uint64) (Image, bool) {
	if f != nil {
		for linked, start := range f.CodeSegments {
			if uint64(arch.Addr(start).PageDown()) <= offset && offset < start+linked.Len() {
				return Image{f, r.Start - linked.Start - arch.Addr(offset-start)}, true
			}
		}
	}
	return Image{}, false
}
