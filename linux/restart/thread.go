package restart

import (
	"bytes"
	"encoding/binary"
	"math"
	"time"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/arch/hostarch"
	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/linux/syscalls"
	"github.com/backstep-dev/backstep/ptrace"
)

// Caller is the stopped thread that made a call.
type Caller struct {
	TID    ptrace.TID
	Memory *ptrace.Memory
	// Args are the call's own. Their buffers may have been moved since the last step.
	Args syscalls.Args
	// Interrupted says that the tracer has asked for this stop, or that it is a signal's.
	Interrupted bool
}

// Args returns the arguments of the call that a thread is in, or is about to make.
func Args(regs *arch.Registers) (args syscalls.Args) {
	for n := range args {
		args[n] = *regs.SyscallArg(n)
	}
	return args
}

// FollowsCall reports whether a thread that has a call's number still has its result too. The kernel
// leaves the number when it moves a thread into a handler, or back to make the call again.
func FollowsCall(regs *arch.Registers, read func(arch.Addr, []byte) (int, error)) bool {
	host := hostarch.Of(regs)
	isCall := func(addr arch.Addr) bool {
		code := make([]byte, regs.CodePC()-regs.SyscallGate())
		if _, err := read(addr&^host.ModeBit, code); err != nil || ptrace.ShowsCalls {
			return err == nil && bytes.Equal(code, host.Syscall)
		}
		inst, _ := host.Decode(code, addr) // there are several such instructions
		return inst.Flow == arch.Syscall
	}
	movedBack := regs.SyscallResult() == int64(regs.SyscallNumber()) && isCall(regs.CodePC())
	return !movedBack && isCall(regs.SyscallGate())
}

// thread reads what a call's arguments point to. What cannot be read is 0.
type thread struct {
	Caller
	word uint64 // the size of a pointer
}

func wordSize(is32Bit bool) uint64 {
	if is32Bit {
		return 4
	}
	return 8
}

func (c *Call) thread(caller Caller) thread {
	t := thread{caller, wordSize(c.is32Bit)}
	if c.row.Packed > 0 {
		t.Args = syscalls.Args{}
		copy(t.Args[:], t.words(caller.Args[1], uint64(c.row.Packed)))
	}
	return t
}

func (t thread) words(addr, count uint64) []uint64 {
	data := make([]byte, count*t.word)
	_, _ = t.Memory.Read(arch.Addr(addr), data) // the kernel will fail the step
	words := make([]uint64, count)
	for i := range words {
		var word [8]byte
		copy(word[:t.word], data[uint64(i)*t.word:])
		words[i] = binary.LittleEndian.Uint64(word[:])
	}
	return words
}

// woken reports whether there is a cause for the call to have ended early.
func (t thread) woken() bool {
	if t.Interrupted {
		return true
	}
	status, err := procfs.ReadStatus(t.TID)
	return err == nil && (status.Pending|status.SharedPending)&^status.Blocked != 0
}

// The words of a msghdr.
const (
	iovecsWord, iovecCountWord   = 2, 3
	controlWord, controlSizeWord = 4, 5
	msghdrWords                  = 7
)

// asksForControl reports whether a msghdr takes control messages. Those end a read, and the kernel has
// overwritten the room for them, so that a further read would lose them.
func (t thread) asksForControl() bool { return t.words(t.Args[1], msghdrWords)[controlWord] != 0 }

// gotControl reports whether a read has stored any.
func (t thread) gotControl() bool { return t.words(t.Args[1], msghdrWords)[controlSizeWord] != 0 }

// iovecs returns the address of a call's iovecs, and their words.
func (t thread) iovecs(row syscalls.Restart) (uint64, []uint64) {
	const maxIovecs = 1024
	addr, count := t.Args[row.Pointer], t.Args[row.Count]
	if row.Data == syscalls.Message {
		header := t.words(addr, msghdrWords)
		addr, count = header[iovecsWord], header[iovecCountWord]
	}
	return addr, t.words(addr, 2*min(count, maxIovecs))
}

// hasTimeLeft reports whether the kernel stores that whenever it interrupts the call.
func (t thread) hasTimeLeft(row syscalls.Restart) bool {
	return row.TimeLeft != 0 && t.Args[row.TimeLeft] != 0
}

// timeout returns the one among the arguments, unless that is endless or as good as endless.
func (t thread) timeout(row syscalls.Restart) (time.Duration, bool) {
	where := row.Timeout
	value := t.Args[where.Arg]
	if t.hasTimeLeft(row) {
		value = t.Args[row.TimeLeft]
	}
	switch {
	case where.Form == syscalls.NoTimeout || value == 0:
		return 0, false
	case where.Form == syscalls.Milliseconds:
		return time.Duration(int32(value)) * time.Millisecond, int32(value) > 0
	case where.Form == syscalls.Timespec64:
		t.word = 8
	}
	timespec := t.words(value, 2)
	return time.Duration(timespec[0])*time.Second + time.Duration(uint32(timespec[1])), timespec[0] < math.MaxInt32
}
