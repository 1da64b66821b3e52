//go:build amd64

package record

import (
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/linux/syscalls"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder/full/internal/cpu"
)

// rseqEmulator stands in for the kernel's restartable sequences, which would write the CPU number,
// and move the pc, behind our back. What the program registers reaches the kernel when recording ends.
type rseqEmulator struct {
	inUse bool // the program registered before recording began
}

// suspend takes a stopped task's registration from the kernel.
func (e *rseqEmulator) suspend(a *addressSpace, t *task) error {
	rseq, err := t.TID.Rseq()
	if err != nil || rseq.Area == 0 {
		return nil // a kernel that cannot tell is older than the libraries that register
	}
	const unregister, criticalSectionAt = 1, 8
	if section := arch.Addr(a.Word(rseq.Area + criticalSectionAt)); section != 0 {
		regs, _ := a.ThreadRegisters(t.TID)
		if arch.Span(arch.Addr(a.Word(section+8)), a.Word(section+16)).Contains(regs.PC()) {
			regs.Rip = a.Word(section + 24) // its abort handler, as on any preemption
			a.SetThreadRegisters(t.TID, regs)
		}
	}
	if _, err := t.Syscall(a.Cache.SyscallAddr(), unix.SYS_RSEQ, uint64(rseq.Area), uint64(rseq.Size), unregister, uint64(rseq.Signature)); err != nil {
		return fmt.Errorf("suspend restartable sequences: %w", err)
	}
	t.rseq, e.inUse = rseq, true
	return nil
}

// emulate takes a task's rseq call, and reports whether that succeeds. It does only if it must: once
// the main thread has registered, glibc takes a new thread's failure to as fatal.
func (e *rseqEmulator) emulate(t *task, args syscalls.Args) bool {
	t.rseq = ptrace.Rseq{}
	if e.inUse && args[2] == 0 {
		t.rseq = ptrace.Rseq{Area: arch.Addr(args[0]), Size: uint32(args[1]), Signature: uint32(args[3])}
	}
	return e.inUse
}

// registerRseq gives a registration, if there is one, to the kernel.
func registerRseq(t *cpu.Task, rseq ptrace.Rseq, gate arch.Addr) error {
	if rseq.Area == 0 {
		return nil
	}
	_, err := t.Syscall(gate, unix.SYS_RSEQ, uint64(rseq.Area), uint64(rseq.Size), 0, uint64(rseq.Signature))
	return err
}
