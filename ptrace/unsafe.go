package ptrace

import (
	"errors"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
)

// Requests return at once, so they bypass Go's scheduler.
func (t TID) request(action string, request int, addr, data uintptr) error {
	_, _, errno := unix.RawSyscall6(unix.SYS_PTRACE, uintptr(request), uintptr(t), addr, data, 0, 0)
	return t.failure(action, errno)
}

func transfer[T any](t TID, action string, request int, addr uintptr, data *T) error {
	_, _, errno := unix.RawSyscall6(unix.SYS_PTRACE, uintptr(request), uintptr(t), addr, uintptr(unsafe.Pointer(data)), 0, 0)
	return t.failure(action, errno)
}

func pollRaw(status *unix.WaitStatus) TID {
	const anyChild = ^uintptr(0)
	got, _, _ := unix.RawSyscall6(unix.SYS_WAIT4, anyChild, uintptr(unsafe.Pointer(status)), unix.WNOHANG|unix.WALL|unix.WNOTHREAD, 0, 0, 0)
	return TID(got) // negative after an error, which the next wait gets too
}

func fetch[T any](t TID, action string, request int, addr uintptr) (T, error) {
	var value T
	err := transfer(t, action, request, addr, &value)
	return value, err
}

// Registers reads the general registers.
func (t TID) Registers() (arch.Registers, error) {
	return fetch[arch.Registers](t, "read registers of", unix.PTRACE_GETREGS, 0)
}

// SetRegisters writes the general registers.
func (t TID) SetRegisters(regs *arch.Registers) error {
	return transfer(t, "write registers of", unix.PTRACE_SETREGS, 0, regs)
}

const (
	fxsaveSize    = 512
	maxXStateSize = 16 << 10 // AMX needs 11 KiB
)

// XState reads the floating-point and vector registers.
func (t TID) XState() (arch.XState, error) {
	const action = "read vector registers of"
	var buffer [maxXStateSize]byte
	vector := unix.Iovec{Base: &buffer[0], Len: maxXStateSize}
	err := transfer(t, action, unix.PTRACE_GETREGSET, unix.NT_X86_XSTATE, &vector)
	if errors.Is(err, unix.ENODEV) {
		vector.Len = fxsaveSize
		err = transfer(t, action, unix.PTRACE_GETFPREGS, 0, &buffer)
	}
	if err != nil {
		return nil, err
	}
	return append(arch.XState(nil), buffer[:vector.Len]...), nil
}

// SetXState writes the floating-point and vector registers. The state has the size that XState gives.
func (t TID) SetXState(state arch.XState) error {
	const action = "write vector registers of"
	switch {
	case len(state) < fxsaveSize:
		return t.failure(action, unix.EINVAL)
	case len(state) == fxsaveSize:
		return transfer(t, action, unix.PTRACE_SETFPREGS, 0, &state[0])
	}
	return transfer(t, action, unix.PTRACE_SETREGSET, unix.NT_X86_XSTATE, &unix.Iovec{Base: &state[0], Len: uint64(len(state))})
}

// Siginfo reads the signal that the thread is stopped with.
func (t TID) Siginfo() (Siginfo, error) {
	return fetch[Siginfo](t, "read siginfo of", unix.PTRACE_GETSIGINFO, 0)
}

// SetSiginfo replaces the signal that the thread is stopped with.
func (t TID) SetSiginfo(info *Siginfo) error {
	return transfer(t, "write siginfo of", unix.PTRACE_SETSIGINFO, 0, info)
}

// SignalMask reads the set of blocked signals.
func (t TID) SignalMask() (SignalSet, error) {
	return fetch[SignalSet](t, "read the signal mask of", unix.PTRACE_GETSIGMASK, unsafe.Sizeof(SignalSet(0)))
}

// SetSignalMask writes the set of blocked signals. It also ends the temporary mask of an
// interrupted sigsuspend or ppoll.
func (t TID) SetSignalMask(mask SignalSet) error {
	return transfer(t, "write the signal mask of", unix.PTRACE_SETSIGMASK, unsafe.Sizeof(mask), &mask)
}

// EventTID returns the new thread after a fork, vfork or clone, and the former id after an exec.
func (t TID) EventTID() (TID, error) {
	message, err := t.eventMessage()
	return TID(message), err
}

