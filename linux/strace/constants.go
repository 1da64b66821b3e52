package strace

import (
	"strconv"
	"strings"
	"sync"
)

// list names the values of an argument or a field. Its bits under mask are one of some choices, and the others are flags.
//
// Names are written without their prefix, unless they start with "^". NAME=VALUE gives a value. Otherwise a
// choice is one more than that before it, from 0, and a flag is twice that before it, from 1. A flag of
// several bits comes before its parts, and one that is 0 stands for none.
type list struct {
	prefix  string
	mask    uint64
	choices string
	flags   string
}

func choices(prefix, names string) list { return list{prefix, ^uint64(0), names, ""} }

func flags(prefix, names string) list { return list{prefix, 0, "", names} }

const (
	accessModes = "RDONLY WRONLY RDWR ACCMODE"
	openFlags   = "CREAT=0x40 EXCL NOCTTY TRUNC APPEND NONBLOCK SYNC=0x101000 DSYNC=0x1000 ASYNC "
	socketFlags = "CLOEXEC=0x80000 NONBLOCK=0x800"
	atFlags     = "SYMLINK_NOFOLLOW=0x100 REMOVEDIR SYMLINK_FOLLOW NO_AUTOMOUNT EMPTY_PATH"
	pollFlags   = "IN PRI OUT ERR HUP NVAL RDNORM RDBAND WRNORM WRBAND MSG RDHUP=0x2000"
)

