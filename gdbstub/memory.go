package gdbstub

import (
	"bytes"
	"fmt"
	"hash/crc32"
	"math/bits"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/gdbstub/internal/wire"
)

// memory reads and writes the memory of what is in view.
type memory struct {
	*link
	view   *view
	buffer []byte
}

func (m *memory) register(t *table) {
	t.add("m", always, m.readHex)
	t.add("x", always, m.readBinary, "binary-upload+")
	t.add("M", always, m.writeHex)
	t.add("X", always, m.writeBinary)
	t.add("qCRC", always, m.checksum)
	t.add("qSearch", always, m.search)
}

func parseSpan(args *wire.Args) (arch.Addr, uint64) { return args.Addr(), args.Expect(",").Number() }

// read returns up to a packet's worth of memory, valid until the next read. It fails only if it gets nothing.
func (m *memory) read(pid ID, addr arch.Addr, size uint64) ([]byte, error) {
	if m.buffer == nil {
		m.buffer = make([]byte, wire.MaxPacket)
	}
	buffer := m.buffer[:min(size, wire.MaxPacket)]
	if m.view.frame != nil {
		if n := m.view.frame.ReadMemory(addr, buffer); n > 0 {
			return buffer[:n], nil
		}
		buffer = buffer[:min(uint64(len(buffer)), m.view.tracer.experiment.ReadOnlyFrom(addr))]
		if len(buffer) == 0 {
			return nil, fmt.Errorf("memory at %v was not collected", addr)
		}
	}
	n, err := m.target.ReadMemory(pid, addr, buffer)
	if n > 0 {
		err = nil
	}
	return buffer[:n], err
}

func (m *memory) readArgument(args *wire.Args, limit uint64) ([]byte, error) {
	addr, size := parseSpan(args)
	thread, err := m.view.viewed(args)
	if err != nil || size == 0 {
		return nil, err
	}
	return m.read(thread.PID, addr, min(size, limit))
}

func (m *memory) readHex(args *wire.Args) error {
	data, err := m.readArgument(args, wire.MaxPacket/2)
	m.out.Hex(data)
	return err
}

func (m *memory) readBinary(args *wire.Args) error {
	if probe := *args; probe.Rest() == "0,0" {
		m.client.bareBinary = true // only lldb probes, and then it wants no prefix
		return nil
	}
	data, err := m.readArgument(args, wire.MaxPacket)
	if !m.client.bareBinary {
		m.out.Text("b")
	}
	m.out.Binary(wire.Fitting(data))
	return err
}

func (m *memory) writeHex(args *wire.Args) error    { return m.write(args, (*wire.Args).Hex) }
func (m *memory) writeBinary(args *wire.Args) error { return m.write(args, (*wire.Args).Binary) }

func (m *memory) write(args *wire.Args, decode func(*wire.Args) []byte) error {
	addr, size := parseSpan(args)
	data := decode(args.Expect(":"))
	if uint64(len(data)) != size {
		args.Fail(fmt.Sprintf("%d bytes of data, not %d,", size, len(data)))
	}
	thread, err := m.view.changed(args)
	if err != nil || size == 0 {
		return err
	}
	return m.target.WriteMemory(thread.PID, addr, data)
}

// scan passes memory to visit, piece by piece, until that returns false.
func (m *memory) scan(args *wire.Args, addr arch.Addr, size uint64, visit func([]byte) bool) error {
	thread, err := m.view.viewed(args)
	for err == nil && size > 0 {
		var piece []byte
		piece, err = m.read(thread.PID, addr, size)
		if err != nil || !visit(piece) {
			break
		}
		addr, size = addr+arch.Addr(len(piece)), size-uint64(len(piece))
	}
	return err
}

// checksum computes CRC-32/MPEG-2, which is the IEEE CRC in a mirror and without its last inversion.
func (m *memory) checksum(args *wire.Args) error {
	addr, size := parseSpan(args.Expect(":"))
	var crc uint32
	err := m.scan(args, addr, size, func(piece []byte) bool {
		for i, b := range piece {
			piece[i] = bits.Reverse8(b)
		}
		crc = crc32.Update(crc, crc32.IEEETable, piece)
		return true
	})
	m.out.Text("C").Number(uint64(bits.Reverse32(^crc)))
	return err
}

func (m *memory) search(args *wire.Args) error {
	if !args.Accept(":memory:") {
		return wire.ErrUnsupported
	}
	addr, size := args.Addr(), args.Expect(";").Number()
	pattern := args.Expect(";").Binary()
	var window []byte // starts at addr
	found := -1
	err := m.scan(args, addr, size, func(piece []byte) bool {
		searched := max(len(window)-len(pattern), 0)
		addr += arch.Addr(searched)
		window = append(append(window[:0], window[searched:]...), piece...)
		found = bytes.Index(window, pattern)
		return found < 0
	})
	if found < 0 {
		m.out.Text("0")
	} else {
		m.out.Text("1,").Number(uint64(addr) + uint64(found))
	}
	return err
}
