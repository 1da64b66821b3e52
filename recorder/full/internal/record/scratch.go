//go:build amd64

package record

import (
	"encoding/binary"
	"slices"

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

// placeBuffer returns the first place for b at or after from. It keeps its alignment, which direct I/O depends on.
func placeBuffer(from arch.Addr, b syscalls.Buffer) arch.Range {
	align := arch.Addr(64)
	if b.Len() >= 512 {
		align = amd64.PageSize
	}
	return arch.Span(from+(b.Start-from)%align, b.Len())
}

// redirectToScratch lets other tasks run during a call if its buffers can be moved, and else makes it exclusive.
func redirectToScratch(a *addressSpace, c *call) {
	c.redirected = moveBuffers(a, c)
	c.exclusive = !c.redirected
}

// moveBuffers gives a call the scratch that it needs, if any, and reports whether it could.
func moveBuffers(a *addressSpace, c *call) bool {
	size := arch.Addr(0)
	for _, b := range c.buffers {
		a.checkIfShared(b)
		if !movable(b) {
			continue
		}
		if b.Fill != syscalls.Input && !a.writable(b.Range) {
			return false
		}
		size = placeBuffer(size, b).End
	}
	if size == 0 {
		return true
	}
	area, ok := a.Cache.Scratch.Alloc(uint64(size))
	if !ok {
		return false
	}
	s := &scratch{area: area, places: make([]arch.Range, len(c.buffers)), given: make([][]byte, len(c.buffers)), args: map[int]arch.Addr{}}
	next := area.Start
	for i, b := range c.buffers {
		if !movable(b) {
			continue
		}
		place := placeBuffer(next, b)
		s.places[i], next = place, place.End
		if b.Fill != syscalls.ByResult {
			if _, err := a.Memory.Read(b.Start, a.Cache.Bytes(place)); err != nil {
				a.Cache.Scratch.Free(area)
				return false
			}
		}
		if b.Parent == syscalls.InArgs {
			s.args[int(b.Offset)] = place.Start
		} else {
			binary.LittleEndian.PutUint64(a.Cache.Bytes(s.places[b.Parent])[b.Offset:], uint64(place.Start))
		}
	}
	for i, b := range c.buffers {
		if b.Fill == syscalls.Whole {
			s.given[i] = slices.Clone(a.Cache.Bytes(s.places[i]))
		}
	}
	c.scratch = s
	return true
}

// copyOutputs copies what the kernel wrote elsewhere to the program's buffers, and
// reports whether they could take it. written has a range for each buffer.
func copyOutputs(a *addressSpace, c *call, written []arch.Range) bool {
	store := func(addr arch.Addr, data []byte) bool {
		return len(data) == 0 || a.writable(arch.Span(addr, uint64(len(data)))) && a.Memory.Write(addr, data) == nil
	}
	if c.scratch == nil {
		return len(c.slotOutput) == 0 || store(written[0].Start, c.slotOutput)
	}
	ok := true
	for i, part := range written {
		place, given := c.scratch.places[i], c.scratch.given[i]
		if place.Len() == 0 {
			continue
		}
		output := a.Cache.Bytes(place)[:part.Len()]
		if given != nil {
			// Only what changed goes back: the rest has our pointers, or other tasks' newer writes.
			merged := a.ReadSome(part)
			for j := range merged {
				if output[j] != given[j] {
					merged[j] = output[j]
				}
			}
			copy(given, output)
			output = merged
		}
		if uint64(len(output)) != part.Len() || !store(part.Start, output) {
			ok = false
		}
	}
	return ok
}
