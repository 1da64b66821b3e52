//go:build amd64

package record

import (
	"bytes"
	"encoding/binary"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/recorder/full/internal/eventlog"
	"github.com/backstep-dev/backstep/recorder/full/internal/space"
)

// fallbackMarks has, for a Refused call, texts that mark the files of callers that do without it.
var fallbackMarks = map[uint64][]string{
	unix.SYS_IO_URING_SETUP: {"UV_USE_IO_URING"}, // libuv
	unix.SYS_RSEQ:           {"tcmalloc"},
}

// fallbacks knows which callers of a Refused call go on well after ENOSYS. Any other gets the call, natively.
type fallbacks struct {
	*addressSpace
	marked map[markedFile]bool
}

type markedFile struct {
	file   space.FileID
	number uint64
}

func (f *fallbacks) exists(c *call) bool {
	if c.kind == eventlog.VDSOCall {
		return true
	}
	caller := c.regs.PC()
	switch {
	case !f.loadsNumber(c): // it is libc's syscall(), which has no frame
		caller = arch.Addr(f.Word(c.regs.SP()))
	case c.number == unix.SYS_RSEQ: // glibc, at each thread's start
		return true
	}
	m, _ := f.Space.At(caller)
	key := markedFile{m.File, c.number}
	if _, known := f.marked[key]; !known {
		f.marked[key] = contains(f.history.Files.Get(m.File), fallbackMarks[c.number])
	}
	return f.marked[key]
}

// loadsNumber reports whether the call's number is a constant in the code just before it.
func (f *fallbacks) loadsNumber(c *call) bool {
	var code [128]byte
	n, _ := f.Memory.Read(c.regs.PC()-arch.Addr(len(code)), code[:]) // else it is not
	return bytes.Contains(code[:n], binary.LittleEndian.AppendUint32(nil, uint32(c.number)))
}

func contains(file *space.File, marks []string) (found bool) {
	if file != nil {
		_ = file.Contents(0, file.Size(), func(_ uint64, data []byte) error { // what cannot be read has none
			found = found || slices.ContainsFunc(marks, func(mark string) bool { return bytes.Contains(data, []byte(mark)) })
			return nil
		})
	}
	return found
}
