package strace

import (
	"encoding/binary"
	"slices"
	"strconv"
	"strings"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/linux/syscalls"
)

func decimal(value uint64) string { return strconv.FormatUint(value, 10) }

func integer(value uint64) string { return strconv.Itoa(int(int32(value))) }

func hex(value uint64) string {
	if value == 0 {
		return "0"
	}
	return "0x" + strconv.FormatUint(value, 16)
}

func octal(value uint64) string {
	digits := "0" + strconv.FormatUint(uint64(uint16(value)), 8)
	return strings.Repeat("0", max(0, 3-len(digits))) + digits
}

func pointer(addr uint64) string {
	if addr == 0 {
		return "NULL"
	}
	return hex(addr)
}

func (p *printer) unsigned(word uint64) uint64 { return word & (1<<(8*p.ABI.WordSize) - 1) }

func (p *printer) signed(word uint64) string {
	if p.ABI.WordSize == 4 {
		return integer(word)
	}
	return strconv.FormatInt(int64(word), 10)
}

// Quote writes bytes as a C string.
func Quote(data []byte) string {
	const special, letters = "\"\\\f\n\r\t\v", `"\fnrtv`
	out := append(make([]byte, 0, len(data)+8), '"')
	for i, b := range data {
		digitFollows := i+1 < len(data) && '0' <= data[i+1] && data[i+1] <= '7'
		switch n := strings.IndexByte(special, b); {
		case n >= 0:
			out = append(out, '\\', letters[n])
		case ' ' <= b && b <= '~':
			out = append(out, b)
		case digitFollows:
			out = append(out, '\\', '0'+b>>6, '0'+b>>3&7, '0'+b&7)
		default:
			out = strconv.AppendUint(append(out, '\\'), uint64(b), 8)
		}
	}
	return string(append(out, '"'))
}

// read returns nil unless all can be read.
func read(memory syscalls.Reader, addr uint64, size int) []byte {
	if memory == nil || addr == 0 {
		return nil
	}
	data := make([]byte, size)
	if size == 0 {
		return data
	}
	if n, _ := memory.Read(arch.Addr(addr), data); n < size { // the count says it all
		return nil
	}
	return data
}

// data shows the start of a buffer.
func (p *printer) data(memory syscalls.Reader, addr, size uint64) string {
	shown := read(memory, addr, int(min(size, uint64(p.Limit))))
	switch {
	case shown == nil:
		return pointer(addr)
	case uint64(len(shown)) < size:
		return Quote(shown) + "..."
	}
	return Quote(shown)
}

// text shows a string of which at most limit bytes matter.
func text(memory syscalls.Reader, addr uint64, limit int) string {
	if memory == nil || addr == 0 {
		return pointer(addr)
	}
	var data []byte
	for len(data) <= limit {
		var piece [256]byte
		n, _ := memory.Read(arch.Addr(addr)+arch.Addr(len(data)), piece[:]) // it may end with its page
		if n <= 0 {
			return pointer(addr)
		}
		end := slices.Index(piece[:n], 0)
		if end >= 0 && len(data)+end <= limit {
			return Quote(append(data, piece[:end]...))
		}
		data = append(data, piece[:n]...)
	}
	return Quote(data[:limit]) + "..."
}

// list shows the first of count items.
func (p *printer) list(count uint64, item func(i uint64) string) string {
	var items []string
	for i := range min(count, uint64(p.Limit)) {
		items = append(items, item(i))
	}
	if uint64(len(items)) < count {
		items = append(items, "...")
	}
	return "[" + strings.Join(items, ", ") + "]"
}

// fields are the bytes of a structure.
type fields struct {
	*printer
	memory syscalls.Reader
	bytes  []byte
}

func (f fields) u16(at int) uint64 { return uint64(binary.LittleEndian.Uint16(f.bytes[at:])) }

func (f fields) u32(at int) uint64 { return uint64(binary.LittleEndian.Uint32(f.bytes[at:])) }

func (f fields) u64(at int) uint64 { return binary.LittleEndian.Uint64(f.bytes[at:]) }

// word returns the nth pointer or long.
func (f fields) word(n int) uint64 { return arch.Word(f.bytes[n*f.ABI.WordSize:][:f.ABI.WordSize]) }

func (f fields) from(at int) fields { return fields{f.printer, f.memory, f.bytes[at:]} }

// structure is a kind of thing that an argument points to.
type structure struct {
	// Its size is that of some words and some bytes.
	words, bytes int
	show         func(fields) string
}

func (s structure) size(p *printer) int { return s.words*p.ABI.WordSize + s.bytes }

func (s structure) at(p *printer, memory syscalls.Reader, addr uint64) string {
	data := read(memory, addr, s.size(p))
	if data == nil {
		return pointer(addr)
	}
	return s.show(fields{p, memory, data})
}

func (s structure) array(p *printer, memory syscalls.Reader, addr, count uint64) string {
	size := s.size(p)
	data := read(memory, addr, size*int(min(count, uint64(p.Limit))))
	if data == nil {
		return pointer(addr)
	}
	return p.list(count, func(i uint64) string { return s.show(fields{p, memory, data[int(i)*size:]}) })
}
