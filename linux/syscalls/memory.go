package syscalls

import (
	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
)

var changesMappings = Call{Kind: Maps}

// GuardRemove is MADV_GUARD_REMOVE.
const GuardRemove = 103

var advice = func() map[uint32]Call {
	const guardInstall = 102
	known := rows(map[uint32]Call{}, changesMappings,
		unix.MADV_DONTNEED, unix.MADV_DONTNEED_LOCKED, unix.MADV_FREE, unix.MADV_REMOVE, unix.MADV_DONTFORK,
		unix.MADV_DOFORK, unix.MADV_WIPEONFORK, unix.MADV_KEEPONFORK, guardInstall, GuardRemove)
	rows(known, unsupported("poisons memory (madvise)"), unix.MADV_HWPOISON)
	rows(known, plain().pinning(anywhere), unix.MADV_POPULATE_WRITE)
	return rows(known, plain(),
		unix.MADV_NORMAL, unix.MADV_RANDOM, unix.MADV_SEQUENTIAL, unix.MADV_WILLNEED, unix.MADV_MERGEABLE,
		unix.MADV_UNMERGEABLE, unix.MADV_HUGEPAGE, unix.MADV_NOHUGEPAGE, unix.MADV_DONTDUMP, unix.MADV_DODUMP,
		unix.MADV_COLD, unix.MADV_PAGEOUT, unix.MADV_POPULATE_READ, unix.MADV_COLLAPSE)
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

// FutexRole says whether a call of futex is a plain wait, or a plain wake.
func FutexRole(args Args) (waits, wakes bool) {
	operation := uint32(args[1]) & futexOperationMask
	return operation == futexWait || operation == futexWaitBitset, operation == futexWake || operation == futexWakeBitset
}

// futex allows for the kernel's refusing a shared futex in a read-only anonymous page, even to wait.
func futex(args Args) Call {
	const private = 128
	call := futexOperations[uint32(args[1])&futexOperationMask]
	if args[1]&private == 0 {
		return call.pinning(futexWord(0), futexWord(4))
	}
	return call
}

// ipcControl is shmctl or msgctl, or with the command at 2 semctl, whose other commands are Compared.
func ipcControl(commandArg int, statusSize uint64, noOutput ...uint32) Call {
	const ipc64 = 0x100
	commands := map[uint32]Call{unix.IPC_STAT: plain(fixed(commandArg+1, statusSize))}
	return chosen(byArg(commandArg, ^uint32(ipc64), rows(commands, plain(), append(noOutput, unix.IPC_RMID, unix.IPC_SET)...)))
}

var memoryCalls = func() map[string]Call {
	const getPid, getVal, getNcnt, getZcnt, setVal, setAll = 11, 12, 14, 15, 16, 17
	calls := map[string]Call{
		"madvise":          chosen(byArg(2, ^uint32(0), advice)),
		"mincore":          plain(sized(2, func(c *collector) uint64 { return uint64(arch.Addr(c.args[1]).PageUp() / arch.PageSize) })),
		"futex":            plain().frequent(oneOf(1, futexOperationMask, futexWake, futexWakeBitset)).orChosen(futex),
		"get_robust_list":  plain(fixed(1, longSize), fixed(2, longSize)),
		"get_mempolicy":    plain(fixed(0, intSize), sized(1, func(c *collector) uint64 { return (c.args[2] + 63) / 64 * 8 })),
		"move_pages":       plain(array(4, 1, intSize)),
		"process_vm_readv": plain(iovecs(1)),
		"pkey_alloc":       {Kind: SetsState},
		"shmctl":           ipcControl(1, 112),
		"msgctl":           ipcControl(1, 120),
		"semctl":           ipcControl(2, 104, getPid, getVal, getNcnt, getZcnt, setVal, setAll),
		"semtimedop":       blocking(),
		"msgrcv":           blocking(sized(1, func(c *collector) uint64 { return longSize + min(c.args[2], MaxTransfer) })),
		"mq_timedreceive":  blocking(resultBytes(1), fixed(3, intSize)),
		"mq_getsetattr":    plain(fixed(2, 64)),

		"process_vm_writev": {Kind: Compared},
		"process_madvise":   chosen(byArg(3, ^uint32(0), advice)),
		"remap_file_pages":  {Kind: Compared},
		"userfaultfd":       unsupported("handles its own page faults (userfaultfd)"),
		"map_shadow_stack":  usesShadowStack,
		"rseq":              refused("uses restartable sequences (rseq)"),
	}
	rows(calls, changesMappings, "mmap", "mremap", "munmap", "mprotect", "pkey_mprotect", "brk", "shmat", "shmdt")
	rows(calls, blocking(), "msync", "semop", "msgsnd", "mq_timedsend")
	rows(calls, blocking().pinning(anywhere), "futex_waitv", "futex_wait")
	rows(calls, plain().pinning(anywhere), "futex_wake", "futex_requeue", "mlock", "mlock2", "mlockall", "mseal")
	return rows(calls, plain(),
		"munlock", "munlockall", "mbind", "set_mempolicy", "set_mempolicy_home_node", "migrate_pages", "membarrier", "pkey_free",
		"process_mrelease", "set_robust_list", "shmget", "semget", "msgget", "mq_open", "mq_unlink", "mq_notify")
}()
