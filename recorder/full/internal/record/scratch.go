//go:build amd64

package record

import (
	"cmp"
	"encoding/binary"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/arch/amd64"
	"github.com/backstep-dev/backstep/linux/syscalls"
)

// scratch is where a blocking call writes while other tasks run. They must not see its
// output before the position at which the log has it.
type scratch struct {
	area   arch.Range
	places []arch.Range      // by buffer; empty for one that stays
	given  [][]byte          // by buffer, what the kernel was given
	args   map[int]arch.Addr // the arguments that point elsewhere
}

func movable(b syscalls.Buffer) bool { return b.Fill != syscalls.Shared && b.Fill != syscalls.OnWaking }

// extent is a stretch of the program's memory that moves as one, so that buffers which overlap there do so in scratch.
type extent struct {
	arch.Range
	// fenced says that a buffer runs on past it, where the kernel must fault.
	fenced bool
	offset arch.Addr // in the scratch area
}

// userSpaceEnd is where the kernel refuses a buffer outright, however little it has to write.
const userSpaceEnd = 1<<47 - amd64.PageSize

// extentsOf returns the extents of a call's buffers, with any that is fenced last. It reports false
// if only the buffers themselves can give the kernel's result.
func extentsOf(a *addressSpace, t *task, buffers []syscalls.Buffer) ([]extent, bool) {
	var parts, extents []extent
	for _, b := range buffers {
		if !movable(b) {
			continue
		}
		usable := a.accessible(t, b.Range, b.Fill != syscalls.Input)
		fenced := usable != b.Range
		if fenced && (b.Fill != syscalls.ByResult || usable.Len() == 0 || b.End > userSpaceEnd || b.Len() >= syscalls.MaxTransfer) {
			return nil, false
		}
		parts = append(parts, extent{Range: usable, fenced: fenced})
	}
	slices.SortFunc(parts, func(x, y extent) int { return cmp.Compare(x.Start, y.Start) })
	for _, part := range parts {
		if len(extents) == 0 || !extents[len(extents)-1].Overlaps(part.Range) {
			extents = append(extents, part)
			continue
		}
		last := &extents[len(extents)-1]
		if last.fenced && part.End > last.End || part.fenced && last.End > part.End {
			return nil, false
		}
		last.End, last.fenced = max(last.End, part.End), last.fenced || part.fenced
	}
	isFenced := func(e extent) bool { return e.fenced }
	i := slices.IndexFunc(extents, isFenced)
	if i < 0 {
		return extents, true
	}
	last := len(extents) - 1
	extents[i], extents[last] = extents[last], extents[i]
	return extents, !slices.ContainsFunc(extents[:last], isFenced)
}

// layOut gives each extent an offset, and returns their size. It keeps their alignment, which direct I/O and the fence depend on.
func layOut(extents []extent) (size arch.Addr) {
	for i, e := range extents {
		align := arch.Addr(64)
		if e.Len() >= 512 || e.fenced {
			align = amd64.PageSize
		}
		extents[i].offset = size + (e.Start-size)%align
		size = extents[i].offset + arch.Addr(e.Len())
	}
	return size
}

// redirectToScratch lets other tasks run during a stopped task's call if its buffers can be moved, and else makes it exclusive.
func redirectToScratch(a *addressSpace, t *task, c *call) {
	c.redirected = moveBuffers(a, t, c)
	c.exclusive = !c.redirected
	if c.exclusive && a.reads.datagrams {
		c.allowForDroppedPackets()
	}
}

// moveBuffers gives a call the scratch that it needs, if any, and reports whether it could.
func moveBuffers(a *addressSpace, t *task, c *call) bool {
	for i, b := range c.buffers {
		a.checkIfShared(b)
		if b.Fill == syscalls.TimeLeft && a.accessible(t, b.Range, true).Len() == 0 { // the kernel cannot write it either
			c.buffers[i].Fill = syscalls.OnWaking
		}
	}
	extents, ok := extentsOf(a, t, c.buffers)
	if len(extents) == 0 || !ok {
		return ok
	}
	area, ok := allocateScratch(a, t, uint64(layOut(extents)), extents[len(extents)-1].fenced)
	if !ok {
		return false
	}
	s := &scratch{area: area, places: make([]arch.Range, len(c.buffers)), given: make([][]byte, len(c.buffers)), args: map[int]arch.Addr{}}
	if !s.load(a, c.buffers, extents) {
		a.Cache.Scratch.Free(area)
		return false
	}
	c.scratch = s
	a.noteWritable(c.buffers[0].Range)
	return true
}

