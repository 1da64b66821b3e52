package pt

import (
	"iter"
	"math"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/decode/x86"
)

// Image is the code of an address space while it does not change. Decoders tell images apart
// with ==, so use a pointer. An image that several decoders share must be safe for that.
type Image interface {
	// ReadCode reads at least one byte at addr, or returns an error that names what is missing.
	ReadCode(addr arch.Addr, code []byte) (int, error)
}

// Code gives the image at each time, for code that changes or a trace of several processes.
type Code interface {
	// At returns the image at a TSC, and the first TSC at which it may be another.
	At(tsc uint64) (image Image, until uint64)
}

// Unchanging returns the Code that is always one image.
func Unchanging(image Image) Code { return unchanging{image} }

type unchanging struct{ image Image }

func (u unchanging) At(uint64) (Image, uint64) { return u.image, math.MaxUint64 }

// Block is consecutive instructions, of which only the last can be a branch. It is shared by
// every time that it ran: do not change it.
type Block struct {
	next  [2]*Block // once known: what follows it, and where it last branched to
	Start arch.Addr
	// Flow is that of the last instruction. It is x86.Next if an event, a limit or a MOV CR3 ends the block.
	Flow x86.Flow
	exit exit
	// writesCR3 says that the last instruction is a MOV CR3, which packets can bind to as to a branch.
	writesCR3 bool
	Mode      x86.Mode
	// Sizes holds the length of each instruction.
	Sizes []uint8
	// Last is the address of the last instruction, and End the one after it.
	Last, End arch.Addr
	Image     Image
	target    arch.Addr // of a direct branch, or End if the block runs on
}

// Addrs yields the address of each instruction.
func (b *Block) Addrs() iter.Seq[arch.Addr] {
	return func(yield func(arch.Addr) bool) {
		addr := b.Start
		for _, size := range b.Sizes {
			if !yield(addr) {
				return
			}
			addr += arch.Addr(size)
		}
	}
}

// before returns the part of the block that precedes the instruction at addr, if it has one.
func (b *Block) before(addr arch.Addr) *Block {
	last := b.Start
	for i, size := range b.Sizes[:len(b.Sizes)-1] {
		if last+arch.Addr(size) == addr {
			return &Block{Start: b.Start, Last: last, End: addr, target: addr, Mode: b.Mode, Image: b.Image, Sizes: b.Sizes[:i+1]}
		}
		last += arch.Addr(size)
	}
	return nil
}

// An exit says what the trace must supply to get past an instruction.
type exit uint8

const (
	exitDirect exit = iota // nothing
	exitCall               // nothing, but its return may be compressed
	exitConditional
	exitReturn
	exitIndirect
	exitIndirectCall
)

var exits = [...]exit{
	x86.Call: exitCall, x86.Branch: exitConditional, x86.Loop: exitConditional, x86.Return: exitReturn,
	x86.IndirectJump: exitIndirect, x86.IndirectCall: exitIndirectCall,
	x86.Syscall: exitIndirect, x86.Interrupt: exitIndirect, x86.Far: exitIndirect,
}

const (
	opcodeXbegin = 0xc7
	opcodeGroup7 = 0x101
	opcodeMovCR  = 0x122
	vmcall       = 0xc1 // ModRM in group 7
	vmlaunch     = 0xc2
	vmresume     = 0xc3
	eret         = 0xca // ERETU after F3, ERETS after F2, and otherwise CLAC
	uiret        = 0xec
)

func isFarInGroup7(inst *x86.Inst) bool {
	return inst.ModRM >= vmcall && inst.ModRM <= vmresume || inst.ModRM == uiret || inst.ModRM == eret && inst.Repeat != 0
}

// WritesCR3 reports whether an instruction is a MOV CR3, which a trace of the kernel marks with a PIP.
func WritesCR3(inst *x86.Inst) bool { return inst.Opcode == opcodeMovCR && inst.Reg() == 3 }

// classify returns an instruction's flow as the trace sees it. APX's JMPABS is indirect there.
func classify(inst *x86.Inst) (x86.Flow, exit) {
	switch {
	case inst.Opcode == opcodeXbegin:
		return x86.Next, exitDirect
	case inst.Opcode == opcodeGroup7 && isFarInGroup7(inst):
		return x86.Far, exitIndirect
	case inst.Flow == x86.Call && inst.Imm == 0: // it only reads its own address, and never returns
		return x86.Jump, exitDirect
	}
	return inst.Flow, exits[inst.Flow]
}

// returnStack holds the newest calls, as the processor does to compress returns.
type returnStack[T any] struct {
	calls      [64]T
	top, depth uint8
}

func (s *returnStack[T]) push(call T) {
	s.top++
	s.calls[s.top%64], s.depth = call, min(s.depth+1, 64)
}

// newest is meaningful only if depth is not 0.
func (s *returnStack[T]) newest() T { return s.calls[s.top%64] }

func (s *returnStack[T]) pop() {
	if s.depth > 0 {
		s.top--
		s.depth--
	}
}
