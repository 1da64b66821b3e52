package syscalls

import (
	"cmp"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
)

// The layout of a msghdr. A pointer is followed by its length.
const (
	nameAt, iovecsAt, controlAt = 0, 16, 32
	msghdrSize, mmsghdrSize     = 56, 64
)

// sockaddrSize is the most that the kernel writes of an address.
const sockaddrSize = 128

// socketAddress is an address followed by a pointer to its length, which is updated.
func socketAddress(arg int) output {
	return output{arg: arg, expand: func(c *collector, out output) {
		if _, ok := c.addArg(fixed(out.arg+1, intSize)); ok {
			c.addArg(fixed(out.arg, min(c.word(arch.Addr(c.args[out.arg+1]), intSize), sockaddrSize)))
		}
	}}
}

// withSender is data, and the socketAddress that it came from. The kernel looks at that only once it has written the data.
func withSender(data output, arg int) output {
	return output{expand: func(c *collector, _ output) {
		if c.args[arg] == 0 {
			c.addArg(data)
			return
		}
		length := arch.Span(arch.Addr(c.args[arg+1]), intSize)
		if int32(c.word(length.Start, intSize)) <= 0 { // the call may then fail, with the data written
			data.fill = Whole
		}
		if index, ok := c.addArg(data); ok && c.buffers[index].Overlaps(length) {
			c.unknown = true
		}
		address := socketAddress(arg)
		address.expand(c, address)
	}}
}

// messages is the array of msghdr or mmsghdr that headers describes, with all that they point to.
func messages(headers output, data Fill) output {
	const maxMessages = 8 << 10
	return output{expand: func(c *collector, _ output) {
		index, ok := c.addArg(headers)
		if !ok {
			return
		}
		if c.buffers[index].Len() > maxMessages*headers.size {
			c.unknown = true
			return
		}
		for at := uint64(0); at < c.buffers[index].Len(); at += headers.size {
			if name, ok := c.addField(index, at+nameAt, intSize, 1, Whole); ok {
				c.buffers[name].End = min(c.buffers[name].End, c.buffers[name].Start+sockaddrSize)
			}
			c.addField(index, at+controlAt, longSize, 1, Whole)
			if vector, ok := c.addField(index, at+iovecsAt, longSize, iovecSize, Input); ok {
				c.addIovecs(vector, data)
			}
		}
		c.unknown = c.unknown || overwritesHeaders(c.buffers[index:])
	}}
}

// overwritesHeaders reports whether an output overlaps the headers or their iovecs, which the kernel reads as it goes.
func overwritesHeaders(buffers []Buffer) bool {
	var headersEnd, outputsEnd arch.Addr
	for _, b := range slices.SortedFunc(slices.Values(buffers), func(x, y Buffer) int { return cmp.Compare(x.Start, y.Start) }) {
		own, other := &outputsEnd, headersEnd
		if b.Parent == InArgs || b.Fill == Input {
			own, other = &headersEnd, outputsEnd
		}
		if b.Start < other {
			return true
		}
		*own = max(*own, b.End)
	}
	return false
}

// Passed returns the descriptors that a call which yields PassedFiles has received, with this result.
func (c Call) Passed(args Args, result uint64, memory Reader) (fds []int) {
	const maxControl = 64 << 10
	if c.Name != "recvmmsg" {
		result = 1
	}
	reader := collector{memory: memory}
	for i := range result {
		field := arch.Addr(args[1] + i*mmsghdrSize + controlAt)
		control := make([]byte, min(reader.word(field+longSize, longSize), maxControl))
		if len(control) == 0 {
			continue
		}
		n, _ := memory.Read(arch.Addr(reader.word(field, longSize)), control) // the kernel wrote no further
		parsed, _ := unix.ParseSocketControlMessage(control[:n])
		for _, message := range parsed {
			rights, _ := unix.ParseUnixRights(&message) // fails for the other kinds
			fds = append(fds, rights...)
		}
	}
	return fds
}
