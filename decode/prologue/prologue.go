// Package prologue works out the frame of a 32-bit ARM or Thumb function from its instructions alone.
//
// It runs the code on symbolic values, along every path: from the function's prologue to the
// instruction in question, and from there to an epilogue. Without a symbol, the prologue is the nearest
// push of lr that leads to that instruction. Data among the code, and calls that never return,
// can mislead both, so the result is a guess.
package prologue

import "github.com/backstep-dev/backstep/arch"

// Reach is how far from an instruction the analysis looks, in bytes.
const Reach = 64 << 10

// Code is instructions, and their address.
type Code struct {
	Addr  uint32
	Bytes []byte
}

func (c *Code) read(addr, size uint32) (uint32, bool) {
	offset := uint64(addr - c.Addr)
	if offset+uint64(size) > uint64(len(c.Bytes)) {
		return 0, false
	}
	return uint32(arch.Word(c.Bytes[offset:][:size])), true
}

func (c *Code) decode(addr uint32, thumb bool) (in instruction, ok bool) {
	half, ok := c.read(addr, 2)
	if thumb && !isWide(half) {
		in = decodeNarrow(half, addr+4)
		in.size = 2
		return in, ok
	}
	word, ok := c.read(addr, 4)
	if thumb {
		in = decodeWide(word<<16|word>>16, addr+4)
	} else {
		in = decodeARM(word, addr+8)
	}
	in.size = 4
	return in, ok
}

// Point is where a frame's function goes on.
type Point struct {
	PC    uint32
	Thumb bool
	// Called says that PC is a return address. Otherwise the thread was stopped there.
	Called bool
}

// Frame says how to find the caller's registers.
type Frame struct {
	// The caller's sp, which is the CFA, is Offset above the register Base.
	Base   int
	Offset int32
	// Saved has how far from the CFA each register is kept, or 0 if it is not on the stack.
	Saved [16]int32
	// Return is the register that holds the return address, unless LR is saved.
	Return int
}

// analysis is one question about a point.
type analysis struct {
	code          *Code
	pc            uint32
	thumb, called bool
	steps         int
	// data is the literals that the walks have seen loaded.
	data halfWords
}

func (c *Code) newAnalysis(at Point) *analysis {
	first := max(c.Addr, at.PC-min(at.PC, Reach))
	near := c.Bytes[min(uint64(first-c.Addr), uint64(len(c.Bytes))):]
	code := &Code{first, near[:min(len(near), 2*Reach)]}
	return &analysis{code: code, pc: at.PC, thumb: at.Thumb, called: at.Called, data: halfWords{first: first}}
}

// Analyze returns the frame at a point, or false if that is unknown. start is that of the function, or 0.
func (c *Code) Analyze(at Point, start uint32) (Frame, bool) {
	a := c.newAnalysis(at)
	if !at.Called {
		// With no call on the way to a return, nothing can have misled.
		switch onward := a.toEpilogue(); {
		case onward.found && (onward.calls == 0 || onward.prologue != 0):
			return onward.frame, true
		case onward.prologue != 0 && start == 0:
			start = min(at.PC, a.startBefore(onward.prologue))
		}
	}
	back := a.fromPrologue(start)
	if back.found {
		return back.frame, true
	}
	if onward := a.toEpilogue(); onward.found {
		return onward.frame, true
	}
	return back.atJump, back.hasJump
}

// FollowsCall reports whether a call ends at a point.
func (c *Code) FollowsCall(at Point) bool {
	for _, size := range []uint32{2, 4} {
		if in, ok := c.decode(at.PC-size, at.Thumb); ok && in.op == call && in.size == size {
			return true
		}
	}
	const moveLRPC = 0x01a0_e00f // before ARMv5, and then any jump
	word, _ := c.read(at.PC-8, 4)
	return !at.Thumb && word&0x0fff_ffff == moveLRPC
}

// SystemCall returns the number of the call that the code at a point makes at once, or -1.
func (c *Code) SystemCall(at Point) int {
	const longest = 2
	s, pc := initialState(), at.PC
	for range longest {
		in, ok := c.decode(pc, at.Thumb)
		if number := s.regs[r7]; ok && in.op == supervisorCall && number.kind == absolute {
			return int(number.offset)
		}
		if !ok || in.op >= branch || s.apply(&in, c) {
			break
		}
		pc += in.size
	}
	return -1
}

// Reachable returns a test of whether an instruction is on some path from start, which is like a function's address.
func (c *Code) Reachable(start uint32) func(addr uint32) bool {
	a := c.newAnalysis(Point{PC: start &^ 1, Thumb: isSet(start, 0)})
	return explore(a, path{state: initialState(), pc: a.pc}, func() *everywhere { return &everywhere{halfWords{first: a.data.first}} }).has
}

// everywhere notes the instructions that a walk visits.
type everywhere struct{ halfWords }

func (e *everywhere) arrive(p *path, _ *instruction) bool {
	e.add(p.pc)
	return false
}

func (*everywhere) leave(*path, *instruction) bool { return false }

// RunsInto reports whether the code at start, which is like a function's address, reaches a point with no frame
// to return by. So does a program's entry.
func (c *Code) RunsInto(start uint32, at Point) bool {
	const longest = 256
	if at.PC-start&^1 > longest || at.Thumb != isSet(start, 0) {
		return false
	}
	search := c.newAnalysis(at).search(start &^ 1)
	return search.reached && search.arrival.calls <= 2 && search.arrival.savedAt(LR) == 0 && !search.found
}
