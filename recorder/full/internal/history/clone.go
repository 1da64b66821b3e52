//go:build amd64

package history

import (
	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder"
	"github.com/backstep-dev/backstep/recorder/full/internal/cpu"
)

// Clone is a process that holds a copy of the program's memory. It has one thread, no
// descriptors and no terminal, and it dies with the stub.
type Clone struct {
	cpu.Task
	// Memory is nil until the clone is opened.
	Memory *ptrace.Memory
	Dead   bool
	// Heard is its last event that came to the event loop, for a search worker that awaits one.
	Heard *ptrace.Event
	// orphanID is its id as the program sees it, if the program has to reap it; else 0.
	orphanID uint64
}

// Open gives access to the clone's memory. If it fails, it kills the clone.
func (c *Clone) Open() (err error) {
	c.Memory, err = ptrace.OpenMemory(c.TID)
	if err != nil {
		c.Kill()
	}
	return err
}

// Close undoes Open, if need be.
func (c *Clone) Close() {
	if c.Memory != nil {
		c.Memory.Close()
	}
}

// Kill closes and ends a clone, which may be nil or dead. Its death arrives later, for Clones.Hear.
func (c *Clone) Kill() {
	if c == nil {
		return
	}
	c.Close()
	if !c.Dead {
		c.Dead = true
		_ = unix.Kill(int(c.TID), unix.SIGKILL) // it is traced, so its id is still its own
	}
}

// Clones makes the clones of one program, and follows them until they have died.
type Clones struct {
	Tracer *ptrace.Tracer
	Arena  *Arena
	// PID is the program's. That of a recording must never reach the kernel.
	PID ptrace.TID
	// LiveForked says that the program has been forked, by itself or by us, since this was last cleared.
	LiveForked bool
	// ForkedAt is the position of the last checkpoint that was forked from it, even if that has gone.
	ForkedAt recorder.Position
	living   map[ptrace.TID]*Clone
	zombies  []uint64 // for the program to reap

	// Barred says that the live process must not be forked, so its checkpoints are images.
	Barred       bool
	keepsProgram bool
}

// Adopt makes a traced process one of the clones.
func (cs *Clones) Adopt(pid ptrace.TID) *Clone {
	cs.living[pid] = &Clone{Task: cpu.Task{Tracer: cs.Tracer, TID: pid}}
	return cs.living[pid]
}

// Len returns how many have yet to be reported dead.
func (cs *Clones) Len() int { return len(cs.living) }

// AnyForProgramToReap reports whether a clone is the program's child, and so must not outlast recording.
func (cs *Clones) AnyForProgramToReap() bool {
	for _, c := range cs.living {
		if c.orphanID != 0 {
			return true
		}
	}
	return false
}

// Owns reports whether the events of tid are for Hear.
func (cs *Clones) Owns(tid ptrace.TID) bool { return cs.living[tid] != nil }

// Hear takes an event of a clone.
func (cs *Clones) Hear(event ptrace.Event) {
	c := cs.living[event.TID]
	if c == nil {
		return
	}
	c.Heard = &event
	if event.Gone() {
		c.Dead = true
		delete(cs.living, event.TID)
		if c.orphanID != 0 {
			cs.zombies = append(cs.zombies, c.orphanID)
		}
	}
}

// await returns once a clone that has been killed is gone.
func (cs *Clones) await(c *Clone) {
	for cs.Owns(c.TID) {
		event, err := cs.Tracer.WaitFor(c.TID)
		if err != nil {
			event = ptrace.Event{TID: c.TID, Kind: ptrace.Killed}
		}
		cs.Hear(event)
	}
}

// Sweep collects those that have died, for a caller that will not return to the event loop for long.
func (cs *Clones) Sweep() {
	for tid, c := range cs.living {
		if !c.Dead {
			continue
		}
		if event, err := cs.Tracer.PollFor(tid); err == nil {
			cs.Hear(event)
		}
	}
}

// KillAll ends every clone, and waits for them.
func (cs *Clones) KillAll() {
	for _, c := range cs.living {
		c.Kill()
	}
	for _, c := range cs.living {
		cs.await(c)
	}
}
