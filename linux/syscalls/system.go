package syscalls

import "golang.org/x/sys/unix"

var logActions = rows(
	rows(map[uint32]Call{}, blocking(resultBytes(1)), unix.SYSLOG_ACTION_READ, unix.SYSLOG_ACTION_READ_ALL, unix.SYSLOG_ACTION_READ_CLEAR),
	plain(), unix.SYSLOG_ACTION_SIZE_UNREAD, unix.SYSLOG_ACTION_SIZE_BUFFER)

var systemCalls = func() map[string]Call {
	const singleModule = 1
	calls := map[string]Call{
		"uname":             plain(fixed(0, 390)).frequent(),
		"sysinfo":           plain(fixed(0, 112)).frequent(),
		"getrandom":         plain(resultBytes(0)).frequent().knowing(2, unix.GRND_NONBLOCK|unix.GRND_RANDOM|unix.GRND_INSECURE),
		"syslog":            chosen(byArg(0, lowHalf, logActions)),
		"perf_event_open":   plain(fixed(0, 2*intSize)),
		"lsm_list_modules":  plain(withLength(0)).knowing(2, 0),
		"lsm_get_self_attr": plain(withLength(1)).knowing(3, singleModule),
		"listns":            plain(resultArray(1, 2, longSize)).knowing(3, 0),
		"uselib":            opaque("called uselib"),
	}
	rows(calls, Call{Kind: Compared}, "bpf", "keyctl")
	rows(calls, blocking(),
		"swapon", "swapoff", "init_module", "finit_module", "delete_module", "kexec_load", "kexec_file_load", "request_key")
	rows(calls, plain(),
		"sethostname", "setdomainname", "reboot", "acct", "vhangup", "iopl", "ioperm", "add_key", "lsm_set_self_attr",
		"uretprobe", "uprobe", "rseq_slice_yield")
	// The kernel has dropped these, or never had them.
	return rows(calls, plain(),
		"_sysctl", "create_module", "get_kernel_syms", "query_module", "nfsservctl", "getpmsg", "putpmsg", "afs_syscall",
		"tuxcall", "security", "lookup_dcookie", "epoll_ctl_old", "epoll_wait_old", "vserver")
}()
