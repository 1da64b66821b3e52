package strace

import (
	"fmt"
	"math/bits"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// SignalName returns such as SIGSEGV or SIGRT_2, or else the number.
func SignalName(signal unix.Signal) string {
	const firstRealTime, last = 32, 64
	switch {
	case signal == firstRealTime:
		return "SIGRTMIN"
	case firstRealTime < signal && signal <= last:
		return fmt.Sprintf("SIGRT_%d", signal-firstRealTime)
	case unix.SignalName(signal) != "":
		return unix.SignalName(signal)
	}
	return strconv.Itoa(int(signal))
}

// Signal shows the arrival of a signal that has this siginfo_t, in the layout of a 64-bit program.
func Signal(info [128]byte) string {
	f := fields{bytes: info[:]}
	return fmt.Sprintf("--- %s %s ---", SignalName(unix.Signal(int32(f.u32(0)))), siginfo(f, 8))
}

func siginfo(f fields, wordSize int) string {
	const fromKernel, fromTimer = 0x80, -2
	signal, code := unix.Signal(int32(f.u32(0))), int32(f.u32(8))
	if signal == 0 {
		return "{}"
	}
	name, union := SignalName(signal), f.from(8+wordSize)
	codes, sender := "sender", fmt.Sprintf(", si_pid=%d, si_uid=%d", union.u32(0), union.u32(4))
	if 0 < code && code < fromKernel && constants()[name] != nil {
		codes = name
	}
	var details string
	switch {
	case code == fromTimer:
		details = fmt.Sprintf(", si_timerid=%s, si_overrun=%d", hex(union.u32(0)), union.u32(4))
	case code <= 0:
		details = sender
	case signal == unix.SIGCHLD && code == 1:
		details = sender + ", si_status=" + integer(union.u32(8))
	case signal == unix.SIGCHLD:
		details = sender + ", si_status=" + SignalName(unix.Signal(int32(union.u32(8))))
	case constants()[name] != nil:
		details = ", si_addr=" + pointer(union.u64(0)&(1<<(8*wordSize)-1))
	}
	return fmt.Sprintf("{si_signo=%s, si_code=%s%s}", name, named(codes, uint64(uint32(code))), details)
}

// signalSet lists those that are missing, if most are there.
func signalSet(set uint64) string {
	start := "["
	if bits.OnesCount64(set) > 42 {
		start, set = "~[", ^set
	}
	var names []string
	for ; set != 0; set &= set - 1 {
		names = append(names, strings.TrimPrefix(SignalName(unix.Signal(bits.TrailingZeros64(set)+1)), "SIG"))
	}
	return start + strings.Join(names, " ") + "]"
}

func sigaction(f fields) string {
	const hasRestorer = 0x4000000
	handler, restorer := hex(f.word(0)), ""
	if f.word(0) <= 1 {
		handler = [...]string{"SIG_DFL", "SIG_IGN"}[f.word(0)]
	}
	if f.word(1)&hasRestorer != 0 {
		restorer = ", sa_restorer=" + pointer(f.word(2))
	}
	return fmt.Sprintf("{sa_handler=%s, sa_mask=%s, sa_flags=%s%s}",
		handler, signalSet(f.u64(3*f.ABI.WordSize)), named("sigaction", uint64(uint32(f.word(1)))), restorer)
}

func (p *printer) waitStatus(n int) string {
	if p.Result == 0 { // no child has changed
		return pointer(p.Args[n])
	}
	return p.argument(">status", n)
}

func exitStatus(f fields) string {
	switch status := unix.WaitStatus(f.u32(0)); {
	case status.Exited():
		return fmt.Sprintf("[{WIFEXITED(s) && WEXITSTATUS(s) == %d}]", status.ExitStatus())
	case status.Continued():
		return "[{WIFCONTINUED(s)}]"
	case status.Stopped():
		return fmt.Sprintf("[{WIFSTOPPED(s) && WSTOPSIG(s) == %s}]", SignalName(status.StopSignal()))
	case status.CoreDump():
		return fmt.Sprintf("[{WIFSIGNALED(s) && WTERMSIG(s) == %s && WCOREDUMP(s)}]", SignalName(status.Signal()))
	default:
		return fmt.Sprintf("[{WIFSIGNALED(s) && WTERMSIG(s) == %s}]", SignalName(status.Signal()))
	}
}
