package calls

import (
	"encoding/binary"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/linux/syscalls"
	"github.com/backstep-dev/backstep/recorder"
)

// shape is how a call's second argument leads to its data.
type shape uint8

const (
	inKernel shape = iota // it does not: the data goes from one descriptor to another
	flat
	vector
	message
	messages
)

// mover is a call that moves data. Its fields are the numbers of arguments, or absent.
type mover struct {
	from, to, flags int
	shape           shape
}

const absent = -1

var movers = map[string]mover{
	"read": {0, absent, absent, flat}, "pread64": {0, absent, absent, flat}, "recvfrom": {0, absent, 3, flat},
	"readv": {0, absent, absent, vector}, "preadv": {0, absent, absent, vector}, "preadv2": {0, absent, absent, vector},
	"recvmsg": {0, absent, 2, message}, "recvmmsg": {0, absent, 3, messages},

	"write": {absent, 0, absent, flat}, "pwrite64": {absent, 0, absent, flat}, "sendto": {absent, 0, 3, flat},
	"writev": {absent, 0, absent, vector}, "pwritev": {absent, 0, absent, vector}, "pwritev2": {absent, 0, absent, vector},
	"sendmsg": {absent, 0, 2, message}, "sendmmsg": {absent, 0, 3, messages}, "vmsplice": {absent, 0, absent, vector},

	"sendfile": {1, 0, absent, inKernel}, "splice": {0, 2, absent, inKernel}, "copy_file_range": {0, 2, absent, inKernel},
	"tee": {absent, 1, absent, inKernel},
}

// payload is the data of a call that has succeeded.
type payload struct {
	*recorder.Event
	mover
}

func payloadOf(e *recorder.Event) (payload, bool) {
	name := nameOf(e)
	m, moves := movers[name]
	if name == "vmsplice" && len(e.Outputs) > 0 { // of a pipe's other end
		m.from, m.to = m.to, m.from
	}
	return payload{e, m}, moves && e.ABI == syscalls.AMD64 && syscalls.Errno(e.Result) == 0
}

// source and destination return a descriptor, or absent.
func (p payload) source() int { return p.descriptor(p.from) }

func (p payload) destination() int { return p.descriptor(p.to) }

func (p payload) descriptor(arg int) int {
	if arg == absent {
		return absent
	}
	return int(int32(p.Args[arg]))
}

func (p payload) hasFlag(flag uint64) bool { return p.flags != absent && p.Args[p.flags]&flag != 0 }

// empties reports whether a read, which may have failed, has found no more to take.
func (p payload) empties() bool {
	short := p.shape == flat && p.Result < p.Args[2] && !p.hasFlag(unix.MSG_PEEK)
	return short || p.shape != flat && p.Result == 0 || syscalls.Errno(p.Result) == unix.EAGAIN
}

// logged returns what the log has of the data: all, a first part, or nothing.
func (p payload) logged() []byte {
	if p.to != absent {
		return p.Inputs[1]
	}
	outputs := p.received()
	if len(outputs) == 1 {
		return outputs[0].Data
	}
	var data []byte
	for _, output := range outputs {
		data = append(data, output.Data...)
	}
	return data
}

// received returns the outputs that are the data, or nil if the log does not tell which those are.
func (p payload) received() []recorder.Output {
	outputs := p.Outputs
	switch p.shape {
	case flat:
		outputs = outputs[:min(1, len(outputs))]
	case message:
		header := readAll(after{&recorder.Event{Outputs: outputs}}, arch.Span(arch.Addr(p.Args[1]), msghdrSize))
		if header == nil {
			return nil
		}
		others := []uint64{p.Args[1], word(header, nameAt), word(header, controlAt)}
		outputs = slices.DeleteFunc(slices.Clone(outputs), func(o recorder.Output) bool { return slices.Contains(others, uint64(o.Addr)) })
	case inKernel, messages:
		return nil
	}
	size := 0
	for _, output := range outputs {
		size += len(output.Data)
	}
	if uint64(size) != p.Result || p.shape == flat && size > 0 && uint64(outputs[0].Addr) != p.Args[1] {
		return nil
	}
	return outputs
}

