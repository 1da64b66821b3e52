package output

import (
	"fmt"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/linux/tty"
)

const (
	logBacklog = 4 << 20
	// pipeBuf is what a pipe that polls as writable takes without blocking.
	pipeBuf = 4096
)

// Log writes messages to a file. After NeverWait it holds back what the file is not ready for,
// and past a backlog counts messages as lost. Any goroutine may write.
type Log struct {
	file backgroundFile

	mu         sync.Mutex
	neverWaits bool
	waiting    queue
	lost       int
}

// NewLog returns a log that waits for its file, as any writer does.
func NewLog(file *os.File) *Log {
	fd := int(file.Fd())
	_, notTerminal := unix.IoctlGetTermios(fd, unix.TCGETS)
	return &Log{file: backgroundFile{file, fd, notTerminal == nil}}
}

// NeverWait is for a process that others depend on.
func (l *Log) NeverWait() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.neverWaits {
		return
	}
	l.neverWaits = true
	l.waiting = newQueue(&l.file)
}

func (l *Log) Write(message []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.neverWaits {
		return l.file.Write(message)
	}
	switch size, _, _ := l.waiting.state(); {
	case size == 0 && l.lost == 0 && len(message) <= pipeBuf && l.file.ready():
		return l.file.Write(message) // which keeps its order among what others write there
	case size > logBacklog, l.lost > 0 && size > logBacklog/2:
		l.lost++
	default:
		l.reportLoss()
		l.waiting.add(message)
	}
	return len(message), nil
}

func (l *Log) reportLoss() {
	if l.lost > 0 {
		l.waiting.add(fmt.Appendf(nil, "backstep: %d messages were lost here, because they were not being read\n", l.lost))
		l.lost = 0
	}
}

// Flush writes what has been held back, for as long as the reader takes it.
func (l *Log) Flush() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.reportLoss()
	for {
		size, _, err := l.waiting.state()
		if size == 0 || err != nil {
			return
		}
		select {
		case <-l.waiting.progress:
		case <-time.After(lastWait):
			return
		}
	}
}

// backgroundFile is a file that may be a terminal, which is not to stop us for writing (stty tostop).
type backgroundFile struct {
	*os.File
	fd       int
	terminal bool
}

func (f *backgroundFile) Write(data []byte) (n int, err error) {
	if !f.terminal {
		return f.File.Write(data)
	}
	tty.FromBackground(func() { n, err = f.File.Write(data) })
	return n, err
}

func (f *backgroundFile) ready() bool {
	count, err := unix.Poll([]unix.PollFd{{Fd: int32(f.fd), Events: unix.POLLOUT}}, 0)
	return err == nil && count == 1
}
