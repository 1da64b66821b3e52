package native

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/linux/program"
	"github.com/backstep-dev/backstep/linux/syscalls"
	"github.com/backstep-dev/backstep/ptrace"
)

// DetachAndExec is Detach for a process that has done nothing since its exec, which left its
// stack pointer at stack. Once untraced it makes that exec again, and so gets the program's
// rights. A second exec closes, resets and tells the parent nothing that the first has not.
func DetachAndExec(tracer *ptrace.Tracer, handover inferior.Handover, stack arch.Addr) error {
	err := prepareExec(tracer, &handover.Threads[0], stack)
	return errors.Join(err, Detach(tracer, handover))
}

func prepareExec(tracer *ptrace.Tracer, held *inferior.HeldThread, stack arch.Addr) error {
	pid := held.TID
	regs, err := pid.Registers()
	if err != nil {
		return err
	}
	c := caller{tracer: tracer, tid: pid, is32Bit: regs.Is32Bit()}
	arguments := program.Arguments(pid)
	path, dropped := "", 0
	if memory, openErr := ptrace.OpenMemory(pid); openErr == nil {
		defer memory.Close()
		path, dropped = execPath(pid, execName(pid, memory, c.is32Bit), arguments)
		maps, _ := procfs.Maps(pid) // then there is no gate
		c.gate, err = procfs.FindSyscall(maps, memory, c.is32Bit)
	} else {
		regs, err = runToFirstCall(tracer, held)
		c.gate = regs.CodePC()
	}
	if err != nil {
		return err
	}

	directory, flags := int64(unix.AT_FDCWD), uint64(0)
	name := regs.SP().PageDown() - 2*unix.PathMax
	if path == "" {
		directory, err = openOwnProgram(&c, name)
		flags = unix.AT_EMPTY_PATH
	}
	if err := errors.Join(err, c.store(name, []byte(path+"\x00"))); err != nil {
		return err
	}
	argument := func(n int) uint64 { return uint64(stack) + uint64((1+n)*c.wordSize()) }
	regs.PrepareSyscall(c.gate, syscalls.Host(c.is32Bit).Number("execveat"))
	for n, value := range []uint64{uint64(directory), uint64(name), argument(dropped), argument(len(arguments) + 1), flags} {
		*regs.SyscallArg(n) = value
	}
	return pid.SetRegisters(&regs)
}

func openOwnProgram(c *caller, room arch.Addr) (int64, error) {
	if err := c.store(room, []byte("/proc/self/exe\x00")); err != nil {
		return 0, err
	}
	fd, err := c.call("openat", 0, uint64(room), unix.O_PATH|unix.O_CLOEXEC)
	return int64(fd), err
}

// execName returns the path that the exec was given.
func execName(pid ptrace.TID, memory *ptrace.Memory, is32Bit bool) string {
	const atExecFn = 31
	auxv, _ := procfs.Auxv(pid, is32Bit) // then there is no name
	text := make([]byte, unix.PathMax)
	n, _ := memory.Read(arch.Addr(auxv[atExecFn]), text) // the stack ends just after it
	name, _, _ := bytes.Cut(text[:n], []byte{0})
	return string(name)
}

// execPath returns name if an exec of it is the same again, and how many arguments the kernel
// has put in front for a script's interpreter. Else it returns nothing.
func execPath(pid ptrace.TID, name string, arguments []string) (path string, dropped int) {
	if strings.HasPrefix(name, "/dev/fd/") || strings.HasPrefix(name, "/proc/") { // the descriptor may have been closed
		return "", 0
	}
	seenByUs := fmt.Sprintf("/proc/%d/cwd/%s", pid, name)
	if strings.HasPrefix(name, "/") {
		seenByUs = fmt.Sprintf("/proc/%d/root%s", pid, name)
	}
	named, err := os.Stat(seenByUs)
	running, runningErr := os.Stat(fmt.Sprintf("/proc/%d/exe", pid))
	switch {
	case err != nil || runningErr != nil || !named.Mode().IsRegular():
		return "", 0
	case os.SameFile(named, running):
		return name, 0
	case isScript(seenByUs) && slices.Contains(arguments, name):
		return name, slices.Index(arguments, name)
	}
	return "", 0
}

func isScript(path string) bool {
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer func() { _ = file.Close() }()
	var start [2]byte
	_, _ = file.Read(start[:]) // else it is none
	return string(start[:]) == "#!"
}

// runToFirstCall finds a system call instruction in memory that cannot be read. It leaves the
// thread before that, outside the kernel, and returns its registers.
func runToFirstCall(tracer *ptrace.Tracer, held *inferior.HeldThread) (regs arch.Registers, err error) {
	if err := runToSyscallStop(tracer, held); err != nil {
		return regs, err
	}
	regs, err = held.TID.Registers()
	if err != nil {
		return regs, err
	}
	regs.UndoSyscallEntry()
	if err := held.TID.SetRegisters(&regs); err != nil {
		return regs, err
	}
	return regs, runToSyscallStop(tracer, held)
}

// runToSyscallStop adds the signals that come first to those that are pending.
func runToSyscallStop(tracer *ptrace.Tracer, held *inferior.HeldThread) error {
	for {
		if err := held.TID.ContinueToSyscall(0); err != nil {
			return err
		}
		event, err := tracer.WaitFor(held.TID)
		switch {
		case err != nil || event.Kind == ptrace.SyscallStop:
			return err
		case event.Gone():
			tracer.Defer(event)
			return errKilled
		case event.Kind == ptrace.Signalled:
			info, err := held.TID.Siginfo()
			if err != nil {
				return err
			}
			held.Pending = append(held.Pending, info)
			if info.IsFault() {
				return fmt.Errorf("it has faulted with %v", info.Signal())
			}
		}
	}
}
