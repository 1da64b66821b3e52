package syscalls

import "golang.org/x/sys/unix"

const opensForWriting = unix.O_ACCMODE | unix.O_TRUNC

var opens = Call{Kind: Opens, Blocks: true}

var selects = Call{
	Kind: Plain, Blocks: true, CountsDescriptors: true, outputs: []output{fdSet(1), fdSet(2), fdSet(3), fixed(4, timespecSize)},
}

func opensWith(flagsArg int) Call {
	return blocking().frequent(without(uint64(flagsArg), opensForWriting|unix.O_DIRECT)).orChosen(func(args Args) Call {
		call := blocking()
		if args[flagsArg]&opensForWriting != 0 {
			call = opens
		}
		if args[flagsArg]&unix.O_DIRECT != 0 {
			return call.yielding(OpenedFile)
		}
		return call
	})
}

func fileControl(args Args) Call {
	if uint32(args[1]) == unix.F_SETFL && args[2]&unix.O_DIRECT != 0 {
		return blocking().yielding(ChangedFile)
	}
	return fcntlCommands[uint32(args[1])]
}

// The flags whose effects are known.
const (
	spliceFlags = unix.SPLICE_F_MOVE | unix.SPLICE_F_NONBLOCK | unix.SPLICE_F_MORE | unix.SPLICE_F_GIFT
	rwFlags     = unix.RWF_HIPRI | unix.RWF_DSYNC | unix.RWF_SYNC | unix.RWF_NOWAIT | unix.RWF_APPEND | unix.RWF_NOAPPEND |
		unix.RWF_ATOMIC | unix.RWF_DONTCACHE | unix.RWF_NOSIGNAL
	atFlags = unix.AT_SYMLINK_NOFOLLOW | unix.AT_NO_AUTOMOUNT | unix.AT_EMPTY_PATH | unix.AT_STATX_FORCE_SYNC | unix.AT_STATX_DONT_SYNC
)

