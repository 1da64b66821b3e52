package syscalls

import (
	"encoding/binary"
	"slices"
	"strings"
	"sync"

	"github.com/backstep-dev/backstep/arch"
)

// Signature has an InputKind for each argument that a call of a 64-bit program takes.
type Signature string

// InputKind says what an argument points to, if that is worth keeping beside the call.
type InputKind byte

// The kinds. The result of the call says how many bytes were sent.
const (
	NoInput     InputKind = '.'
	Path        InputKind = 'p' // or another string
	SentBytes   InputKind = 'b'
	SentIovecs  InputKind = 'v'
	SentMessage InputKind = 'm'
	Address     InputKind = 'a' // of a socket, whose size is the next argument
)

// How much of an input is kept.
const (
	MaxPath = 4096
	// Up to MaxSent bytes are kept whole, as a line of output is. Of more, only the first SentPrefix are.
	MaxSent, SentPrefix = 256, 32
	maxAddress          = 128
)

// callsBySignature leaves out the calls that take six plain arguments.
var callsBySignature = map[Signature]string{
	"": `fork getegid geteuid getgid getpgrp getpid getppid gettid getuid inotify_init munlockall pause restart_syscall rt_sigreturn
		sched_yield setsid sync uprobe uretprobe vfork vhangup`,
	".": `adjtimex alarm brk close dup epoll_create epoll_create1 eventfd exit exit_group fchdir fdatasync fsync getpgid getsid
		inotify_init1 io_destroy iopl memfd_secret mlockall personality pipe pkey_free sched_get_priority_max sched_get_priority_min
		sched_getscheduler set_tid_address setfsgid setfsuid setgid setuid shmdt syncfs sysinfo time timer_delete timer_getoverrun
		times umask uname unshare userfaultfd`,
	"..": `arch_prctl capget capset clock_adjtime clock_getres clock_gettime clock_settime clone3 dup2 eventfd2 fanotify_init fchmod
		flock fstat fstatfs ftruncate getcwd getgroups getitimer getpriority getrlimit getrusage gettimeofday inotify_rm_watch
		io_setup io_uring_setup ioprio_get kill landlock_restrict_self listen mlock mq_notify msgget munlock munmap nanosleep
		pidfd_open pipe2 pkey_alloc process_mrelease rt_sigpending rt_sigsuspend sched_getparam sched_rr_get_interval sched_setparam
		set_robust_list setdomainname setgroups sethostname setns setpgid setregid setreuid setrlimit settimeofday shutdown
		sigaltstack timer_gettime timerfd_create timerfd_gettime tkill ustat`,
	"...": `accept close_range dup3 fchown fcntl flistxattr fsmount get_robust_list getcpu getdents getdents64 getpeername getrandom
		getresgid getresuid getsockname io_cancel io_submit ioctl ioperm ioprio_set landlock_create_ruleset lookup_dcookie lseek
		lsm_list_modules madvise map_shadow_stack membarrier mincore mlock2 modify_ldt mprotect mq_getsetattr mseal msgctl msync
		open_by_handle_at pidfd_getfd poll read readahead readv recvmsg rt_sigqueueinfo sched_getaffinity sched_setaffinity
		sched_setattr sched_setscheduler seccomp semget semop set_mempolicy setitimer setpriority setresgid setresuid shmat shmctl
		shmget signalfd socket sysfs syslog tgkill timer_create`,
	"....": `accept4 cachestat clock_nanosleep epoll_ctl epoll_wait fadvise64 fallocate futex_requeue futex_wake io_uring_register
		landlock_add_rule listmount lsm_get_self_attr lsm_set_self_attr migrate_pages msgsnd pidfd_send_signal pkey_mprotect pread64
		prlimit64 ptrace quotactl_fd reboot rseq rt_sigaction rt_sigprocmask rt_sigtimedwait rt_tgsigqueueinfo sched_getattr semctl
		semtimedop sendfile sendmmsg set_mempolicy_home_node signalfd4 socketpair statmount sync_file_range tee timer_settime
		timerfd_settime vmsplice wait4`,
	".....": `bpf clone futex_waitv get_mempolicy getsockopt io_getevents kcmp keyctl mq_timedreceive mq_timedsend mremap msgrcv
		perf_event_open ppoll prctl preadv process_madvise recvmmsg remap_file_pages select setsockopt waitid`,
	"p":      `acct chdir chroot mq_unlink rmdir swapoff unlink`,
	".p":     `fremovexattr`,
	"p.":     `access chmod creat delete_module fsopen lstat memfd_create mkdir stat statfs swapon truncate umount2 utime utimes`,
	"pp":     `link lremovexattr pivot_root removexattr rename symlink`,
	"..p":    `init_module`,
	".a.":    `bind connect`,
	".b.":    `write`,
	".m.":    `sendmsg`,
	".p.":    `faccessat fchmodat finit_module fspick futimesat inotify_add_watch mkdirat open_tree unlinkat`,
	".v.":    `writev`,
	"p..":    `chown execve lchown listxattr llistxattr mknod open readlink`,
	"p.p":    `symlinkat`,
	".b..":   `pwrite64`,
	".p..":   `faccessat2 fchmodat2 fgetxattr mknodat newfstatat openat openat2 quotactl readlinkat utimensat`,
	".p.p":   `removexattrat renameat`,
	"p...":   `mq_open`,
	"pp..":   `getxattr lgetxattr`,
	"ppp.":   `request_key`,
	"....p":  `fanotify_mark`,
	"..p..":  `fsconfig`,
	".p...":  `execveat fchownat file_getattr file_setattr fsetxattr listxattrat mount_setattr name_to_handle_at open_tree_attr statx`,
	".p.p.":  `linkat move_mount renameat2`,
	".v...":  `pwritev`,
	"pp...":  `add_key lsetxattr setxattr`,
	"ppp..":  `mount`,
	".b..a.": `sendto`,
	".p.p..": `getxattrat setxattrat`,
	".v....": `pwritev2`,
}

