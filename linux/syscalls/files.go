package syscalls

import "golang.org/x/sys/unix"

const opensForWriting = unix.O_ACCMODE | unix.O_TRUNC

var opens = Call{Kind: Opens, Blocks: true}

func opensIfWriting(flagsArg int) Call {
	return blocking().frequent(without(uint64(flagsArg), opensForWriting)).orChosen(func(args Args) Call {
		if args[flagsArg]&opensForWriting != 0 {
			return opens
		}
		return blocking()
	})
}

// Any call on a file may block, since its file system may be served by another thread.
var fileCalls = func() map[uint32]Call {
	// The commands from 1024 on that this mask confuses with the first few have no output either.
	simpleFcntl := oneOf(1, ^uint64(1024), unix.F_DUPFD, unix.F_GETFD, unix.F_SETFD, unix.F_GETFL, unix.F_SETFL, unix.F_SETLK)
	calls := map[uint32]Call{
		unix.SYS_READ:       blocking(resultBytes(1)).frequent(),
		unix.SYS_PREAD64:    blocking(resultBytes(1)).frequent(),
		unix.SYS_READV:      blocking(iovecs(1)),
		unix.SYS_PREADV:     blocking(iovecs(1)),
		unix.SYS_PREADV2:    blocking(iovecs(1)),
		unix.SYS_GETDENTS:   blocking(resultBytes(1)).frequent(),
		unix.SYS_GETDENTS64: blocking(resultBytes(1)).frequent(),
		unix.SYS_READLINK:   blocking(resultBytes(1)).frequent(),
		unix.SYS_READLINKAT: blocking(resultBytes(2)).frequent(),
		unix.SYS_GETCWD:     plain(resultBytes(0)).frequent(),
		unix.SYS_STAT:       blocking(fixed(1, statSize)).frequent(),
		unix.SYS_FSTAT:      blocking(fixed(1, statSize)).frequent(),
		unix.SYS_LSTAT:      blocking(fixed(1, statSize)).frequent(),
		unix.SYS_NEWFSTATAT: blocking(fixed(2, statSize)).frequent(),
		unix.SYS_STATX:      blocking(fixed(4, statxSize)).frequent(),
		unix.SYS_STATFS:     blocking(fixed(1, statfsSize)).frequent(),
		unix.SYS_FSTATFS:    blocking(fixed(1, statfsSize)).frequent(),
		unix.SYS_USTAT:      blocking(fixed(1, 32)),
		unix.SYS_GETXATTR:   blocking(resultBytes(2)).frequent(),
		unix.SYS_LGETXATTR:  blocking(resultBytes(2)).frequent(),
		unix.SYS_FGETXATTR:  blocking(resultBytes(2)).frequent(),
		unix.SYS_LISTXATTR:  blocking(resultBytes(1)),
		unix.SYS_LLISTXATTR: blocking(resultBytes(1)),
		unix.SYS_FLISTXATTR: blocking(resultBytes(1)),

		unix.SYS_LISTXATTRAT:     blocking(resultBytes(3)),
		unix.SYS_SENDFILE:        blocking(fixed(2, longSize)).frequent(),
		unix.SYS_SPLICE:          blocking(fixed(1, longSize), fixed(3, longSize)),
		unix.SYS_COPY_FILE_RANGE: blocking(fixed(1, longSize), fixed(3, longSize)),
		unix.SYS_PIPE:            plain(fixed(0, 2*intSize)).frequent(),
		unix.SYS_PIPE2:           plain(fixed(0, 2*intSize)).frequent(),
		unix.SYS_CACHESTAT:       plain(fixed(2, 40)),
		unix.SYS_STATMOUNT:       plain(array(1, 2, 1)),
		unix.SYS_LISTMOUNT:       plain(resultArray(1, 2, longSize)),
		unix.SYS_FILE_GETATTR:    blocking(array(2, 3, 1)),
		unix.SYS_OPEN:            opensIfWriting(1),
		unix.SYS_OPENAT:          opensIfWriting(2),
		unix.SYS_FCNTL:           blocking().frequent(simpleFcntl).orChosen(byArg(1, ^uint32(0), fcntlCommands)),
		unix.SYS_IOCTL:           chosen(byArg(1, ^uint32(0), ioctlRequests)),

		unix.SYS_POLL:         blocking(array(0, 1, pollfdSize)).frequent(),
		unix.SYS_PPOLL:        blocking(array(0, 1, pollfdSize), fixed(2, timespecSize)),
		unix.SYS_SELECT:       blocking(fdSet(1), fdSet(2), fdSet(3), fixed(4, timespecSize)),
		unix.SYS_PSELECT6:     blocking(fdSet(1), fdSet(2), fdSet(3), fixed(4, timespecSize)),
		unix.SYS_EPOLL_WAIT:   blocking(resultArray(1, 2, epollSize)).frequent().timed(Timeout{3, true}),
		unix.SYS_EPOLL_PWAIT:  blocking(resultArray(1, 2, epollSize)).frequent(null(4)).timed(Timeout{3, true}),
		unix.SYS_EPOLL_PWAIT2: blocking(resultArray(1, 2, epollSize)).frequent(null(4)).timed(Timeout{Arg: 3}),
		unix.SYS_EPOLL_CTL:    plain().frequent(),

		unix.SYS_IO_SETUP: unsupported("uses asynchronous I/O (io_setup)"),
	}
	rows(calls, opens, unix.SYS_CREAT, unix.SYS_OPENAT2, unix.SYS_OPEN_BY_HANDLE_AT, unix.SYS_TRUNCATE, unix.SYS_PIDFD_GETFD)
	rows(calls, blocking().frequent(),
		unix.SYS_WRITE, unix.SYS_PWRITE64, unix.SYS_WRITEV, unix.SYS_PWRITEV, unix.SYS_PWRITEV2, unix.SYS_CLOSE,
		unix.SYS_LSEEK, unix.SYS_ACCESS, unix.SYS_FACCESSAT, unix.SYS_FACCESSAT2, unix.SYS_FSYNC, unix.SYS_FDATASYNC,
		unix.SYS_FTRUNCATE, unix.SYS_CHDIR, unix.SYS_FCHDIR, unix.SYS_RENAME, unix.SYS_RENAMEAT, unix.SYS_RENAMEAT2,
		unix.SYS_MKDIR, unix.SYS_MKDIRAT, unix.SYS_RMDIR, unix.SYS_UNLINK, unix.SYS_UNLINKAT, unix.SYS_CHMOD,
		unix.SYS_FCHMOD, unix.SYS_FCHMODAT, unix.SYS_CHOWN, unix.SYS_FCHOWN, unix.SYS_LCHOWN, unix.SYS_FCHOWNAT,
		unix.SYS_UTIMENSAT, unix.SYS_FADVISE64, unix.SYS_DUP, unix.SYS_DUP2, unix.SYS_DUP3)
	rows(calls, blocking(),
		unix.SYS_FLOCK, unix.SYS_LINK, unix.SYS_LINKAT, unix.SYS_SYMLINK, unix.SYS_SYMLINKAT, unix.SYS_MKNOD,
		unix.SYS_MKNODAT, unix.SYS_UTIME, unix.SYS_UTIMES, unix.SYS_FUTIMESAT, unix.SYS_SYNC, unix.SYS_SYNCFS,
		unix.SYS_SYNC_FILE_RANGE, unix.SYS_FALLOCATE, unix.SYS_READAHEAD, unix.SYS_TEE, unix.SYS_SETXATTR,
		unix.SYS_LSETXATTR, unix.SYS_FSETXATTR, unix.SYS_SETXATTRAT, unix.SYS_REMOVEXATTR, unix.SYS_LREMOVEXATTR,
		unix.SYS_FREMOVEXATTR, unix.SYS_REMOVEXATTRAT, unix.SYS_FCHMODAT2, unix.SYS_FILE_SETATTR, unix.SYS_CLOSE_RANGE,
		unix.SYS_MOUNT, unix.SYS_UMOUNT2, unix.SYS_CHROOT, unix.SYS_PIVOT_ROOT, unix.SYS_OPEN_TREE,
		unix.SYS_OPEN_TREE_ATTR, unix.SYS_MOVE_MOUNT, unix.SYS_FSOPEN, unix.SYS_FSCONFIG, unix.SYS_FSMOUNT,
		unix.SYS_FSPICK, unix.SYS_MOUNT_SETATTR, unix.SYS_INOTIFY_ADD_WATCH, unix.SYS_FANOTIFY_MARK)
	rows(calls, plain(),
		unix.SYS_UMASK, unix.SYS_EPOLL_CREATE, unix.SYS_EPOLL_CREATE1, unix.SYS_EVENTFD, unix.SYS_EVENTFD2,
		unix.SYS_INOTIFY_INIT, unix.SYS_INOTIFY_INIT1, unix.SYS_INOTIFY_RM_WATCH, unix.SYS_FANOTIFY_INIT,
		unix.SYS_MEMFD_CREATE, unix.SYS_IO_DESTROY)
	rows(calls, Call{Kind: Refused}, unix.SYS_IO_URING_SETUP, unix.SYS_MEMFD_SECRET)
	rows(calls, unsupported("uses asynchronous I/O"), unix.SYS_IO_SUBMIT, unix.SYS_IO_GETEVENTS, unix.SYS_IO_PGETEVENTS,
		unix.SYS_IO_CANCEL, unix.SYS_IO_URING_ENTER, unix.SYS_IO_URING_REGISTER)
	return rows(calls, Call{Kind: Compared},
		unix.SYS_VMSPLICE, unix.SYS_NAME_TO_HANDLE_AT, unix.SYS_GETXATTRAT, unix.SYS_QUOTACTL, unix.SYS_QUOTACTL_FD, unix.SYS_SYSFS)
}()

