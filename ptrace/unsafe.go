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

func pollRaw(tid TID, status *unix.WaitStatus) TID {
	got, _, _ := unix.RawSyscall6(unix.SYS_WAIT4, uintptr(tid), uintptr(unsafe.Pointer(status)), unix.WNOHANG|unix.WALL|unix.WNOTHREAD, 0, 0, 0)
	return TID(got) // negative after an error, which the next wait gets too
}

func fetch[T any](t TID, action string, request int, addr uintptr) (T, error) {
	var value T
	err := transfer(t, action, request, addr, &value)
	return value, err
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

func (t TID) eventMessage() (uintptr, error) {
	return fetch[uintptr](t, "read the event of", unix.PTRACE_GETEVENTMSG, 0)
}

// FaultQueued reports whether the thread's last instruction raised a signal that an
// Interrupted stop has overtaken. If so, resuming the thread gives that signal's stop at once.
func (t TID) FaultQueued() (bool, error) {
	faults, err := t.queued(0, (*Siginfo).IsFault)
	if err != nil || faults == 0 {
		return false, err
	}
	mask, err := t.SignalMask()
	return err == nil && faults&^mask != 0, err
}

// Pending returns the signals that are queued for the thread or its process.
func (t TID) Pending() (SignalSet, error) {
	all := func(*Siginfo) bool { return true }
	own, err := t.queued(0, all)
	shared, sharedErr := t.queued(unix.PTRACE_PEEKSIGINFO_SHARED, all)
	return own | shared, errors.Join(err, sharedErr)
}

// HasPending reports whether any is known to be.
func (t TID) HasPending() bool {
	pending, _ := t.Pending()
	return pending != 0
}

func (t TID) queued(flags uint32, wanted func(*Siginfo) bool) (signals SignalSet, _ error) {
	var queued [4]Siginfo
	args := struct {
		offset       uint64
		flags, count uint32
	}{flags: flags, count: uint32(len(queued))}
	for ; ; args.offset += uint64(len(queued)) {
		n, _, errno := unix.RawSyscall6(unix.SYS_PTRACE, unix.PTRACE_PEEKSIGINFO, uintptr(t),
			uintptr(unsafe.Pointer(&args)), uintptr(unsafe.Pointer(&queued)), 0, 0)
		if errno != 0 || n == 0 {
			return signals, t.failure("read the queued signals of", errno)
		}
		for i := range n {
			if wanted(&queued[i]) {
				signals = signals.With(queued[i].Signal())
			}
		}
	}
}

// Store writes memory as the thread could, heeding page protections. Any goroutine may call it.
func (t TID) Store(addr arch.Addr, data []byte) error {
	local := []unix.Iovec{{Base: unsafe.SliceData(data)}}
	local[0].SetLen(len(data))
	n, err := unix.ProcessVMWritev(int(t), local, []unix.RemoteIovec{{Base: uintptr(addr), Len: len(data)}}, 0)
	if err == nil && n < len(data) {
		return t.failure("store to the memory of", unix.EFAULT)
	}
	return err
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
func changeSignalFlags(signal unix.Signal, add, remove uintptr) error {
	var action struct {
		handler, flags, restorer uintptr
		mask                     SignalSet
	}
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

// SetOwnMask sets the signals that the calling thread blocks. That must be locked.
func SetOwnMask(set SignalSet) (restore func()) { return changeMask(unix.SIG_SETMASK, set) }

// changeMask is sigprocmask, for a locked thread.
func changeMask(how int, set SignalSet) (restore func()) {
	var old SignalSet
	_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGPROCMASK, uintptr(how), uintptr(unsafe.Pointer(&set)), uintptr(unsafe.Pointer(&old)), unsafe.Sizeof(set), 0, 0) // it cannot fail
	return func() { changeMask(unix.SIG_SETMASK, old) }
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

// SeccompFilters returns the thread's filters. It needs what PTRACE_O_SUSPEND_SECCOMP does.
func (t TID) SeccompFilters() (filters [][]unix.SockFilter, _ error) {
	for {
		filter := make([]unix.SockFilter, unix.BPF_MAXINSNS)
		size, _, errno := unix.RawSyscall6(unix.SYS_PTRACE, unix.PTRACE_SECCOMP_GET_FILTER, uintptr(t), uintptr(len(filters)), uintptr(unsafe.Pointer(&filter[0])), 0, 0)
		if errno == unix.ENOENT {
			return filters, nil
		} else if errno != 0 {
			return nil, t.failure("read the seccomp filters of", errno)
		}
		filters = append(filters, filter[:size])
	}
}
