package gdbstub

import (
	"slices"
	"syscall"

	"github.com/backstep-dev/backstep/gdbstub/internal/wire"
)

const (
	lastSignal       = 64
	unknownGDBSignal = 143
)

// gdbSignals gives the protocol's number for each of Linux's signals.
var gdbSignals = func() [lastSignal + 1]byte {
	numbers := [lastSignal + 1]byte{
		syscall.SIGHUP: 1, syscall.SIGINT: 2, syscall.SIGQUIT: 3, syscall.SIGILL: 4, syscall.SIGTRAP: 5,
		syscall.SIGABRT: 6, syscall.SIGFPE: 8, syscall.SIGKILL: 9, syscall.SIGBUS: 10, syscall.SIGSEGV: 11,
		syscall.SIGSYS: 12, syscall.SIGPIPE: 13, syscall.SIGALRM: 14, syscall.SIGTERM: 15, syscall.SIGURG: 16,
		syscall.SIGSTOP: 17, syscall.SIGTSTP: 18, syscall.SIGCONT: 19, syscall.SIGCHLD: 20, syscall.SIGTTIN: 21,
		syscall.SIGTTOU: 22, syscall.SIGIO: 23, syscall.SIGXCPU: 24, syscall.SIGXFSZ: 25, syscall.SIGVTALRM: 26,
		syscall.SIGPROF: 27, syscall.SIGWINCH: 28, syscall.SIGUSR1: 30, syscall.SIGUSR2: 31, syscall.SIGPWR: 32,
		syscall.SIGSTKFLT: unknownGDBSignal, 32: 77, 64: 78,
	}
	for realTime := byte(33); realTime <= 63; realTime++ {
		numbers[realTime] = realTime + 12
	}
	return numbers
}()

func gdbSignal(signal syscall.Signal) byte {
	if signal < 0 || signal > lastSignal {
		return unknownGDBSignal
	}
	return gdbSignals[signal]
}

// parseSignal returns 0 for a signal that Linux lacks.
func parseSignal(args *wire.Args) syscall.Signal {
	signal := slices.Index(gdbSignals[:], byte(args.AtMost(255)))
	return syscall.Signal(max(signal, 0))
}

func parseSignals(args *wire.Args) (signals []syscall.Signal, err error) {
	for args.Expect(":"); args.More(); args.Accept(";") {
		if signal := parseSignal(args); signal != 0 {
			signals = append(signals, signal)
		}
	}
	return signals, args.End()
}
