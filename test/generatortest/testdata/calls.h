// Calls whose arguments need only their letters.

struct signature {
	long number;
	const char *letters;
};

static const struct signature transfers[] = {
	{SYS_read, "rpl"}, {SYS_read, "rpl"}, {SYS_read, "rpl"}, {SYS_pread64, "rplo"}, {SYS_readv, "rvV"},
	{SYS_preadv, "rvVo0"}, {SYS_preadv2, "rvVo0x"}, {SYS_recvfrom, "rplw00"}, {SYS_recvfrom, "rplwpL"},
	{SYS_recvmsg, "rmw"}, {SYS_recvmsg, "rmw"}, {SYS_recvmmsg, "rMuw0"}, {SYS_recvmmsg, "rMuwt"},
	{SYS_getdents, "rpl"}, {SYS_getdents64, "rpl"}, {SYS_write, "fpl"}, {SYS_writev, "fvV"}, {SYS_sendmmsg, "fSuw"},
	{SYS_sendfile, "fdOl"}, {SYS_splice, "rOfOlx"}, {SYS_copy_file_range, "dOfOlx"},
};

static const struct signature others[] = {
	{SYS_stat, "sp"}, {SYS_lstat, "sp"}, {SYS_fstat, "fp"}, {SYS_newfstatat, "cspx"}, {SYS_statx, "csxlp"},
	{SYS_statfs, "sp"}, {SYS_fstatfs, "fp"}, {SYS_ustat, "np"}, {SYS_readlink, "spl"}, {SYS_readlinkat, "cspl"},
	{SYS_getcwd, "pl"}, {SYS_getxattr, "sapl"}, {SYS_lgetxattr, "sapl"}, {SYS_fgetxattr, "fapl"}, {SYS_listxattr, "spl"},
	{SYS_llistxattr, "spl"}, {SYS_flistxattr, "fpl"}, {SYS_name_to_handle_at, "csHpx"}, {SYS_fcntl, "fKk"}, {SYS_sysfs, "2np"},
	{SYS_poll, "yY0"}, {SYS_poll, "yY1"}, {SYS_ppoll, "yYt08"}, {SYS_select, "BbbbT"}, {SYS_pselect6, "Bbbbt0"},
	{SYS_epoll_wait, "epl0"}, {SYS_epoll_pwait, "epn108"}, {SYS_epoll_pwait2, "epnt08"},
	{SYS_getsockname, "fpL"}, {SYS_getpeername, "fpL"},
	{SYS_time, "p"}, {SYS_gettimeofday, "PP"}, {SYS_clock_gettime, "np"}, {SYS_clock_getres, "np"}, {SYS_times, "p"},
	{SYS_nanosleep, "tP"}, {SYS_clock_nanosleep, "1xtP"}, {SYS_getitimer, "up"}, {SYS_timer_gettime, "up"},
	{SYS_timerfd_gettime, "fp"}, {SYS_adjtimex, "H"}, {SYS_clock_adjtime, "uH"},
	{SYS_rt_sigaction, "n0p8"}, {SYS_rt_sigprocmask, "u0p8"}, {SYS_rt_sigpending, "p8"}, {SYS_sigaltstack, "0p"},
	{SYS_rt_sigtimedwait, "Zpt8"}, {SYS_waitid, "00pnP"}, {SYS_wait4, "0pxP"},
	{SYS_uname, "p"}, {SYS_sysinfo, "p"}, {SYS_getrandom, "plx"}, {SYS_getcpu, "PPP"}, {SYS_getrusage, "up"},
	{SYS_getrlimit, "np"}, {SYS_prlimit64, "0n0p"}, {SYS_getgroups, "np"}, {SYS_getresuid, "ppp"}, {SYS_getresgid, "ppp"},
	{SYS_capget, "hP"}, {SYS_prctl, "gpl00"}, {SYS_arch_prctl, "Gp"}, {SYS_get_robust_list, "0pp"},
	{SYS_sched_getparam, "0p"}, {SYS_sched_getaffinity, "0lp"}, {SYS_sched_getattr, "0plx"}, {SYS_sched_setattr, "0p0"},
	{SYS_sched_rr_get_interval, "0p"}, {SYS_get_mempolicy, "PPlpu"}, {SYS_move_pages, "0np0px"}, {SYS_mincore, "Rlp"},
	{SYS_process_vm_readv, "ivVI1x"},
	{SYS_msgrcv, "qpl0N"}, {SYS_msgctl, "qzp"}, {SYS_semctl, "j0zp"}, {SYS_shmctl, "Jzp"},
	{SYS_mq_timedreceive, "QplP0"}, {SYS_mq_getsetattr, "Q0p"},
	// By number, since the headers may be older than the kernel.
	{451, "fCpx"}, {457, "Uplx"}, {458, "Upnx"}, {459, "lpLx"}, {461, "pLx"}, {464, "cs0aAl"}, {465, "csxpl"}, {468, "csplx"},
};

