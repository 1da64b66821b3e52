// Package symbols knows a program's files: their ELF symbols, DWARF and call frame information.
//
// A File speaks of addresses as linked; an Image is a File loaded in a process. Everything
// is read on first use and cached, so nothing here is safe for concurrent use unless it says so.
package symbols

import (
	"bytes"
	"cmp"
	"debug/elf"
	"encoding/hex"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"path/filepath"
	"slices"
	"sort"
	"strings"
	"sync"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/arch/hostarch"
	"github.com/backstep-dev/backstep/decode/unwind"
)

// File is an executable or a shared library.
type File struct {
	Path string
	// OS is the open file. It is nil for the vDSO.
	OS  *os.File
	ABI *arch.ABI

	elf      *elf.File
	separate func() *elf.File // the separate debug file, or nil
	symbols  func() []Symbol  // by address
	debug    func() *debugInfo
	frames   func() *unwind.Table
	places   sync.Map // of arch.Addr to []Place
}

// Symbol is a function or an object of a symbol table.
type Symbol struct {
	Name string
	arch.Range
	Type elf.SymType
	bind elf.SymBind
}

// isCode reports whether the symbol is a function.
func (s *Symbol) isCode() bool { return s.Type == elf.STT_FUNC || s.Type == elf.STT_GNU_IFUNC }

// NewFile reads the headers of an ELF file, which stays in use.
func NewFile(path string, r io.ReaderAt) (*File, error) {
	f := &File{Path: path, elf: parseELF(r)}
	if f.elf == nil {
		return nil, fmt.Errorf("%s is not an ELF file", path)
	}
	f.ABI = hostarch.ABI(&f.elf.FileHeader)
	if f.ABI == nil {
		return nil, fmt.Errorf("%s is not for x86-64 or i386", path)
	}
	f.OS, _ = r.(*os.File)
	f.separate, f.symbols = sync.OnceValue(f.findSeparate), sync.OnceValue(f.readSymbols)
	f.debug, f.frames = sync.OnceValue(f.readDebugInfo), sync.OnceValue(f.readFrames)
	return f, nil
}

const debugRoot = "/usr/lib/debug"

// findSeparate looks where gdb does, and accepts only a file made from this very build.
func (f *File) findSeparate() *elf.File {
	var paths []string
	buildID := f.BuildID()
	if len(buildID) > 1 {
		id := hex.EncodeToString(buildID)
		paths = append(paths, filepath.Join(debugRoot, ".build-id", id[:2], id[2:]+".debug"))
	}
	link := section(f.elf, ".gnu_debuglink")
	if name, _, _ := bytes.Cut(link, []byte{0}); len(link) > 4 {
		dir := filepath.Dir(f.Path)
		for _, place := range []string{dir, dir + "/.debug", debugRoot + dir} {
			paths = append(paths, filepath.Join(place, string(name)))
		}
	}
	for _, path := range paths {
		if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() || path == f.Path {
			continue
		}
		file, err := os.Open(path)
		if err != nil {
			continue
		}
		debug := parseELF(file)
		if buildID != nil && bytes.Equal(buildIDOf(debug), buildID) ||
			buildID == nil && checksum(file) == f.elf.ByteOrder.Uint32(link[len(link)-4:]) {
			return debug
		}
		_ = file.Close()
	}
	return nil
}

func checksum(r io.Reader) uint32 {
	sum := crc32.NewIEEE()
	_, _ = io.Copy(sum, r) // a short read gives a sum that does not match
	return sum.Sum32()
}

func (f *File) readSymbols() (symbols []Symbol) {
	defer survive()
	full, _ := f.elf.Symbols()
	if len(full) == 0 && f.separate() != nil {
		full, _ = f.separate().Symbols()
	}
	dynamic, _ := f.elf.DynamicSymbols()
	for _, s := range append(full, dynamic...) {
		kind := elf.ST_TYPE(s.Info)
		if s.Section == elf.SHN_UNDEF || s.Section >= elf.SHN_LORESERVE || s.Name == "" {
			continue
		}
		if kind == elf.STT_NOTYPE && f.Code(arch.Span(arch.Addr(s.Value), 1)) != nil {
			kind = elf.STT_FUNC // a label in assembly
		}
		if kind != elf.STT_NOTYPE && kind != elf.STT_SECTION {
			name, _, _ := strings.Cut(s.Name, "@")
			symbols = append(symbols, Symbol{name, arch.Span(arch.Addr(s.Value), s.Size), kind, elf.ST_BIND(s.Info)})
		}
	}
	slices.SortFunc(symbols, func(a, b Symbol) int {
		return cmp.Or(cmp.Compare(a.Start, b.Start), a.obscurity()-b.obscurity(), cmp.Compare(a.Name, b.Name))
	})
	return slices.Compact(symbols)
}

