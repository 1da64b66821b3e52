package symbols

import (
	"bytes"
	"debug/dwarf"
	"debug/elf"
	"iter"
	"os"
	"path"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
)

// CompanionKind says what a debugger needs a Companion for. Recordings store the numbers.
type CompanionKind uint8

// The kinds, each with what its Name is.
const (
	Source     CompanionKind = iota + 1 // its path, which is relative if the compiler's directory is
	Separate                            // the debug link, if there is one
	Supplement                          // what dwz has moved out; its link
	SplitUnit                           // a .dwo file, as the skeleton names it
	Package                             // a .dwp file's base name
	Directory                           // one that the compiler ran in, from which names may lead by ".."; it has no file
)

// Companion is a file that an ELF file's debug information refers to.
type Companion struct {
	Kind CompanionKind
	Name string
	// Path is where it was looked for.
	Path    string
	BuildID []byte
}

// Opener returns nil for a file that cannot be had.
type Opener func(path string) *os.File

// OpenRegular is the Opener that takes any regular file. It opens no device, and waits for no FIFO.
func OpenRegular(path string) *os.File {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return nil
	}
	file, _ := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY, 0)
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		_ = file.Close()
		return nil
	}
	return file
}

// Companions yields those that open gives, each once. The file is open only until the next is asked for.
// It is for a File that has no other use.
func (f *File) Companions(open Opener) iter.Seq2[Companion, *os.File] {
	return func(yield func(Companion, *os.File) bool) {
		s := &companionSearch{open: open, yield: yield, seen: map[string]bool{}}
		f.sourceInfo.separate = func() *elf.File { return nil }
		described, dir := f.elf, path.Dir(f.Path)
		if !f.HasOwnDebugInfo() {
			debug, file := f.openSeparate(open)
			if debug == nil {
				return
			}
			defer func() { _ = file.Close() }()
			link := arch.CString(section(f.elf, ".gnu_debuglink"))
			s.ended = !yield(Companion{Separate, link, file.Name(), f.BuildID()}, file)
			f.sourceInfo.separate = func() *elf.File { return debug }
			described, dir = debug, path.Dir(file.Name())
		}
		s.supplement(section(described, ".gnu_debugaltlink"), dir)
		s.offer(Companion{Kind: Package, Name: path.Base(f.Path) + ".dwp", Path: f.Path + ".dwp"}, hasSection(".debug_cu_index"))
		if d := f.debug(); d != nil {
			for _, u := range d.units {
				s.unit(u, path.Dir(f.Path))
			}
		}
	}
}

type companionSearch struct {
	open  Opener
	yield func(Companion, *os.File) bool
	seen  map[string]bool
	ended bool
	// sharedStrings are the supplement's.
	sharedStrings []byte
}

func hasSection(name string) func(*os.File) bool {
	return func(file *os.File) bool {
		parsed := parseELF(file)
		return parsed != nil && parsed.Section(name) != nil
	}
}

// offer yields a file if it is there and fits, and reports whether it has done so, now or before.
func (s *companionSearch) offer(c Companion, fits func(*os.File) bool) bool {
	if found, tried := s.seen[c.Path]; tried || s.ended {
		return found
	}
	s.seen[c.Path] = false
	file := s.open(c.Path)
	if file == nil {
		return false
	}
	defer func() { _ = file.Close() }()
	if fits(file) {
		s.seen[c.Path], s.ended = true, !s.yield(c, file)
	}
	return s.seen[c.Path]
}

func under(dir, name string) string {
	if path.IsAbs(name) {
		return name
	}
	return path.Join(dir, name)
}

// supplement takes a .gnu_debugaltlink section: a name and a build id.
func (s *companionSearch) supplement(link []byte, dir string) {
	name, id, _ := bytes.Cut(link, []byte{0})
	fits := func(file *os.File) bool {
		parsed := parseELF(file)
		s.sharedStrings = section(parsed, ".debug_str")
		return bytes.Equal(buildIDOf(parsed), id)
	}
	if len(id) > 1 && !s.offer(Companion{Supplement, string(name), under(dir, string(name)), id}, fits) {
		s.offer(Companion{Supplement, string(name), path.Join(debugRoot, BuildIDPath(id)), id}, fits)
	}
}

func (s *companionSearch) text(entry *dwarf.Entry, attr dwarf.Attr) string {
	field := entry.AttrField(attr)
	if field == nil {
		return ""
	}
	if offset, ok := field.Val.(int64); ok && field.Class == dwarf.ClassStringAlt && uint64(offset) < uint64(len(s.sharedStrings)) {
		return arch.CString(s.sharedStrings[offset:])
	}
	text, _ := field.Val.(string)
	return text
}

// unit offers a unit's split half and its sources. A relative name is tried beside the program, and then where we are.
func (s *companionSearch) unit(u *unit, programDir string) {
	const attrGNUDwoName = 0x2130
	dir := s.text(u.header, dwarf.AttrCompDir)
	if key := dir + "/"; path.IsAbs(dir) && !s.seen[key] && !s.ended {
		s.seen[key], s.ended = true, !s.yield(Companion{Kind: Directory, Name: dir}, nil)
	}
	find := func(kind CompanionKind, name, place string, fits func(*os.File) bool) {
		if !s.offer(Companion{Kind: kind, Name: name, Path: under(programDir, place)}, fits) && !path.IsAbs(place) {
			s.offer(Companion{Kind: kind, Name: name, Path: place}, fits)
		}
	}
	if name := s.text(u.header, dwarf.AttrDwoName) + s.text(u.header, attrGNUDwoName); name != "" {
		find(SplitUnit, name, under(dir, name), hasSection(".debug_info.dwo"))
	}
	lines := u.lineReader()
	if lines == nil {
		return
	}
	for _, file := range lines.Files() {
		if file == nil {
			continue
		}
		name := path.Clean(file.Name)
		if path.IsAbs(dir) {
			name = under(dir, name)
		}
		find(Source, name, name, isText)
	}
}

// isText refuses what the kernel makes up, which claims to be empty, and what no compiler has read.
func isText(file *os.File) bool {
	var system unix.Statfs_t
	if unix.Fstatfs(int(file.Fd()), &system) != nil || system.Type == unix.PROC_SUPER_MAGIC || system.Type == unix.SYSFS_MAGIC {
		return false
	}
	if info, err := file.Stat(); err != nil || info.Size() == 0 {
		return false
	}
	start := make([]byte, 512)
	n, _ := file.ReadAt(start, 0)
	return n > 0 && bytes.IndexByte(start[:n], 0) < 0
}
