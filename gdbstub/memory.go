package gdbstub

import (
	"bytes"
	"fmt"
	"hash/crc32"
	"math/bits"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/gdbstub/internal/wire"
)

func parseSpan(args *wire.Args) (arch.Addr, uint64) { return args.Addr(), args.Expect(",").Number() }

// read returns up to a packet's worth of memory, valid until the next read. It fails only if it gets nothing.
func (s *session) read(pid ID, addr arch.Addr, size uint64) ([]byte, error) {
	if s.memory == nil {
		s.memory = make([]byte, wire.MaxPacket)
	}
	buffer := s.memory[:min(size, wire.MaxPacket)]
	if s.frame != nil {
		if n := s.frame.ReadMemory(addr, buffer); n > 0 {
			return buffer[:n], nil
		}
		if buffer = buffer[:min(uint64(len(buffer)), s.experiment.ReadOnlyFrom(addr))]; len(buffer) == 0 {
			return nil, fmt.Errorf("memory at %v was not collected", addr)
		}
	}
	n, err := s.target.ReadMemory(pid, addr, buffer)
	if n > 0 {
		err = nil
	}
	return buffer[:n], err
}

func (s *session) readArgument(args *wire.Args, limit uint64) ([]byte, error) {
	addr, size := parseSpan(args)
	thread, err := s.viewed(args)
	if err != nil || size == 0 {
		return nil, err
	}
	return s.read(thread.PID, addr, min(size, limit))
}

func (s *session) readHex(args *wire.Args) error {
	data, err := s.readArgument(args, wire.MaxPacket/2)
	s.out.Hex(data)
	return err
}

func (s *session) readBinary(args *wire.Args) error {
	if probe := *args; probe.Rest() == "0,0" {
		s.client.bareBinary = true // only lldb probes, and then it wants no prefix
		return nil
	}
	data, err := s.readArgument(args, wire.MaxPacket)
	if !s.client.bareBinary {
		s.out.Text("b")
	}
	s.out.Binary(wire.Fitting(data))
	return err
}

func (s *session) writeHex(args *wire.Args) error    { return s.write(args, (*wire.Args).Hex) }
func (s *session) writeBinary(args *wire.Args) error { return s.write(args, (*wire.Args).Binary) }

func (s *session) write(args *wire.Args, decode func(*wire.Args) []byte) error {
	addr, size := parseSpan(args)
	data := decode(args.Expect(":"))
	if uint64(len(data)) != size {
		args.Fail(fmt.Sprintf("%d bytes of data, not %d,", size, len(data)))
	}
	thread, err := s.changed(args)
	if err != nil || size == 0 {
		return err
	}
	return s.target.WriteMemory(thread.PID, addr, data)
}

// scan passes memory to visit, piece by piece, until that returns false.
func (s *session) scan(args *wire.Args, addr arch.Addr, size uint64, visit func([]byte) bool) error {
	thread, err := s.viewed(args)
	for err == nil && size > 0 {
		var piece []byte
		if piece, err = s.read(thread.PID, addr, size); err != nil || !visit(piece) {
			break
		}
		addr, size = addr+arch.Addr(len(piece)), size-uint64(len(piece))
	}
	return err
}

// memoryCRC computes CRC-32/MPEG-2, which is the IEEE CRC in a mirror and without its last inversion.
func (s *session) memoryCRC(args *wire.Args) error {
	addr, size := parseSpan(args.Expect(":"))
	var crc uint32
	err := s.scan(args, addr, size, func(piece []byte) bool {
		for i, b := range piece {
			piece[i] = bits.Reverse8(b)
		}
		crc = crc32.Update(crc, crc32.IEEETable, piece)
		return true
	})
	s.out.Text("C").Number(uint64(bits.Reverse32(^crc)))
	return err
}

func (s *session) searchMemory(args *wire.Args) error {
	if !args.Accept(":memory:") {
		return errUnsupported
	}
	addr, size := args.Addr(), args.Expect(";").Number()
	pattern := args.Expect(";").Binary()
	var window []byte // starts at addr
	found := -1
	err := s.scan(args, addr, size, func(piece []byte) bool {
		searched := max(len(window)-len(pattern), 0)
		addr += arch.Addr(searched)
		window = append(append(window[:0], window[searched:]...), piece...)
		found = bytes.Index(window, pattern)
		return found < 0
	})
	if found < 0 {
		s.out.Text("0")
	} else {
		s.out.Text("1,").Number(uint64(addr) + uint64(found))
	}
	return err
}