// Any call on a file may block, since its file system may be served by another thread.
var fileCalls = func() map[string]Call {
	// The commands from 1024 on that this mask confuses with the first few have no output either.
	simpleFcntl := oneOf(1, ^uint64(1024), unix.F_DUPFD, unix.F_GETFD, unix.F_SETFD, unix.F_GETFL, unix.F_SETFL, unix.F_SETLK)
	const listReversed = 1
	calls := map[string]Call{
		"read":       blocking(resultBytes(1)).frequent().ofFile(),
		"pread64":    blocking(resultBytes(1)).frequent().ofFile(),
		"readv":      blocking(iovecs(1)),
		"preadv":     blocking(iovecs(1)),
		"preadv2":    blocking(iovecs(1)).knowing(5, rwFlags),
		"pwritev2":   blocking().frequent().knowing(5, rwFlags),
		"getdents":   blocking(resultBytes(1)).frequent(),
		"getdents64": blocking(resultBytes(1)).frequent(),
		"readlink":   blocking(resultBytes(1)).frequent(),
		"readlinkat": blocking(resultBytes(2)).frequent(),
		"getcwd":     plain(resultBytes(0)).frequent(),
		"stat":       blocking(fixed(1, statSize)).frequent(),
		"fstat":      blocking(fixed(1, statSize)).frequent(),
		"lstat":      blocking(fixed(1, statSize)).frequent(),
		"newfstatat": blocking(fixed(2, statSize)).frequent().knowing(3, atFlags),
		"statx":      blocking(fixed(4, statxSize)).frequent().knowing(2, atFlags),
		"statfs":     blocking(fixed(1, statfsSize)).frequent(),
		"fstatfs":    blocking(fixed(1, statfsSize)).frequent(),
		"ustat":      blocking(fixed(1, 32)),
		"getxattr":   blocking(resultBytes(2)).frequent(),
		"lgetxattr":  blocking(resultBytes(2)).frequent(),
		"fgetxattr":  blocking(resultBytes(2)).frequent(),
		"listxattr":  blocking(resultBytes(1)),
		"llistxattr": blocking(resultBytes(1)),
		"flistxattr": blocking(resultBytes(1)),

		"listxattrat":     blocking(resultBytes(3)).knowing(2, atFlags),
		"sendfile":        blocking(fixed(2, longSize)).frequent(),
		"vmsplice":        blocking(iovecs(1)).pinning(anywhere).knowing(3, spliceFlags), // it writes only if it reads from the pipe
		"splice":          blocking(fixed(1, longSize), fixed(3, longSize)).knowing(5, spliceFlags),
		"copy_file_range": blocking(fixed(1, longSize), fixed(3, longSize)).knowing(5, 0),
		"pipe":            plain(fixed(0, 2*intSize)),
		"pipe2":           plain(fixed(0, 2*intSize)),
		"cachestat":       plain(fixed(2, 40)).knowing(3, 0),
		"statmount":       plain(array(1, 2, 1)).knowing(3, 0),
		"listmount":       plain(resultArray(1, 2, longSize)).knowing(3, listReversed),
		"file_getattr":    blocking(array(2, 3, 1)).knowing(4, atFlags),
		"open":            opensWith(1),
		"openat":          opensWith(2),
		"fcntl":           blocking().frequent(simpleFcntl, without(2, unix.O_DIRECT).when(1, unix.F_SETFL)).ofFile().orChosen(fileControl),
		"ioctl":           chosen(byArg(1, ^uint32(0), ioctlRequests)),

		"poll":         blocking(array(0, 1, pollfdSize).filled(Revents)).frequent(),
		"ppoll":        blocking(array(0, 1, pollfdSize).filled(Revents), fixed(2, timespecSize)),
		"select":       selects,
		"pselect6":     selects,
		"epoll_wait":   blocking(resultArray(1, 2, epollSize)).frequent(),
		"epoll_pwait":  blocking(resultArray(1, 2, epollSize)).frequent(null(4)),
		"epoll_pwait2": blocking(resultArray(1, 2, epollSize)).frequent(null(4)),
		"epoll_ctl":    plain().frequent().knowing(1, unix.EPOLL_CTL_ADD|unix.EPOLL_CTL_DEL|unix.EPOLL_CTL_MOD),

		"io_setup":     unsupported("uses asynchronous I/O (io_setup)"),
		"io_getevents": unsupported("uses asynchronous I/O"),
	}
	rows(calls, opens, "creat", "truncate")
	rows(calls, opens.yielding(OpenedFile), "openat2", "open_by_handle_at", "pidfd_getfd")
	rows(calls, blocking().frequent().ofFile().yielding(CopiedFile), "dup", "dup2", "dup3")
	rows(calls, blocking().frequent(),
		"write", "pwrite64", "writev", "pwritev", "close", "lseek", "access", "faccessat", "faccessat2",
		"fsync", "fdatasync", "ftruncate", "rename", "renameat", "renameat2", "mkdir", "mkdirat",
		"rmdir", "unlink", "unlinkat", "chmod", "fchmod", "fchmodat", "chown", "fchown", "lchown", "fchownat", "utimensat",
		"fadvise64")
	rows(calls, blocking(),
		"chdir", "fchdir", "flock", "link", "linkat", "symlink", "symlinkat", "mknod", "mknodat", "utime", "utimes", "futimesat", "sync",
		"syncfs", "sync_file_range", "fallocate", "readahead", "tee", "setxattr", "lsetxattr", "fsetxattr", "setxattrat",
		"removexattr", "lremovexattr", "fremovexattr", "removexattrat", "fchmodat2", "file_setattr", "close_range", "mount",
		"umount2", "chroot", "pivot_root", "open_tree", "open_tree_attr", "move_mount", "fsopen", "fsconfig", "fsmount",
		"fspick", "mount_setattr", "inotify_add_watch", "fanotify_mark")
	rows(calls, plain(),
		"umask", "epoll_create", "epoll_create1", "eventfd", "eventfd2", "inotify_init", "inotify_init1",
		"inotify_rm_watch", "fanotify_init", "memfd_create", "io_destroy")
	rows(calls, refused("uses io_uring"), "io_uring_setup")
	rows(calls, unsupported("has secret memory (memfd_secret)"), "memfd_secret")
	rows(calls, unsupported("uses asynchronous I/O"),
		"io_submit", "io_pgetevents", "io_cancel", "io_uring_enter", "io_uring_register")
	return rows(calls, Call{Kind: Compared}, "name_to_handle_at", "getxattrat", "quotactl", "quotactl_fd", "sysfs")
}()

