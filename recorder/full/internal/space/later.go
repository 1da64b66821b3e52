//go:build amd64

package space

import (
	"fmt"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

// The system's large programs and libraries are replaced, and not rewritten. So the program need not wait while they are copied.

// filling is such a copy's progress.
type filling struct {
	done chan struct{}
	err  error
}

// fillings is held for reading by each that is under way.
var fillings sync.RWMutex

// AwaitCopies returns once no file is being copied. It comes before a call that may rewrite one.
func AwaitCopies() {
	fillings.Lock()
	defer fillings.Unlock()
}

func (f *File) canBeCopiedLater() bool {
	const least = 512 << 10
	return f.size >= least && !f.racy && !f.original.pathOnly && strings.HasPrefix(f.Name, "/usr/") && IsSystemProgram(f.Name)
}

// copyLater is copyOf on another goroutine.
func copyLater(of *File) (_ fileCopy, taken uint64, _ error) {
	fd, err := unix.FcntlInt(uintptr(of.original.fd), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, 0, err
	}
	file := &Handle{fd: fd}
	own, err := newStore(of.size, true)
	if err != nil {
		file.Close()
		return nil, 0, err
	}
	var made fileCopy
	for data := range slices.Chunk(own.memory, chunkSize) {
		made = append(made, chunk{data, own})
	}
	own.used, own.users, own.filling = of.size, len(made), &filling{done: make(chan struct{})}
	own.borrowers.Add(1)
	fillings.RLock()
	go own.fill(file, of.Name, of.modified)
	return made, own.used, nil
}

func (s *store) fill(file *Handle, name string, modified unix.Timespec) {
	defer fillings.RUnlock()
	defer close(s.filling.done)
	defer s.giveBack()
	defer file.Close()
	_, err := file.ReadAt(s.memory, 0)
	if stat, statErr := file.stat(); err != nil || statErr != nil || stat.Mtim != modified || stat.Size != int64(len(s.memory)) {
		s.filling.err = fmt.Errorf("the mapped file %q was rewritten while it was being copied", name)
	}
}

// await returns once a copy, which may be nil, has its contents, or cannot have them.
func (c fileCopy) await() error {
	if len(c) == 0 || c[0].in.filling == nil {
		return nil
	}
	<-c[0].in.filling.done
	return c[0].in.filling.err
}

// failed does not wait.
func (c fileCopy) failed() bool {
	if len(c) == 0 || c[0].in.filling == nil {
		return false
	}
	select {
	case <-c[0].in.filling.done:
		return c[0].in.filling.err != nil
	default:
		return false
	}
}

// Loan is a part of a file's copy that another goroutine can read.
type Loan struct {
	from fileCopy
	data []byte
}

// Lend returns the contents in pieces of a size, if they are copied later. Each must be read once.
func (f *File) Lend(size int) (loans []Loan) {
	if len(f.copied) == 0 || f.copied[0].in.filling == nil {
		return nil
	}
	whole := f.copied[0].in
	if uint64(len(whole.memory)) != f.size || slices.ContainsFunc(f.copied, func(c chunk) bool { return c.in != whole }) {
		return nil
	}
	for data := range slices.Chunk(whole.memory, size) {
		whole.borrowers.Add(1)
		loans = append(loans, Loan{f.copied, data})
	}
	return loans
}

// Size returns that of the piece.
func (l Loan) Size() int { return len(l.data) }

// Read passes on the bytes, and why they are wrong if they are.
func (l Loan) Read(use func([]byte, error)) {
	defer l.from[0].in.giveBack()
	use(l.data, l.from.await())
}
