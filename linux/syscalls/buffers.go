package syscalls

import (
	"encoding/binary"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
)

// Fill says how the kernel writes to a buffer.
type Fill uint8

// The fills.
const (
	Whole    Fill = iota // any byte, whatever the result
	ByResult             // from the start, as many units as the result, running on through such buffers
	Input                // not at all: it only points to others
	Shared               // at any time, to a word that must stay where it is
	TimeLeft             // as a signal ends a sleep, whose length the argument before it points to
	OnWaking             // likewise, but to a place that the kernel has noted already
	Unknown              // in ways that only comparing memory can find
	Revents              // to the revents of each pollfd
)

// IsRevents reports whether the byte at an offset in an array of pollfd is one that the kernel writes.
func IsRevents(offset int) bool { return offset%pollfdSize >= 6 }

// Buffer is memory that a call is given.
type Buffer struct {
	arch.Range
	Fill Fill
	Unit uint64
	// The buffer's address is at Offset in the earlier buffer Parent or, if that is InArgs, is argument Offset.
	Parent int
	Offset uint64
}

// InArgs is the Parent of a buffer that an argument points to.
const InArgs = -1

// MaxTransfer is the most that the kernel moves in one call.
const MaxTransfer = 1 << 31

// Reader reads the caller's memory.
type Reader interface {
	Read(arch.Addr, []byte) (int, error)
}

// output describes the buffers at one argument.
type output struct {
	arg      int
	size     uint64
	counted  bool // size is that of one of countArg elements
	countArg int
	fill     Fill
	// expand, unless nil, adds the buffers in place of the one that the other fields describe.
	expand func(*collector, output)
}

type collector struct {
	args    Args
	memory  Reader
	buffers []Buffer
	unknown bool
}

// Buffers returns the memory that a call is about to be given to write. If what that memory holds makes
// the call one that its row does not know, there is one buffer, which is Unknown.
func (c Call) Buffers(args Args, memory Reader) []Buffer {
	return collect(c.outputs, args, memory)
}

// NeedsWritable returns ranges that hold all that a call may write, remap, or refuse if it is read-only.
func (c Call) NeedsWritable(args Args, memory Reader) (ranges []arch.Range) {
	outputs := slices.Concat(c.outputs, c.pinned)
	if c.Kind != Plain && c.Kind != Opens && c.Kind != SetsState {
		outputs = []output{anywhere}
	}
	for _, b := range collect(outputs, args, memory) {
		if b.Fill != Input {
			ranges = append(ranges, b.Range)
		}
	}
	return ranges
}

func collect(outputs []output, args Args, memory Reader) []Buffer {
	found := collector{args: args, memory: memory}
	for _, out := range outputs {
		if out.expand != nil {
			out.expand(&found, out)
		} else {
			found.addArg(out)
		}
	}
	if found.unknown {
		return []Buffer{{Range: everywhere, Fill: Unknown}}
	}
	return found.buffers
}

// LateErrors are those that can come after a call has written to its buffers: for a bad address, a bad
// disk block, a bad authentication tag, or an offset that has become too large.
var LateErrors = []unix.Errno{unix.EFAULT, unix.EIO, unix.EBADMSG, unix.EOVERFLOW}

// Written returns, for each buffer, the part that a call with this result may have changed.
func Written(buffers []Buffer, result uint64) []arch.Range {
	parts, errno := make([]arch.Range, len(buffers)), Errno(result)
	failedEarly := errno != 0 && !slices.Contains(LateErrors, errno)
	for i, b := range buffers {
		size := b.Len()
		switch {
		case b.Fill == Input, b.Fill == ByResult && failedEarly:
			size = 0
		case b.Fill == Revents && failedEarly && errno != unix.EINTR && !Restarts(errno):
			size = 0
		case b.Fill == ByResult && errno == 0:
			size = min(size, min(result, MaxTransfer)*b.Unit)
			result -= size / b.Unit
		}
		parts[i] = arch.Span(b.Start, size)
	}
	return parts
}

