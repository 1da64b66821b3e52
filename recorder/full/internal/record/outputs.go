//go:build amd64

package record

import (
	"slices"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/linux/syscalls"
)

// findBuffers completes what the call's row says of its outputs with what only this process can tell.
func (c *call) findBuffers(a *addressSpace, t *task) {
	c.buffers = c.Buffers(c.args, a.Memory)
	if len(c.buffers) > 0 && c.buffers[0].Fill == syscalls.Unknown {
		c.Call, c.buffers = syscalls.Call{Name: c.Name, Yields: c.Yields}, nil
	}
	// A direct read fills blocks, and holes, beyond the end of its file.
	direct := c.Restart(c.args).Waits == syscalls.ToReceive && a.reads.isDirect(a, int32(c.args[0]))
	for i, b := range c.buffers {
		switch {
		case b.Fill != syscalls.ByResult:
		case direct:
			c.buffers[i].Fill = syscalls.Whole
		case !c.fault.exists:
			usable := a.accessible(t, b.Range, true)
			c.fault = faultPoint{exists: usable != b.Range, buffer: i, addr: usable.End}
			if b.Parent == syscalls.InArgs && !c.fault.exists {
				a.noteWritable(b.Range)
			}
		}
	}
}

// allowForDroppedPackets is for a call whose output cannot be held back. It adds the room that a datagram
// can have taken before the kernel found its sum to be wrong.
func (c *call) allowForDroppedPackets() {
	left := uint64(64 << 10)
	for _, b := range c.buffers {
		if b.Fill == syscalls.ByResult && left > 0 {
			room := arch.Span(b.Start, min(b.Len(), left))
			c.buffers = append(c.buffers, syscalls.Buffer{Range: room})
			left -= room.Len()
		}
	}
}

// faultPoint is where a call whose result counts its output would fault, if it came so far.
type faultPoint struct {
	exists bool
	buffer int
	addr   arch.Addr
}

// addSpill extends the parts that a result accounts for to the fault. The kernel copies a piece at a time, such as
// a packet or a directory entry, and does not count the one that faults, though it has written its start.
func (f faultPoint) addSpill(parts []arch.Range, buffers []syscalls.Buffer, result uint64) {
	const largestPiece = 2 << 20
	if !f.exists || int64(result) <= 0 {
		return
	}
	extended, spill := slices.Clone(parts), uint64(0)
	for i, b := range buffers[:f.buffer+1] {
		if b.Fill != syscalls.ByResult {
			continue
		}
		if i == f.buffer {
			b.End = max(f.addr, parts[i].End)
		}
		extended[i] = b.Range
		spill += b.Len() - parts[i].Len()
	}
	if spill <= largestPiece {
		copy(parts, extended)
	}
}

// pastReadOnlyEdges starts each range after any few bytes that cannot be written. The kernel writes
// some structures by fields, so it need not fault there.
func (a *addressSpace) pastReadOnlyEdges(ranges []arch.Range) []arch.Range {
	const largestStructure = 256
	for i, r := range ranges {
		edge := arch.Range{Start: r.Start, End: r.Start.PageUp()}
		if edge.End < r.End && edge.Len() <= largestStructure && !a.writable(edge) {
			ranges[i].Start = edge.End
		}
	}
	return ranges
}