// ExitStatus returns the Exited or Killed event that an Exiting one announces.
func (t TID) ExitStatus() (Event, error) {
	message, err := t.eventMessage()
	return decodeStatus(t, unix.WaitStatus(message)), err
}

// EnteringSyscall tells a syscall-enter-stop from a syscall-exit-stop. It needs Linux 5.3.
func (t TID) EnteringSyscall() (bool, error) {
	message, err := t.eventMessage()
	return message == unix.PTRACE_EVENTMSG_SYSCALL_ENTRY, err
}

func (t TID) eventMessage() (uint64, error) {
	return fetch[uint64](t, "read the event of", unix.PTRACE_GETEVENTMSG, 0)
}

// FaultQueued reports whether the thread's last instruction raised a signal that an
// Interrupted stop has overtaken. If so, resuming the thread gives that signal's stop at once.
func (t TID) FaultQueued() (bool, error) {
	var queued [4]Siginfo
	args := struct {
		offset       uint64
		flags, count uint32
	}{count: uint32(len(queued))}
	for ; ; args.offset += uint64(len(queued)) {
		n, _, errno := unix.RawSyscall6(unix.SYS_PTRACE, unix.PTRACE_PEEKSIGINFO, uintptr(t),
			uintptr(unsafe.Pointer(&args)), uintptr(unsafe.Pointer(&queued)), 0, 0)
		if errno != 0 || n == 0 {
			return false, t.failure("read the queued signals of", errno)
		}
		for i := range n {
			if queued[i].IsFault() {
				if mask, err := t.SignalMask(); err != nil || !mask.Has(queued[i].Signal()) {
					return err == nil, err
				}
			}
		}
	}
}

// HasShadowStack reports whether the processor checks the thread's return addresses.
func (t TID) HasShadowStack() bool {
	var pointer [8]byte
	vector := unix.Iovec{Base: &pointer[0], Len: uint64(len(pointer))}
	return transfer(t, "read the shadow stack of", unix.PTRACE_GETREGSET, unix.NT_X86_SHSTK, &vector) == nil
}

// Store writes memory as the thread could, heeding page protections. Any goroutine may call it.
func (t TID) Store(addr arch.Addr, data []byte) error {
	local := []unix.Iovec{{Base: unsafe.SliceData(data), Len: uint64(len(data))}}
	n, err := unix.ProcessVMWritev(int(t), local, []unix.RemoteIovec{{Base: uintptr(addr), Len: len(data)}}, 0)
	if err == nil && n < len(data) {
		return t.failure("store to the memory of", unix.EFAULT)
	}
	return err
}

// DebugRegister reads DRn.
func (t TID) DebugRegister(n int) (uint64, error) {
	return fetch[uint64](t, "read a debug register of", unix.PTRACE_PEEKUSR, debugRegisterOffset(n))
}

// Rseq is a thread's registration of restartable sequences. Area is 0 if it has none.
type Rseq struct {
	Area            arch.Addr
	Size, Signature uint32
	_               [2]uint32
}

// Rseq reads the thread's registration. It needs Linux 5.13.
func (t TID) Rseq() (Rseq, error) {
	return fetch[Rseq](t, "read the rseq area of", unix.PTRACE_GET_RSEQ_CONFIGURATION, unsafe.Sizeof(Rseq{}))
}

// changeSignalFlags edits the flags of the handler that Go installed for signal.
func changeSignalFlags(signal unix.Signal, add, remove uint64) error {
	var action struct{ handler, flags, restorer, mask uint64 }
	const maskSize = unsafe.Sizeof(action.mask)
	_, _, errno := unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(signal), 0, uintptr(unsafe.Pointer(&action)), maskSize, 0, 0)
	if errno == 0 {
		action.flags = action.flags&^remove | add
		_, _, errno = unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(signal), uintptr(unsafe.Pointer(&action)), 0, maskSize, 0, 0)
	}
	if errno != 0 {
		return errno
	}
	return nil
}

// Requeue sends a thread of process pid a signal that was taken from it. The kernel lets
// a tracer keep the siginfo of queued signals and timers, but not forge any other.
func (t TID) Requeue(pid TID, info *Siginfo) error {
	_, _, errno := unix.RawSyscall6(unix.SYS_RT_TGSIGQUEUEINFO, uintptr(pid), uintptr(t), uintptr(info.Signal()), uintptr(unsafe.Pointer(info)), 0, 0)
	if errno != 0 {
		return t.Raise(info.Signal())
	}
	return nil
}