// add returns the index of the new buffer, or false for a null or empty one. A null one among
// those that a result runs through is kept, as that is where the call will fault.
func (c *collector) add(b Buffer, addr, size uint64) (int, bool) {
	const userSpaceEnd = 1 << 56
	if addr == 0 && (b.Fill != ByResult || b.Parent == InArgs) || size == 0 || addr >= userSpaceEnd {
		return 0, false
	}
	b.Range = arch.Span(arch.Addr(addr), min(size, MaxTransfer))
	c.buffers = append(c.buffers, b)
	return len(c.buffers) - 1, true
}

func (c *collector) addArg(out output) (int, bool) {
	size := out.size
	if out.counted {
		size *= min(c.args[out.countArg], MaxTransfer)
	}
	return c.add(Buffer{Fill: out.fill, Unit: out.size, Parent: InArgs, Offset: uint64(out.arg)}, c.args[out.arg], size)
}

// word reads size bytes, giving 0 where the kernel will fail the call.
func (c *collector) word(addr arch.Addr, size int) uint64 {
	var bytes [8]byte
	if _, err := c.memory.Read(addr, bytes[:size]); err != nil {
		return 0
	}
	return binary.LittleEndian.Uint64(bytes[:])
}

// addField adds what a pointer in a buffer points to. The count of its units follows the pointer.
func (c *collector) addField(parent int, offset uint64, countSize int, unit uint64, fill Fill) (int, bool) {
	field := c.buffers[parent].Start + arch.Addr(offset)
	count := min(c.word(field+8, countSize), MaxTransfer)
	return c.add(Buffer{Fill: fill, Unit: 1, Parent: parent, Offset: offset}, c.word(field, 8), count*unit)
}

const (
	iovecSize = 16
	maxIovecs = 1024
)

func (c *collector) addIovecs(array int, fill Fill) {
	for offset := uint64(0); offset < min(c.buffers[array].Len(), maxIovecs*iovecSize); offset += iovecSize {
		c.addField(array, offset, 8, 1, fill)
	}
}

// The vocabulary of outputs.

var everywhere = arch.Range{End: ^arch.Addr(0)}

var anywhere = output{expand: func(c *collector, _ output) {
	c.buffers = append(c.buffers, Buffer{Range: everywhere})
}}

func fixed(arg int, size uint64) output { return output{arg: arg, size: size} }

func array(arg, countArg int, size uint64) output {
	return output{arg: arg, size: size, counted: true, countArg: countArg}
}

func resultArray(arg, countArg int, size uint64) output {
	return array(arg, countArg, size).filled(ByResult)
}

// resultBytes is a buffer followed by its size.
func resultBytes(arg int) output { return resultArray(arg, arg+1, 1) }

func (o output) filled(fill Fill) output {
	o.fill = fill
	return o
}

func futexWord(arg int) output { return fixed(arg, 4).filled(Shared) }

// sized is a buffer whose size depends on the arguments or on memory.
func sized(arg int, size func(*collector) uint64) output {
	return output{arg: arg, expand: func(c *collector, out output) { c.addArg(fixed(out.arg, size(c))) }}
}

// withLength is a buffer followed by a pointer to its length, which is updated.
func withLength(arg int) output {
	return output{arg: arg, expand: func(c *collector, out output) {
		if _, ok := c.addArg(fixed(out.arg+1, intSize)); ok {
			length := c.word(arch.Addr(c.args[out.arg+1]), intSize)
			c.addArg(fixed(out.arg, length))
			c.unknown = int32(length) < 0 // some take it as an error, and some as huge
		}
	}}
}

// fdSet is one of select's sets.
func fdSet(arg int) output {
	return sized(arg, func(c *collector) uint64 { return (uint64(uint32(c.args[0])) + 63) / 64 * 8 })
}

// iovecs is an array of iovec followed by its length.
func iovecs(arg int) output {
	return output{arg: arg, expand: func(c *collector, out output) {
		if index, ok := c.addArg(array(out.arg, out.arg+1, iovecSize).filled(Input)); ok {
			c.addIovecs(index, ByResult)
		}
	}}
}
