// Package pt decodes and encodes Intel Processor Trace.
//
// There are three layers, each usable alone. A PacketReader splits bytes into packets. An
// EventReader joins packets that belong together and keeps the time. A Decoder follows the
// events through the program's code and yields the blocks of instructions that ran.
//
// Decoding can begin at any PSB packet. The stretch from one to the next is a Segment: segments
// decode independently, on demand or in parallel, and together give exactly the whole trace.
//
// Terms are those of the Intel manual, volume 3C, chapter "Intel Processor Trace".
package pt

import (
	"fmt"
	"strconv"
	"strings"
)

// Kind is the type of a packet.
type Kind uint8

// The packets of the manual. TNT is the short form.
const (
	PAD Kind = iota + 1
	TNT
	LongTNT
	TIP
	TIPPGE
	TIPPGD
	FUP
	PIP
	ModeExec
	ModeTSX
	TraceStop
	CBR
	TSC
	MTC
	TMA
	CYC
	VMCS
	OVF
	PSB
	PSBEND
	MNT
	PTW
	EXSTOP
	MWAIT
	PWRE
	PWRX
	BBP
	BIP
	BEP
	CFE
	EVD
	TRIG
)

// Packet is one packet.
type Packet struct {
	Offset int
	// Payload is the bytes after the opcode, as a little-endian number. For a packet with an IP
	// it is the whole address, for a TNT the branches with the oldest highest, for CYC the count.
	Payload uint64
	Kind    Kind
	Size    uint8
	// Detail is the number of branches of a TNT, the IPBytes field of a packet with an IP, the
	// ID of a BIP, the type of an EVD, and the second opcode byte of PTW, EXSTOP and BEP.
	Detail uint8
}

// Values of the IPBytes field, which say how an address is compressed against the last one.
const (
	ipSuppressed = 0
	ipLow16      = 1
	ipLow32      = 2
	ipExtended48 = 3
	ipLow48      = 4
	ipFull       = 6
)

// Bits of payloads and opcodes.
const (
	execLong     = 1    // MODE.Exec: CS.L
	execDefault  = 2    // MODE.Exec: CS.D
	tsxAbort     = 2    // MODE.TSX
	tsxLeaf      = 0x20 // MODE
	fupFollows   = 0x80 // PTW, EXSTOP, BEP, CFE, TRIG
	ptwWide      = 0x20
	bbpNarrow    = 0x80
	trigHasCount = 0x40
	tmaReserved  = 0xfe_00ff_0000
)

// A field is some bits of a payload.
type field struct {
	name        string
	shift, bits uint8
	scale       uint8 // low bits of the value that the packet leaves out
}

// A layout describes one kind of packet.
type layout struct {
	name   string
	opcode string
	size   uint8 // of the whole packet, or 0 if it varies
	fields []field
}

const psbBytes = "\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82"

