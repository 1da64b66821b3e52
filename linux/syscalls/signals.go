package syscalls

import "golang.org/x/sys/unix"

func remaining(arg int) output { return fixed(arg, timespecSize).filled(OnWaking) }

func sleeps(leftArg int) Call { return blocking(fixed(leftArg, timespecSize).filled(TimeLeft)) }

func sleepsOnClock(args Args) Call {
	if args[1]&unix.TIMER_ABSTIME != 0 {
		return blocking()
	}
	return sleeps(3)
}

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
var signalCalls = func() map[string]Call {
	const sigactionSize, stackSize = 32, 24
	calls := map[string]Call{
		"rt_sigaction":    plain(fixed(2, sigactionSize)).frequent(not(0, uint(unix.SIGTRAP), uint(unix.SIGSEGV), uint(unix.SIGBUS))),
		"rt_sigprocmask":  plain(fixed(2, longSize)).frequent().settingMask(),
		"rt_sigpending":   plain(fixed(0, longSize)),
		"rt_sigtimedwait": blocking(fixed(1, siginfoSize)),
		"rt_sigsuspend":   blocking(),
		"rt_sigreturn":    {Kind: SetsState},
		"sigaltstack":     plain(fixed(1, stackSize)),
		"pause":           blocking(),
		"restart_syscall": chosen(restarted),

		"time":            plain(fixed(0, longSize)).frequent(),
		"gettimeofday":    plain(fixed(0, timespecSize), fixed(1, 2*intSize)).frequent(null(1)),
		"clock_gettime":   plain(fixed(1, timespecSize)).frequent(),
		"clock_getres":    plain(fixed(1, timespecSize)).frequent(),
		"clock_adjtime":   plain(fixed(1, timexSize)),
		"adjtimex":        plain(fixed(0, timexSize)),
		"nanosleep":       sleeps(1),
		"clock_nanosleep": chosen(sleepsOnClock).knowing(1, unix.TIMER_ABSTIME),
		"getitimer":       plain(fixed(1, itimerSize)),
		"setitimer":       plain(fixed(2, itimerSize)),
		"timer_create":    plain(fixed(2, intSize)),
		"timer_settime":   plain(fixed(3, itimerSize)).knowing(1, unix.TIMER_ABSTIME),
		"timer_gettime":   plain(fixed(1, itimerSize)),
		"timerfd_settime": plain(fixed(3, itimerSize)).frequent().knowing(1, unix.TFD_TIMER_ABSTIME|unix.TFD_TIMER_CANCEL_ON_SET),
		"timerfd_gettime": plain(fixed(1, itimerSize)),
	}
	return rows(calls, plain(),
		"kill", "tkill", "tgkill", "rt_sigqueueinfo", "rt_tgsigqueueinfo", "pidfd_send_signal", "signalfd", "signalfd4",
		"alarm", "settimeofday", "clock_settime", "timer_getoverrun", "timer_delete", "timerfd_create")
}()
