//go:build amd64

package record

import (
	"slices"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/arch/amd64"
	"github.com/backstep-dev/backstep/linux/syscalls"
	"github.com/backstep-dev/backstep/recorder/full/internal/space"
)

// guardPages has the ranges in which the program has put guard pages. They may have gone since.
type guardPages struct{ ranges space.Space }

// noteGuardPages follows a call that has changed the mappings.
func (a *addressSpace) noteGuardPages(c *call) {
	r := space.PageSpan(c.args[0], c.args[1])
	switch {
	case r.Start != r.Start.PageDown() || r.End <= r.Start:
	case c.number == unix.SYS_MADVISE && uint32(c.args[2]) == syscalls.GuardInstall:
		a.guards.ranges.Apply(space.NewChange(space.Map, r), 0)
		a.slotTargets = slices.DeleteFunc(a.slotTargets, r.Overlaps)
	case c.result == 0 && (c.number == unix.SYS_MUNMAP || c.number == unix.SYS_MADVISE && uint32(c.args[2]) == syscalls.GuardRemove):
		a.guards.ranges.Apply(space.NewChange(space.Unmap, r), 0)
	case c.number == unix.SYS_MREMAP && syscalls.Errno(c.result) == 0 && a.guards.ranges.Any(r, func(space.Mapping) bool { return true }):
		to := space.PageSpan(c.result, c.args[2])
		a.guards.ranges.Apply(space.NewChange(space.Map, to), 0)
		a.slotTargets = slices.DeleteFunc(a.slotTargets, to.Overlaps)
	}
}

// exclude returns the part of r around addr that has no guard pages.
func (g *guardPages) exclude(r arch.Range, addr arch.Addr) arch.Range {
	for guard := range g.ranges.Within(r) {
		if guard.End > addr {
			r.End = guard.Start
			break
		}
		r.Start = guard.End
	}
	return r
}

// backedPrefix returns r up to the first page that faults though it is mapped: a guard page, or one beyond the end of its file.
func (a *addressSpace) backedPrefix(r arch.Range) arch.Range {
	for guard := range a.guards.ranges.Within(r) {
		if end := a.firstUnreadable(guard.Range); end < guard.End {
			r.End = end
			break
		}
	}
	for m := range a.Space.Within(r) {
		if m.File != space.NoFile && !a.canRead(m.End-1) {
			r.End = a.firstUnreadable(m.Range)
			break
		}
	}
	return r
}

func (a *addressSpace) firstUnreadable(r arch.Range) arch.Addr {
	addr := r.Start
	for addr < r.End && a.canRead(addr) {
		addr = addr.PageDown() + amd64.PageSize
	}
	return min(addr, r.End)
}

func (a *addressSpace) canRead(addr arch.Addr) bool { return len(a.ReadSome(arch.Span(addr, 1))) > 0 }
