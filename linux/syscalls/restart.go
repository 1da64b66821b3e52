package syscalls

import (
	"slices"

	"golang.org/x/sys/unix"
)

// Restart says how to go on with a call that a ptrace stop has ended early, and that the kernel
// would not restart as it should. The zero Restart can only be made again as it was.
type Restart struct {
	// Name, unless empty, is the call that a socketcall stands for. That has Packed arguments, in memory.
	Name   string
	Packed int
	// Never marks a call that has done its work, or never will, when it gives EINTR.
	Never bool
	// SignalsOnly marks a call with no timeout that gives EINTR for no other cause.
	SignalsOnly bool

	// Waits is what the call waits for on the descriptor in argument FD, whose timeout it has if that is a socket.
	Waits Wait
	FD    int
	// Flags is the argument with the MSG_ flags, or 0.
	Flags   int
	Timeout Timeout
	// TimeLeft, unless 0, is the argument by which an interrupted sleep overwrites its timeout with that.
	TimeLeft int

	// Data says how the arguments Pointer and Count describe what the result counts.
	Data           Data
	Pointer, Count int
	// NoWait is set in the argument after Count, so that the rest takes only such input as is there.
	NoWait uint64
}

// Wait is what a call waits for on a descriptor.
type Wait uint8

// The waits.
const (
	NoDescriptor Wait = iota
	ToReceive
	ToSend
	ToConnect
)

// Data is the shape of what a call moves.
type Data uint8

// The shapes.
const (
	NoData   Data = iota
	Bytes         // a buffer and its size
	Vector        // an array of iovec and its length
	Message       // a msghdr
	Messages      // an array of mmsghdr and its length
	Events        // an array of io_event and its length, which follows the least number to wait for
	Spliced       // bytes of another descriptor, whose position the kernel advances
)

// Timeout says where a call's relative timeout is. The zero Timeout is none.
type Timeout struct {
	Arg  int
	Form TimeForm
}

// TimeForm is how a timeout is given.
type TimeForm uint8

// The forms.
const (
	NoTimeout  TimeForm = iota
	Timespec            // a pointer to two longs
	Timespec64          // likewise, but of 64 bits in any program
	Milliseconds
)

func moves(waits Wait, data Data, flags int) Restart {
	return Restart{Waits: waits, Data: data, Pointer: 1, Count: 2, Flags: flags}
}

// restarts holds for every ABI. No offset needs advancing: a signal cuts short no file that heeds one.
var restarts = func() map[string]Restart {
	events := func(form TimeForm) Restart {
		return Restart{Data: Events, Pointer: 3, Count: 2, Timeout: Timeout{4, form}}
	}
	calls := map[string]Restart{
		"sendto":          moves(ToSend, Bytes, 3),
		"sendmsg":         moves(ToSend, Message, 2),
		"sendmmsg":        moves(ToSend, Messages, 3),
		"recvfrom":        moves(ToReceive, Bytes, 3),
		"send":            moves(ToSend, Bytes, 3), // 32-bit ARM's
		"recv":            moves(ToReceive, Bytes, 3),
		"recvmsg":         moves(ToReceive, Message, 2),
		"connect":         {Waits: ToConnect},
		"splice":          {Waits: ToSend, FD: 2, Data: Spliced, Count: 4, NoWait: unix.SPLICE_F_NONBLOCK},
		"copy_file_range": {Waits: ToSend, FD: 2, Data: Spliced, Count: 4},
		"semop":           {SignalsOnly: true},
		"getrandom":       {Data: Bytes, Count: 1},

		"poll":                   {Timeout: Timeout{2, Milliseconds}},
		"epoll_pwait2":           {Timeout: Timeout{3, Timespec64}},
		"rt_sigtimedwait":        {Timeout: Timeout{2, Timespec}},
		"rt_sigtimedwait_time64": {Timeout: Timeout{2, Timespec64}},
		"semtimedop_time64":      {Timeout: Timeout{3, Timespec64}},
		"semtimedop":             {Timeout: Timeout{3, Timespec}},
		"io_pgetevents_time64":   events(Timespec64),
	}
	rows(calls, moves(ToSend, Bytes, 0), "write", "pwrite64")
	rows(calls, moves(ToSend, Vector, 0), "writev", "pwritev", "pwritev2")
	rows(calls, moves(ToReceive, Bytes, 0), "read", "pread64")
	rows(calls, moves(ToReceive, Vector, 0), "readv", "preadv", "preadv2")
	rows(calls, moves(ToReceive, Messages, 3), "recvmmsg", "recvmmsg_time64")
	rows(calls, Restart{Waits: ToReceive}, "accept", "accept4")
	rows(calls, Restart{Waits: ToSend, Data: Spliced, Count: 3}, "sendfile", "sendfile64")
	rows(calls, Restart{Timeout: Timeout{3, Milliseconds}}, "epoll_wait", "epoll_pwait")
	rows(calls, events(Timespec), "io_getevents", "io_pgetevents")
	return rows(calls, Restart{Never: true}, "close", "restart_syscall", "rt_sigreturn", "sigreturn")
}()