var layouts = [...]layout{
	PAD:       {"PAD", "\x00", 1, nil},
	TNT:       {"TNT", "", 0, nil},
	LongTNT:   {"TNT", "\x02\xa3", 8, nil},
	TIP:       {"TIP", "\x0d", 0, nil},
	TIPPGE:    {"TIP.PGE", "\x11", 0, nil},
	TIPPGD:    {"TIP.PGD", "\x01", 0, nil},
	FUP:       {"FUP", "\x1d", 0, nil},
	PIP:       {"PIP", "\x02\x43", 8, []field{{"cr3", 1, 47, 5}, {"nr", 0, 1, 0}}},
	ModeExec:  {"MODE.Exec", "\x99", 2, []field{{"cs.l", 0, 1, 0}, {"cs.d", 1, 1, 0}, {"if", 2, 1, 0}}},
	ModeTSX:   {"MODE.TSX", "\x99", 2, []field{{"intx", 0, 1, 0}, {"abort", 1, 1, 0}}},
	TraceStop: {"TraceStop", "\x02\x83", 2, nil},
	CBR:       {"CBR", "\x02\x03", 4, []field{{"ratio", 0, 8, 0}}},
	TSC:       {"TSC", "\x19", 8, []field{{"tsc", 0, 56, 0}}},
	MTC:       {"MTC", "\x59", 2, []field{{"ctc", 0, 8, 0}}},
	TMA:       {"TMA", "\x02\x73", 7, []field{{"ctc", 0, 16, 0}, {"fc", 24, 9, 0}}},
	CYC:       {"CYC", "", 0, []field{{"cycles", 0, 64, 0}}},
	VMCS:      {"VMCS", "\x02\xc8", 7, []field{{"base", 0, 40, 12}}},
	OVF:       {"OVF", "\x02\xf3", 2, nil},
	PSB:       {"PSB", psbBytes, 16, nil},
	PSBEND:    {"PSBEND", "\x02\x23", 2, nil},
	MNT:       {"MNT", "\x02\xc3\x88", 11, []field{{"payload", 0, 64, 0}}},
	PTW:       {"PTW", "\x02\x12", 0, []field{{"payload", 0, 64, 0}}},
	EXSTOP:    {"EXSTOP", "\x02\x62", 2, nil},
	MWAIT:     {"MWAIT", "\x02\xc2", 10, []field{{"hints", 0, 8, 0}, {"ext", 32, 2, 0}}},
	PWRE:      {"PWRE", "\x02\x22", 4, []field{{"hw", 7, 1, 0}, {"cstate", 12, 4, 0}, {"substate", 8, 4, 0}}},
	PWRX:      {"PWRX", "\x02\xa2", 7, []field{{"last", 4, 4, 0}, {"deepest", 0, 4, 0}, {"wake", 8, 4, 0}}},
	BBP:       {"BBP", "\x02\x63", 3, []field{{"sz", 7, 1, 0}, {"type", 0, 5, 0}}},
	BIP:       {"BIP", "", 0, []field{{"payload", 0, 64, 0}}},
	BEP:       {"BEP", "\x02\x33", 2, nil},
	CFE:       {"CFE", "\x02\x13", 4, []field{{"ip", 7, 1, 0}, {"type", 0, 5, 0}, {"vector", 8, 8, 0}}},
	EVD:       {"EVD", "\x02\x53", 11, []field{{"payload", 0, 64, 0}}},
	TRIG:      {"TRIG", "\xd9", 0, []field{{"ip", 7, 1, 0}, {"mult", 5, 1, 0}, {"trbv", 8, 8, 0}, {"icnt", 16, 16, 0}}},
}

// String returns the manual's name.
func (k Kind) String() string {
	if k == 0 || int(k) >= len(layouts) {
		return "Kind(" + strconv.Itoa(int(k)) + ")"
	}
	return layouts[k].name
}

func (k Kind) hasIP() bool { return k-TIP <= FUP-TIP }

// steers reports whether a packet is about control flow.
func (k Kind) steers() bool { return k.hasIP() || k == TNT || k == LongTNT || k == OVF || k == PSB }

// flagsFUP reports whether the opcode has a bit that announces a FUP.
func (k Kind) flagsFUP() bool { return k == PTW || k == EXSTOP || k == BEP }

// String returns the name and the fields. A TNT lists its branches oldest first, T for taken.
func (p Packet) String() string {
	var text strings.Builder
	text.WriteString(p.Kind.String())
	switch {
	case p.Kind == TNT || p.Kind == LongTNT:
		text.WriteByte(' ')
		for bit := int(p.Detail) - 1; bit >= 0; bit-- {
			text.WriteByte("NT"[p.Payload>>bit&1])
		}
	case p.Kind.hasIP() && p.Detail == ipSuppressed:
		text.WriteString(" ip=none")
	case p.Kind.hasIP():
		fmt.Fprintf(&text, " ip=%#x", p.Payload)
	case p.Kind.flagsFUP():
		fmt.Fprintf(&text, " ip=%d", p.Detail>>7)
	case p.Kind == BIP || p.Kind == EVD:
		fmt.Fprintf(&text, " id=%#x", p.Detail)
	case int(p.Kind) >= len(layouts):
		return text.String()
	}
	for _, f := range layouts[p.Kind].fields {
		format := " %s=%#x"
		if f.bits == 1 {
			format = " %s=%d"
		}
		fmt.Fprintf(&text, format, f.name, p.Payload>>f.shift&(1<<f.bits-1)<<f.scale)
	}
	return text.String()
}

// Error is a place where a trace cannot be decoded.
type Error struct {
	Offset int
	Err    error
}

func (e *Error) Error() string { return fmt.Sprintf("offset %#x: %v", e.Offset, e.Err) }
func (e *Error) Unwrap() error { return e.Err }
