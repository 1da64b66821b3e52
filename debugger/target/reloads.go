package target

import (
	"fmt"
	"hash/maphash"
	"io"
	"os"
	"path"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/gdbstub"
	"github.com/backstep-dev/backstep/linux/procfs"
)

// A program may unload a library, and load another build by the same name. gdb knows a library by its name and
// address, so it would keep the symbols of one build when the history moves to the other. They get different names.

// build tells one build of a library from another. It is 0 if unknown.
type build uint64

var buildSeed = maphash.MakeSeed()

// buildOf sums up a library's first page, which has its headers, its build id and its first symbols.
func (p *program) buildOf(library gdbstub.Library) build {
	var page [4096]byte
	if library.Name == "" || p.reader().Read(library.Base, page[:]) != nil {
		return 0
	}
	return build(maphash.Bytes(buildSeed, page[:]))
}

// respeller serves a recording, which gives gdb the build that is loaded under any spelling of its name.
type respeller struct{ listed map[string]spelling }

type spelling struct {
	build build
	// dotted adds "./" before the base name.
	dotted bool
}

// rename changes the spelling of each library that was another build in the list before.
func (r *respeller) rename(p *program, namespaces []gdbstub.Namespace) {
	listed := map[string]spelling{}
	for _, namespace := range namespaces {
		for i, library := range namespace.Libraries {
			before, now := r.listed[library.Name], p.buildOf(library)
			replaced := before.build != now && before.build != 0 && now != 0
			dotted := before.dotted != replaced
			listed[library.Name] = spelling{now, dotted}
			if dir, base := path.Split(library.Name); dotted {
				namespace.Libraries[i].Name = dir + "./" + base
			}
		}
	}
	r.listed = listed
}

// mappedFiles is an engine that has the files which the program mapped, as they were then.
type mappedFiles interface {
	Mappings() []procfs.Mapping
	File(inode uint64) *io.SectionReader
}

// liveInspector serves a live process, whose libraries gdb reads from disk. Earlier builds are not there any more.
type liveInspector struct {
	inspector
	// latest has what the present last had under each name.
	latest map[string]build
	// copies has the earlier builds that were in the last list.
	copies map[build]*os.File
}

func newLiveInspector(table *processTable) *liveInspector {
	return &liveInspector{inspector{table}, map[string]build{}, map[build]*os.File{}}
}

// Libraries names a copy in place of each library that has been replaced since the time that is shown.
func (l *liveInspector) Libraries(pid gdbstub.ID) ([]gdbstub.Namespace, error) {
	namespaces, err := l.inspector.Libraries(pid)
	if err != nil {
		return nil, err
	}
	return ask(l.table, pid, func(p *process) ([]gdbstub.Namespace, error) {
		if files, kept := p.Engine.(mappedFiles); kept {
			l.rename(p.program, files, namespaces)
		}
		return namespaces, nil
	})
}

func (l *liveInspector) rename(p *program, files mappedFiles, namespaces []gdbstub.Namespace) {
	copies, atPresent := map[build]*os.File{}, p.atPresent()
	for _, namespace := range namespaces {
		for i, library := range namespace.Libraries {
			switch now, latest := p.buildOf(library), l.latest[library.Name]; {
			case now == 0:
			case atPresent:
				l.latest[library.Name] = now
			case latest != 0 && latest != now:
				if l.copies[now] == nil {
					l.copies[now] = copyToMemory(path.Base(library.Name), files.File(mappingAt(files.Mappings(), library.Dynamic).Inode))
				}
				copies[now] = l.copies[now]
				namespace.Libraries[i].Name = nameOfCopy(library.Name, copies[now])
			}
		}
	}
	// They are closed last, so that no new copy gets the name of one in the list before.
	for b, file := range l.copies {
		if copies[b] == nil {
			_ = file.Close() // it may be nil, and nothing depends on it
		}
	}
	l.copies = copies
}

// copyToMemory returns nil if it cannot.
func copyToMemory(name string, contents *io.SectionReader) *os.File {
	if contents == nil {
		return nil
	}
	fd, err := unix.MemfdCreate(name, unix.MFD_CLOEXEC)
	if err != nil {
		return nil
	}
	file := os.NewFile(uintptr(fd), name)
	if _, err := io.Copy(file, contents); err != nil {
		_ = file.Close() // the copy has failed already
		return nil
	}
	return file
}

// nameOfCopy leads nowhere if there is no copy, since no symbols are better than another build's.
func nameOfCopy(original string, copied *os.File) string {
	if copied == nil {
		return original + " (replaced)"
	}
	return fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), copied.Fd())
}