var fcntlCommands = rows(map[uint32]Call{
	unix.F_GETLK:            blocking(fixed(2, flockSize)),
	unix.F_OFD_GETLK:        blocking(fixed(2, flockSize)),
	unix.F_GETOWN_EX:        plain(fixed(2, 2*intSize)),
	unix.F_GET_RW_HINT:      plain(fixed(2, longSize)),
	unix.F_GET_FILE_RW_HINT: plain(fixed(2, longSize)),
}, blocking(),
	unix.F_DUPFD, unix.F_DUPFD_CLOEXEC, unix.F_GETFD, unix.F_SETFD, unix.F_GETFL, unix.F_SETFL, unix.F_SETLK,
	unix.F_SETLKW, unix.F_OFD_SETLK, unix.F_OFD_SETLKW, unix.F_GETOWN, unix.F_SETOWN, unix.F_SETOWN_EX, unix.F_GETSIG,
	unix.F_SETSIG, unix.F_GETLEASE, unix.F_SETLEASE, unix.F_NOTIFY, unix.F_GETPIPE_SZ, unix.F_SETPIPE_SZ,
	unix.F_ADD_SEALS, unix.F_GET_SEALS, unix.F_SET_RW_HINT, unix.F_SET_FILE_RW_HINT)

var ioctlRequests = func() map[uint32]Call {
	const fionbio, fionclex, fioclex, fioasync = 0x5421, 0x5450, 0x5451, 0x5452
	const termiosSize, termios2Size, ifreqSize = 36, 44, 40
	requests := map[uint32]Call{
		unix.TCGETS:       plain(fixed(2, termiosSize)),
		unix.TCGETS2:      plain(fixed(2, termios2Size)),
		unix.TIOCGWINSZ:   plain(fixed(2, 8)),
		unix.BLKGETSIZE64: plain(fixed(2, longSize)),
	}
	rows(requests, plain(fixed(2, intSize)),
		unix.TIOCINQ, unix.TIOCOUTQ, unix.TIOCGPGRP, unix.TIOCGSID, unix.TIOCGPTN, unix.TIOCGETD, unix.TIOCMGET,
		unix.SIOCATMARK, unix.BLKSSZGET, unix.FS_IOC_GETFLAGS, unix.RNDGETENTCNT)
	rows(requests, plain(fixed(2, ifreqSize)),
		unix.SIOCGIFNAME, unix.SIOCGIFFLAGS, unix.SIOCGIFADDR, unix.SIOCGIFDSTADDR, unix.SIOCGIFBRDADDR,
		unix.SIOCGIFNETMASK, unix.SIOCGIFMTU, unix.SIOCGIFHWADDR, unix.SIOCGIFINDEX, unix.SIOCGIFTXQLEN)
	return rows(requests, blocking(),
		fionbio, fionclex, fioclex, fioasync, unix.TCSETS, unix.TCSETSW, unix.TCSETSF, unix.TCSETS2, unix.TCSETSW2,
		unix.TCSETSF2, unix.TCSBRK, unix.TCXONC, unix.TCFLSH, unix.TIOCSWINSZ, unix.TIOCSPGRP, unix.TIOCSCTTY,
		unix.TIOCNOTTY, unix.TIOCSPTLCK, unix.TIOCGPTPEER, unix.TIOCEXCL, unix.TIOCNXCL, unix.TIOCSETD, unix.TIOCPKT,
		unix.FICLONE, unix.FICLONERANGE, unix.FS_IOC_SETFLAGS, unix.SIOCSIFFLAGS)
}()
