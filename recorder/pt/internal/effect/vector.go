//go:build amd64

package effect

import "github.com/backstep-dev/backstep/decode/x86"

// output is where a vector instruction can write, besides vector registers.
type output uint8

const (
	toMemory   output = 1 << iota // its memory operand
	toRM                          // the general register in place of that
	toReg                         // the general register in the reg field
	toVVVV                        // the general register in the prefix
	toRCX                         // by string comparison
	toAnywhere                    // in memory
)

var vectorOutputs = func() map[x86.Opcode]output {
	outputs := map[x86.Opcode]output{}
	for kind, listed := range map[output]opcodes{
		toMemory: {
			0x111, 0x113, 0x117, 0x129, 0x12b, 0x17f, 0x191, 0x1ae, 0x1c3, 0x1d6, 0x1e7,
			0x22e, 0x22f, 0x263, 0x28a, 0x28b, 0x28e, 0x319, 0x31b, 0x31d, 0x339, 0x33b, 0x511,
		},
		toMemory | toRM:           {0x17e, 0x314, 0x315, 0x316, 0x317, 0x57e},
		toReg:                     {0x12c, 0x12d, 0x150, 0x178, 0x179, 0x193, 0x1c5, 0x1d7, 0x2f0, 0x2f2, 0x2f7, 0x3f0, 0x52c, 0x52d, 0x578, 0x579},
		toReg | toMemory:          append(span(0x2e0, 0x2ef), 0x2f1, 0x2f5, 0x2f9, 0x2fc),
		toReg | toMemory | toVVVV: {0x2f6},
		toVVVV:                    {0x2f3},
		toRCX:                     {0x361, 0x363},
		toAnywhere:                append(span(0x2a0, 0x2a3), 0x1f7, 0x24b, 0x2f8),
	} {
		for _, opcode := range listed {
			outputs[opcode] = kind
		}
	}
	return outputs
}()

func (b *builder) vector() {
	table := b.Opcode >> 8
	if table == 0 || table == 4 || table > 6 || b.Opcode > 0x2f8 && table == 2 { // APX, XOP, Key Locker and the like
		b.anything()
		return
	}
	outputs := vectorOutputs[b.Opcode]
	if b.Encoding == x86.EVEX && table == 2 && b.Opcode&0xff < 0x36 && b.Opcode&15 < 6 { // vpmov, which narrows
		outputs |= toMemory
	}
	if b.Opcode == 0x17e && b.Repeat != 0 { // the movq that loads
		return
	}
	if outputs&toMemory != 0 && b.HasMemory() {
		b.clobber(b.vectorSize())
	}
	if outputs&toAnywhere != 0 {
		b.clobberAll()
	}
	if outputs&toRM != 0 && !b.HasMemory() {
		b.forget(Var(b.RM()))
	}
	if outputs&toReg != 0 {
		b.forget(Var(b.Reg()))
	}
	if outputs&toVVVV != 0 && b.VVVV() != x86.NoReg {
		b.forget(Var(b.VVVV()))
	}
	if outputs&toRCX != 0 {
		b.forget(RCX)
	}
}

// vectorSize is the most that a store can cover.
func (b *builder) vectorSize() uint8 {
	switch {
	case b.Encoding == x86.EVEX:
		return 64
	case b.Encoding != x86.Legacy:
		return 32
	case b.Repeat == x86.PrefixRepne || b.Opcode == 0x1d6:
		return 8
	}
	return 16
}

func (b *builder) clobber(size uint8) {
	b.ops = append(b.ops, Op{Kind: Clobber, A: b.address(), Size: size})
}
