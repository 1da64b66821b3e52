package syscalls

import "golang.org/x/sys/unix"

var (
	ownsItsSegments   = unsupported("sets up segments of its own")
	usesShadowStack   = unsupported("uses a shadow stack")
	trapsInstructions = unsupported("asks the kernel to trap instructions or system calls")
)

var prctlOptions = func() map[uint32]Call {
	options := map[uint32]Call{
		unix.PR_GET_NAME:                  plain(fixed(1, 16)),
		unix.PR_GET_TID_ADDRESS:           plain(fixed(1, longSize)),
		unix.PR_GET_AUXV:                  plain(array(1, 2, 1)),
		unix.PR_SET_SECCOMP:               plain(),
		unix.PR_SET_TSC:                   trapsInstructions,
		unix.PR_SET_SYSCALL_USER_DISPATCH: trapsInstructions,
		unix.PR_SET_MM:                    opaque("moved its own heap or stack (PR_SET_MM)"),
		unix.PR_SET_MDWE:                  unsupported("forbids itself new code (PR_SET_MDWE)"),
	}
	rows(options, plain(fixed(1, intSize)), unix.PR_GET_PDEATHSIG, unix.PR_GET_CHILD_SUBREAPER, unix.PR_GET_TSC)
	return rows(options, plain(),
		unix.PR_SET_NAME, unix.PR_SET_PDEATHSIG, unix.PR_GET_DUMPABLE, unix.PR_SET_DUMPABLE, unix.PR_GET_KEEPCAPS,
		unix.PR_SET_KEEPCAPS, unix.PR_GET_SECCOMP, unix.PR_CAPBSET_READ, unix.PR_CAPBSET_DROP, unix.PR_GET_SECUREBITS,
		unix.PR_SET_SECUREBITS, unix.PR_GET_TIMERSLACK, unix.PR_SET_TIMERSLACK, unix.PR_SET_CHILD_SUBREAPER,
		unix.PR_GET_NO_NEW_PRIVS, unix.PR_SET_NO_NEW_PRIVS, unix.PR_GET_THP_DISABLE, unix.PR_SET_THP_DISABLE,
		unix.PR_CAP_AMBIENT, unix.PR_GET_SPECULATION_CTRL, unix.PR_SET_SPECULATION_CTRL, unix.PR_SET_PTRACER,
		unix.PR_SET_VMA, unix.PR_GET_MDWE)
}()

var archPrctlCodes = func() map[uint32]Call {
	const (
		setGS, setFS, getFS, getGS             = 0x1001, 0x1002, 0x1003, 0x1004
		getCpuid, setCpuid                     = 0x1011, 0x1012
		xcompSupported, xcompPermitted, useAMX = 0x1021, 0x1022, 0x1023
		oldShadowStackStatus                   = 0x3001
		enableShadowStack                      = 0x5001
	)
	codes := map[uint32]Call{
		setCpuid: trapsInstructions, enableShadowStack: usesShadowStack,
		useAMX: opaque("turned on more processor state (AMX)"),
	}
	rows(codes, plain(fixed(1, longSize)), getFS, getGS, xcompSupported, xcompPermitted)
	return rows(codes, plain(), setGS, setFS, getCpuid, oldShadowStackStatus)
}()

func seccompOperation(args Args) Call {
	if uint32(args[0]) <= unix.SECCOMP_SET_MODE_FILTER {
		return plain()
	}
	return plain(fixed(2, 6))
}

const waitOptions = unix.WNOHANG | unix.WSTOPPED | unix.WEXITED | unix.WCONTINUED | unix.WNOWAIT | unix.WNOTHREAD | unix.WALL | unix.WCLONE

var processCalls = func() map[string]Call {
	threeIDs := plain(fixed(0, intSize), fixed(1, intSize), fixed(2, intSize))
	calls := map[string]Call{
		"exit":       {Kind: ExitsThread},
		"exit_group": {Kind: ExitsProcess},
		"wait4":      blocking(fixed(1, intSize), fixed(3, rusageSize)).knowing(2, waitOptions),
		"waitid":     blocking(fixed(2, siginfoSize), fixed(4, rusageSize)).knowing(3, waitOptions),
		"prctl":      chosen(byArg(0, ^uint32(0), prctlOptions)),
		"arch_prctl": chosen(byArg(0, ^uint32(0), archPrctlCodes)),
		"seccomp":    chosen(seccompOperation),
		"getrlimit":  plain(fixed(1, rlimitSize)).frequent(),
		"prlimit64":  plain(fixed(3, rlimitSize)),
		"getrusage":  plain(fixed(1, rusageSize)).frequent(),
		"times":      plain(fixed(0, 32)).frequent(),
		"getgroups":  plain(resultArray(1, 0, intSize)),
		"getresuid":  threeIDs,
		"getresgid":  threeIDs,
		"capget":     plain(fixed(0, 8), fixed(1, 24)),
		"capset":     plain(fixed(0, 8)),
		"getcpu":     plain(fixed(0, intSize), fixed(1, intSize)).frequent(null(1)),
		"ptrace":     {Kind: Compared},

		"sched_yield":           blocking().frequent(),
		"sched_getparam":        plain(fixed(1, intSize)),
		"sched_getaffinity":     plain(resultArray(2, 1, 1)).frequent(),
		"sched_getattr":         plain(array(1, 2, 1)).knowing(3, 0),
		"sched_setattr":         plain(fixed(1, intSize)).knowing(2, 0),
		"sched_rr_get_interval": plain(fixed(1, timespecSize)),
		"get_thread_area":       plain(fixed(0, 16)),
		"set_thread_area":       ownsItsSegments,
		"modify_ldt":            ownsItsSegments,
	}
	rows(calls, Call{Kind: Clones}, "clone", "clone3", "fork", "vfork")
	rows(calls, Call{Kind: Execs}, "execve", "execveat")
	rows(calls, plain().frequent(),
		"getpid", "getppid", "gettid", "getuid", "geteuid", "getgid", "getegid", "getpgrp", "getpgid", "getsid")
	return rows(calls, plain(),
		"setuid", "setgid", "setreuid", "setregid", "setresuid", "setresgid", "setfsuid", "setfsgid", "setgroups",
		"setpgid", "setsid", "setrlimit", "getpriority", "setpriority", "sched_setparam", "sched_setscheduler",
		"sched_getscheduler", "sched_get_priority_max", "sched_get_priority_min", "sched_setaffinity", "ioprio_set",
		"ioprio_get", "personality", "set_tid_address", "pidfd_open", "kcmp", "landlock_create_ruleset",
		"landlock_add_rule", "landlock_restrict_self", "unshare", "setns")
}()
