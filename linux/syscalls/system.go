package syscalls

var systemCalls = func() map[string]Call {
	calls := map[string]Call{
		"uname":             plain(fixed(0, 390)).frequent(),
		"sysinfo":           plain(fixed(0, 112)).frequent(),
		"getrandom":         plain(resultBytes(0)).frequent(),
		"syslog":            blocking(resultBytes(1)),
		"perf_event_open":   plain(fixed(0, 2*intSize)),
		"lsm_list_modules":  plain(withLength(0)),
		"lsm_get_self_attr": plain(withLength(1)),
		"listns":            plain(resultArray(1, 2, longSize)),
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