var signatures = sync.OnceValue(func() map[string]Signature {
	byName := map[string]Signature{}
	for signature, names := range callsBySignature {
		for name := range strings.FieldsSeq(names) {
			byName[name] = signature
		}
	}
	return byName
})

// Signature returns that of the call, which has six arguments if nothing else is known.
func (c Call) Signature() Signature {
	if signature, known := signatures()[c.Name]; known {
		return signature
	}
	return "......"
}

// ReadInput returns the input that argument n points to, or as much of it as may be kept. It reports false if that cannot be read.
func (s Signature) ReadInput(n int, args Args, memory Reader) ([]byte, bool) {
	read := func(addr, size uint64) []byte {
		data := make([]byte, size)
		got, _ := memory.Read(arch.Addr(addr), data) // a short count says it all
		return data[:got]
	}
	if args[n] == 0 {
		return nil, false
	}
	var data []byte
	switch InputKind(s[n]) {
	case Path:
		for _, size := range []uint64{256, MaxPath} {
			data = read(args[n], size)
			if end := slices.Index(data, 0); end >= 0 {
				return data[:end], true
			}
		}
		return nil, false
	case Address:
		data = read(args[n], min(uint64(uint32(args[n+1])), maxAddress))
	case SentBytes:
		data = read(args[n], min(args[n+1], MaxSent))
	case SentIovecs:
		data = gather(read, args[n], args[n+1])
	case SentMessage:
		const iovAt, iovEnd = 16, 32
		if header := read(args[n], iovEnd); len(header) == iovEnd {
			data = gather(read, binary.LittleEndian.Uint64(header[iovAt:]), binary.LittleEndian.Uint64(header[iovAt+longSize:]))
		}
	}
	return data, len(data) > 0
}

// gather reads the first MaxSent bytes that an array of iovecs names.
func gather(read func(addr, size uint64) []byte, array, count uint64) (data []byte) {
	const size, mostVectors = 2 * longSize, 1024
	for vectors := read(array, min(count, mostVectors)*size); len(vectors) >= size && len(data) < MaxSent; vectors = vectors[size:] {
		wanted := min(binary.LittleEndian.Uint64(vectors[longSize:]), uint64(MaxSent-len(data)))
		piece := read(binary.LittleEndian.Uint64(vectors), wanted)
		data = append(data, piece...)
		if uint64(len(piece)) < wanted {
			break
		}
	}
	return data
}

// Kept returns the part of what ReadInput gave that is kept, once the call has its result. It reports false if none is.
func (k InputKind) Kept(data []byte, result uint64) ([]byte, bool) {
	if k == Path || k == Address {
		return data, true
	}
	size := result
	if size > MaxSent {
		size = SentPrefix
	}
	return data[:min(size, uint64(len(data)))], int64(result) > 0 && size <= uint64(len(data))
}
