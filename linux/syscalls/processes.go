package syscalls

import "golang.org/x/sys/unix"

// A checkpoint is a fork, which must neither be forbidden nor become a namespace's first process.
var (
	filtersCalls      = unsupported("restricts its own system calls (seccomp)")
	movesItsChildren  = unsupported("changes the namespace of its children")
	ownsItsSegments   = unsupported("sets up segments of its own")
	trapsInstructions = unsupported("asks the kernel to trap instructions or system calls")
)

func inNamespaces(flagsArg int, zeroMeansAny bool) Call {
	return chosen(func(args Args) Call {
		if args[flagsArg]&(unix.CLONE_NEWPID|unix.CLONE_NEWTIME) != 0 || zeroMeansAny && args[flagsArg] == 0 {
			return movesItsChildren
		}
		return plain()
	})
}

var prctlOptions = func() map[uint32]Call {
	options := map[uint32]Call{
		unix.PR_GET_NAME:                  plain(fixed(1, 16)),
		unix.PR_GET_TID_ADDRESS:           plain(fixed(1, longSize)),
		unix.PR_GET_AUXV:                  plain(array(1, 2, 1)),
		unix.PR_SET_SECCOMP:               filtersCalls,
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
		setCpuid: trapsInstructions, enableShadowStack: {Kind: Refused},
		useAMX: opaque("turned on more processor state (AMX)"),
	}
	rows(codes, plain(fixed(1, longSize)), getFS, getGS, xcompSupported, xcompPermitted)
	return rows(codes, plain(), setGS, setFS, getCpuid, oldShadowStackStatus)
}()

// seccompOperation lets through the queries, and the null filter by which libraries probe.
func seccompOperation(args Args) Call {
	if args[0] == unix.SECCOMP_SET_MODE_STRICT && args[1] == 0 || args[0] == unix.SECCOMP_SET_MODE_FILTER && args[2] != 0 {
		return filtersCalls
	}
	return plain(fixed(2, 6))
}

var processCalls = func() map[uint32]Call {
	threeIDs := plain(fixed(0, intSize), fixed(1, intSize), fixed(2, intSize))
	calls := map[uint32]Call{
		unix.SYS_EXIT:       {Kind: ExitsThread},
		unix.SYS_EXIT_GROUP: {Kind: ExitsProcess},
		unix.SYS_WAIT4:      blocking(fixed(1, intSize), fixed(3, rusageSize)),
		unix.SYS_WAITID:     blocking(fixed(2, siginfoSize), fixed(4, rusageSize)),
		unix.SYS_PRCTL:      chosen(byArg(0, ^uint32(0), prctlOptions)),
		unix.SYS_ARCH_PRCTL: chosen(byArg(0, ^uint32(0), archPrctlCodes)),
		unix.SYS_SECCOMP:    chosen(seccompOperation),
		unix.SYS_UNSHARE:    inNamespaces(0, false),
		unix.SYS_SETNS:      inNamespaces(1, true),
		unix.SYS_GETRLIMIT:  plain(fixed(1, rlimitSize)).frequent(),
		unix.SYS_PRLIMIT64:  plain(fixed(3, rlimitSize)),
		unix.SYS_GETRUSAGE:  plain(fixed(1, rusageSize)).frequent(),
		unix.SYS_TIMES:      plain(fixed(0, 32)).frequent(),
		unix.SYS_GETGROUPS:  plain(resultArray(1, 0, intSize)),
		unix.SYS_GETRESUID:  threeIDs,
		unix.SYS_GETRESGID:  threeIDs,
		unix.SYS_CAPGET:     plain(fixed(0, 8), fixed(1, 24)),
		unix.SYS_CAPSET:     plain(fixed(0, 8)),
		unix.SYS_GETCPU:     plain(fixed(0, intSize), fixed(1, intSize)).frequent(null(1)),
		unix.SYS_PTRACE:     {Kind: Compared},

		unix.SYS_SCHED_YIELD:           blocking().frequent(),
		unix.SYS_SCHED_GETPARAM:        plain(fixed(1, intSize)),
		unix.SYS_SCHED_GETAFFINITY:     plain(resultArray(2, 1, 1)).frequent(),
		unix.SYS_SCHED_GETATTR:         plain(array(1, 2, 1)),
		unix.SYS_SCHED_SETATTR:         plain(fixed(1, intSize)),
		unix.SYS_SCHED_RR_GET_INTERVAL: plain(fixed(1, timespecSize)),
		unix.SYS_GET_THREAD_AREA:       plain(fixed(0, 16)),
		unix.SYS_SET_THREAD_AREA:       ownsItsSegments,
		unix.SYS_MODIFY_LDT:            ownsItsSegments,
	}
	rows(calls, Call{Kind: Clones}, unix.SYS_CLONE, unix.SYS_CLONE3, unix.SYS_FORK, unix.SYS_VFORK)
	rows(calls, Call{Kind: Execs}, unix.SYS_EXECVE, unix.SYS_EXECVEAT)
	rows(calls, plain().frequent(),
		unix.SYS_GETPID, unix.SYS_GETPPID, unix.SYS_GETTID, unix.SYS_GETUID, unix.SYS_GETEUID, unix.SYS_GETGID,
		unix.SYS_GETEGID, unix.SYS_GETPGRP, unix.SYS_GETPGID, unix.SYS_GETSID)
	return rows(calls, plain(),
		unix.SYS_SETUID, unix.SYS_SETGID, unix.SYS_SETREUID, unix.SYS_SETREGID, unix.SYS_SETRESUID, unix.SYS_SETRESGID,
		unix.SYS_SETFSUID, unix.SYS_SETFSGID, unix.SYS_SETGROUPS, unix.SYS_SETPGID, unix.SYS_SETSID, unix.SYS_SETRLIMIT,
		unix.SYS_GETPRIORITY, unix.SYS_SETPRIORITY, unix.SYS_SCHED_SETPARAM, unix.SYS_SCHED_SETSCHEDULER,
		unix.SYS_SCHED_GETSCHEDULER, unix.SYS_SCHED_GET_PRIORITY_MAX, unix.SYS_SCHED_GET_PRIORITY_MIN,
		unix.SYS_SCHED_SETAFFINITY, unix.SYS_IOPRIO_SET, unix.SYS_IOPRIO_GET, unix.SYS_PERSONALITY,
		unix.SYS_SET_TID_ADDRESS, unix.SYS_PIDFD_OPEN, unix.SYS_KCMP, unix.SYS_LANDLOCK_CREATE_RULESET,
		unix.SYS_LANDLOCK_ADD_RULE, unix.SYS_LANDLOCK_RESTRICT_SELF)
}()
