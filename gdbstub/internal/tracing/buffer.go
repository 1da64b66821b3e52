package tracing

import (
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/decode/agent"
)

// Sizes of the buffer.
const (
	DefaultBufferSize = 5 << 20
	maxBufferSize     = 1 << 30
)

var errFull = errors.New("the trace buffer is full")

// Buffer holds frames in the format of gdb's trace files, in the target's byte order:
//
//	frame:  tracepoint (2)  size (4)  block...
//	block:  'R' registers  |  'M' address (8) size (2) bytes  |  'V' number (4) value (8)
type Buffer struct {
	// Circular lets new frames push out the oldest.
	Circular bool

	size    int
	data    []byte
	dropped int // bytes that were once before data
	frames  []frameEntry
	created int

	description *arch.Description
	registers   []int
}

type frameEntry struct {
	start      int // counting the dropped bytes
	tracepoint *Tracepoint
}

const frameHeaderSize = 2 + 4

func (b *Buffer) clear() { b.data, b.dropped, b.frames, b.created = nil, 0, nil, 0 }

// Resize changes the size, and empties the buffer if its frames no longer fit.
func (b *Buffer) Resize(size uint64) error {
	if size > maxBufferSize {
		return fmt.Errorf("the trace buffer can have at most %d bytes", maxBufferSize)
	}
	b.size = int(size)
	if len(b.data) > b.size {
		b.clear()
	}
	return nil
}

// Bytes returns every frame, oldest first.
func (b *Buffer) Bytes() []byte { return b.data }

func (b *Buffer) add(t *Tracepoint, blocks []byte) error {
	needed := frameHeaderSize + len(blocks)
	for len(b.data)+needed > b.size {
		if !b.Circular || needed > b.size {
			return errFull
		}
		oldest := frameHeaderSize + len(b.Frame(0).blocks)
		b.data, b.dropped, b.frames = b.data[oldest:], b.dropped+oldest, b.frames[1:]
	}
	b.frames = append(b.frames, frameEntry{b.dropped + len(b.data), t})
	b.data = binary.LittleEndian.AppendUint16(b.data, uint16(t.number))
	b.data = binary.LittleEndian.AppendUint32(b.data, uint32(len(blocks)))
	b.data = append(b.data, blocks...)
	b.created++
	return nil
}

// Frame returns the frame with that number, or nil. It stays valid whatever happens to the buffer.
func (b *Buffer) Frame(number int) *Frame {
	if number < 0 || number >= len(b.frames) {
		return nil
	}
	entry := b.frames[number]
	data := b.data[entry.start-b.dropped:]
	return &Frame{
		Number: number, Tracepoint: entry.tracepoint.number, addr: entry.tracepoint.addr,
		blocks:      data[frameHeaderSize:][:binary.LittleEndian.Uint32(data[2:])],
		description: b.description, registers: b.registers,
	}
}

// collector builds the blocks of one frame.
type collector struct {
	experiment *Experiment
	thread     Thread
	blocks     []byte
}

func (c *collector) perform(actions []action) (err error) {
	machine := agent.Machine{Target: c.thread, Variables: c.experiment, Collector: c}
	for _, a := range actions {
		if a.code == nil {
			err = c.collectRegisters()
		} else {
			err = machine.Run(a.code)
		}
		// What lies behind a bad pointer is merely unavailable.
		if err != nil && !errors.Is(err, agent.ErrUnreadable) {
			return err
		}
	}
	return nil
}

func (c *collector) collectRegisters() error {
	values, err := c.thread.Registers(c.experiment.Buffer.registers)
	c.blocks = append(append(c.blocks, 'R'), values...)
	return err
}

// CollectMemory records as much as can be read.
func (c *collector) CollectMemory(addr arch.Addr, size uint64, toZero bool) error {
	const maxBlock = 0xffff
	// gdb adds negative offsets to a 32-bit register in 64 bits, or in 32.
	addr &= 1<<(8*c.experiment.Buffer.description.PointerSize) - 1
	if toZero {
		text, _ := arch.ReadString(c.thread.ReadMemory, addr, int(min(size, uint64(c.experiment.Buffer.size))))
		size = min(size, uint64(len(text)+1))
	}
	for size > 0 {
		piece := make([]byte, min(size, maxBlock))
		n, err := c.thread.ReadMemory(addr, piece)
		if n > 0 {
			c.blocks = binary.LittleEndian.AppendUint64(append(c.blocks, 'M'), uint64(addr))
			c.blocks = append(binary.LittleEndian.AppendUint16(c.blocks, uint16(n)), piece[:n]...)
		}
		if len(c.blocks) > c.experiment.Buffer.size {
			return errFull
		}
		if err != nil {
			break
		}
		addr, size = addr+arch.Addr(n), size-uint64(n)
	}
	return nil
}

// CollectVariable records a variable's value.
func (c *collector) CollectVariable(number int) error {
	c.blocks = binary.LittleEndian.AppendUint32(append(c.blocks, 'V'), uint32(number))
	c.blocks = binary.LittleEndian.AppendUint64(c.blocks, uint64(c.experiment.Variable(number)))
	return nil
}
