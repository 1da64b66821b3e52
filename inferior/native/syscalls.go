package native

import (
	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
)

const unknownCall = -1

// i386Calls gives the 64-bit call that has the same arguments, with structures no smaller.
var i386Calls = map[uint32]int{
	0: unix.SYS_RESTART_SYSCALL, 1: unix.SYS_EXIT, 3: unix.SYS_READ, 4: unix.SYS_WRITE, 6: unix.SYS_CLOSE,
	2: unix.SYS_FORK, 190: unix.SYS_VFORK, 29: unix.SYS_PAUSE, 114: unix.SYS_WAIT4, 120: unix.SYS_CLONE, 142: unix.SYS_SELECT, 146: unix.SYS_WRITEV,
	162: unix.SYS_NANOSLEEP, 168: unix.SYS_POLL, 175: unix.SYS_RT_SIGPROCMASK, 240: unix.SYS_FUTEX,
	256: unix.SYS_EPOLL_WAIT, 319: unix.SYS_EPOLL_PWAIT, 267: unix.SYS_CLOCK_NANOSLEEP, 295: unix.SYS_OPENAT, 308: unix.SYS_PSELECT6,
	407: unix.SYS_CLOCK_NANOSLEEP, 422: unix.SYS_FUTEX, 435: unix.SYS_CLONE3,
}

// callNumber returns the 64-bit number of the call that a thread is in, or unknownCall.
func callNumber(regs *arch.Registers) int {
	if !regs.Is32Bit() {
		return int(int32(regs.OrigRax))
	}
	if call, known := i386Calls[uint32(regs.OrigRax)]; known {
		return call
	}
	return unknownCall
}

// output finds memory that a system call may write.
type output func(*arch.Registers) arch.Range

func bytesAt(pointer int, size uint64) output {
	return func(regs *arch.Registers) arch.Range { return saturatedSpan(*regs.SyscallArg(pointer), size) }
}

func arrayAt(pointer, count int, size uint64) output {
	return func(regs *arch.Registers) arch.Range {
		return saturatedSpan(*regs.SyscallArg(pointer), min(*regs.SyscallArg(count), 1<<40)*size)
	}
}

func saturatedSpan(start, size uint64) arch.Range {
	return arch.Span(arch.Addr(start), min(size, ^start))
}

const (
	intSize      = 4
	timeSize     = 16
	pollfdSize   = 8
	epollSize    = 12
	sockaddrSize = 128
	siginfoSize  = 128
	statSize     = 144
	rusageSize   = 144
)

// knownOutputs lists calls that are frequent or block for long. It only spares them the
// opening of every guarded page, which is right for any call, and slow.
var knownOutputs = map[int][]output{
	unix.SYS_WRITE: nil, unix.SYS_WRITEV: nil, unix.SYS_PWRITE64: nil, unix.SYS_SENDTO: nil, unix.SYS_SENDMSG: nil,
	unix.SYS_OPEN: nil, unix.SYS_OPENAT: nil, unix.SYS_CLOSE: nil, unix.SYS_LSEEK: nil, unix.SYS_FSYNC: nil,
	unix.SYS_CONNECT: nil, unix.SYS_GETPID: nil, unix.SYS_GETPPID: nil, unix.SYS_GETTID: nil, unix.SYS_TGKILL: nil,
	unix.SYS_SCHED_YIELD: nil, unix.SYS_PAUSE: nil, unix.SYS_RT_SIGSUSPEND: nil, unix.SYS_RT_SIGRETURN: nil,

	unix.SYS_READ:            {arrayAt(1, 2, 1)},
	unix.SYS_PREAD64:         {arrayAt(1, 2, 1)},
	unix.SYS_GETDENTS64:      {arrayAt(1, 2, 1)},
	unix.SYS_RECVFROM:        {arrayAt(1, 2, 1), bytesAt(4, sockaddrSize), bytesAt(5, intSize)},
	unix.SYS_ACCEPT:          {bytesAt(1, sockaddrSize), bytesAt(2, intSize)},
	unix.SYS_ACCEPT4:         {bytesAt(1, sockaddrSize), bytesAt(2, intSize)},
	unix.SYS_FSTAT:           {bytesAt(1, statSize)},
	unix.SYS_NEWFSTATAT:      {bytesAt(2, statSize)},
	unix.SYS_POLL:            {arrayAt(0, 1, pollfdSize)},
	unix.SYS_PPOLL:           {arrayAt(0, 1, pollfdSize), bytesAt(2, timeSize)},
	unix.SYS_SELECT:          selectOutputs,
	unix.SYS_PSELECT6:        selectOutputs,
	unix.SYS_EPOLL_WAIT:      {arrayAt(1, 2, epollSize)},
	unix.SYS_EPOLL_PWAIT:     {arrayAt(1, 2, epollSize)},
	unix.SYS_NANOSLEEP:       {bytesAt(1, timeSize)},
	unix.SYS_CLOCK_NANOSLEEP: {bytesAt(3, timeSize)},
	unix.SYS_CLOCK_GETTIME:   {bytesAt(1, timeSize)},
	unix.SYS_WAIT4:           {bytesAt(1, intSize), bytesAt(3, rusageSize)},
	unix.SYS_RT_SIGPROCMASK:  {arrayAt(2, 3, 1)},
	unix.SYS_RT_SIGTIMEDWAIT: {bytesAt(1, siginfoSize)},
	unix.SYS_FUTEX:           {futexWord(0), futexWord(4)},
}

// A descriptor set is smaller than a byte for each descriptor and one word.
var selectOutputs = []output{
	arrayAt(1, 0, 8), arrayAt(2, 0, 8), arrayAt(3, 0, 8), bytesAt(4, timeSize),
}

// futexWord counts a shared futex as written even by a wait, which refuses a read-only anonymous page.
func futexWord(pointer int) output {
	return func(regs *arch.Registers) arch.Range {
		const private, realTime, wait, wake, waitBitset, wakeBitset = 128, 256, 0, 1, 9, 10
		switch uint32(*regs.SyscallArg(1)) &^ realTime {
		case private | wait, private | wake, private | waitBitset, private | wakeBitset:
			return arch.Range{}
		}
		return bytesAt(pointer, intSize)(regs)
	}
}

// syscallWrites returns ranges that hold all that the call being entered may write or remap.
func syscallWrites(regs *arch.Registers, suspendedCall int) []arch.Range {
	call := callNumber(regs)
	if call == unix.SYS_RESTART_SYSCALL {
		call = suspendedCall
	}
	outputs, known := knownOutputs[call]
	if !known {
		return []arch.Range{everywhere}
	}
	ranges := make([]arch.Range, len(outputs))
	for i, find := range outputs {
		ranges[i] = find(regs)
	}
	return ranges
}
