package syscalls

import "golang.org/x/sys/unix"

func remaining(arg int) output { return fixed(arg, timespecSize).filled(OnWaking) }

// A restart_syscall found on attaching continues a sleep, a futex wait or a poll, and the
// arguments do not say which. To log memory that did not change does no harm.
func restarted(args Args) Call {
	const plausiblePolls = 1 << 16
	if args[1] < plausiblePolls {
		return blocking(array(0, 1, pollfdSize).filled(OnWaking), remaining(3))
	}
	return blocking(remaining(1), remaining(3))
}

// signalCalls has the calls for signals and for time.
var signalCalls = func() map[uint32]Call {
	const sigactionSize, stackSize = 32, 24
	calls := map[uint32]Call{
		unix.SYS_RT_SIGACTION:    plain(fixed(2, sigactionSize)).frequent(not(0, uint(unix.SIGTRAP))),
		unix.SYS_RT_SIGPROCMASK:  plain(fixed(2, longSize)),
		unix.SYS_RT_SIGPENDING:   plain(fixed(0, longSize)),
		unix.SYS_RT_SIGTIMEDWAIT: blocking(fixed(1, siginfoSize)).timed(Timeout{Arg: 2}),
		unix.SYS_RT_SIGSUSPEND:   blocking(),
		unix.SYS_RT_SIGRETURN:    {Kind: SetsState},
		unix.SYS_SIGALTSTACK:     plain(fixed(1, stackSize)),
		unix.SYS_PAUSE:           blocking(),
		unix.SYS_RESTART_SYSCALL: chosen(restarted),

		unix.SYS_TIME:            plain(fixed(0, longSize)).frequent(),
		unix.SYS_GETTIMEOFDAY:    plain(fixed(0, timespecSize), fixed(1, 2*intSize)).frequent(null(1)),
		unix.SYS_CLOCK_GETTIME:   plain(fixed(1, timespecSize)).frequent(),
		unix.SYS_CLOCK_GETRES:    plain(fixed(1, timespecSize)).frequent(),
		unix.SYS_CLOCK_ADJTIME:   plain(fixed(1, timexSize)),
		unix.SYS_ADJTIMEX:        plain(fixed(0, timexSize)),
		unix.SYS_NANOSLEEP:       blocking(remaining(1)),
		unix.SYS_CLOCK_NANOSLEEP: blocking(remaining(3)),
		unix.SYS_GETITIMER:       plain(fixed(1, itimerSize)),
		unix.SYS_SETITIMER:       plain(fixed(2, itimerSize)),
		unix.SYS_TIMER_CREATE:    plain(fixed(2, intSize)),
		unix.SYS_TIMER_SETTIME:   plain(fixed(3, itimerSize)),
		unix.SYS_TIMER_GETTIME:   plain(fixed(1, itimerSize)),
		unix.SYS_TIMERFD_SETTIME: plain(fixed(3, itimerSize)).frequent(),
		unix.SYS_TIMERFD_GETTIME: plain(fixed(1, itimerSize)),
	}
	return rows(calls, plain(),
		unix.SYS_KILL, unix.SYS_TKILL, unix.SYS_TGKILL, unix.SYS_RT_SIGQUEUEINFO, unix.SYS_RT_TGSIGQUEUEINFO,
		unix.SYS_PIDFD_SEND_SIGNAL, unix.SYS_SIGNALFD, unix.SYS_SIGNALFD4, unix.SYS_ALARM, unix.SYS_SETTIMEOFDAY,
		unix.SYS_CLOCK_SETTIME, unix.SYS_TIMER_GETOVERRUN, unix.SYS_TIMER_DELETE, unix.SYS_TIMERFD_CREATE)
}()
