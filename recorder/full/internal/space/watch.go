//go:build amd64

package space

import (
	"encoding/binary"
	"slices"
	"sync"

	"golang.org/x/sys/unix"
)

// Watch tells when anyone opens a file, or writes to it through a descriptor. It does not hold the file open.
type Watch struct {
	id      int
	notices *Notices
	pending bool // it is among the fresh
	// Inode is the file's.
	Inode Inode
}

// Notices gathers what the watches of one process have seen.
type Notices struct{ fresh []*Watch }

// notifier is the one inotify instance, since a user may have few. Watches of one file have the same id.
var notifier struct {
	sync.Mutex
	watches map[int][]*Watch
}

var notifierFD = sync.OnceValues(func() (int, error) {
	notifier.watches = map[int][]*Watch{}
	return unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
})

// Watch returns nil if it cannot.
func (n *Notices) Watch(path string, inode Inode) *Watch {
	return n.watch(path, inode, unix.IN_OPEN|unix.IN_MODIFY)
}

// WatchOpens is Watch for opens alone.
func (n *Notices) WatchOpens(path string) *Watch { return n.watch(path, Inode{}, unix.IN_OPEN) }

func (n *Notices) watch(path string, inode Inode, events uint32) *Watch {
	notifier.Lock()
	defer notifier.Unlock()
	fd, err := notifierFD()
	if err != nil {
		return nil
	}
	id, err := unix.InotifyAddWatch(fd, path, events)
	if err != nil {
		return nil
	}
	w := &Watch{id: id, notices: n, Inode: inode}
	notifier.watches[id] = append(notifier.watches[id], w)
	return w
}

// Collect returns the watches that have seen something since it last did. There must be one.
func (n *Notices) Collect() []*Watch {
	notifier.Lock()
	defer notifier.Unlock()
	fd, _ := notifierFD() // there is a watch
	var buffer [64 * unix.SizeofInotifyEvent]byte
	for {
		size, err := unix.Read(fd, buffer[:])
		if err != nil || size == 0 {
			break
		}
		for event := range slices.Chunk(buffer[:size], unix.SizeofInotifyEvent) { // those of a file have no name
			notice(int(int32(binary.NativeEndian.Uint32(event))), binary.NativeEndian.Uint32(event[4:]))
		}
	}
	fresh := n.fresh
	n.fresh = nil
	for _, w := range fresh {
		w.pending = false
	}
	return fresh
}

func notice(id int, mask uint32) {
	if mask&unix.IN_Q_OVERFLOW != 0 {
		for id := range notifier.watches {
			notice(id, unix.IN_OPEN)
		}
	}
	for _, w := range notifier.watches[id] {
		if !w.pending && mask&(unix.IN_OPEN|unix.IN_MODIFY) != 0 {
			w.pending = true
			w.notices.fresh = append(w.notices.fresh, w)
		}
	}
}

// Close ends a watch, which may be nil.
func (w *Watch) Close() {
	if w == nil {
		return
	}
	notifier.Lock()
	defer notifier.Unlock()
	others := slices.DeleteFunc(notifier.watches[w.id], func(other *Watch) bool { return other == w })
	if len(others) > 0 {
		notifier.watches[w.id] = others
		return
	}
	delete(notifier.watches, w.id)
	fd, _ := notifierFD()                        // there was a watch
	_, _ = unix.InotifyRmWatch(fd, uint32(w.id)) // the kernel may have ended it
}
