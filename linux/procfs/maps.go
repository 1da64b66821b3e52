package procfs

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/arch/hostarch"
	"github.com/backstep-dev/backstep/ptrace"
)

// Mapping is one line of /proc/TID/maps.
type Mapping struct {
	arch.Range
	Prot   int // PROT_ bits
	Shared bool
	Offset uint64
	Device uint64 // as in Stat_t.Dev
	Inode  uint64
	// Path is a file's name, perhaps followed by " (deleted)"; a name such as "[stack]"; or empty.
	Path string
}

// Modes returns the line's second field, such as "r-xp".
func (m Mapping) Modes() string {
	protection := [...]string{"---", "r--", "-w-", "rw-", "--x", "r-x", "-wx", "rwx"}[m.Prot&7]
	if m.Shared {
		return protection + "s"
	}
	return protection + "p"
}

// Maps returns the mappings of a thread's address space, in order of address.
func Maps(tid ptrace.TID) ([]Mapping, error) {
	text, err := readWithSpare(path(tid, "maps"))
	if err != nil {
		return nil, err
	}
	return parseMaps(string(text))
}

func parseMaps(text string) ([]Mapping, error) {
	var maps []Mapping
	for line := range strings.Lines(text) {
		rest, malformed := strings.TrimSuffix(line, "\n"), false
		field := func(end string) (text string) {
			text, rest, _ = strings.Cut(rest, end)
			return text
		}
		number := func(end string, base int) uint64 {
			n, err := strconv.ParseUint(field(end), base, 64)
			malformed = malformed || err != nil
			return n
		}
		var m Mapping
		m.Start, m.End = arch.Addr(number("-", 16)), arch.Addr(number(" ", 16))
		for _, letter := range field(" ") {
			m.Prot |= protections[letter]
			m.Shared = letter == 's'
		}
		m.Offset = number(" ", 16)
		m.Device = unix.Mkdev(uint32(number(":", 16)), uint32(number(" ", 16)))
		m.Inode = number(" ", 10)
		m.Path = strings.TrimLeft(rest, " ")
		if malformed {
			return nil, fmt.Errorf("malformed line in a memory map: %q", line)
		}
		maps = append(maps, m)
	}
	return maps, nil
}

var protections = map[rune]int{'r': unix.PROT_READ, 'w': unix.PROT_WRITE, 'x': unix.PROT_EXEC}

// FindSyscall returns the code address of bytes that encode the system call instruction of 64-bit
// or 32-bit code, for Tracer.Syscall. It prefers the vDSO, which outlasts any library.
func FindSyscall(maps []Mapping, memory *ptrace.Memory, is32Bit bool) (arch.Addr, error) {
	host := hostarch.Arch(is32Bit)
	if i := slices.IndexFunc(maps, func(m Mapping) bool { return m.Path == "[vdso]" }); i >= 0 {
		maps = slices.Concat(maps[i:i+1], maps)
	}
	page := make([]byte, arch.PageSize)
	for _, m := range maps {
		if m.Prot&(unix.PROT_EXEC|unix.PROT_WRITE) != unix.PROT_EXEC {
			continue
		}
		for addr := m.Start; addr < m.End; addr += arch.PageSize {
			if _, err := memory.Read(addr, page); err != nil {
				break
			}
			if i := alignedIndex(page, host.Syscall, max(1, host.SyscallAlign)); i >= 0 {
				return addr + arch.Addr(i) | host.ModeBit, nil
			}
		}
	}
	return 0, errors.New("the program's code holds no system call instruction")
}

func alignedIndex(data, wanted []byte, alignment int) int {
	for from := 0; ; {
		i := bytes.Index(data[from:], wanted)
		if i < 0 {
			return -1
		}
		if (from+i)%alignment == 0 {
			return from + i
		}
		from += i + 1
	}
}

// spare is a descriptor held back for reading a memory map. Undoing our changes to a process
// needs its map, and must work when descriptors have run out.
var spare struct {
	sync.Mutex
	file *os.File
}

func readWithSpare(name string) ([]byte, error) {
	spare.Lock()
	defer spare.Unlock()
	text, err := ReadFile(name)
	if errors.Is(err, unix.EMFILE) && spare.file != nil {
		_, spare.file = spare.file.Close(), nil // nothing was written
		text, err = ReadFile(name)
	}
	if spare.file == nil {
		spare.file, _ = os.Open("/") // or at the next call
	}
	return text, err
}
