package strace

import (
	"maps"
	"strings"
	"sync"

	"github.com/backstep-dev/backstep/linux/syscalls"
)

// prototype has the kinds of a call's arguments, and of its result.
type prototype struct {
	args   []string
	result string
}

// byName turns a table around, whose values are lists of names.
func byName(table map[string]string) map[string]string {
	turned := map[string]string{}
	for value, names := range table {
		for name := range strings.FieldsSeq(names) {
			turned[name] = value
		}
	}
	return turned
}

// common lists calls by their prototypes. One that is missing has the paths that its syscalls.Signature knows, and numbers in hexadecimal.
var common = map[string]string{
	// Files.
	"int": `close dup fchdir fsync fdatasync syncfs exit exit_group getpgid getsid setuid setgid setfsuid setfsgid epoll_create
		sched_getscheduler timer_delete timer_getoverrun pkey_free nice`,
	"int int":                      "dup2 listen setpgid setreuid setregid inotify_rm_watch getpriority ioprio_get pidfd_open",
	"int int int":                  "fchown setresuid setresgid setpriority ioprio_set pidfd_getfd",
	"int received size":            "read",
	"int sent size":                "write",
	"int received size long":       "pread64",
	"int sent size long":           "pwrite64",
	"int receivedv int":            "readv",
	"int sentv int":                "writev",
	"int receivedv int long":       "preadv",
	"int sentv int long":           "pwritev",
	"int receivedv int long - rwf": "preadv2",
	"int sentv int long - rwf":     "pwritev2",
	"int long whence":              "lseek",
	"int long":                     "ftruncate",
	"int long size":                "readahead",
	"int long long fadvice":        "fadvise64",
	"int falloc long long":         "fallocate",
	"int mode":                     "fchmod",
	"int stat":                     "fstat",
	"int ptr":                      "fstatfs getgroups setgroups",
	"int ptr uint":                 "getdents getdents64",
	"int flock":                    "flock",
	"int int newfd":                "dup3",
	"uint uint closerange":         "close_range",
	"int fcntl fcntlarg = fcntl":   "fcntl",
	"int ioctl ioctlarg":           "ioctl",
	">pair":                        "pipe",
	">pair newfd":                  "pipe2",
	"int int <long size":           "sendfile",
	"int int size splice":          "tee",
	"int sentv size splice":        "vmsplice",
	"mode = mode":                  "umask",

	"int <offset int <offset size splice": "splice copy_file_range",

	// Paths.
	"path openflags createmode":         "open",
	"dirfd path openflags createmode":   "openat",
	"dirfd path <openhow size":          "openat2",
	"path mode":                         "creat chmod mkdir",
	"dirfd path mode":                   "fchmodat mkdirat",
	"dirfd path mode at":                "fchmodat2",
	"path type hex":                     "mknod",
	"dirfd path type hex":               "mknodat",
	"path access":                       "access",
	"dirfd path access":                 "faccessat",
	"dirfd path access accessat":        "faccessat2",
	"path stat":                         "stat lstat",
	"dirfd path stat at":                "newfstatat",
	"dirfd path statx statxmask >statx": "statx",
	"path ptr":                          "statfs utime utimes",
	"path long":                         "truncate",
	"path int int":                      "chown lchown",
	"dirfd path int int at":             "fchownat",
	"dirfd path at":                     "unlinkat",
	"dirfd path ptr at":                 "utimensat",
	"path dirfd path":                   "symlinkat",
	"dirfd path dirfd path":             "renameat",
	"dirfd path dirfd path rename":      "renameat2",
	"dirfd path dirfd path at":          "linkat",
	"path gotlink size":                 "readlink",
	"dirfd path gotlink size":           "readlinkat",
	"gotpath size":                      "getcwd",
	"path path received size":           "getxattr lgetxattr",
	"int path received size":            "fgetxattr",
	"path received size":                "listxattr llistxattr",
	"path path sent size hex":           "setxattr lsetxattr",
	"int path sent size hex":            "fsetxattr",
	"path memfd":                        "memfd_create",
	"int path inotify":                  "inotify_add_watch",

	// Memory.
	"ptr size prot map int hex = hex":    "mmap",
	"ptr size size mremap remapto = hex": "mremap",
	"ptr size":                           "munmap mlock munlock set_robust_list",
	"ptr size prot":                      "mprotect",
	"ptr size prot int":                  "pkey_mprotect",
	"ptr size madvice":                   "madvise",
	"ptr size msync":                     "msync",
	"ptr = hex":                          "brk",
	"int ptr hex = hex":                  "shmat",
	"ptr":                                "set_tid_address sysinfo times time shmdt",
	"ptr futexop futexarg":               "futex",

	// Waiting, and time.
	"pollfds uint int = poll":                       "poll",
	"pollfds uint <timespec <sigset size = poll":    "ppoll",
	"int fdset fdset fdset <timeval = timeout":      "select",
	"int fdset fdset fdset <timespec ptr = timeout": "pselect6",
	"epollflags":                                   "epoll_create1",
	"int epollctl int epollevent":                  "epoll_ctl",
	"int epollevents int int":                      "epoll_wait",
	"int epollevents int int <sigset size":         "epoll_pwait",
	"int epollevents int <timespec64 <sigset size": "epoll_pwait2",
	"uint eventfd":                                 "eventfd2",
	"newfd":                                        "inotify_init1",
	"uint":                                         "alarm eventfd",
	"<timespec ptr":                                "nanosleep",
	"clock timer <timespec ptr":                    "clock_nanosleep",
	"clock >timespec":                              "clock_gettime clock_getres",
	"clock <timespec":                              "clock_settime",
	">timeval ptr":                                 "gettimeofday",
	"itimer <itimerval >itimerval":                 "setitimer",
	"itimer >itimerval":                            "getitimer",
	"clock ptr >int":                               "timer_create",
	"clock newfd":                                  "timerfd_create",
	"int timer <itimerspec >itimerspec":            "timer_settime timerfd_settime",
	"int >itimerspec":                              "timer_gettime timerfd_gettime",

	// Sockets.
	"family socktype protocol":              "socket",
	"family socktype protocol >pair":        "socketpair",
	"int address int":                       "bind connect",
	"int gotaddress >int":                   "accept getsockname getpeername",
	"int gotaddress >int sockflags":         "accept4",
	"int sent size msg address int":         "sendto",
	"int received size msg gotaddress >int": "recvfrom",
	"int <sentmsg msg":                      "sendmsg",
	"int >receivedmsg msg":                  "recvmsg",
	"int ptr uint msg":                      "sendmmsg",
	"int ptr uint msg <timespec":            "recvmmsg",
	"int level sockopt optval int":          "setsockopt",
	"int level sockopt ptr >int":            "getsockopt",
	"int shutdown":                          "shutdown",

	// Processes and signals.
	"path argv envp":                    "execve",
	"dirfd path argv envp at":           "execveat",
	"cloneflags ptr ptr ptr ptr":        "clone",
	"<cloneargs size":                   "clone3",
	"clone":                             "unshare",
	"int clone":                         "setns",
	"int waitstatus wait >rusage":       "wait4",
	"idtype int >siginfo wait >rusage":  "waitid",
	"int signal":                        "kill tkill",
	"int int signal":                    "tgkill",
	"int signal <siginfo hex":           "pidfd_send_signal",
	"int signal <siginfo":               "rt_sigqueueinfo",
	"signal <sigaction >sigaction size": "rt_sigaction",
	"sigmask <sigset >sigset size":      "rt_sigprocmask",
	"<sigset size":                      "rt_sigsuspend",
	">sigset size":                      "rt_sigpending",
	"<sigset >siginfo <timespec size":   "rt_sigtimedwait",
	"int <sigset size newfd":            "signalfd4",
	"<stack >stack":                     "sigaltstack",
	"int resource <rlimit64 >rlimit64":  "prlimit64",
	"resource >rlimit":                  "getrlimit",
	"resource <rlimit":                  "setrlimit",
	"int >rusage":                       "getrusage",
	">int >int >int":                    "getresuid getresgid",
	"int size ptr":                      "sched_getaffinity sched_setaffinity",
	"prctl prctlarg":                    "prctl",
	"archprctl hex":                     "arch_prctl",
	">utsname":                          "uname",
	"received size random":              "getrandom",
}

