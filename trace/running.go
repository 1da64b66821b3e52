package trace

import (
	"errors"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/ptrace"
)

// threads lists those of a process, whether or not it is attached.
func (p *process) threads() []ptrace.TID {
	if p.Process != nil {
		return p.Engine.Threads()
	}
	tids, _ := procfs.Threads(p.PID) // one that has gone has none
	return tids
}

// memory returns a thread that has no registers, for reading a process that may be running.
func (p *process) memory() *stoppedThread {
	if p.Process != nil {
		return &stoppedThread{state: p.Engine, tid: p.AnyThread()}
	}
	tid := p.PID
	for _, other := range p.threads() {
		if status, err := procfs.ReadStatus(other); err == nil && !status.Dead() {
			tid = other // /proc says little of a leader that has exited
			break
		}
	}
	return &stoppedThread{state: unattachedThread(tid), tid: tid}
}

// unattachedThread opens the memory for each read, which is rare, and so needs no closing.
type unattachedThread ptrace.TID

func (unattachedThread) ExtraRegisters(ptrace.TID) (arch.ExtraRegisters, error) {
	return nil, errors.ErrUnsupported
}

func (t unattachedThread) ReadMemory(addr arch.Addr, buffer []byte) (int, error) {
	memory, err := ptrace.OpenMemory(ptrace.TID(t))
	if err != nil {
		return 0, err
	}
	defer memory.Close()
	return memory.Read(addr, buffer)
}