var lists = map[string]list{
	"x86open":    {"O_", 3, accessModes, openFlags + "DIRECT LARGEFILE NOFOLLOW=0x20000 NOATIME CLOEXEC PATH=0x200000 TMPFILE=0x410000 DIRECTORY=0x10000"},
	"armopen":    {"O_", 3, accessModes, openFlags + "DIRECT=0x10000 LARGEFILE NOFOLLOW=0x8000 NOATIME=0x40000 CLOEXEC PATH=0x200000 TMPFILE=0x404000 DIRECTORY=0x4000"},
	"newfd":      flags("O_", "NONBLOCK=0x800 CLOEXEC=0x80000"),
	"fdflags":    flags("FD_", "CLOEXEC"),
	"at":         flags("AT_", atFlags),
	"accessat":   flags("AT_", "SYMLINK_NOFOLLOW=0x100 EACCESS EMPTY_PATH=0x1000"),
	"statx":      {"AT_", 0x6000, "STATX_SYNC_AS_STAT STATX_FORCE_SYNC=0x2000 STATX_DONT_SYNC=0x4000", atFlags},
	"statxmask":  flags("STATX_", "ALL=0xfff BASIC_STATS=0x7ff TYPE=1 MODE NLINK UID GID ATIME MTIME CTIME INO SIZE BLOCKS BTIME MNT_ID DIOALIGN"),
	"access":     flags("", "F_OK=0 R_OK=4 W_OK=2 X_OK=1"),
	"filetype":   {"S_", 0xf000, "IFIFO=0x1000 IFCHR=0x2000 IFDIR=0x4000 IFBLK=0x6000 IFREG=0x8000 IFLNK=0xa000 IFSOCK=0xc000", "ISUID=0x800 ISGID=0x400 ISVTX=0x200"},
	"whence":     choices("SEEK_", "SET CUR END DATA HOLE"),
	"rename":     flags("RENAME_", "NOREPLACE EXCHANGE WHITEOUT"),
	"resolve":    flags("RESOLVE_", "NO_XDEV NO_MAGICLINKS NO_SYMLINKS BENEATH IN_ROOT CACHED"),
	"rwf":        flags("RWF_", "HIPRI DSYNC SYNC NOWAIT APPEND"),
	"splice":     flags("SPLICE_F_", "MOVE NONBLOCK MORE GIFT"),
	"fadvice":    choices("POSIX_FADV_", "NORMAL RANDOM SEQUENTIAL WILLNEED DONTNEED NOREUSE"),
	"falloc":     flags("FALLOC_FL_", "KEEP_SIZE PUNCH_HOLE NO_HIDE_STALE COLLAPSE_RANGE ZERO_RANGE INSERT_RANGE UNSHARE_RANGE"),
	"flock":      flags("LOCK_", "SH EX NB UN"),
	"locktype":   choices("F_", "RDLCK WRLCK UNLCK"),
	"seals":      flags("F_SEAL_", "SEAL SHRINK GROW WRITE FUTURE_WRITE"),
	"closerange": flags("CLOSE_RANGE_", "UNSHARE=2 CLOEXEC"),
	"memfd":      flags("MFD_", "CLOEXEC ALLOW_SEALING HUGETLB"),
	"fcntl": choices("F_", `DUPFD GETFD SETFD GETFL SETFL GETLK SETLK SETLKW SETOWN GETOWN SETSIG GETSIG SETOWN_EX=15 GETOWN_EX
		OFD_GETLK=36 OFD_SETLK OFD_SETLKW SETLEASE=1024 GETLEASE NOTIFY DUPFD_CLOEXEC=1030 SETPIPE_SZ GETPIPE_SZ ADD_SEALS GET_SEALS`),
	"ioctl": choices("", `TCGETS=0x5401 TCSETS TCSETSW TCSETSF TCSBRK=0x5409 TCXONC TCFLSH TIOCEXCL TIOCNXCL TIOCSCTTY TIOCGPGRP TIOCSPGRP
		TIOCOUTQ TIOCSTI TIOCGWINSZ TIOCSWINSZ FIONREAD=0x541b FIONBIO=0x5421 TIOCNOTTY TIOCGSID=0x5429 TIOCGPTPEER=0x5441
		FIONCLEX=0x5450 FIOCLEX FIOASYNC TIOCGPTN=0x80045430 TIOCSPTLCK=0x40045431 FICLONE=0x40049409
		SIOCGIFNAME=0x8910 SIOCGIFCONF=0x8912 SIOCGIFFLAGS SIOCSIFFLAGS SIOCGIFADDR SIOCGIFINDEX=0x8933`),
	"inotify": flags("IN_", `ACCESS MODIFY ATTRIB CLOSE_WRITE CLOSE_NOWRITE OPEN MOVED_FROM MOVED_TO CREATE DELETE DELETE_SELF MOVE_SELF
		ONLYDIR=0x1000000 DONT_FOLLOW EXCL_UNLINK MASK_CREATE=0x10000000 MASK_ADD ISDIR ONESHOT`),

	"prot": flags("PROT_", "NONE=0 READ=1 WRITE EXEC GROWSDOWN=0x1000000 GROWSUP"),
	"map": {"MAP_", 0xf, "FILE SHARED PRIVATE SHARED_VALIDATE", `FIXED=0x10 ANONYMOUS 32BIT NORESERVE=0x4000 POPULATE NONBLOCK
		GROWSDOWN=0x100 DENYWRITE=0x800 EXECUTABLE LOCKED STACK=0x20000 HUGETLB SYNC FIXED_NOREPLACE`},
	"mremap": flags("MREMAP_", "MAYMOVE FIXED DONTUNMAP"),
	"msync":  flags("MS_", "ASYNC INVALIDATE SYNC"),
	"madvice": choices("MADV_", `NORMAL RANDOM SEQUENTIAL WILLNEED DONTNEED FREE=8 REMOVE DONTFORK DOFORK MERGEABLE UNMERGEABLE HUGEPAGE
		NOHUGEPAGE DONTDUMP DODUMP WIPEONFORK KEEPONFORK COLD PAGEOUT POPULATE_READ POPULATE_WRITE DONTNEED_LOCKED COLLAPSE`),
	"futex": choices("FUTEX_", `WAIT WAKE FD REQUEUE CMP_REQUEUE WAKE_OP LOCK_PI UNLOCK_PI TRYLOCK_PI WAIT_BITSET WAKE_BITSET
		WAIT_REQUEUE_PI CMP_REQUEUE_PI LOCK_PI2`),
	"bitset": choices("FUTEX_BITSET_", "MATCH_ANY=0xffffffff"),

	"poll":       flags("POLL", pollFlags),
	"epoll":      flags("EPOLL", pollFlags+" EXCLUSIVE=0x10000000 WAKEUP ONESHOT ET"),
	"epollflags": flags("EPOLL_", "CLOEXEC=0x80000"),
	"epollctl":   choices("EPOLL_CTL_", "ADD=1 DEL MOD"),
	"eventfd":    flags("EFD_", "SEMAPHORE "+socketFlags),
	"timer":      flags("TIMER_", "ABSTIME"),
	"itimer":     choices("ITIMER_", "REAL VIRTUAL PROF"),
	"clock": choices("CLOCK_", `REALTIME MONOTONIC PROCESS_CPUTIME_ID THREAD_CPUTIME_ID MONOTONIC_RAW REALTIME_COARSE MONOTONIC_COARSE
		BOOTTIME REALTIME_ALARM BOOTTIME_ALARM TAI=11`),

	"family":    choices("AF_", "UNSPEC UNIX INET INET6=10 NETLINK=16 PACKET CAN=29 BLUETOOTH=31 ALG=38 VSOCK=40 XDP=44"),
	"socktype":  {"SOCK_", 0xf, "STREAM=1 DGRAM RAW RDM SEQPACKET DCCP PACKET=10", socketFlags},
	"sockflags": flags("SOCK_", socketFlags),
	"ipproto":   choices("IPPROTO_", "IP ICMP TCP=6 UDP=17 ICMPV6=58 SCTP=132 RAW=255 MPTCP=262"),
	"shutdown":  choices("SHUT_", "RD WR RDWR"),
	"msg": flags("MSG_", `OOB PEEK DONTROUTE CTRUNC TRUNC=0x20 DONTWAIT EOR WAITALL CONFIRM=0x800 ERRQUEUE=0x2000 NOSIGNAL MORE WAITFORONE
		ZEROCOPY=0x4000000 FASTOPEN=0x20000000 CMSG_CLOEXEC`),
	"level": choices("SOL_", "IP SOCKET TCP=6 UDP=17 IPV6=41 RAW=255 PACKET=263 NETLINK=270"),
	// A level's options go by its name.
	"SOL_SOCKET": choices("SO_", `DEBUG=1 REUSEADDR TYPE ERROR DONTROUTE BROADCAST SNDBUF RCVBUF KEEPALIVE OOBINLINE NO_CHECK PRIORITY LINGER
		BSDCOMPAT REUSEPORT PASSCRED PEERCRED RCVLOWAT SNDLOWAT RCVTIMEO SNDTIMEO BINDTODEVICE=25 ACCEPTCONN=30 PEERSEC PROTOCOL=38 DOMAIN`),
	"SOL_TCP":  choices("TCP_", "NODELAY=1 MAXSEG CORK KEEPIDLE KEEPINTVL KEEPCNT SYNCNT LINGER2 DEFER_ACCEPT WINDOW_CLAMP INFO QUICKACK CONGESTION USER_TIMEOUT=18 FASTOPEN=23"),
	"SOL_IP":   choices("IP_", "TOS=1 TTL HDRINCL OPTIONS PKTINFO=8 MTU_DISCOVER=10 RECVERR"),
	"SOL_IPV6": choices("IPV6_", "RECVERR=25 V6ONLY"),

	"clone": flags("CLONE_", `NEWTIME=0x80 VM FS FILES SIGHAND PIDFD PTRACE VFORK PARENT THREAD NEWNS SYSVSEM SETTLS PARENT_SETTID CHILD_CLEARTID
		DETACHED UNTRACED CHILD_SETTID NEWCGROUP NEWUTS NEWIPC NEWUSER NEWPID NEWNET IO CLEAR_SIGHAND INTO_CGROUP`),
	"wait":     flags("W", "NOHANG STOPPED EXITED CONTINUED NOWAIT=0x1000000 ^__WNOTHREAD=0x20000000 ^__WALL ^__WCLONE"),
	"idtype":   choices("P_", "ALL PID PGID PIDFD"),
	"resource": choices("RLIMIT_", "CPU FSIZE DATA STACK CORE RSS NPROC NOFILE MEMLOCK AS LOCKS SIGPENDING MSGQUEUE NICE RTPRIO RTTIME"),
	"random":   flags("GRND_", "NONBLOCK RANDOM INSECURE"),
	"prctl": choices("PR_", `SET_PDEATHSIG=1 GET_PDEATHSIG GET_DUMPABLE SET_DUMPABLE GET_KEEPCAPS=7 SET_KEEPCAPS SET_NAME=15 GET_NAME
		GET_SECCOMP=21 SET_SECCOMP CAPBSET_READ CAPBSET_DROP SET_TIMERSLACK=29 GET_TIMERSLACK SET_CHILD_SUBREAPER=36 GET_CHILD_SUBREAPER
		SET_NO_NEW_PRIVS GET_NO_NEW_PRIVS GET_TID_ADDRESS SET_THP_DISABLE CAP_AMBIENT=47 SET_VMA=0x53564d41 SET_PTRACER=0x59616d61`),
	"archprctl": choices("ARCH_", "SET_GS=0x1001 SET_FS GET_FS GET_GS GET_CPUID=0x1011 SET_CPUID"),

	"sigmask":    choices("SIG_", "BLOCK UNBLOCK SETMASK"),
	"sigaction":  flags("SA_", "RESTORER=0x4000000 ONSTACK RESTART INTERRUPT NODEFER RESETHAND SIGINFO=4 NOCLDSTOP=1 NOCLDWAIT"),
	"stackflags": flags("SS_", "ONSTACK DISABLE AUTODISARM=0x80000000"),
	"sender":     choices("SI_", "USER KERNEL=0x80 TKILL=0xfffffffa SIGIO ASYNCIO MESGQ TIMER QUEUE"),
	// A signal's codes go by its name.
	"SIGCHLD": choices("CLD_", "EXITED=1 KILLED DUMPED TRAPPED STOPPED CONTINUED"),
	"SIGSEGV": choices("SEGV_", "MAPERR=1 ACCERR BNDERR PKUERR"),
	"SIGBUS":  choices("BUS_", "ADRALN=1 ADRERR OBJERR"),
	"SIGFPE":  choices("FPE_", "INTDIV=1 INTOVF FLTDIV FLTOVF FLTUND FLTRES FLTINV FLTSUB"),
	"SIGILL":  choices("ILL_", "ILLOPC=1 ILLOPN ILLADR ILLTRP PRVOPC PRVREG COPROC BADSTK"),
	"SIGTRAP": choices("TRAP_", "BRKPT=1 TRACE BRANCH HWBKPT"),
}

