package symbols

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"io"
	"strings"

	"github.com/ianlancetaylor/demangle"
)

// The libraries that parse ELF, DWARF and mangled names trust their input. What they would panic on
// is caught, and what would exhaust memory or the stack, which cannot be caught, is refused first.

// Limits, far above what compilers make.
const (
	maxSection     = 4 << 30 // bytes; 32-bit DWARF can address no more
	maxExpansion   = 1 << 10 // of a compressed section
	maxNesting     = 1 << 10 // of entries, and of types
	maxSourceFiles = 1 << 20 // of one unit
	maxMangled     = 1 << 14 // bytes
	maxDemangledLg = 16      // the logarithm of a count of bytes
)

// survive turns a panic of a parser, on a malformed file, into the zero result.
func survive() { _ = recover() }

// parseELF returns nil for what is not ELF. A section beyond the limits is left without contents.
func parseELF(r io.ReaderAt) (file *elf.File) {
	defer survive()
	parsed, err := elf.NewFile(r)
	if err != nil {
		return nil
	}
	for _, s := range parsed.Sections {
		if strings.HasPrefix(s.Name, ".zdebug") {
			s.Open() // finds the expanded size
		}
		if s.Size > maxSection || s.Size/maxExpansion > s.FileSize {
			s.Type, s.Size = elf.SHT_NOBITS, 0
		}
	}
	return parsed
}

func section(file *elf.File, name string) []byte {
	if file == nil {
		return nil
	}
	return contents(file.Section(name))
}

func contents(s *elf.Section) (data []byte) {
	defer survive()
	if s != nil && s.Type != elf.SHT_NOBITS {
		data, _ = s.Data()
	}
	return data
}

// demangled returns the name itself if that is not mangled.
func demangled(name string, options ...demangle.Option) (plain string) {
	plain = name // also after a panic
	if len(name) > maxMangled {
		return name
	}
	defer survive()
	return demangle.Filter(name, append(options, demangle.MaxLength(maxDemangledLg))...)
}

// listsAreModest checks the counts of directories and files in a line table's header (DWARF 5,
// section 6.2.4), for which debug/dwarf allocates before it reads. It panics if the header is cut short.
func listsAreModest(header []byte) bool {
	const dwarf64, fixedFields = 0xffffffff, 5
	offsetSize := 4
	if binary.LittleEndian.Uint32(header) == dwarf64 {
		header, offsetSize = header[4:], 8
	}
	header = header[offsetSize:]
	if binary.LittleEndian.Uint16(header) < 5 {
		return true // its lists have no counts
	}
	header = header[4+offsetSize+fixedFields:]
	h := lineHeader{header[max(header[0], 1):], offsetSize} // past the lengths of the opcodes
	directoriesFit := h.skipList()
	return directoriesFit && h.skipList() // the files
}

type lineHeader struct {
	rest       []byte
	offsetSize int
}

func (h *lineHeader) number() uint64 {
	value, length := binary.Uvarint(h.rest)
	_ = h.rest[length-1]
	h.rest = h.rest[length:]
	return value
}

func (h *lineHeader) skipList() bool {
	forms := make([]uint64, h.rest[0])
	h.rest = h.rest[1:]
	for i := range forms {
		_, forms[i] = h.number(), h.number()
	}
	count := h.number()
	if count > min(maxSourceFiles, uint64(len(h.rest))) {
		return false
	}
	for i := range int(count) * len(forms) {
		if !h.skipField(forms[i%len(forms)]) {
			return false
		}
	}
	return true
}

// fixedForms has the sizes of DW_FORM_data1 to data16, and of strx1 to strx4.
var fixedForms = map[uint64]int{0x0b: 1, 0x05: 2, 0x06: 4, 0x07: 8, 0x1e: 16, 0x25: 1, 0x26: 2, 0x27: 3, 0x28: 4}

func (h *lineHeader) skipField(form uint64) (known bool) {
	const formString, formBlock, formStrp, formUdata, formStrx, formStrpSup, formLineStrp = 0x08, 0x09, 0x0e, 0x0f, 0x1a, 0x1d, 0x1f
	size, known := fixedForms[form]
	switch form {
	case formString:
		size = bytes.IndexByte(h.rest, 0) + 1
	case formBlock:
		size = int(h.number())
	case formStrp, formStrpSup, formLineStrp:
		size = h.offsetSize
	case formUdata, formStrx:
		h.number()
	default:
		if !known {
			return false
		}
	}
	h.rest = h.rest[size:]
	return true
}
