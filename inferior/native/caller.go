package native

import (
	"errors"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/linux/syscalls"
	"github.com/backstep-dev/backstep/ptrace"
)

// caller has a stopped thread make system calls, through its registers alone. That works even
// if its memory is closed to us, as when it is not dumpable or is another user's.
// The thread must be new from a fork or an exec, and so have no robust futex list.
type caller struct {
	tracer  *ptrace.Tracer
	tid     ptrace.TID
	gate    arch.Addr // a system call instruction
	is32Bit bool
}

func (c *caller) call(name string, args ...uint64) (uint64, error) {
	done, err := c.tracer.Inject(c.tid, ptrace.Injection{Gate: c.gate, Number: syscalls.Host(c.is32Bit).Number(name), Args: args, NoTrap: true})
	return done.Result, err
}

func (c *caller) wordSize() int {
	if c.is32Bit {
		return 4
	}
	return 8
}

// store writes whole words. The kernel keeps any value as the head of the robust list, and stores it on request.
func (c *caller) store(addr arch.Addr, data []byte) (err error) {
	size := c.wordSize()
	headSize := uint64(3 * size)
	for at := 0; at < len(data) && err == nil; at += size {
		word := make([]byte, size)
		copy(word, data[at:])
		_, err = c.call("set_robust_list", arch.Word(word), headSize)
		if err == nil {
			to := uint64(addr) + uint64(at)
			_, err = c.call("get_robust_list", 0, to, to) // the head is stored after its size
		}
	}
	_, resetErr := c.call("set_robust_list", 0, headSize)
	return errors.Join(err, resetErr)
}

// storeCode is store for one aligned word in a page that need not be writable.
func (c *caller) storeCode(addr arch.Addr, word []byte) error {
	if err := c.store(addr, word); !errors.Is(err, unix.EFAULT) {
		return err
	}
	const code = unix.PROT_READ | unix.PROT_EXEC
	page := uint64(addr.PageDown())
	if _, err := c.call("mprotect", page, 1, code|unix.PROT_WRITE); err != nil {
		return err
	}
	err := c.store(addr, word)
	_, protectErr := c.call("mprotect", page, 1, code)
	return errors.Join(err, protectErr)
}

// stripClosedCopy is stripCopy for a child that has just been forked, and whose memory cannot
// be opened. It leaves the displaced copies, to which nothing leads.
func (s *space) stripClosedCopy(tracer *ptrace.Tracer, child ptrace.TID) error {
	regs, err := child.Registers()
	if err != nil {
		return err
	}
	c := caller{tracer, child, regs.SyscallGate(), regs.Is32Bit()}
	restore := func(code arch.Range) {
		word, size := make([]byte, c.wordSize()), arch.Addr(c.wordSize())
		for addr := code.Start - code.Start%size; addr < code.End; addr += size {
			if s.Read(addr, word) == nil { // or it has been unmapped
				err = errors.Join(err, c.storeCode(addr, word))
			}
		}
	}
	for addr, site := range s.sites {
		if holds(s.memory, addr, site.trap) {
			restore(site.span())
		}
	}
	for addr, site := range s.moribund {
		if holds(s.memory, addr, site.original) {
			restore(site.span())
		}
	}
	return err
}