const dupfdQuery, createdQuery = 1027, 1028

var fcntlCommands = rows(map[uint32]Call{
	unix.F_DUPFD:            blocking().yielding(CopiedFile),
	unix.F_DUPFD_CLOEXEC:    blocking().yielding(CopiedFile),
	unix.F_GETLK:            blocking(fixed(2, flockSize)),
	unix.F_OFD_GETLK:        blocking(fixed(2, flockSize)),
	unix.F_GETOWN_EX:        plain(fixed(2, 2*intSize)),
	unix.F_GET_RW_HINT:      plain(fixed(2, longSize)),
	unix.F_GET_FILE_RW_HINT: plain(fixed(2, longSize)),
}, blocking(),
	dupfdQuery, createdQuery, unix.F_GETFD, unix.F_SETFD, unix.F_GETFL, unix.F_SETFL, unix.F_SETLK,
	unix.F_SETLKW, unix.F_OFD_SETLK, unix.F_OFD_SETLKW, unix.F_GETOWN, unix.F_SETOWN, unix.F_SETOWN_EX, unix.F_GETSIG,
	unix.F_SETSIG, unix.F_GETLEASE, unix.F_SETLEASE, unix.F_NOTIFY, unix.F_GETPIPE_SZ, unix.F_SETPIPE_SZ,
	unix.F_ADD_SEALS, unix.F_GET_SEALS, unix.F_SET_RW_HINT, unix.F_SET_FILE_RW_HINT)

var ioctlRequests = func() map[uint32]Call {
	const fionbio, fionclex, fioclex, fioasync = 0x5421, 0x5450, 0x5451, 0x5452
	const termiosSize, termios2Size, ifreqSize = 36, 44, 40
	requests := map[uint32]Call{
		unix.TCGETS:          plain(fixed(2, termiosSize)),
		unix.TCGETS2:         plain(fixed(2, termios2Size)),
		unix.TIOCGWINSZ:      plain(fixed(2, 8)),
		unix.FS_IOC_GETFLAGS: plain(fixed(2, longSize)), // FUSE goes by the size in the request
		unix.BLKGETSIZE64:    plain(fixed(2, longSize)),

		unix.SECCOMP_IOCTL_NOTIF_RECV: blocking(fixed(2, 80)), unix.SECCOMP_IOCTL_NOTIF_SEND: plain(),
		unix.SECCOMP_IOCTL_NOTIF_ID_VALID: plain(), unix.SECCOMP_IOCTL_NOTIF_ADDFD: blocking(),
	}
	rows(requests, plain(fixed(2, intSize)),
		unix.TIOCINQ, unix.TIOCOUTQ, unix.TIOCGPGRP, unix.TIOCGSID, unix.TIOCGPTN, unix.TIOCGETD, unix.TIOCMGET,
		unix.SIOCATMARK, unix.BLKSSZGET, unix.RNDGETENTCNT)
	rows(requests, plain(fixed(2, ifreqSize)),
		unix.SIOCGIFNAME, unix.SIOCGIFFLAGS, unix.SIOCGIFADDR, unix.SIOCGIFDSTADDR, unix.SIOCGIFBRDADDR,
		unix.SIOCGIFNETMASK, unix.SIOCGIFMTU, unix.SIOCGIFHWADDR, unix.SIOCGIFINDEX, unix.SIOCGIFTXQLEN)
	return rows(requests, blocking(),
		fionbio, fionclex, fioclex, fioasync, unix.TCSETS, unix.TCSETSW, unix.TCSETSF, unix.TCSETS2, unix.TCSETSW2,
		unix.TCSETSF2, unix.TCSBRK, unix.TCXONC, unix.TCFLSH, unix.TIOCSWINSZ, unix.TIOCSPGRP, unix.TIOCSCTTY,
		unix.TIOCNOTTY, unix.TIOCSPTLCK, unix.TIOCGPTPEER, unix.TIOCEXCL, unix.TIOCNXCL, unix.TIOCSETD, unix.TIOCPKT,
		unix.FICLONE, unix.FICLONERANGE, unix.FS_IOC_SETFLAGS, unix.SIOCSIFFLAGS)
}()
