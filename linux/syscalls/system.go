package syscalls

import "golang.org/x/sys/unix"

var systemCalls = func() map[uint32]Call {
	calls := map[uint32]Call{
		unix.SYS_UNAME:             plain(fixed(0, 390)).frequent(),
		unix.SYS_SYSINFO:           plain(fixed(0, 112)).frequent(),
		unix.SYS_GETRANDOM:         plain(resultBytes(0)).frequent(),
		unix.SYS_SYSLOG:            blocking(resultBytes(1)),
		unix.SYS_PERF_EVENT_OPEN:   plain(fixed(0, 2*intSize)),
		unix.SYS_LSM_LIST_MODULES:  plain(withLength(0)),
		unix.SYS_LSM_GET_SELF_ATTR: plain(withLength(1)),
		unix.SYS_LISTNS:            plain(resultArray(1, 2, longSize)),
		unix.SYS_USELIB:            opaque("called uselib"),
	}
	rows(calls, Call{Kind: Compared}, unix.SYS_BPF, unix.SYS_KEYCTL)
	rows(calls, blocking(),
		unix.SYS_SWAPON, unix.SYS_SWAPOFF, unix.SYS_INIT_MODULE, unix.SYS_FINIT_MODULE, unix.SYS_DELETE_MODULE,
		unix.SYS_KEXEC_LOAD, unix.SYS_KEXEC_FILE_LOAD, unix.SYS_REQUEST_KEY)
	rows(calls, plain(),
		unix.SYS_SETHOSTNAME, unix.SYS_SETDOMAINNAME, unix.SYS_REBOOT, unix.SYS_ACCT, unix.SYS_VHANGUP, unix.SYS_IOPL,
		unix.SYS_IOPERM, unix.SYS_ADD_KEY, unix.SYS_LSM_SET_SELF_ATTR, unix.SYS_URETPROBE, unix.SYS_UPROBE, unix.SYS_RSEQ_SLICE_YIELD)
	// The kernel has dropped these, or never had them.
	return rows(calls, plain(),
		unix.SYS__SYSCTL, unix.SYS_CREATE_MODULE, unix.SYS_GET_KERNEL_SYMS, unix.SYS_QUERY_MODULE, unix.SYS_NFSSERVCTL,
		unix.SYS_GETPMSG, unix.SYS_PUTPMSG, unix.SYS_AFS_SYSCALL, unix.SYS_TUXCALL, unix.SYS_SECURITY,
		unix.SYS_LOOKUP_DCOOKIE, unix.SYS_EPOLL_CTL_OLD, unix.SYS_EPOLL_WAIT_OLD, unix.SYS_VSERVER)
}()
