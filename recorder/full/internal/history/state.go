//go:build amd64

package history

import (
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/linux/clock"
	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder"
	"github.com/backstep-dev/backstep/recorder/full/internal/codecache"
	"github.com/backstep-dev/backstep/recorder/full/internal/eventlog"
)

// Thread is one of the program's threads. It is never changed in place, so that States can share it.
type Thread struct {
	ID   ptrace.TID
	Name string
	// These three are stale while the thread is current. The live process keeps no Vectors here.
	Regs    arch.Registers
	Repeats uint64
	Vectors *Vectors

	Signal   ptrace.Siginfo // the last one seen
	SignalAt recorder.Position
	LastRan  recorder.Position // where it last gave way to another, or zero

	interruptions []Interruption // the latest last
}

// Vectors holds a thread's vector registers. Those of a thread that waits in a system
// call cannot be read, nor can they change, so they are filled in when it next stops.
type Vectors struct{ arch.ExtraRegisters }

// Context is what a process's registers and memory leave out of the program's state: its
// threads, and its place in the log. A copy is not affected by later changes.
type Context struct {
	Threads []*Thread // never changed in place
	Current ptrace.TID
	Cursor  eventlog.Cursor // of the next event
	TSC     clock.TSC       // of the last event

	Directory string
	Landmarks procfs.Landmarks

	observed *observation
}

// State is all of the program's state at one position but for its memory.
type State struct {
	Context
	Guest codecache.Guest // of the current thread
}

// Position returns where the program stands.
func (s *State) Position() recorder.Position { return s.Guest.Position() }

func (c *Context) indexOf(tid ptrace.TID) int {
	return slices.IndexFunc(c.Threads, func(t *Thread) bool { return t.ID == tid })
}

// HasThread reports whether the thread exists.
func (c *Context) HasThread(tid ptrace.TID) bool { return c.indexOf(tid) >= 0 }

// Thread returns a thread, or an error that is ESRCH.
func (c *Context) Thread(tid ptrace.TID) (*Thread, error) {
	if i := c.indexOf(tid); i >= 0 {
		return c.Threads[i], nil
	}
	return nil, fmt.Errorf("thread %d does not exist at this point of the run: %w", tid, unix.ESRCH)
}

// ThreadIDs lists the threads, the oldest first.
func (c *Context) ThreadIDs() []ptrace.TID {
	ids := make([]ptrace.TID, len(c.Threads))
	for i, t := range c.Threads {
		ids[i] = t.ID
	}
	return ids
}

// EditThread replaces a thread, if it exists, with a changed copy.
func (c *Context) EditThread(tid ptrace.TID, change func(*Thread)) {
	if i := c.indexOf(tid); i >= 0 {
		changed := *c.Threads[i]
		change(&changed)
		c.Threads = slices.Clone(c.Threads)
		c.Threads[i] = &changed
	}
}

// AddThread adds a thread that has no registers yet, and the name of the current one.
func (c *Context) AddThread(tid ptrace.TID) {
	born := &Thread{ID: tid}
	if i := c.indexOf(c.Current); i >= 0 {
		born.Name = c.Threads[i].Name
	}
	c.Threads = append(slices.Clip(c.Threads), born)
}

// ApplyNote follows a change of a thread's name, or of the working directory.
func (c *Context) ApplyNote(note eventlog.Effect) {
	if note.Tag == eventlog.Directory {
		c.Directory = string(note.Data)
		return
	}
	c.EditThread(ptrace.TID(note.Addr), func(t *Thread) { t.Name = string(note.Data) })
}

// RemoveThread forgets a thread.
func (c *Context) RemoveThread(tid ptrace.TID) {
	c.Threads = slices.DeleteFunc(slices.Clone(c.Threads), func(t *Thread) bool { return t.ID == tid })
}
