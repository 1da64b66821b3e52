package x86

// form says what follows an opcode. The tables spell forms as letters:
//
//	.  nothing           b  imm8          w  imm16         z  imm16 or imm32
//	m  ModRM             B  ModRM, imm8   Z  ModRM, imm16 or imm32
//	v  imm16, 32 or 64   o  an address    e  imm16, imm8   p  a far pointer
//	j  rel32             D  ModRM, imm32  t  ModRM, and for test imm8; T likewise with z
//	r  ModRM that always names a register
//	q  ModRM, and with a 66 or F2 prefix two imm8
//	-  a prefix or an escape, or not an instruction
type form = byte

const oneByteForms = "" +
	//0123456789abcdef
	"mmmmbz..mmmmbz.-" + // 0
	"mmmmbz..mmmmbz.." + // 1
	"mmmmbz-.mmmmbz-." + // 2
	"mmmmbz-.mmmmbz-." + // 3
	"................" + // 4
	"................" + // 5
	"..mm----zZbB...." + // 6
	"bbbbbbbbbbbbbbbb" + // 7
	"BZBBmmmmmmmmmmmm" + // 8
	"..........p....." + // 9
	"oooo....bz......" + // a
	"bbbbbbbbvvvvvvvv" + // b
	"BBw.mmBZe.w..b.." + // c
	"mmmmbb..mmmmmmmm" + // d
	"bbbbbbbbjjpb...." + // e
	"-.--..tT......mm" //   f

const twoByteForms = "" +
	//0123456789abcdef
	"mmmm-.....-.-m.B" + // 0
	"mmmmmmmmmmmmmmmm" + // 1
	"rrrr----mmmmmmmm" + // 2
	"......-.--------" + // 3
	"mmmmmmmmmmmmmmmm" + // 4
	"mmmmmmmmmmmmmmmm" + // 5
	"mmmmmmmmmmmmmmmm" + // 6
	"BBBBmmm.qmmmmmmm" + // 7
	"jjjjjjjjjjjjjjjj" + // 8
	"mmmmmmmmmmmmmmmm" + // 9
	"...mBm--...mBmmm" + // a
	"mmmmmmmmmmBmmmmm" + // b
	"mmBmBBBm........" + // c
	"mmmmmmmmmmmmmmmm" + // d
	"mmmmmmmmmmmmmmmm" + // e
	"mmmmmmmmmmmmmmmm" //   f

// uniformMaps gives the one form of each further map: 0F38, 0F3A, EVEX's 5 and 6, and XOP's three.
var uniformMaps = [32]form{2: 'm', 3: 'B', 5: 'm', 6: 'm', 8: 'B', 9: 'm', 10: 'D'}

type trait uint16

const (
	only32      trait = 1 << iota // not an instruction in 64-bit mode
	regInOpcode                   // the low three bits name a register
	stringOp
	pushes
	pops
	viaRSI // accesses memory at rsi
	viaRDI
	noAccess // its memory operand is only an address or a hint
)

var opcodeTraits = func() (traits [0x200]trait) {
	for t, opcodes := range map[trait][]Opcode{
		only32: {0x06, 0x07, 0x0e, 0x16, 0x17, 0x1e, 0x1f, 0x27, 0x2f, 0x37, 0x3f, 0x60, 0x61, 0x82,
			0x9a, 0xce, 0xd4, 0xd5, 0xd6, 0xea},
		stringOp | viaRSI | viaRDI: {0xa4, 0xa5, 0xa6, 0xa7},
		stringOp | viaRDI:          {0xaa, 0xab, 0xae, 0xaf},
		stringOp | viaRSI:          {0xac, 0xad},
		pushes:                     {0x68, 0x6a, 0x9c, 0xe8, 0x1a0, 0x1a8},
		pops:                       {0x8f, 0x9d, 0xc2, 0xc3, 0x1a1, 0x1a9},
		noAccess:                   {0x8d, 0x10d, 0x118, 0x119, 0x11a, 0x11b, 0x11c, 0x11d, 0x11e, 0x11f},
	} {
		for _, opcode := range opcodes {
			traits[opcode] |= t
		}
	}
	for first, t := range map[Opcode]trait{0x50: pushes, 0x58: pops, 0x90: 0, 0xb0: 0, 0xb8: 0, 0x1c8: 0} {
		for r := range Opcode(8) {
			traits[first+r] |= t | regInOpcode
		}
	}
	return traits
}()

var opcodeFlows = func() [0x200]Flow {
	flows := [0x200]Flow{
		0xe9: Jump, 0xeb: Jump, 0xe8: Call, 0xc2: Return, 0xc3: Return,
		0xe0: Loop, 0xe1: Loop, 0xe2: Loop, 0xe3: Loop, 0x105: Syscall,
		0xcc: Interrupt, 0xcd: Interrupt, 0xce: Interrupt, 0xf1: Interrupt, 0x134: Interrupt,
		0x9a: Far, 0xea: Far, 0xca: Far, 0xcb: Far, 0xcf: Far, 0x107: Far, 0x135: Far,
	}
	for condition := range 16 {
		flows[0x70+condition], flows[0x180+condition] = Branch, Branch
	}
	return flows
}()

// group5Flows is opcode FF, by digit.
var group5Flows = [8]Flow{2: IndirectCall, 3: Far, 4: IndirectJump, 5: Far}