// narrow has what differs for 32-bit programs, and narrowI386 and narrowARM what differs between those.
var (
	narrow = map[string]string{
		"ptr size prot map int hex = hex": "mmap2",
		"ptr = hex":                       "mmap",
		"ptr":                             "select",
		"path ptr":                        "stat lstat",
		"int ptr":                         "fstat",
		"path stat":                       "stat64 lstat64",
		"int stat":                        "fstat64",
		"dirfd path stat at":              "fstatat64",
		"path size ptr":                   "statfs64",
		"int high - >offset whence":       "_llseek",
		"int int <offset size":            "sendfile64",
		"int receivedv int low":           "preadv",
		"int sentv int low":               "pwritev",
		"int receivedv int low - rwf":     "preadv2",
		"int sentv int low - rwf":         "pwritev2",
		"int falloc low - low":            "fallocate",
		"int fcntl fcntlarg = fcntl":      "fcntl64",
		"resource >rlimit":                "ugetrlimit",
		"int fdset fdset fdset <timeval = timeout": "_newselect",
		"int waitstatus wait":                      "waitpid",
		"int sent size msg":                        "send",
		"int received size msg":                    "recv",
	}
	narrowI386 = map[string]string{
		"int received size low": "pread64", "int sent size low": "pwrite64", "path low": "truncate64", "int low": "ftruncate64",
		"int low - size": "readahead", "int low - size fadvice": "fadvise64", "int ptr": "socketcall",
	}
	narrowARM = map[string]string{
		"int received size - low": "pread64", "int sent size - low": "pwrite64", "path - low": "truncate64", "int - low": "ftruncate64",
		"int - low - size": "readahead",
	}
)

