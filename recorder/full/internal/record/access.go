//go:build amd64

package record

import (
	"slices"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/arch/amd64"
	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/linux/syscalls"
	"github.com/backstep-dev/backstep/recorder/full/internal/codecache"
)

// keyedMemory knows which memory may have a protection key. Only /proc says which does, and that is slow.
type keyedMemory struct {
	known  bool
	ranges []arch.Range
}

func (k *keyedMemory) overlaps(r arch.Range) bool { return slices.ContainsFunc(k.ranges, r.Overlaps) }

// follow takes note of a call that has changed the mappings.
func (k *keyedMemory) follow(c *call) {
	const maxRanges = 256
	r := arch.Span(arch.Addr(c.args[0]), uint64(arch.Addr(c.args[1]).PageUp()))
	switch {
	case c.number == unix.SYS_PKEY_MPROTECT && int32(c.args[3]) > 0 && !slices.Contains(k.ranges, r):
		k.ranges = append(k.ranges, r)
	case c.number == unix.SYS_MREMAP && k.overlaps(r) && syscalls.Errno(c.result) == 0:
		k.ranges = append(k.ranges, arch.Span(arch.Addr(c.result), uint64(arch.Addr(c.args[2]).PageUp())))
	}
	if len(k.ranges) > maxRanges {
		*k = keyedMemory{}
	}
}

// permitted returns as much from the start of r as the keys let a stopped task use.
func (k *keyedMemory) permitted(t *task, r arch.Range, writes bool) arch.Range {
	if k.known && !k.overlaps(r) || !amd64.HasProtectionKeys() {
		return r
	}
	keyed, _ := procfs.KeyedMappings(t.TID) // these fail only if it has been killed
	state, _ := t.TID.ExtraRegisters()
	*k = keyedMemory{known: true}
	for _, m := range keyed {
		k.ranges = append(k.ranges, m.Range)
		if m.Overlaps(r) && !amd64.KeyPermits(state, m.Key, writes) {
			r.End = max(r.Start, m.Start)
		}
	}
	return r
}

// accessible returns as much from the start of r as the kernel can read, or write, in a stopped task's call.
func (a *addressSpace) accessible(t *task, r arch.Range, writes bool) arch.Range {
	r = a.Space.MappedPrefix(r)
	for m := range a.Space.Within(r) {
		if !m.Writable() && (writes || m.Prot&unix.PROT_READ == 0) {
			r.End = m.Start
			break
		}
	}
	return a.keyed.permitted(t, a.backedPrefix(r), writes)
}

// noteWritable tells the call routine that buffers in the same mappings as r do not fault.
func (a *addressSpace) noteWritable(r arch.Range) {
	first, _ := a.Space.At(r.Start)
	last, _ := a.Space.At(r.End - 1)
	r = a.guards.exclude(arch.Range{Start: first.Start, End: last.End}, r.Start)
	if r.Start >= r.End || slices.Contains(a.slotTargets, r) {
		return
	}
	r = a.backedPrefix(r)
	if r.Len() > 0 && !slices.Contains(a.slotTargets, r) {
		a.slotTargets = slices.Insert(a.slotTargets, 0, r)
		a.slotTargets = a.slotTargets[:min(len(a.slotTargets), codecache.MaxTargets)]
	}
}

// checkedSlotTargets returns those of the noted ranges that any task can still write.
func (a *addressSpace) checkedSlotTargets() []arch.Range {
	a.slotTargets = slices.DeleteFunc(a.slotTargets, func(r arch.Range) bool {
		return !a.writable(r) || a.keyed.overlaps(r) || !a.keyed.known && amd64.HasProtectionKeys()
	})
	return a.slotTargets
}
