//go:build amd64

package record

import (
	"errors"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/linux/syscalls"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder/full/internal/codecache"
	"github.com/backstep-dev/backstep/recorder/full/internal/cpu"
	"github.com/backstep-dev/backstep/recorder/full/internal/pages"
	"github.com/backstep-dev/backstep/recorder/full/internal/space"
)

// prepareVmsplice keeps the pages that a call gives to a pipe out of checkpoints. The pipe is to see
// later stores to them, and a store to a page that has been forked goes to a copy.
func (k *mappingTracker) prepareVmsplice(t *task, c *call) error {
	pipe, err := procfs.ReadDescriptor(t.TID, int(int32(c.args[0])))
	if err != nil || pipe.Flags&unix.O_ACCMODE == unix.O_RDONLY { // it fails, or reads
		c.triesFirst = t.throttle.timers != 0
		return nil
	}
	var given []arch.Range
	for _, b := range c.buffers {
		if b.Fill == syscalls.ByResult {
			given = append(given, arch.Range{Start: b.Start.PageDown(), End: b.End.PageUp()})
		}
	}
	c.buffers = nil
	record := k.log.edit()
	for _, r := range given {
		for _, m := range slices.Collect(k.Space.Within(r)) {
			if m.Writable() && !m.Has(space.Unforked|space.Shared) {
				record = k.log.withChange(record, space.FlagChange(space.Flag, m.Range, space.Unforked))
				err = errors.Join(err, k.unshare(m.Range))
			}
		}
	}
	return errors.Join(err, k.log.commitEdit(record))
}

// unshare gives the program its own copy of the written pages in r.
func (k *mappingTracker) unshare(r arch.Range) error {
	written, err := pages.Find(k.Current, []arch.Range{r}, pages.Anonymous)
	for _, run := range written {
		pages.Read(k.Memory, run, func(addr arch.Addr, contents []byte) { err = errors.Join(err, k.Memory.Write(addr, contents)) })
	}
	return err
}

// locksAll reports whether the call is an mlockall that would lock the arena, and count it against the limit.
func (c *call) locksAll() bool {
	flags := uint32(c.args[0]) &^ (unix.MCL_FUTURE | unix.MCL_ONFAULT)
	return uint32(c.number) == unix.SYS_MLOCKALL && flags == unix.MCL_CURRENT && !c.sandbox.denied
}

// lockAll does what a stopped task's mlockall would without the arena, and returns its result.
func (k *mappingTracker) lockAll(t *task, flags uint64) (uint64, error) {
	const onFault = 1 // MLOCK_ONFAULT
	maps, err := k.kernelMappings()
	if err != nil {
		return 0, err
	}
	limit := k.history.Clones.Arena.Scratch(16) // we may not be allowed to ask for it
	if _, err := t.Syscall(k.Cache.SyscallAddr(), unix.SYS_GETRLIMIT, unix.RLIMIT_MEMLOCK, uint64(limit.Start)); err != nil {
		return 0, err
	}
	requests, size, how := []codecache.Request{cpu.Request(unix.SYS_MUNLOCKALL)}, uint64(0), uint64(0)
	if flags&unix.MCL_ONFAULT != 0 {
		how = onFault
	}
	for _, m := range maps {
		requests = append(requests, cpu.Request(unix.SYS_MLOCK2, uint64(m.Start), m.Len(), how))
		size += m.Len()
	}
	if flags&unix.MCL_FUTURE != 0 {
		requests = append(requests, cpu.Request(unix.SYS_MLOCKALL, flags&^unix.MCL_CURRENT))
	}
	if size > k.Word(limit.Start) { // it may have the capability
		_, err := t.Syscall(k.Cache.SyscallAddr(), unix.SYS_MLOCKALL, unix.MCL_CURRENT|unix.MCL_ONFAULT)
		if refusal, ok := errors.AsType[ptrace.CallError](err); ok {
			return syscalls.Failure(refusal.Errno), nil
		} else if err != nil {
			return 0, err
		}
	}
	_, err = t.Inject(k.Cache, requests) // like mlockall, it passes over what cannot be filled
	return 0, err
}
