package job

import (
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/linux/inherited"
	"github.com/backstep-dev/backstep/ptrace"
)

const lastSignal = 64

// inbox is a pipe into which our own handler writes the siginfo of each signal from outside. os/signal
// would not do: it does not say who sent a signal, merges real-time ones, and keeps some for the runtime.
type inbox struct{ readEnd, writeEnd int }

// handlerState is what the handler reads.
type handlerState struct {
	pipe, pid int64
	// fromKernel are the signals that count as from outside when the kernel sends them.
	fromKernel ptrace.SignalSet
	// previous are the runtime's handlers, by signal, which get all that is not from outside.
	previous [lastSignal + 1]uintptr
}

var state handlerState

// handlerAddress is set by the assembly file of each architecture.
var handlerAddress uintptr

func openInbox() (*inbox, error) {
	var ends [2]int
	if err := unix.Pipe2(ends[:], unix.O_CLOEXEC|unix.O_NONBLOCK); err != nil {
		return nil, err
	}
	_, _ = unix.FcntlInt(uintptr(ends[0]), unix.F_SETPIPE_SZ, 1<<20) // or else it holds 512 signals
	state.pipe, state.pid = int64(ends[1]), int64(os.Getpid())
	state.fromKernel = terminalSignals | setOf(unix.SIGHUP, unix.SIGCONT, unix.SIGALRM)
	// Catching an ignored SIGTTOU would take away our right to write to the terminal from the background.
	uncaught := setOf(unix.SIGKILL, unix.SIGSTOP) | setOf(unix.SIGTTOU)&ptrace.SignalSet(inherited.Ignored)
	template := swapAction(unix.SIGUSR1, nil)
	for signal := range (^uncaught).All() {
		action := swapAction(signal, nil)
		if action.handler > sigIgn {
			state.previous[signal] = action.handler
		} else {
			action = template
		}
		action.handler = handlerAddress
		swapAction(signal, &action)
	}
	return &inbox{ends[0], ends[1]}, nil
}

// wait returns true when there is something to take, or after ring. A negative timeout is none.
func (b *inbox) wait(timeout time.Duration) bool {
	ready, _ := unix.Poll([]unix.PollFd{{Fd: int32(b.readEnd), Events: unix.POLLIN}}, int(timeout.Milliseconds())) // EINTR is like a timeout
	return ready > 0
}

func (b *inbox) ring() {
	var none ptrace.Siginfo
	_, _ = unix.Write(b.writeEnd, none[:]) // a full pipe has rung already
}

func (b *inbox) take() (all []ptrace.Siginfo) {
	for {
		var info ptrace.Siginfo
		if _, err := unix.Read(b.readEnd, info[:]); err != nil {
			return slices.DeleteFunc(all, func(info ptrace.Siginfo) bool { return info.Signal() == 0 })
		}
		all = append(all, info)
	}
}
