// Package symbols knows a program's files: their ELF symbols, DWARF and call frame information.
//
// A File speaks of addresses as linked; an Image is a File loaded in a process. Everything
// is read on first use and cached, so nothing here is safe for concurrent use unless it says so.
package symbols

import (
	"debug/elf"
	"fmt"
	"io"
	"os"
	"sync"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/arch/hostarch"
	"github.com/backstep-dev/backstep/decode/unwind"
)

// File is an executable or a shared library. Its own methods say which file it is, and how its frames unwind.
type File struct {
	*segments
	*symbolTable
	*linkage
	*sourceInfo

	Path string
	// OS is the open file. It is nil for the vDSO.
	OS  *os.File
	ABI *arch.ABI

	disk     *diskFile
	elf      *elf.File
	separate func() *elf.File // the separate debug file, or nil
	frames   func() *unwind.Table
	text     func() *unwind.Text
	noted    map[arch.Addr]bool // see NoteCode
}

// NewFile reads the headers of an ELF file, which stays in use.
func NewFile(path string, r io.ReaderAt) (*File, error) {
	disk := &diskFile{from: r}
	f := &File{Path: path, disk: disk, elf: parseELF(disk)}
	if f.elf == nil {
		return nil, fmt.Errorf("%s is not an ELF file", path)
	}
	f.ABI = hostarch.ABI(&f.elf.FileHeader)
	if f.ABI == nil {
		return nil, fmt.Errorf("%s is not for x86-64, i386, arm64 or arm", path)
	}
	f.OS, _ = r.(*os.File)
	files := &debugFiles{of: f.elf, path: path, open: OpenRegular, kept: func() []Kept { return nil }}
	f.separate, f.frames = sync.OnceValue(files.findSeparate), sync.OnceValue(f.readFrames)
	f.text = sync.OnceValue(f.readText)
	f.segments = &segments{f.elf, f.ABI}
	f.symbolTable = &symbolTable{elf: f.elf, separate: f.separate, code: f.segments}
	f.linkage = &linkage{f.elf, f.ABI, f.segments, f.symbolTable}
	f.sourceInfo = &sourceInfo{elf: f.elf, files: files, separate: f.separate, abi: f.ABI, code: f.segments, table: f.symbolTable}
	f.symbols, f.debug = sync.OnceValue(f.readSymbols), sync.OnceValue(f.readDebugInfo)
	f.noted = map[arch.Addr]bool{}
	f.NoteCode(arch.Addr(f.elf.Entry))
	return f, nil
}

// DebugStrings returns an ELF file's .debug_str and where in the file that lies, unless it is compressed.
func DebugStrings(r io.ReaderAt) (data []byte, offset int64) {
	if file := parseELF(r); file != nil {
		if s := file.Section(".debug_str"); s != nil && s.Flags&elf.SHF_COMPRESSED == 0 {
			return section(file, s.Name), int64(s.Offset)
		}
	}
	return nil, 0
}

func (f *File) readFrames() *unwind.Table {
	table := unwind.NewTable(f.ABI)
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
func (f *File) Row(addr arch.Addr) *unwind.Row {
	row := f.frames().Row(addr)
	if row != nil || !unwind.HasLinkRegister(f.ABI) {
		return row
	}
	thumb, _ := f.IsThumb(addr)
	if row := f.text().RowAt(unwind.Point{PC: addr, Thumb: thumb}); row != nil && !row.Guess {
		return row
	}
	return nil
}

// BuildID returns the file's GNU build id, or nil.
func (f *File) BuildID() []byte { return buildIDOf(f.elf) }

func buildIDOf(file *elf.File) []byte {
	const noteHeader = 16
	if note := section(file, ".note.gnu.build-id"); len(note) > noteHeader {
		return note[noteHeader:]
	}
	return nil
}
