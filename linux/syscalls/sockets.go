package syscalls

import "golang.org/x/sys/unix"

// receiving allows for MSG_TRUNC, with which a stream's result counts bytes that were not written.
func receiving(flagsArg int, outputs func(data Fill) []output) func(Args) Call {
	return func(args Args) Call {
		if args[flagsArg]&unix.MSG_TRUNC != 0 {
			return blocking(outputs(Whole)...)
		}
		return blocking(outputs(ByResult)...)
	}
}

// getsockopt's few options that write elsewhere than to the value, or more than its length.
func socketOption(args Args) Call {
	level, name := int32(args[1]), int32(args[2])
	const firstNetfilterOption = 64
	switch {
	case level == unix.SOL_SOCKET && name == unix.SO_GET_FILTER,
		level == unix.SOL_TCP && name == unix.TCP_ZEROCOPY_RECEIVE,
		level == unix.SOL_IP && name >= firstNetfilterOption,
		level == unix.IPPROTO_SCTP:
		return Call{Kind: Compared}
	}
	return plain(withLength(3))
}

var socketCalls = map[uint32]Call{
	unix.SYS_SOCKET:      plain().frequent(),
	unix.SYS_SOCKETPAIR:  plain(fixed(3, 2*intSize)),
	unix.SYS_BIND:        blocking(),
	unix.SYS_LISTEN:      plain(),
	unix.SYS_CONNECT:     blocking(),
	unix.SYS_SHUTDOWN:    plain().frequent(),
	unix.SYS_ACCEPT:      blocking(withLength(1)),
	unix.SYS_ACCEPT4:     blocking(withLength(1)),
	unix.SYS_GETSOCKNAME: plain(withLength(1)),
	unix.SYS_GETPEERNAME: plain(withLength(1)),
	unix.SYS_SETSOCKOPT:  plain().frequent(),
	unix.SYS_GETSOCKOPT:  chosen(socketOption),
	unix.SYS_SENDTO:      blocking().frequent(),
	unix.SYS_SENDMSG:     blocking().frequent(),
	unix.SYS_SENDMMSG:    blocking(array(1, 2, mmsghdrSize)),
	unix.SYS_RECVMMSG:    blocking(messages(array(1, 2, mmsghdrSize), Whole), fixed(4, timespecSize)),
	unix.SYS_RECVFROM: blocking(resultBytes(1)).frequent(null(5), without(3, unix.MSG_TRUNC)).orChosen(
		receiving(3, func(data Fill) []output { return []output{resultBytes(1).filled(data), withLength(4)} })),
	unix.SYS_RECVMSG: chosen(
		receiving(2, func(data Fill) []output { return []output{messages(fixed(1, msghdrSize), data)} })),
}
