//go:build amd64

package space

import (
	"encoding/binary"
	"slices"
	"sync"

	"golang.org/x/sys/unix"
)

// openWatch tells when anyone opens a file.
type openWatch struct {
	id              int
	opened, written bool
}

// notifier is the one inotify instance, since a user may have few. Watches of one file have the same id.
var notifier struct {
	sync.Mutex
	watches map[int][]*openWatch
}

var notifierFD = sync.OnceValues(func() (int, error) {
	notifier.watches = map[int][]*openWatch{}
	return unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
})

// watchOpens returns nil if it cannot.
func watchOpens(path string) *openWatch {
	notifier.Lock()
	defer notifier.Unlock()
	fd, err := notifierFD()
	if err != nil {
		return nil
	}
	id, err := unix.InotifyAddWatch(fd, path, unix.IN_OPEN|unix.IN_CLOSE_WRITE)
	if err != nil {
		return nil
	}
	w := &openWatch{id: id}
	notifier.watches[id] = append(notifier.watches[id], w)
	return w
}

// news reports whether the file may have been opened since it last did, and whether a writer has ever closed it.
func (w *openWatch) news() (opened, written bool) {
	notifier.Lock()
	defer notifier.Unlock()
	readNotices()
	opened = w.opened || notifier.watches[w.id] == nil
	w.opened = false
	return opened, w.written
}

func readNotices() {
	fd, _ := notifierFD() // there is a watch
	var buffer [64 * unix.SizeofInotifyEvent]byte
	for {
		n, err := unix.Read(fd, buffer[:])
		if err != nil || n == 0 {
			return
		}
		for event := range slices.Chunk(buffer[:n], unix.SizeofInotifyEvent) { // those of a file have no name
			notice(int(int32(binary.NativeEndian.Uint32(event))), binary.NativeEndian.Uint32(event[4:]))
		}
	}
}

func notice(id int, mask uint32) {
	for _, w := range notifier.watches[id] {
		w.opened, w.written = true, w.written || mask&unix.IN_CLOSE_WRITE != 0
	}
	switch {
	case mask&unix.IN_IGNORED != 0: // the kernel has ended it, as some do when the file is unlinked
		delete(notifier.watches, id)
	case mask&unix.IN_Q_OVERFLOW != 0:
		for id := range notifier.watches {
			notice(id, unix.IN_OPEN)
		}
	}
}

// close ends a watch, which may be nil.
func (w *openWatch) close() {
	if w == nil {
		return
	}
	notifier.Lock()
	defer notifier.Unlock()
	others := slices.DeleteFunc(notifier.watches[w.id], func(other *openWatch) bool { return other == w })
	if len(others) > 0 {
		notifier.watches[w.id] = others
		return
	}
	delete(notifier.watches, w.id)
	fd, _ := notifierFD()                        // there was a watch
	_, _ = unix.InotifyRmWatch(fd, uint32(w.id)) // the kernel may have ended it
}