func allocateScratch(a *addressSpace, t *task, size uint64, fenced bool) (arch.Range, bool) {
	if !fenced {
		return a.Cache.Scratch.Alloc(size)
	}
	return a.Cache.Scratch.AllocFenced(size, func(page arch.Range) bool {
		_, err := t.Syscall(a.Cache.SyscallAddr(), unix.SYS_MPROTECT, uint64(page.Start), page.Len(), unix.PROT_NONE)
		return err == nil
	})
}

// load copies in what the kernel may read, and points the arguments and the buffers at each other's places.
func (s *scratch) load(a *addressSpace, buffers []syscalls.Buffer, extents []extent) bool {
	// At a fence the kernel writes more than it owns to, which only the bytes from before can show.
	byResultAlone := !extents[len(extents)-1].fenced
	for i, b := range buffers {
		if !movable(b) {
			continue
		}
		e := extents[slices.IndexFunc(extents, func(e extent) bool { return e.Contains(b.Start) })]
		s.places[i] = arch.Span(s.area.Start+e.offset+b.Start-e.Start, b.Intersect(e.Range).Len())
		if s.places[i].Start+arch.Addr(b.Len()) > userSpaceEnd {
			return false
		}
		if b.Fill == syscalls.ByResult && byResultAlone {
			continue
		}
		if _, err := a.Memory.Read(b.Start, a.Cache.Bytes(s.places[i])); err != nil {
			return false
		}
	}
	for i, b := range buffers {
		switch {
		case !movable(b):
		case b.Parent == syscalls.InArgs:
			s.args[int(b.Offset)] = s.places[i].Start
		default:
			binary.LittleEndian.PutUint64(a.Cache.Bytes(s.places[b.Parent])[b.Offset:], uint64(s.places[i].Start))
		}
	}
	for i, b := range buffers {
		if b.Fill == syscalls.Whole || b.Fill == syscalls.TimeLeft || b.Fill == syscalls.ByResult && !byResultAlone {
			s.given[i] = slices.Clone(a.Cache.Bytes(s.places[i]))
		}
	}
	return true
}

// takeOutput puts in the first buffer's place what the kernel has written to a syscall slot.
func (s *scratch) takeOutput(a *addressSpace, b syscalls.Buffer, output []byte) {
	place := a.Cache.Bytes(s.places[0])
	for i := range min(len(place), len(output)) {
		if b.Fill != syscalls.Revents || syscalls.IsRevents(i) {
			place[i] = output[i]
		}
	}
}

// copyOutputs copies what the kernel wrote elsewhere to the program's buffers, and reports whether they could take it.
func copyOutputs(a *addressSpace, c *call, result uint64) bool {
	if c.scratch == nil {
		output := c.slotOutput
		c.slotOutput = nil
		return len(output) == 0 || storeOutput(a, c.buffers[0], c.buffers[0].Start, output, nil)
	}
	ok := true
	for i, part := range c.written(result) {
		b, place, given := c.buffers[i], c.scratch.places[i], c.scratch.given[i]
		if b.Fill == syscalls.ByResult && syscalls.Errno(result) != 0 && given == nil { // nothing says how far it came
			continue
		}
		part = part.Intersect(arch.Span(b.Start, place.Len()))
		if part.Len() == 0 {
			continue
		}
		if given != nil {
			given = given[part.Start-b.Start:]
		}
		output := a.Cache.Bytes(place)[part.Start-b.Start:][:part.Len()]
		ok = storeOutput(a, b, part.Start, output, given) && ok
	}
	return ok
}

// storeOutput writes those bytes of output that are the kernel's. The rest has our pointers, or
// is older than what other tasks have written. given, unless nil, is what the kernel began with.
func storeOutput(a *addressSpace, b syscalls.Buffer, addr arch.Addr, output, given []byte) bool {
	whole := arch.Span(addr, uint64(len(output)))
	if !a.writable(whole) {
		return false
	}
	if given == nil && b.Fill != syscalls.Revents {
		return a.Memory.Write(addr, output) == nil
	}
	merged := a.ReadSome(whole)
	first, end := len(merged), 0
	for i := range merged {
		kernels := given == nil && syscalls.IsRevents(i) || given != nil && output[i] != given[i]
		if kernels && merged[i] != output[i] {
			merged[i], first, end = output[i], min(first, i), i+1
		}
	}
	copy(given, output)
	return len(merged) == len(output) && (end == 0 || a.Memory.Write(addr+arch.Addr(first), merged[first:end]) == nil)
}