// obscurity ranks the aliases of one address.
func (s *Symbol) obscurity() int {
	rank := 2 * (len(s.Name) - len(strings.TrimLeft(s.Name, "_")))
	switch s.bind {
	case elf.STB_WEAK:
		rank++
	case elf.STB_LOCAL:
		rank += 20
	}
	if s.Len() == 0 {
		rank += 100
	}
	return rank
}

// Symbol returns the symbol with exactly this name, or nil.
func (f *File) Symbol(name string) *Symbol {
	symbols := f.symbols()
	if i := slices.IndexFunc(symbols, func(s Symbol) bool { return s.Name == name }); i >= 0 {
		return &symbols[i]
	}
	return nil
}

// Exports reports whether the file defines a name for others to use.
func (f *File) Exports(name string) bool {
	return slices.ContainsFunc(f.symbols(), func(s Symbol) bool { return s.bind != elf.STB_LOCAL && s.Name == name })
}

// FunctionAt returns the function that holds addr, or nil.
func (f *File) FunctionAt(addr arch.Addr) (found *Symbol) {
	const labelsInside = 64
	symbols := f.symbols()
	last := sort.Search(len(symbols), func(i int) bool { return symbols[i].Start > addr }) - 1
	for i := last; i >= max(0, last-labelsInside); i-- {
		if s := &symbols[i]; s.isCode() && s.Contains(addr) && (found == nil || s.Start == found.Start) {
			found = s
		}
	}
	if found == nil && last >= 0 && symbols[last].isCode() && symbols[last].Len() == 0 {
		return &symbols[last]
	}
	return found
}

func (f *File) segment(addr arch.Addr) *elf.Prog {
	for _, p := range f.elf.Progs {
		if p.Type == elf.PT_LOAD && p.Flags&elf.PF_X != 0 && arch.Span(arch.Addr(p.Vaddr), p.Filesz).Contains(addr) {
			return p
		}
	}
	return nil
}

// Code returns the instructions in r, as far as their segment goes, or nil if r starts outside code.
func (f *File) Code(r arch.Range) []byte {
	const limit = 16 << 20
	p := f.segment(r.Start)
	if p == nil {
		return nil
	}
	code := make([]byte, min(r.Len(), limit))
	n, _ := p.ReadAt(code, int64(uint64(r.Start)-p.Vaddr))
	return code[:n]
}

// Offset returns where in the file an instruction is.
func (f *File) Offset(addr arch.Addr) (uint64, bool) {
	if p := f.segment(addr); p != nil {
		return uint64(addr) - p.Vaddr + p.Off, true
	}
	return 0, false
}

// Imports reports whether the file uses a function of another.
func (f *File) Imports(name string) bool {
	defer survive()
	dynamic, _ := f.elf.DynamicSymbols()
	return slices.ContainsFunc(dynamic, func(s elf.Symbol) bool { return s.Name == name && s.Section == elf.SHN_UNDEF })
}

// ThreadLocals returns how far from the thread pointer an executable's thread-local block starts.
func (f *File) ThreadLocals() int64 {
	for _, p := range f.elf.Progs {
		if p.Type == elf.PT_TLS {
			return f.ABI.ThreadLocals(p)
		}
	}
	return 0
}

func (f *File) readFrames() *unwind.Table {
	table := unwind.NewTable(f.ABI.WordSize)
	// A section that cannot be read leaves its functions without rows, which ends stacks there.
	if s := f.elf.Section(".eh_frame"); s != nil {
		_ = table.Add(section(f.elf, s.Name), arch.Addr(s.Addr))
	}
	for _, file := range []*elf.File{f.elf, f.separate()} {
		_ = table.Add(section(file, ".debug_frame"), 0)
	}
	return table
}

// Row returns the call frame information at addr, or nil.
func (f *File) Row(addr arch.Addr) *unwind.Row { return f.frames().Row(addr) }