static long make_from(struct signature call) {
	long args[6] = {0};
	for (int i = 0; call.letters[i]; i++)
		args[i] = argument(call.letters[i]);
	return make(call.number, args);
}

static void transfer(void) { make_from(transfers[below(LENGTH(transfers))]); }

// make_pair makes descriptors that it cannot know to close, so it has a child thread's table take them.
static void *make_pair(void *seed) {
	static const struct signature makers[] = {{SYS_pipe, "p"}, {SYS_pipe2, "px"}, {SYS_socketpair, "Eu0p"}};
	state = (uint64_t)seed;
	must(unshare(CLONE_FILES));
	make_from(makers[below(LENGTH(makers))]);
	return 0;
}

static void in_thread(void *(*work)(void *)) {
	pthread_t thread;
	pthread_attr_t small;
	pthread_attr_init(&small);
	pthread_attr_setstacksize(&small, 128 << 10);
	if (pthread_create(&thread, &small, work, (void *)draw()) == 0)
		pthread_join(thread, 0);
}

static void listed_call(void) {
	if (one_in(40))
		in_thread(make_pair);
	else
		make_from(others[below(LENGTH(others))]);
}

static void device_request(void) {
	enum { FIEMAP = 0xc020660b, GET_FLAGS = 0x80086601, GET_VERSION = 0x80087601, GET_ATTRIBUTES = 0x801c581f, GET_TERMIOS2 = 0x802c542a };
	struct ifreq name = {.ifr_name = "lo"};
	struct ifconf list = {length(), {(void *)pointer()}};
	long extents[4] = {0, -1, 0, 2};
	switch (below(5)) {
	case 0:
		CALL(SYS_ioctl, descriptor(), ANY(SIOCGIFFLAGS, SIOCGIFADDR, SIOCGIFNETMASK, SIOCGIFMTU, SIOCGIFHWADDR, SIOCGIFINDEX, SIOCGIFTXQLEN, SIOCGIFMAP),
		     put(pointer(), &name, sizeof name));
		break;
	case 1:
		CALL(SYS_ioctl, descriptor(), SIOCGIFCONF, put(pointer(), &list, sizeof list));
		break;
	case 2:
		CALL(SYS_ioctl, data_file, FIEMAP, put(pointer(), extents, sizeof extents));
		break;
	default:
		CALL(SYS_ioctl, one_in(3) ? channels[2].fd : readable(), ANY(FIONREAD, TIOCOUTQ, TCGETS, GET_TERMIOS2, TCGETA, TIOCGWINSZ, TIOCGPGRP, TIOCGSID,
		     TIOCGPTN, TIOCGETD, TIOCGPKT, SIOCATMARK, 0x8906, GET_FLAGS, GET_VERSION, GET_ATTRIBUTES, FIOQSIZE), pointer());
	}
}
