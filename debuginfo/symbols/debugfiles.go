package symbols

import (
	"bytes"
	"cmp"
	"debug/dwarf"
	"debug/elf"
	"encoding/binary"
	"encoding/hex"
	"hash/crc32"
	"io"
	"iter"
	"os"
	"path"
	"path/filepath"
	"slices"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/decode/dwarfinfo"
)

const debugRoot = "/usr/lib/debug"

// BuildIDPath returns where a debug directory has the file with an id, which is at least 2 bytes.
func BuildIDPath(id []byte) string {
	return path.Join(".build-id", hex.EncodeToString(id[:1]), hex.EncodeToString(id[1:])+".debug")
}

// pathsByID lists where the debug file with a build id may be: as a package installs it,
// and as gdb or debuginfod-find has downloaded it. Nothing is downloaded here.
func pathsByID(id []byte) []string {
	if len(id) < 2 {
		return nil
	}
	paths := []string{path.Join(debugRoot, BuildIDPath(id))}
	caches := []string{os.Getenv("DEBUGINFOD_CACHE_PATH")}
	if cache, err := os.UserCacheDir(); err == nil {
		caches = append(caches, path.Join(cache, "debuginfod_client"))
	}
	if home, err := os.UserHomeDir(); err == nil {
		caches = append(caches, path.Join(home, ".debuginfod_client_cache"))
	}
	for _, cache := range caches {
		if cache != "" {
			paths = append(paths, path.Join(cache, hex.EncodeToString(id), "debuginfo"))
		}
	}
	return paths
}

// debugFiles finds the files that hold an ELF file's debug information. It looks where gdb
// does, and accepts only those made from this very build.
type debugFiles struct {
	of   *elf.File
	path string
	open Opener
	kept func() []Kept
	// separatePath is where the separate file was found, once it has been.
	separatePath string
}

// each yields the files that a companion may be, with their paths, which a recording's copy lacks.
// The one that ends the loop stays open while it is in use.
func (d *debugFiles) each(kind CompanionKind, name string, paths []string) iter.Seq2[*elf.File, string] {
	return func(yield func(*elf.File, string) bool) {
		for _, kept := range d.kept() {
			if kept.Kind != kind || kind == SplitUnit && kept.Name != name {
				continue
			}
			if parsed := parseELF(kept.Contents); parsed != nil && !yield(parsed, "") {
				return
			}
		}
		for _, candidate := range paths {
			file := d.open(candidate)
			if file == nil {
				continue
			}
			if parsed := parseELF(file); parsed != nil && !yield(parsed, candidate) {
				return
			}
			_ = file.Close()
		}
	}
}

func (d *debugFiles) findSeparate() *elf.File {
	id, link := buildIDOf(d.of), section(d.of, ".gnu_debuglink")
	paths := pathsByID(id)
	if dir := path.Dir(d.path); len(link) > 4 {
		for _, place := range []string{dir, dir + "/.debug", debugRoot + dir} {
			paths = append(paths, path.Join(place, arch.CString(link)))
		}
	}
	paths = slices.DeleteFunc(paths, func(candidate string) bool { return candidate == d.path })
	for debug, found := range d.each(Separate, arch.CString(link), paths) {
		if found == "" || id != nil && bytes.Equal(buildIDOf(debug), id) || id == nil && d.checksum(found) == binary.LittleEndian.Uint32(link[len(link)-4:]) {
			d.separatePath = found
			return debug
		}
	}
	return nil
}

func (d *debugFiles) checksum(name string) uint32 {
	sum := crc32.NewIEEE()
	if file := d.open(name); file != nil {
		_, _ = io.Copy(sum, file) // a short read gives a sum that does not match
		_ = file.Close()
	}
	return sum.Sum32()
}

