//go:build amd64

package pt

import (
	"github.com/backstep-dev/backstep/arch"
	ptcodec "github.com/backstep-dev/backstep/decode/pt"
	"github.com/backstep-dev/backstep/decode/x86"
	"github.com/backstep-dev/backstep/recorder/pt/internal/effect"
	"github.com/backstep-dev/backstep/recorder/pt/internal/frames"
)

// blockCache works out once what each block of code does. It implements frames.Code, for the image of the latest block.
type blockCache struct {
	code       *code
	present    *present
	image      *image
	imageUntil uint64
	all        map[blockKey]*block
	frameSizes map[blockKey]frameSize
	recent     [1 << 12]*block
}

// instruction is what one instruction does, whenever it runs.
type instruction struct {
	pc      arch.Addr
	ops     []effect.Op
	moves   []frames.Move
	repeats bool
}

// block is the instructions of a decoder's block, and all their moves.
type block struct {
	key          blockKey
	instructions []instruction
	moves        []frames.Move
}

type blockKey struct {
	*image
	start, end arch.Addr
}

func (c *blockCache) block(step ptcodec.Step) *block {
	if step.TSC < c.image.from || step.TSC >= c.imageUntil {
		c.image, c.imageUntil = c.code.imageAt(step.TSC)
	}
	key := blockKey{c.image, step.Block.Start, step.Block.End}
	recent := &c.recent[(key.start^key.start>>12)%arch.Addr(len(c.recent))]
	if *recent == nil || (*recent).key != key {
		if c.all[key] == nil {
			c.all[key] = c.image.analyse(step.Block)
		}
		*recent = c.all[key]
	}
	return *recent
}

func (i *image) analyse(decoded *ptcodec.Block) *block {
	b := &block{key: blockKey{i, decoded.Start, decoded.End}, instructions: make([]instruction, 0, len(decoded.Sizes))}
	code := i.bytes(arch.Range{Start: decoded.Start, End: decoded.End})
	for pc := range decoded.Addrs() {
		inst, err := x86.Decode(code[min(int(pc-decoded.Start), len(code)):], decoded.Mode)
		if err != nil { // its file has just changed: in this mode an instruction may do anything
			inst.Mode = x86.Mode32
		}
		ops := effect.Of(&inst, pc)
		moves := frames.Moves(&inst, pc, ops)
		b.instructions, b.moves = append(b.instructions, instruction{pc, ops, moves, inst.Repeats()}), append(b.moves, moves...)
	}
	return b
}

// interrupt returns the block of the `int N` from start to end, or nil if that is not one.
func (c *blockCache) interrupt(start, end arch.Addr) *block {
	if start == 0 || end-start != 1 && end-start != 2 {
		return nil
	}
	inst, err := x86.Decode(c.image.bytes(arch.Range{Start: start, End: end}), x86.Mode64)
	if err != nil || inst.Flow != x86.Interrupt || inst.Len != int(end-start) {
		return nil
	}
	// The kernel keeps rsp, and the registers that a function would.
	ops := effect.Forget(effect.RAX, effect.RCX, effect.RDX, effect.RSI, effect.RDI, 8, 9, 10, effect.R11, effect.FSBase)
	moves := frames.Moves(&inst, start, ops)
	return &block{instructions: []instruction{{pc: start, ops: ops, moves: moves}}, moves: moves}
}

// callee returns the function that the instruction before pc calls directly, or an empty range.
func (c *blockCache) callee(pc arch.Addr) arch.Range {
	const callLen = 5
	call, err := x86.Decode(c.image.bytes(arch.Span(pc-callLen, callLen)), x86.Mode64)
	if err != nil || call.Flow != x86.Call {
		return arch.Range{}
	}
	if _, function := c.present.rowAt(call.Target(pc - callLen)); function.Start == call.Target(pc-callLen) {
		return function
	}
	return arch.Range{}
}

// MayCall implements frames.Code.
func (c *blockCache) MayCall(pc, inside arch.Addr) bool {
	callee := c.callee(pc)
	if callee.Len() == 0 {
		return c.image.followsCall(pc)
	}
	return callee.Contains(inside) || frames.JumpsAway(c.image.bytes(callee), callee.Start)
}

// Calls implements frames.Code.
func (c *blockCache) Calls(pc, inside arch.Addr) bool { return c.callee(pc).Contains(inside) }

type frameSize struct {
	size  int64
	known bool
}

// FrameSize implements frames.Code.
func (c *blockCache) FrameSize(pc arch.Addr) (int64, bool) {
	key := blockKey{image: c.image, start: pc}
	f, asked := c.frameSizes[key]
	if row, function := c.present.rowAt(pc - 1); row != nil && !asked { // a call may be the last instruction
		f.size, f.known = frames.FrameSize(c.image.bytes(function), function.Start, pc)
		c.frameSizes[key] = f
	}
	return f.size, f.known
}
