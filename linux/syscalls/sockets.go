package syscalls

import "golang.org/x/sys/unix"

// messageFlags are the MSG_ flags whose effects are known.
const messageFlags = 0xffff | unix.MSG_WAITFORONE | unix.MSG_BATCH | unix.MSG_ZEROCOPY | unix.MSG_FASTOPEN | unix.MSG_CMSG_CLOEXEC

// receiving allows for MSG_TRUNC, with which a stream's result counts bytes that were not written.
func receiving(flagsArg int, row func(data Fill) Call) func(Args) Call {
	return func(args Args) Call {
		if args[flagsArg]&unix.MSG_TRUNC != 0 {
			return row(Whole)
		}
		return row(ByResult)
	}
}

func receiveFrom(data Fill) Call { return blocking(withSender(resultBytes(1).filled(data), 4)) }

func receiveMessage(data Fill) Call {
	return blocking(messages(fixed(1, msghdrSize), data)).yielding(PassedFiles)
}

func newSocket(args Args) Call {
	if family := int32(args[0]); family == unix.AF_INET || family == unix.AF_INET6 {
		return plain().yielding(OpenedFile)
	}
	return plain()
}

const socketTypeMask = 0xf

var socketCalls = map[string]Call{
	"socket":      plain().frequent(oneOf(1, socketTypeMask, unix.SOCK_STREAM, unix.SOCK_SEQPACKET)).orChosen(newSocket),
	"socketpair":  plain(fixed(3, 2*intSize)),
	"bind":        blocking(),
	"listen":      plain(),
	"connect":     blocking(),
	"shutdown":    plain().frequent(),
	"accept":      blocking(socketAddress(1)),
	"accept4":     blocking(socketAddress(1)).knowing(3, unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC),
	"getsockname": plain(socketAddress(1)),
	"getpeername": plain(socketAddress(1)),
	"setsockopt":  plain().frequent(commonOptions()...).orChosen(setOption),
	"getsockopt":  chosen(getOption),
	"sendto":      blocking().frequent().knowing(3, messageFlags),
	"sendmsg":     blocking().frequent().knowing(2, messageFlags),
	"sendmmsg":    blocking(array(1, 2, mmsghdrSize)).knowing(3, messageFlags),
	"recvmsg":     chosen(receiving(2, receiveMessage)).knowing(2, messageFlags),
	"recvmmsg": blocking(messages(array(1, 2, mmsghdrSize), Whole), fixed(4, timespecSize)).
		yielding(PassedFiles).knowing(3, messageFlags),
	"recvfrom": blocking(resultBytes(1)).frequent(null(4), without(3, unix.MSG_TRUNC)).
		orChosen(receiving(3, receiveFrom)).knowing(3, messageFlags),
}
