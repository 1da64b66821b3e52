package ptrace

import (
	"cmp"
	"encoding/binary"
	"errors"
	"os"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/arch/hostarch"
	"github.com/backstep-dev/backstep/linux/inherited"
	"github.com/backstep-dev/backstep/linux/syscalls"
)

// descriptors returns the Files of a syscall.ProcAttr.
func (c *Command) descriptors() []uintptr {
	const closed = ^uintptr(0)
	files := []uintptr{cmp.Or(c.Stdin, os.Stdin).Fd(), cmp.Or(c.Stdout, os.Stdout).Fd(), cmp.Or(c.Stderr, os.Stderr).Fd()}
	if c.Inherit {
		for i, fd := range files {
			if int(fd) <= unix.Stderr && inherited.Closed(int(fd)) {
				files[i] = closed
			}
		}
		return files
	}
	for _, fd := range inherited.Descriptors() {
		for len(files) <= fd {
			files = append(files, closed)
		}
	}
	return files
}

// setting is a system call that takes a number and then the address of some words.
type setting struct {
	call  string
	which int
	words [settingWords]uint64
}

// settingWords is enough for an itimerval, and for a sigaction of 32-bit words.
const settingWords = 5

// inheritedSettings restore what a fork, or Go's runtime, takes from a child.
func inheritedSettings() (settings []setting) {
	const sigIgn = 1
	for signal := range SignalSet(inherited.Ignored).All() {
		settings = append(settings, setting{"rt_sigaction", int(signal), [settingWords]uint64{sigIgn}})
	}
	for which, timer := range inherited.TakeTimers() {
		settings = append(settings, setting{"setitimer", int(which), [settingWords]uint64{
			uint64(timer.Interval.Sec), uint64(timer.Interval.Usec), uint64(timer.Value.Sec), uint64(timer.Value.Usec),
		}})
	}
	return settings
}

// passOnState has a program that has just been exec'ed make the inheritedSettings. Its memory is left as it was.
func (t *Tracer) passOnState(pid TID) error {
	settings := inheritedSettings()
	if len(settings) == 0 {
		return nil
	}
	if err := t.leaveCall(pid); err != nil {
		return err
	}
	regs, err := pid.Registers()
	if err != nil {
		return err
	}
	memory, err := OpenMemory(pid)
	if err != nil {
		return err
	}
	defer memory.Close()
	host := hostarch.Of(&regs)
	return withBytes(memory, regs.PC(), host.Syscall, func() (err error) {
		for _, s := range settings {
			var data []byte
			for i, word := range s.words {
				data = binary.LittleEndian.AppendUint64(data[:i*host.WordSize], word)
			}
			const sigsetSize = 8
			call := Injection{
				Gate: regs.PC() | host.ModeBit, Number: syscalls.Host(regs.Is32Bit()).Number(s.call), NoTrap: true,
				Args: []uint64{uint64(s.which), uint64(regs.SP()), 0, sigsetSize},
			}
			err = errors.Join(err, withBytes(memory, regs.SP(), data, func() error {
				_, err := t.Inject(pid, call)
				return err
			}))
		}
		return err
	})
}

// withBytes replaces some memory while body runs.
func withBytes(memory *Memory, addr arch.Addr, data []byte, body func() error) error {
	old := make([]byte, len(data))
	if _, err := memory.Read(addr, old); err != nil {
		return err
	}
	if err := memory.Write(addr, data); err != nil {
		return err
	}
	return errors.Join(body(), memory.Write(addr, old))
}
