package ptrace

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

// memoryOwner is the thread that a Memory was opened through. With proc_mem.force_override=ptrace, the default
// since Linux 7.1, /proc/TID/mem overrides page protections only while that thread lives and is traced.
type memoryOwner struct {
	mu     sync.Mutex
	thread TID
	// processes are those whose threads can take its place.
	processes []TID
	// left is set once the thread's process is no longer among them.
	left bool
}

func openMemoryFile(tid TID) (int, error) {
	return unix.Open(fmt.Sprintf("/proc/%d/mem", tid), unix.O_RDWR|unix.O_CLOEXEC, 0)
}

func (o *memoryOwner) add(pid TID) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.processes = append(o.processes, pid)
}

func (o *memoryOwner) remove(pid TID) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.processes = slices.DeleteFunc(o.processes, func(other TID) bool { return other == pid })
	o.left = o.left || unix.Tgkill(int(pid), int(o.thread), 0) == nil
}

// replace makes fd another thread's file, if the owner has gone. It reports whether it did.
func (o *memoryOwner) replace(fd int) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	if !o.left && hasMemory(o.thread) {
		return false
	}
	for _, pid := range o.processes {
		threads, _ := os.ReadDir(fmt.Sprintf("/proc/%d/task", pid)) // it may have ended
		for _, entry := range threads {
			tid, _ := strconv.Atoi(entry.Name()) // the kernel wrote it
			if hasMemory(TID(tid)) && reopen(fd, TID(tid)) {
				o.thread, o.left = TID(tid), false
				return true
			}
		}
	}
	return false
}

// reopen keeps the descriptor's number, which other goroutines may be using.
func reopen(fd int, tid TID) bool {
	fresh, err := openMemoryFile(tid)
	if err != nil {
		return false
	}
	defer func() { _ = unix.Close(fresh) }()
	// A thread that has exited meanwhile gives a file with no address space.
	return hasMemory(tid) && unix.Dup3(fresh, fd, unix.O_CLOEXEC) == nil
}

// hasMemory is false for a thread that has exited, even if it has not been reaped.
func hasMemory(tid TID) bool {
	var probe [1]byte
	local := []unix.Iovec{{Base: &probe[0], Len: 1}}
	_, err := unix.ProcessVMReadv(int(tid), local, []unix.RemoteIovec{{Len: 1}}, 0)
	if err == nil || errors.Is(err, unix.EFAULT) {
		return true
	}
	_, err = os.Readlink(fmt.Sprintf("/proc/%d/exe", tid)) // seccomp may refuse the quicker way
	return err == nil
}

// processOf returns a thread's leader.
func processOf(tid TID) TID {
	if unix.Tgkill(int(tid), int(tid), 0) == nil {
		return tid
	}
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", tid)) // if it has gone, it stands for itself
	_, rest, _ := strings.Cut(string(status), "\nTgid:")
	_, _ = fmt.Sscan(rest, &tid)
	return tid
}
