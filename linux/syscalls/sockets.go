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

var socketCalls = map[string]Call{
	"socket":      plain().frequent(),
	"socketpair":  plain(fixed(3, 2*intSize)),
	"bind":        blocking(),
	"listen":      plain(),
	"connect":     blocking(),
	"shutdown":    plain().frequent(),
	"accept":      blocking(withLength(1)),
	"accept4":     blocking(withLength(1)),
	"getsockname": plain(withLength(1)),
	"getpeername": plain(withLength(1)),
	"setsockopt":  plain().frequent(),
	"getsockopt":  chosen(socketOption),
	"sendto":      blocking().frequent(),
	"sendmsg":     blocking().frequent(),
	"sendmmsg":    blocking(array(1, 2, mmsghdrSize)),
	"recvmmsg":    blocking(messages(array(1, 2, mmsghdrSize), Whole), fixed(4, timespecSize)),
	"recvfrom": blocking(resultBytes(1)).frequent(null(5), without(3, unix.MSG_TRUNC)).orChosen(
		receiving(3, func(data Fill) []output { return []output{resultBytes(1).filled(data), withLength(4)} })),
	"recvmsg": chosen(
		receiving(2, func(data Fill) []output { return []output{messages(fixed(1, msghdrSize), data)} })),
}
