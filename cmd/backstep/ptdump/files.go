package ptdump

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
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

	mu     sync.Mutex
	known  map[fileKey]codeFile
	opened []*os.File
}

type fileKey struct{ path, buildID string }

type codeFile struct {
	bytes io.ReaderAt
	elf   *symbols.File // nil for plain bytes
	err   error
}

func openFiles(trace *perfdata.File, options *Options) (_ *files, err error) {
	f := &files{sysroot: options.Sysroot, known: map[fileKey]codeFile{}}
	defer func() {
		if err != nil {
			f.close()
		}
	}()
	for _, text := range options.Code {
		if err := f.give(text); err != nil {
			return nil, fmt.Errorf("--code %s: %w", text, err)
		}
	}
	if options.Kcore != "" {
		file, err := f.openRegular(options.Kcore)
		if err != nil {
			return nil, err
		}
		if f.kernel, err = kcore.New(file); err != nil {
			return nil, fmt.Errorf("%s: %w", options.Kcore, err)
		}
	}
	kallsyms := trace.Kallsyms
	if options.Kallsyms != "" {
		if kallsyms, err = contents(options.Kallsyms); err != nil {
			return nil, err
		}
	}
	if f.kernelSymbols = kcore.ParseSymbols(kallsyms); options.Kallsyms != "" && len(f.kernelSymbols) == 0 {
		return nil, fmt.Errorf("%s has no function's address; /proc/kallsyms shows them only to root", options.Kallsyms)
	}
	return f, nil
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

// give takes FILE or FILE@ADDR.
func (f *files) give(text string) error {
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
		info, err := os.Stat(path)
		if err != nil {
			return err
		}
		add(arch.Span(0, uint64(info.Size())), 0)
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
	return codeFile{bytes: r, elf: elf}
}

func (f *files) open(m *perfdata.Mapping) codeFile {
	f.mu.Lock()
	defer f.mu.Unlock()
	key := fileKey{m.Path, string(m.BuildID)}
	file, known := f.known[key]
	if !known {
		file = f.search(m)
		f.known[key] = file
	}
	return file
}

const vdso = "[vdso]"

// search looks for a mapping's file where it was, and then in perf's cache of files by build id.
func (f *files) search(m *perfdata.Mapping) codeFile {
	var file codeFile
	switch {
	case m.Path == vdso && m.Code != nil:
		return parse(vdso, bytes.NewReader(m.Code))
	case m.Path == vdso:
		file = ownVDSO(m.Len())
	case strings.HasPrefix(m.Path, "/") && m.Path != "//anon":
		if file = f.read(filepath.Join(f.sysroot, m.Path)); errors.Is(file.err, os.ErrNotExist) {
			file.err = fmt.Errorf("%w; put it back, or give --sysroot", file.err)
		}
	default:
		return codeFile{err: fmt.Errorf("the code in %s was not saved; supply it with --code", m.Path)}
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

// has allows for the zeros with which old versions of perf pad an id.
func (c codeFile) has(buildID []byte) bool {
	return c.elf != nil && bytes.Equal(bytes.TrimRight(c.elf.BuildID(), "\x00"), bytes.TrimRight(buildID, "\x00"))
}

func ownVDSO(size uint64) codeFile {
	self := ptrace.TID(os.Getpid())
	maps, _ := procfs.Maps(self)
	if memory, err := ptrace.OpenMemory(self); err == nil {
		defer memory.Close()
		for _, m := range maps {
			if m.Path == vdso && m.Len() == size {
				code := make([]byte, size)
				if _, err := memory.Read(m.Start, code); err == nil {
					return parse(vdso, bytes.NewReader(code))
				}
			}
		}
	}
	return codeFile{err: errors.New("the [vdso] was another kernel's; supply it with --code")}
}
