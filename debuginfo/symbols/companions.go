package symbols

import (
	"bytes"
	"debug/dwarf"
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
		// What the search leaves open is closed at its end.
		var opened []*os.File
		f.files.open = func(name string) *os.File {
			file := open(name)
			opened = append(opened, file)
			return file
		}
		defer func() {
			for _, file := range opened {
				_ = file.Close()
			}
		}()
		described := f.elf
		if !f.HasOwnDebugInfo() {
			described = f.separate()
			if described == nil {
				return
			}
			s.offer(Companion{Separate, arch.CString(section(f.elf, ".gnu_debuglink")), f.files.separatePath, f.BuildID()}, isAnything)
		}
		if name, id := supplementLink(described); name != "" {
			if file, found := f.files.findSupplement(name, id); file != nil {
				s.offer(Companion{Supplement, name, found, id}, isAnything)
			}
		}
		s.offerFirst(Package, path.Base(f.Path)+".dwp", f.files.packagePaths(), hasSection(".debug_cu_index"))
		if d := f.debug(); d != nil {
			for _, u := range d.units {
				s.unit(u, f.files)
			}
		}
	}
}

type companionSearch struct {
	open  Opener
	yield func(Companion, *os.File) bool
	seen  map[string]bool
	ended bool
}

func isAnything(*os.File) bool { return true }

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

func (s *companionSearch) offerFirst(kind CompanionKind, name string, paths []string, fits func(*os.File) bool) {
	for _, place := range paths {
		if s.offer(Companion{Kind: kind, Name: name, Path: place}, fits) {
			return
		}
	}
}

// unit offers a unit's split half and its sources. A relative name is tried beside the program, and then where we are.
func (s *companionSearch) unit(u *unit, files *debugFiles) {
	dir := u.header.Text(dwarf.AttrCompDir)
	if key := dir + "/"; path.IsAbs(dir) && !s.seen[key] && !s.ended {
		s.seen[key], s.ended = true, !s.yield(Companion{Kind: Directory, Name: dir}, nil)
	}
	if u.isSkeleton() {
		s.offerFirst(SplitUnit, u.header.Unit.SplitName(), files.splitPaths(u.header.Unit), hasSection(".debug_info.dwo"))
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
		s.offerFirst(Source, name, []string{under(path.Dir(files.path), name), name}, isText)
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
