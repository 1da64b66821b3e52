package target

import (
	"io"
	"path"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/gdbstub"
	"github.com/backstep-dev/backstep/linux/procfs"
)

// A program may unload a library, and load another build by the same name. gdb knows a library by its name and
// address, so it would keep the symbols of one build when the history moves to the other. They get different names.

// mappedFiles is an engine that has the files which the program mapped, as they were then.
type mappedFiles interface {
	Mappings() []procfs.Mapping
	File(inode uint64) *io.SectionReader
}

// libraryNames has what the last list called the libraries of one process.
type libraryNames struct {
	listed map[libraryKey]*listedLibrary
	// sawPast says that a list has been of the past. Until then, the names are the loader's.
	sawPast bool
}

// libraryKey is as gdb tells libraries apart.
type libraryKey struct {
	name string
	base arch.Addr
}

type listedLibrary struct {
	// engine and inode save reading the file again.
	engine mappedFiles
	inode  uint64
	build  build
	name   string
	copied *libraryCopy // or nil
}

// locator returns a name under which gdb finds a build of a library, and the copy that it leads to, if any.
type locator func(name string, mapped procfs.Mapping, contents *io.SectionReader) (string, *libraryCopy)

// rename changes the names in a list. A library keeps its name for as long as it is listed, since gdb has read it.
func (n *libraryNames) rename(engine mappedFiles, namespaces []gdbstub.Namespace, locate locator) {
	listed, mappings := map[libraryKey]*listedLibrary{}, engine.Mappings()
	for _, namespace := range namespaces {
		for i, library := range namespace.Libraries {
			key, mapped := libraryKey{library.Name, library.Base}, mappingAt(mappings, library.Dynamic)
			contents := engine.File(mapped.Inode)
			if library.Name == "" || contents == nil {
				continue
			}
			entry := n.listed[key]
			if entry == nil || entry.engine != engine || entry.inode != mapped.Inode {
				entry = nextEntry(entry, library.Name, mapped, contents, locate)
				entry.engine, entry.inode = engine, mapped.Inode
			}
			listed[key], namespace.Libraries[i].Name = entry, entry.name
		}
	}
	n.replace(listed)
}

// nextEntry returns before, which may be nil, if that is the same build. Otherwise it returns one with another name.
func nextEntry(before *listedLibrary, name string, mapped procfs.Mapping, contents *io.SectionReader, locate locator) *listedLibrary {
	entry := &listedLibrary{build: buildOf(contents, contents.Size())}
	if before != nil && before.build == entry.build {
		return before
	}
	entry.name, entry.copied = locate(name, mapped, contents)
	if before != nil && before.name == entry.name {
		dir, base := path.Split(entry.name)
		entry.name = dir + "./" + base
	}
	return entry
}

// replace closes old copies only now, so that no new one has got the name of one in the list before.
func (n *libraryNames) replace(listed map[libraryKey]*listedLibrary) {
	for key, entry := range n.listed {
		if listed[key] != entry {
			entry.copied.close()
		}
	}
	n.listed = listed
}

// keepName is the locator where the name leads to the build that is loaded.
func keepName(name string, _ procfs.Mapping, _ *io.SectionReader) (string, *libraryCopy) {
	return name, nil
}

// liveInspector serves a live process, whose libraries gdb reads from disk. Earlier builds may not be there any more.
type liveInspector struct{ inspector }

// Libraries implements gdbstub.Inspector.
func (l liveInspector) Libraries(pid gdbstub.ID) ([]gdbstub.Namespace, error) {
	namespaces, err := l.inspector.Libraries(pid)
	if err != nil {
		return nil, err
	}
	return ask(l.table, pid, func(p *process) ([]gdbstub.Namespace, error) {
		engine, keepsFiles := p.Engine.(mappedFiles)
		if !keepsFiles {
			p.libraries.replace(nil)
			return namespaces, nil
		}
		p.libraries.sawPast = p.libraries.sawPast || !p.atPresent()
		locate := keepName
		if p.libraries.sawPast {
			locate = disk{p.AnyThread()}.locate
		}
		p.libraries.rename(engine, namespaces, locate)
		return namespaces, nil
	})
}
