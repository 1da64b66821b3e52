package native

import (
	"debug/elf"
	"encoding/binary"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/ptrace"
)

// findCave returns the executable bytes, which nothing uses, between the end of the ELF
// segment that holds addr and the end of that page. It is empty for code of any other kind.
func findCave(tid ptrace.TID, memory *ptrace.Memory, addr arch.Addr) arch.Range {
	maps, _ := procfs.Maps(tid) // without them nothing is found
	i := mappingAt(maps, addr)
	if i < 0 || maps[i].Inode == 0 {
		return arch.Range{}
	}
	sameFile := func(j int) bool { return j >= 0 && maps[j].Inode == maps[i].Inode && maps[j].Device == maps[i].Device }
	first := i
	for first >= 0 && (!sameFile(first) || maps[first].Offset != 0) {
		first--
	}
	if first < 0 {
		return arch.Range{}
	}
	segments := loadedSegments(memory, maps[first].Start)
	holder := slices.IndexFunc(segments, func(r arch.Range) bool { return r.Contains(addr) })
	if holder < 0 {
		return arch.Range{}
	}
	cave := arch.Range{Start: segments[holder].End, End: segments[holder].End.PageUp()}
	last := mappingAt(maps, cave.Start)
	if !sameFile(last) || maps[last].Shared || maps[last].Prot != unix.PROT_READ|unix.PROT_EXEC ||
		slices.ContainsFunc(segments, cave.Overlaps) {
		return arch.Range{}
	}
	return cave
}

func mappingAt(maps []procfs.Mapping, addr arch.Addr) int {
	return slices.IndexFunc(maps, func(m procfs.Mapping) bool { return m.Contains(addr) })
}

// loadedSegments returns the PT_LOAD segments of the ELF file whose first page is at base.
func loadedSegments(memory *ptrace.Memory, base arch.Addr) []arch.Range {
	page := make([]byte, arch.PageSize)
	if _, err := memory.Read(base, page); err != nil || string(page[:len(elf.ELFMAG)]) != elf.ELFMAG {
		return nil
	}
	var segments []arch.Range
	for _, header := range programHeaders(page) {
		if elf.ProgType(header.Type) != elf.PT_LOAD {
			continue
		}
		if segments == nil {
			base -= arch.Addr(header.Vaddr - header.Off)
		}
		segments = append(segments, arch.Span(base+arch.Addr(header.Vaddr), header.Memsz))
	}
	return segments
}

func programHeaders(page []byte) []elf.Prog64 {
	if elf.Class(page[elf.EI_CLASS]) == elf.ELFCLASS64 {
		file := decodeTable[elf.Header64](page, 0, 1)[0]
		return decodeTable[elf.Prog64](page, file.Phoff, file.Phnum)
	}
	var headers []elf.Prog64
	file := decodeTable[elf.Header32](page, 0, 1)[0]
	for _, h := range decodeTable[elf.Prog32](page, uint64(file.Phoff), file.Phnum) {
		headers = append(headers, elf.Prog64{Type: h.Type, Off: uint64(h.Off), Vaddr: uint64(h.Vaddr), Memsz: uint64(h.Memsz)})
	}
	return headers
}

// decodeTable returns nil unless the whole table lies in page.
func decodeTable[T any](page []byte, offset uint64, count uint16) []T {
	table := make([]T, count)
	if _, err := binary.Decode(page[min(offset, uint64(len(page))):], binary.LittleEndian, table); err != nil {
		return nil
	}
	return table
}