// socketcalls are the operations of i386's socketcall that can wait.
var socketcalls = map[uint64]struct {
	name string
	args int
}{
	3: {"connect", 3}, 5: {"accept4", 3}, 9: {"sendto", 4}, 10: {"recvfrom", 4}, 11: {"sendto", 6}, 12: {"recvfrom", 6},
	16: {"sendmsg", 3}, 17: {"recvmsg", 3}, 18: {"accept4", 4}, 19: {"recvmmsg", 5}, 20: {"sendmmsg", 4},
}

// Restart returns how to go on with the call, given its arguments.
func (c Call) Restart(args Args) Restart {
	const semtimedop = 4
	switch {
	case c.Name == "socketcall":
		operation := socketcalls[args[0]]
		row := restarts[operation.name]
		row.Name, row.Packed = operation.name, operation.args
		return row
	case c.Name == "ipc" && uint16(args[0]) == semtimedop:
		return Restart{Timeout: Timeout{5, Timespec}}
	}
	return restarts[c.Name]
}

// Sleep returns how to go on, without restart_syscall, with a call that has given RestartFromBlock.
// A timeout that is absolute, or counts CPU time, is given again as it was.
func (a *ABI) Sleep(number uint64, args Args) Restart {
	const firstTime64 = 403
	form := Timespec
	if a != AMD64 && a != ARM64 && number >= firstTime64 {
		form = Timespec64
	}
	wallClocks := []int32{unix.CLOCK_REALTIME, unix.CLOCK_MONOTONIC, unix.CLOCK_BOOTTIME, unix.CLOCK_TAI}
	switch call := a.Lookup(number, args); {
	case call.Name == "nanosleep":
		return sleeping(args, Timeout{0, form})
	case call.Name == "clock_nanosleep" && slices.Contains(wallClocks, int32(args[0])):
		return sleeping(args, Timeout{2, form})
	case call.Name == "futex" && args[1]&futexEffects == futexWait:
		return Restart{Timeout: Timeout{3, form}}
	default:
		return call.Restart(args)
	}
}

// RestartsFromBlock reports whether a call that a signal wakes gives RestartFromBlock.
func (a *ABI) RestartsFromBlock(number uint64, args Args) bool {
	switch a.Lookup(number, args).Name {
	case "nanosleep", "poll":
		return true
	case "clock_nanosleep":
		return args[1]&unix.TIMER_ABSTIME == 0
	case "futex":
		operation := args[1] & futexEffects
		return args[3] != 0 && (operation == futexWait || operation == futexWaitBitset)
	}
	return false
}

// sleeping does not go by a time left that is stored elsewhere. Threads can share a buffer that nobody reads.
func sleeping(args Args, timeout Timeout) Restart {
	if left := timeout.Arg + 1; args[left] == args[timeout.Arg] {
		return Restart{Timeout: timeout, TimeLeft: left}
	}
	return Restart{Timeout: timeout}
}