// The layout of a struct mmsghdr, which starts with a struct msghdr.
const (
	nameAt, iovecsAt, controlAt = 0, 16, 32
	msghdrSize, mmsghdrSize     = 56, 64
	iovecSize, maxIovecs        = 16, 1024
)

func word(data []byte, at int) uint64 { return binary.LittleEndian.Uint64(data[at:]) }

// buffers returns where the data is in memory, in order. It reports false if it is not there, or that cannot be told.
func (p payload) buffers() (all []arch.Range, known bool) {
	if outputs := p.received(); p.from != absent && outputs != nil {
		for _, output := range outputs {
			all = append(all, rangeOf(output))
		}
		return all, true
	}
	if p.hasFlag(unix.MSG_TRUNC) && p.from != absent && len(p.Outputs) == 0 { // it has dropped the data
		return nil, false
	}
	switch p.shape {
	case flat:
		return []arch.Range{arch.Span(arch.Addr(p.Args[1]), min(p.Result, p.Args[2], syscalls.MaxTransfer))}, true
	case vector:
		return p.iovecs(p.Args[1], p.Args[2], p.Result)
	case message:
		return p.message(p.Args[1], p.Result)
	case messages:
		for i, size := range p.sizes() {
			buffers, known := p.message(p.Args[1]+uint64(i)*mmsghdrSize, size)
			if !known {
				return nil, false
			}
			all = append(all, buffers...)
		}
		return all, all != nil
	}
	return nil, false
}

// sizes returns that of each message, or nil if they cannot be told.
func (p payload) sizes() (sizes []uint64) {
	if p.shape != messages {
		return []uint64{p.Result}
	}
	for i := range min(p.Result, maxIovecs) {
		length := readAll(after{p.Event}, arch.Span(arch.Addr(p.Args[1]+i*mmsghdrSize+msghdrSize), 4))
		if length == nil {
			return nil
		}
		sizes = append(sizes, uint64(binary.LittleEndian.Uint32(length)))
	}
	return sizes
}

func (p payload) message(addr, size uint64) ([]arch.Range, bool) {
	array := readAll(after{p.Event}, arch.Span(arch.Addr(addr+iovecsAt), 16))
	if array == nil {
		return nil, false
	}
	return p.iovecs(word(array, 0), word(array, 8), size)
}

func (p payload) iovecs(addr, count, size uint64) (all []arch.Range, known bool) {
	size = min(size, syscalls.MaxTransfer)
	array := readAll(before{p.Event}, arch.Span(arch.Addr(addr), min(count, maxIovecs)*iovecSize))
	for rest := array; len(rest) > 0 && size > 0; rest = rest[iovecSize:] {
		if used := min(word(rest, 8), size); used > 0 {
			all = append(all, arch.Span(arch.Addr(word(rest, 0)), used))
			size -= used
		}
	}
	return all, array != nil
}

// needsState reports whether the data is in memory, and the log lacks some of it.
func (p payload) needsState() bool {
	return p.shape == messages || p.shape != inKernel && uint64(len(p.logged())) != p.Result
}

// pieces passes on the data, in pieces that are valid during the call of use. It returns how many bytes at the end are not known.
func (p payload) pieces(use func([]byte)) (missing uint64) {
	const most = 1 << 20
	if p.shape != inKernel && !p.needsState() {
		use(p.logged())
		return 0
	}
	for _, size := range p.sizes() {
		missing += size
	}
	buffers, known := p.buffers()
	for _, rest := range buffers {
		for rest.Len() > 0 {
			piece := readAll(after{p.Event}, arch.Span(rest.Start, min(rest.Len(), most)))
			if piece == nil {
				return missing
			}
			use(piece)
			rest.Start += arch.Addr(len(piece))
			missing -= uint64(len(piece))
		}
	}
	if known { // a datagram may be longer than its buffers
		return 0
	}
	return missing
}