// supplementLink returns the name and the id in GNU's link to a supplementary file, or in
// DWARF 5's (section 7.3.6), which that file has too.
func supplementLink(file *elf.File) (name string, id []byte) {
	const versionAndFlag = 3
	if link := debugSection(file, "sup"); len(link) > versionAndFlag {
		name, rest, _ := bytes.Cut(link[versionAndFlag:], []byte{0})
		_, lengthSize := binary.Uvarint(rest)
		return string(name), rest[max(lengthSize, 0):]
	}
	text, id, _ := bytes.Cut(section(file, ".gnu_debugaltlink"), []byte{0})
	return string(text), id
}

// findSupplement returns the file to which dwz has moved what several files shared, or nil.
func (d *debugFiles) findSupplement(name string, id []byte) (*elf.File, string) {
	holder := cmp.Or(d.separatePath, d.path)
	paths := []string{under(path.Dir(holder), name), under(path.Dir(resolved(holder)), name)}
	for file, found := range d.each(Supplement, name, append(paths, pathsByID(id)...)) {
		_, checksum := supplementLink(file)
		if len(id) > 0 && (bytes.Equal(buildIDOf(file), id) || bytes.Equal(checksum, id)) {
			return file, found
		}
	}
	return nil, ""
}

func (d *debugFiles) packagePaths() []string {
	paths := []string{d.path + ".dwp", path.Join(debugRoot, d.path+".dwp")}
	if d.separatePath != "" {
		paths = append(paths, path.Join(path.Dir(d.separatePath), path.Base(d.path)+".dwp"))
	}
	return paths
}

// findPackage returns the .dwp file that has a skeleton's unit, or nil.
func (d *debugFiles) findPackage(skeleton *dwarfinfo.Unit) *dwarfinfo.File {
	for file := range d.each(Package, path.Base(d.path)+".dwp", d.packagePaths()) {
		if split := dwarfinfo.NewSplit(splitSections(file)); split.Join(skeleton) != nil {
			return split
		}
	}
	return nil
}

// splitPaths lists where a skeleton's .dwo file may be: where it was made, beside the program, and where we are.
func (d *debugFiles) splitPaths(skeleton *dwarfinfo.Unit) []string {
	name, dir := skeleton.SplitName(), path.Dir(d.path)
	made := under(skeleton.Root.Text(dwarf.AttrCompDir), name)
	return slices.Compact([]string{under(dir, made), under(dir, name), path.Join(dir, path.Base(name)), made})
}

// findSplit returns a skeleton's .dwo file, or nil. That is read whole, since a program may have more than can be open.
func (d *debugFiles) findSplit(skeleton *dwarfinfo.Unit) (found *dwarfinfo.File) {
	for file := range d.each(SplitUnit, skeleton.SplitName(), d.splitPaths(skeleton)) {
		if found == nil {
			if split := dwarfinfo.NewSplit(readNow(splitSections(file))); split.Join(skeleton) != nil {
				found = split
			}
		}
	}
	return found
}

// splitSections joins those of one name, as each type unit has its own.
func splitSections(file *elf.File) dwarfinfo.Sections {
	return func(name string) (joined []byte) {
		for _, s := range file.Sections {
			if s.Name == ".debug_"+name+".dwo" || s.Name == ".debug_"+name {
				joined = append(joined, contents(s)...)
			}
		}
		return joined
	}
}

func readNow(read dwarfinfo.Sections) dwarfinfo.Sections {
	all := map[string][]byte{}
	for _, name := range dwarfinfo.SectionNames {
		all[name] = read(name)
	}
	return func(name string) []byte { return all[name] }
}

func debugSections(file *elf.File) dwarfinfo.Sections {
	return func(name string) []byte { return debugSection(file, name) }
}

func debugSection(file *elf.File, name string) []byte {
	if data := section(file, ".debug_"+name); data != nil {
		return data
	}
	return section(file, ".zdebug_"+name)
}

func under(dir, name string) string {
	if path.IsAbs(name) {
		return name
	}
	return path.Join(dir, name)
}

func resolved(name string) string {
	target, _ := filepath.EvalSymlinks(name)
	return cmp.Or(target, name)
}
