package full

import (
	"encoding/binary"
	"slices"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/linux/syscalls"
	"github.com/backstep-dev/backstep/recorder/full/internal/space"
)

// redirect is where a blocking call writes while other threads run. They must not see its
// output before the position at which the log has it.
type redirect struct {
	area   arch.Range
	places []arch.Range      // by buffer; empty for one that stays
	args   map[int]arch.Addr // the arguments that point elsewhere
	given  [][]byte          // by buffer, what the kernel was given
}

func movable(b syscalls.Buffer) bool { return b.Fill != syscalls.Shared && b.Fill != syscalls.OnWaking }

// accompany lets other threads run during a call, if its buffers can be moved.
func (l *live) accompany(c *call) {
	c.accompanied = l.redirect(c)
	c.exclusive = !c.accompanied
}

// redirect moves a call's buffers, and reports whether it could.
func (l *live) redirect(c *call) bool {
	// A buffer keeps its alignment, which direct I/O depends on.
	place := func(from arch.Addr, b syscalls.Buffer) arch.Range {
		align := arch.Addr(64)
		if b.Len() >= 512 {
			align = arch.PageSize
		}
		return arch.Span(from+(b.Start-from)%align, b.Len())
	}
	size := arch.Addr(0)
	for _, b := range c.buffers {
		if b.Fill == syscalls.Shared {
			defer l.guardWord(b.Range)
		}
		if movable(b) {
			if size = place(size, b).End; b.Fill != syscalls.Input && !l.writable(b.Range) {
				return false
			}
		}
	}
	if size == 0 {
		return true
	}
	area, ok := l.Cache.Scratch.Alloc(uint64(size))
	if !ok {
		return false
	}
	r := &redirect{area, make([]arch.Range, len(c.buffers)), map[int]arch.Addr{}, make([][]byte, len(c.buffers))}
	next := area.Start
	for i, b := range c.buffers {
		if !movable(b) {
			continue
		}
		r.places[i] = place(next, b)
		if next = r.places[i].End; b.Fill != syscalls.ByResult {
			if _, err := l.Memory.Read(b.Start, l.Cache.Bytes(r.places[i])); err != nil {
				l.Cache.Scratch.Free(area)
				return false
			}
		}
		if b.Parent == syscalls.InArgs {
			r.args[int(b.Offset)] = r.places[i].Start
		} else {
			binary.LittleEndian.PutUint64(l.Cache.Bytes(r.places[b.Parent])[b.Offset:], uint64(r.places[i].Start))
		}
	}
	for i, b := range c.buffers {
		if b.Fill == syscalls.Whole {
			r.given[i] = slices.Clone(l.Cache.Bytes(r.places[i]))
		}
	}
	c.moved = r
	return true
}

func (l *live) writable(r arch.Range) bool {
	return l.Space.MappedPrefix(r) == r && !l.Space.Any(r, func(m space.Mapping) bool { return !m.Writable() })
}

// point makes a call's arguments point to the moved buffers.
func (r *redirect) point(regs *arch.Registers) {
	if r != nil {
		for n, addr := range r.args {
			*regs.SyscallArg(n) = uint64(addr)
		}
	}
}

// deliverOutputs copies what the kernel wrote elsewhere to the program's buffers, and
// reports whether they could take it.
func (l *live) deliverOutputs(c *call, written []arch.Range) bool {
	store := func(addr arch.Addr, data []byte) bool {
		return len(data) == 0 || l.writable(arch.Span(addr, uint64(len(data)))) && l.Memory.Write(addr, data) == nil
	}
	if c.moved == nil {
		return len(c.laneOutput) == 0 || store(written[0].Start, c.laneOutput)
	}
	ok := true
	for i, part := range written {
		place, given := c.moved.places[i], c.moved.given[i]
		if place.Len() == 0 {
			continue
		}
		now := l.Cache.Bytes(place)[:part.Len()]
		if given == nil {
			ok = store(part.Start, now) && ok
			continue
		}
		// Only what changed goes back: the rest has our pointers, or other threads' newer writes.
		merged := l.ReadSome(part)
		for j := range merged {
			if now[j] != given[j] {
				merged[j] = now[j]
			}
		}
		ok = len(merged) == len(now) && store(part.Start, merged) && ok
		copy(given, now)
	}
	return ok
}