func widenTimes(kinds string) string {
	return strings.NewReplacer("timespec", "timespec64", "itimerspec", "itimerspec64").Replace(kinds)
}

var prototypes = map[*syscalls.ABI]func() map[string]prototype{
	syscalls.AMD64: prototypesOf(syscalls.AMD64, common),
	syscalls.ARM64: prototypesOf(syscalls.ARM64, common),
	syscalls.I386:  prototypesOf(syscalls.I386, common, narrow, narrowI386),
	syscalls.ARM:   prototypesOf(syscalls.ARM, common, narrow, narrowARM),
}

// prototypesOf gives every call of an ABI a prototype. A later table overrides an earlier one.
func prototypesOf(abi *syscalls.ABI, tables ...map[string]string) func() map[string]prototype {
	return sync.OnceValue(func() map[string]prototype {
		listed := map[string]string{}
		for _, table := range tables {
			maps.Copy(listed, byName(table))
		}
		all := map[string]prototype{}
		for number := range uint64(syscalls.MaxCalls) {
			name := abi.Name(number)
			args, result, _ := strings.Cut(kindsOf(listed, name), " = ")
			all[name] = prototype{strings.Fields(args), result}
		}
		return all
	})
}

// variants are the endings of the names of calls that differ from others only in the size of ids or times.
var variants = []string{"32", "_time64", "64"}

func kindsOf(listed map[string]string, name string) string {
	if kinds, found := listed[name]; found {
		return kinds
	}
	for _, ending := range variants {
		if base, isVariant := strings.CutSuffix(name, ending); isVariant && syscalls.AMD64.Number(name) < 0 && syscalls.AMD64.Number(base) >= 0 {
			return widenTimes(kindsOf(listed, base))
		}
	}
	var kinds []string
	for _, input := range []byte(syscalls.Call{Name: name}.Signature()) {
		kind := "hex"
		if syscalls.InputKind(input) == syscalls.Path {
			kind = "path"
		}
		kinds = append(kinds, kind)
	}
	return strings.Join(kinds, " ")
}

func prototypeOf(abi *syscalls.ABI, number uint64) prototype {
	return prototypes[abi]()[abi.Name(number)]
}