type constant struct {
	name  string
	value uint64
}

// parsedList is a list whose names have their values.
type parsedList struct {
	mask           uint64
	choices, flags []constant
}

var constants = sync.OnceValue(func() map[string]*parsedList {
	parsed := map[string]*parsedList{}
	for name, l := range lists {
		parsed[name] = &parsedList{
			l.mask,
			l.parse(l.choices, 0, func(last uint64) uint64 { return last + 1 }),
			l.parse(l.flags, 1, func(last uint64) uint64 { return 2 * last }),
		}
	}
	return parsed
})

func (l list) parse(names string, value uint64, next func(uint64) uint64) (all []constant) {
	for word := range strings.FieldsSeq(names) {
		name, number, given := strings.Cut(word, "=")
		if given {
			value, _ = strconv.ParseUint(number, 0, 64) // a test compares each with C's headers
		}
		name, whole := strings.CutPrefix(name, "^")
		if !whole {
			name = l.prefix + name
		}
		all = append(all, constant{name, value})
		value = next(value)
	}
	return all
}

// named shows a value by the names of a list. What has none is in hexadecimal.
func named(list string, value uint64) string {
	l, rest := constants()[list], value
	var names []string
	for _, c := range l.choices {
		if value&l.mask == c.value {
			names, rest = append(names, c.name), value&^l.mask
		}
	}
	for _, c := range l.flags {
		if rest&c.value == c.value && (c.value != 0 || value == 0) {
			names, rest = append(names, c.name), rest&^c.value
		}
	}
	if rest != 0 || names == nil {
		names = append(names, hex(rest))
	}
	return strings.Join(names, "|")
}
