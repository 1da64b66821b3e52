package syscalls

import (
	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
)

var changesMappings = Call{Kind: Maps}

// MADV_GUARD_INSTALL and MADV_GUARD_REMOVE.
const (
	GuardInstall = 102
	GuardRemove  = 103
)

var advice = func() map[uint32]Call {
	known := rows(map[uint32]Call{}, changesMappings,
		unix.MADV_DONTNEED, unix.MADV_DONTNEED_LOCKED, unix.MADV_FREE, unix.MADV_REMOVE, unix.MADV_DONTFORK,
		unix.MADV_DOFORK, unix.MADV_WIPEONFORK, unix.MADV_KEEPONFORK, GuardInstall, GuardRemove)
	rows(known, unsupported("poisons memory (madvise)"), unix.MADV_HWPOISON)
	rows(known, plain().pinning(anywhere), unix.MADV_POPULATE_WRITE)
	return rows(known, plain(),
		unix.MADV_NORMAL, unix.MADV_RANDOM, unix.MADV_SEQUENTIAL, unix.MADV_WILLNEED, unix.MADV_MERGEABLE,
		unix.MADV_UNMERGEABLE, unix.MADV_HUGEPAGE, unix.MADV_NOHUGEPAGE, unix.MADV_DONTDUMP, unix.MADV_DODUMP,
		unix.MADV_COLD, unix.MADV_PAGEOUT, unix.MADV_POPULATE_READ, unix.MADV_COLLAPSE)
}()

// ipcControl is shmctl or msgctl, or with the command at 2 semctl, whose other commands are Compared.
func ipcControl(commandArg int, statusSize uint64, noOutput ...uint32) Call {
	const ipc64 = 0x100
	commands := map[uint32]Call{unix.IPC_STAT: plain(fixed(commandArg+1, statusSize))}
	return chosen(byArg(commandArg, ^uint32(ipc64), rows(commands, plain(), append(noOutput, unix.IPC_RMID, unix.IPC_SET)...)))
}

var memoryCalls = func() map[string]Call {
	const getPid, getVal, getNcnt, getZcnt, setVal, setAll = 11, 12, 14, 15, 16, 17
	const barrierCommands = 1<<10 - 1
	const policyQueries, msgFlags = 0x7, unix.IPC_NOWAIT | 0o70000 // MSG_NOERROR, MSG_EXCEPT, MSG_COPY
	calls := map[string]Call{
		"madvise":          chosen(byArg(2, ^uint32(0), advice)),
		"mincore":          plain(sized(2, func(c *collector) uint64 { return uint64(arch.Addr(c.args[1]).PageUp() / arch.PageSize) })),
		"get_mempolicy":    plain(fixed(0, intSize), sized(1, func(c *collector) uint64 { return (c.args[2] + 63) / 64 * 8 })).knowing(4, policyQueries),
		"move_pages":       plain(array(4, 1, intSize)).knowing(5, unix.MPOL_MF_MOVE|unix.MPOL_MF_MOVE_ALL),
		"process_vm_readv": plain(iovecs(1)).knowing(5, 0),
		"pkey_alloc":       {Kind: SetsState},
		"shmctl":           ipcControl(1, 112),
		"msgctl":           ipcControl(1, 120),
		"semctl":           ipcControl(2, 104, getPid, getVal, getNcnt, getZcnt, setVal, setAll),
		"semtimedop":       blocking(),
		"msgrcv":           blocking(sized(1, func(c *collector) uint64 { return longSize + min(c.args[2], MaxTransfer) })).knowing(4, msgFlags),
		"membarrier":       plain().knowing(0, barrierCommands),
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
	rows(calls, plain().pinning(anywhere), "mlock", "mlock2", "mlockall", "mseal")
	return rows(calls, plain(),
		"munlock", "munlockall", "mbind", "set_mempolicy", "set_mempolicy_home_node", "migrate_pages", "pkey_free",
		"process_mrelease", "shmget", "semget", "msgget", "mq_open", "mq_unlink", "mq_notify")
}()
