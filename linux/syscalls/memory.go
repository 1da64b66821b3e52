package syscalls

import (
	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
)

var changesMappings = Call{Kind: Maps}

func remapping(args Args) Call {
	if args[1] == 0 || args[3]&unix.MREMAP_DONTUNMAP != 0 {
		return opaque("duplicated a mapping with mremap")
	}
	return changesMappings
}

// GuardRemove is MADV_GUARD_REMOVE.
const GuardRemove = 103

var advice = func() map[uint32]Call {
	const guardInstall = 102
	known := rows(map[uint32]Call{}, changesMappings,
		unix.MADV_DONTNEED, unix.MADV_DONTNEED_LOCKED, unix.MADV_FREE, unix.MADV_REMOVE, unix.MADV_DONTFORK,
		unix.MADV_DOFORK, unix.MADV_WIPEONFORK, unix.MADV_KEEPONFORK, guardInstall, GuardRemove)
	rows(known, unsupported("poisons memory (madvise)"), unix.MADV_HWPOISON)
	return rows(known, plain(),
		unix.MADV_NORMAL, unix.MADV_RANDOM, unix.MADV_SEQUENTIAL, unix.MADV_WILLNEED, unix.MADV_MERGEABLE,
		unix.MADV_UNMERGEABLE, unix.MADV_HUGEPAGE, unix.MADV_NOHUGEPAGE, unix.MADV_DONTDUMP, unix.MADV_DODUMP,
		unix.MADV_COLD, unix.MADV_PAGEOUT, unix.MADV_POPULATE_READ, unix.MADV_POPULATE_WRITE, unix.MADV_COLLAPSE)
}()

// Operations of futex.
const (
	futexWait = iota
	futexWake
	_
	futexRequeue
	futexCmpRequeue
	futexWakeOp
	futexLockPI
	futexUnlockPI
	futexTrylockPI
	futexWaitBitset
	futexWakeBitset
	futexWaitRequeuePI
	futexCmpRequeuePI
	futexLockPI2
	futexOperationMask = 0x7f
)

var futexOperations = map[uint32]Call{
	futexWait: blocking(), futexWaitBitset: blocking(),
	futexWake: plain(), futexWakeBitset: plain(), futexRequeue: plain(), futexCmpRequeue: plain(),
	futexLockPI: blocking(futexWord(0)), futexLockPI2: blocking(futexWord(0)),
	futexUnlockPI: plain(futexWord(0)), futexTrylockPI: plain(futexWord(0)),
	futexWaitRequeuePI: blocking(futexWord(4)),
	futexCmpRequeuePI:  plain(futexWord(4)), futexWakeOp: plain(futexWord(4)),
}

// ipcControl is shmctl or msgctl, or with the command at 2 semctl, whose other commands are Compared.
func ipcControl(commandArg int, statusSize uint64, noOutput ...uint32) Call {
	const ipc64 = 0x100
	commands := map[uint32]Call{unix.IPC_STAT: plain(fixed(commandArg+1, statusSize))}
	return chosen(byArg(commandArg, ^uint32(ipc64), rows(commands, plain(), append(noOutput, unix.IPC_RMID, unix.IPC_SET)...)))
}

var memoryCalls = func() map[uint32]Call {
	const getPid, getVal, getNcnt, getZcnt, setVal, setAll = 11, 12, 14, 15, 16, 17
	calls := map[uint32]Call{
		unix.SYS_MREMAP:  chosen(remapping),
		unix.SYS_MADVISE: chosen(byArg(2, ^uint32(0), advice)),
		unix.SYS_MINCORE: plain(sized(2, func(c *collector) uint64 { return uint64(arch.Addr(c.args[1]).PageUp()) / arch.PageSize })),
		unix.SYS_FUTEX: plain().frequent(oneOf(1, futexOperationMask, futexWake, futexWakeBitset)).
			orChosen(byArg(1, futexOperationMask, futexOperations)),
		unix.SYS_GET_ROBUST_LIST:  plain(fixed(1, longSize), fixed(2, longSize)),
		unix.SYS_GET_MEMPOLICY:    plain(fixed(0, intSize), sized(1, func(c *collector) uint64 { return (c.args[2] + 63) / 64 * 8 })),
		unix.SYS_MOVE_PAGES:       plain(array(4, 1, intSize)),
		unix.SYS_PROCESS_VM_READV: plain(iovecs(1)),
		unix.SYS_PKEY_ALLOC:       {Kind: SetsState},
		unix.SYS_SHMCTL:           ipcControl(1, 112),
		unix.SYS_MSGCTL:           ipcControl(1, 120),
		unix.SYS_SEMCTL:           ipcControl(2, 104, getPid, getVal, getNcnt, getZcnt, setVal, setAll),
		unix.SYS_SEMTIMEDOP:       blocking().timed(Timeout{Arg: 3}),
		unix.SYS_MSGRCV:           blocking(sized(1, func(c *collector) uint64 { return longSize + min(c.args[2], maxTransfer) })),
		unix.SYS_MQ_TIMEDRECEIVE:  blocking(resultBytes(1), fixed(3, intSize)),
		unix.SYS_MQ_GETSETATTR:    plain(fixed(2, 64)),

		unix.SYS_PROCESS_VM_WRITEV: {Kind: Compared},
		unix.SYS_PROCESS_MADVISE:   opaque("called process_madvise"),
		unix.SYS_REMAP_FILE_PAGES:  opaque("called remap_file_pages"),
		unix.SYS_USERFAULTFD:       unsupported("handles its own page faults (userfaultfd)"),
		unix.SYS_MAP_SHADOW_STACK:  {Kind: Refused},
		unix.SYS_RSEQ:              {Kind: Refused},
	}
	rows(calls, changesMappings, unix.SYS_MMAP, unix.SYS_MUNMAP, unix.SYS_MPROTECT, unix.SYS_PKEY_MPROTECT, unix.SYS_BRK,
		unix.SYS_SHMAT, unix.SYS_SHMDT)
	rows(calls, blocking(), unix.SYS_MSYNC, unix.SYS_FUTEX_WAITV, unix.SYS_FUTEX_WAIT, unix.SYS_SEMOP,
		unix.SYS_MSGSND, unix.SYS_MQ_TIMEDSEND)
	return rows(calls, plain(),
		unix.SYS_MLOCK, unix.SYS_MLOCK2, unix.SYS_MUNLOCK, unix.SYS_MLOCKALL, unix.SYS_MUNLOCKALL, unix.SYS_MBIND,
		unix.SYS_SET_MEMPOLICY, unix.SYS_SET_MEMPOLICY_HOME_NODE, unix.SYS_MIGRATE_PAGES, unix.SYS_MEMBARRIER,
		unix.SYS_PKEY_FREE, unix.SYS_MSEAL, unix.SYS_PROCESS_MRELEASE, unix.SYS_SET_ROBUST_LIST, unix.SYS_FUTEX_WAKE,
		unix.SYS_FUTEX_REQUEUE, unix.SYS_SHMGET, unix.SYS_SEMGET, unix.SYS_MSGGET, unix.SYS_MQ_OPEN, unix.SYS_MQ_UNLINK,
		unix.SYS_MQ_NOTIFY)
}()
