package unpack

import (
	"cmp"
	"fmt"
	"io"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/backstep-dev/backstep/debuginfo/symbols"
	"github.com/backstep-dev/backstep/recorder"
)

const debugTree = "debug"

// addDebugDirectory first takes $debugdir out of the two settings by which gdb would run scripts from the new directory.
// A gdb without Python stops at that.
const addDebugDirectory = `python
for name in ("auto-load safe-path", "auto-load scripts-directory"):
    gdb.execute("set %%s %%s" %% (name, gdb.parameter(name).replace("$debugdir", gdb.parameter("debug-file-directory"))))
gdb.execute("set debug-file-directory %%s:%%s" %% (%s, gdb.parameter("debug-file-directory")))
end`

func (f *Files) unpackDebugFiles() (failure error) {
	for _, binary := range f.binaries {
		for _, c := range binary.Companions {
			if name := debugName(c); name != "" && c.Contents != nil {
				failure = cmp.Or(failure, f.write(within(debugTree, name), c.Contents))
			}
			if c.Kind == symbols.Package && compare(c, c.Path) == changed {
				f.displaced = append(f.displaced, binary.Name)
			}
		}
		failure = cmp.Or(failure, f.unpackSplitUnits(binary))
	}
	if f.root == nil {
		return failure
	}
	if _, err := f.root.Stat(debugTree); err == nil {
		f.script = append(f.script, fmt.Sprintf(addDebugDirectory, strconv.Quote(path.Join(f.root.Name(), debugTree))))
	}
	return failure
}

// debugName returns where gdb looks for a file in a debug directory, or "" if it need not be there.
func debugName(c recorder.Companion) string {
	switch {
	case (c.Kind == symbols.Supplement || c.Kind == symbols.Separate && c.Name == "") && len(c.BuildID) > 1:
		return symbols.BuildIDPath(c.BuildID)
	case c.Kind == symbols.Package:
		return path.Base(c.Name)
	}
	return ""
}

// Linked returns the file that a debug link leads gdb to ask the stub for, or nil.
func (f *Files) Linked(name string) (found *io.SectionReader) {
	for _, binary := range f.binaries {
		for _, c := range binary.Companions {
			if c.Kind != symbols.Separate || c.Name == "" || path.Base(c.Name) != path.Base(name) {
				continue
			}
			if dir := path.Dir(binary.Name); name == path.Join(dir, c.Name) || name == path.Join(dir, ".debug", c.Name) {
				return c.Contents
			}
			found = c.Contents // gdb may know the binary by a symbolic link, and checks what it gets
		}
	}
	return found
}

// displacement precedes the name of a binary that has a rebuilt .dwp file beside it, since gdb would look no further.
const displacement = "/recorded"

// Shown returns the name by which gdb is to know a mapped file.
func (f *Files) Shown(name string) string {
	if slices.Contains(f.displaced, name) {
		return displacement + name
	}
	return name
}

// Original is the inverse of Shown.
func (f *Files) Original(shown string) string {
	if name, ok := strings.CutPrefix(shown, displacement); ok && slices.Contains(f.displaced, name) {
		return name
	}
	return shown
}

// Patched returns what gdb is to read in place of a mapped file, or nil.
func (f *Files) Patched(inode uint64) *io.SectionReader { return f.patched[inode] }
