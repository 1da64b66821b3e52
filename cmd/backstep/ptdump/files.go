package ptdump

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/debuginfo/symbols"
	"github.com/backstep-dev/backstep/decode/kcore"
	"github.com/backstep-dev/backstep/decode/perfdata"
	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/ptrace"
)

// files finds the code that mappings name.
type files struct {
	sysroot       string
	given         epoch // by --code
	kernel        *kcore.Core
	kernelSymbols kcore.Symbols
	switchTo      arch.Addr // the kernel's __switch_to, or 0
	// stored, unless nil, gives the files that a recording holds, in place of this machine's.
	stored func(path string) *io.SectionReader

	mu     sync.Mutex
	known  map[fileKey]codeFile
	opened []*os.File
}

type fileKey struct{ path, buildID string }

type codeFile struct {
	bytes io.ReaderAt
	elf   *symbols.File // nil for plain bytes
	stubs func() []symbols.Symbol
	err   error
}

// openGiven opens what the options name. kallsyms is the trace's own, which they may replace.
func (f *files) openGiven(options *Options, kallsyms []byte) (err error) {
	for _, text := range options.Code {
		if err := f.addGiven(text); err != nil {
			return fmt.Errorf("--code %s: %w", text, err)
		}
	}
	if options.Kcore != "" {
		file, err := f.openRegular(options.Kcore)
		if err != nil {
			return err
		}
		f.kernel, err = kcore.New(file)
		if err != nil {
			return fmt.Errorf("%s: %w", options.Kcore, err)
		}
	}
	if options.Kallsyms != "" {
		kallsyms, err = contents(options.Kallsyms)
	}
	f.kernelSymbols = kcore.ParseSymbols(kallsyms)
	if i := slices.IndexFunc(f.kernelSymbols, func(s kcore.Symbol) bool { return s.Name == "__switch_to" }); i >= 0 {
		f.switchTo = f.kernelSymbols[i].Start
	}
	if err == nil && options.Kallsyms != "" && len(f.kernelSymbols) == 0 {
		return fmt.Errorf("%s has no function's address; /proc/kallsyms shows them only to root", options.Kallsyms)
	}
	return err
}

func (f *files) close() {
	for _, file := range f.opened {
		_ = file.Close()
	}
}

// openRegular does not open what could block or act on being opened.
func (f *files) openRegular(path string) (*os.File, error) {
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a regular file", path)
	}
	file, err := os.Open(path)
	if err == nil {
		f.opened = append(f.opened, file)
	}
	return file, err
}

// addGiven takes FILE or FILE@ADDR.
func (f *files) addGiven(text string) error {
	path, base, placed := text, uint64(0), false
	if at := strings.LastIndexByte(text, '@'); at >= 0 {
		if number, err := strconv.ParseUint(text[at+1:], 0, 64); err == nil {
			path, base, placed = text[:at], number, true
		}
	}
	file := f.read(path)
	f.known[fileKey{path: path}] = file
	add := func(r arch.Range, offset uint64) {
		f.given.mappings = append(f.given.mappings, &perfdata.Mapping{Range: arch.Span(r.Start+arch.Addr(base), r.Len()), Offset: offset, Path: path})
	}
	switch {
	case file.err != nil:
		return file.err
	case file.elf != nil:
		for r, offset := range file.elf.CodeSegments {
			add(r, offset)
		}
	case placed:
		size, err := file.bytes.(io.Seeker).Seek(0, io.SeekEnd)
		add(arch.Span(0, uint64(size)), 0)
		return err
	default:
		return errors.New("it is not an x86 ELF file, so it needs an address, as in FILE@0x401000")
	}
	return nil
}

func (f *files) read(path string) codeFile {
	file, err := f.openRegular(path)
	if err != nil {
		return codeFile{err: err}
	}
	return parse(path, file)
}

func parse(path string, r io.ReaderAt) codeFile {
	elf, _ := symbols.NewFile(path, r)
	if elf == nil {
		return codeFile{bytes: r}
	}
	return codeFile{bytes: r, elf: elf, stubs: sync.OnceValue(elf.PLTStubs)}
}

// functionAt returns the function or the PLT stub at an address of an ELF file, or nil.
func (c codeFile) functionAt(addr arch.Addr) *symbols.Symbol {
	stubs := c.stubs()
	if i := slices.IndexFunc(stubs, func(s symbols.Symbol) bool { return s.Contains(addr) }); i >= 0 {
		return &stubs[i]
	}
	return c.elf.FunctionAt(addr)
}

func (f *files) open(m *perfdata.Mapping) codeFile {
	f.mu.Lock()
	defer f.mu.Unlock()
	key := fileKey{m.Path, string(m.BuildID)}
	if _, known := f.known[key]; !known {
		f.known[key] = f.search(m)
	}
	return f.known[key]
}

// Names of mappings that have no file.
const vdso, anonymous = "[vdso]", "//anon"

// search looks for a mapping's file where it was, and then in perf's cache of files by build id.
func (f *files) search(m *perfdata.Mapping) codeFile {
	var file codeFile
	switch {
	case m.Path == vdso && m.Code != nil:
		return parse(vdso, bytes.NewReader(m.Code))
	case m.Path == vdso:
		file = f.ownVDSO(m.Len())
	case f.stored != nil:
		if stored := f.stored(m.Path); stored != nil {
			return parse(m.Path, stored)
		}
		return notSaved(m)
	case strings.HasPrefix(m.Path, "/") && m.Path != anonymous:
		file = f.read(filepath.Join(f.sysroot, m.Path))
		if errors.Is(file.err, os.ErrNotExist) {
			file.err = fmt.Errorf("%w; put it back, or give --sysroot", file.err)
		}
	default:
		return notSaved(m)
	}
	if len(m.BuildID) == 0 || file.has(m.BuildID) {
		return file
	}
	home, _ := os.UserHomeDir()
	for _, name := range []string{"elf", "vdso"} {
		if cached := f.read(fmt.Sprintf("%s/.debug/.build-id/%x/%x/%s", home, m.BuildID[:1], m.BuildID[1:], name)); cached.has(m.BuildID) {
			return cached
		}
	}
	return codeFile{err: cmp.Or(file.err, fmt.Errorf("%s has changed: the one that ran had the build id %x; give --sysroot", m.Path, m.BuildID))}
}

func notSaved(m *perfdata.Mapping) codeFile {
	return codeFile{err: fmt.Errorf("the code in %s was not saved; supply it with --code", m.Path)}
}

// has allows for the zeros with which old versions of perf pad an id.
func (c codeFile) has(buildID []byte) bool {
	return c.elf != nil && bytes.Equal(bytes.TrimRight(c.elf.BuildID(), "\x00"), bytes.TrimRight(buildID, "\x00"))
}

// ownVDSO returns this process's vDSO, which is the traced one if the kernel is the same.
func (f *files) ownVDSO(size uint64) codeFile {
	maps, _ := procfs.Maps(ptrace.TID(os.Getpid()))
	memory, err := f.openRegular("/proc/self/mem")
	for _, m := range maps {
		if err == nil && m.Path == vdso && m.Len() == size {
			return parse(vdso, io.NewSectionReader(memory, int64(m.Start), int64(size)))
		}
	}
	return codeFile{err: errors.New("the [vdso] was another kernel's; supply it with --code")}
}
