package pt

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"math/bits"

	"github.com/backstep-dev/backstep/arch"
)

// What can be wrong with the bytes of a trace.
var (
	ErrBadPacket = errors.New("not a valid packet")
	ErrCut       = errors.New("the trace ends inside a packet")
)

// A header is all that the first byte says about a packet. Its size is 0 if more bytes decide.
type header struct {
	mask   uint64 // of the 8 bytes that follow
	keep   uint64 // of the last IP
	kind   Kind
	size   uint8
	detail uint8
	inline uint8 // a payload inside the first byte
	extend uint8 // high bits that copy the sign
}

var ipSizes = map[uint8]uint8{ipSuppressed: 0, ipLow16: 2, ipLow32: 4, ipExtended48: 6, ipLow48: 6, ipFull: 8}

func lowBytes(n uint8) uint64 { return 1<<(8*n) - 1 }

var headers = func() (table [256]header) {
	for b := 4; b < 256; b += 2 {
		count := bits.Len(uint(b)) - 2
		table[b] = header{kind: TNT, size: 1, detail: uint8(count), inline: uint8(b >> 1 & (1<<count - 1))}
	}
	for b := 3; b < 256; b += 8 {
		table[b] = header{kind: CYC, size: 1, inline: uint8(b >> 3)}
	}
	for _, kind := range []Kind{PAD, TSC, MTC} {
		l := layouts[kind]
		table[l.opcode[0]] = header{kind: kind, size: l.size, mask: lowBytes(l.size - 1)}
	}
	for kind := TIP; kind <= FUP; kind++ {
		for form, size := range ipSizes {
			h := header{kind: kind, size: 1 + size, detail: form, mask: lowBytes(size), keep: ^lowBytes(size)}
			if form == ipExtended48 {
				h.keep, h.extend = 0, 16
			}
			table[layouts[kind].opcode[0]|form<<5] = h
		}
	}
	return table
}()

// ip expands the address in the 8 bytes after a header.
func (h *header) ip(word, last uint64) uint64 {
	return uint64(int64((word&h.mask|last&h.keep)<<(h.extend&63)) >> (h.extend & 63))
}

const escape = 0x02

// escaped holds the kinds that begin with the escape byte, by their second byte.
var escaped = func() (table [256]Kind) {
	for i, l := range layouts {
		if kind := Kind(i); len(l.opcode) > 1 {
			table[l.opcode[1]] = kind
			if kind.flagsFUP() {
				table[l.opcode[1]|fupFollows] = kind
			}
		}
	}
	wide := layouts[PTW].opcode[1] | ptwWide
	table[wide], table[wide|fupFollows] = PTW, PTW
	return table
}()

// PacketReader splits a trace into packets.
type PacketReader struct {
	data    []byte
	pos     int
	lastIP  uint64
	bipSize uint8 // between BBP and BEP, where some TNT opcodes mean BIP
	errata  errata
}

// NewPacketReader returns a reader at the first PSB of data. cpu selects the errata to allow for.
func NewPacketReader(data []byte, cpu CPU) *PacketReader {
	return &PacketReader{data: data, pos: findPSB(data, 0), errata: cpu.errata()}
}

// Offset returns where the next packet begins.
func (r *PacketReader) Offset() int { return r.pos }

// findPSB returns the first PSB at or after from, or the end of data.
func findPSB(data []byte, from int) int {
	found := bytes.Index(data[from:], []byte(psbBytes))
	if found < 0 {
		return len(data)
	}
	// A payload just before a PSB can end in the same pattern, so count from the end of the run.
	start := from + found
	end := start + len(psbBytes)
	for end < start+2*len(psbBytes) && bytes.HasPrefix(data[end:], []byte(psbBytes[:2])) {
		end += 2
	}
	return start + (end-start)%len(psbBytes)
}

// Read fills packets and returns how many it read. The error is io.EOF at the end of the trace.
// Any other is an *Error, after which reading goes on from the next PSB.
func (r *PacketReader) Read(packets []Packet) (int, error) {
	for n := 0; n < len(packets); n++ {
		n += r.readCommon(packets[n:])
		if n == len(packets) {
			break
		}
		if err := r.readAny(&packets[n]); err != nil {
			return n, err
		}
	}
	return len(packets), nil
}

// readCommon reads packets for as long as their first byte describes them.
func (r *PacketReader) readCommon(packets []Packet) int {
	if r.bipSize != 0 {
		return 0
	}
	data, pos := r.data, r.pos
	for n := range packets {
		if pos+9 > len(data) || headers[data[pos]].size == 0 {
			r.pos = pos
			return n
		}
		window := data[pos : pos+9]
		h := &headers[window[0]]
		r.fill(&packets[n], h, binary.LittleEndian.Uint64(window[1:]))
		packets[n].Offset = pos
		pos += int(h.size)
	}
	r.pos = pos
	return len(packets)
}

func (r *PacketReader) fill(p *Packet, h *header, word uint64) {
	p.Kind, p.Size, p.Detail, p.Payload = h.kind, h.size, h.detail, word&h.mask|uint64(h.inline)
	if h.keep != ^uint64(0) && h.kind.hasIP() {
		r.lastIP = h.ip(word, r.lastIP)
		p.Payload = r.lastIP
	}
}

// readAny reads one packet of any kind. After an error the reader is at the next PSB.
func (r *PacketReader) readAny(p *Packet) error {
	if r.pos >= len(r.data) {
		return io.EOF
	}
	var window [len(psbBytes)]byte
	have := copy(window[:], r.data[r.pos:])
	*p = Packet{Offset: r.pos}
	valid := r.parse(p, window[:])
	if !valid || int(p.Size) > have {
		err := &Error{r.pos, ErrBadPacket}
		if int(p.Size) > have {
			err.Err = ErrCut
		}
		r.pos = findPSB(r.data, r.pos+1)
		return err
	}
	r.pos += int(p.Size)
	switch p.Kind {
	case PSB:
		r.lastIP, r.bipSize = 0, 0
	case BEP, OVF:
		r.bipSize = 0
	case BBP:
		r.bipSize = 8 >> (p.Payload / bbpNarrow)
	}
	return nil
}

// parse reads the packet at the start of b, which is padded with zeros.
func (r *PacketReader) parse(p *Packet, b []byte) bool {
	switch h := &headers[b[0]]; {
	case r.bipSize != 0 && b[0]&7 == 4:
		p.Kind, p.Size, p.Detail, p.Payload = BIP, 1+r.bipSize, b[0]>>3, arch.Word(b[1:1+r.bipSize])
	case h.size != 0:
		r.fill(p, h, arch.Word(b[1:]))
	case b[0] == escape:
		return r.parseEscaped(p, b)
	case b[0]&3 == 3:
		return r.parseLongCYC(p, b)
	case b[0] == layouts[ModeExec].opcode[0]:
		p.Kind, p.Size, p.Payload = ModeExec+Kind(b[1]/tsxLeaf), 2, uint64(b[1]%tsxLeaf)
		return p.Kind <= ModeTSX
	case b[0] == layouts[TRIG].opcode[0]:
		p.Kind, p.Size = TRIG, trigSize(uint64(b[1]))
		p.Payload = arch.Word(b[1:p.Size])
	default:
		return false
	}
	return true
}

func trigSize(payload uint64) uint8 { return 3 + 2*uint8(payload&trigHasCount/trigHasCount) }
func ptwSize(opcode uint8) uint8    { return 6 + 4*(opcode&ptwWide/ptwWide) }

func (r *PacketReader) parseEscaped(p *Packet, b []byte) bool {
	p.Kind = escaped[b[1]]
	l := &layouts[p.Kind]
	p.Size = max(l.size, 2)
	start := len(l.opcode)
	switch {
	case p.Kind.flagsFUP():
		p.Detail = b[1]
		if p.Kind == PTW {
			p.Size = ptwSize(b[1])
		}
	case p.Kind == 0 || string(b[:start]) != l.opcode:
		return false
	case p.Kind == EVD:
		p.Detail, start = b[2]&0x3f, 3
	}
	p.Payload = arch.Word(b[start:p.Size])
	if p.Kind == TMA && p.Payload&tmaReserved != 0 {
		if r.errata&skz84 == 0 {
			return false
		}
		p.Kind, p.Size, p.Payload = PAD, p.Size+1, 0 // it tells nothing, and has a stray byte
	}
	if p.Kind == LongTNT {
		if p.Payload == 0 {
			return false
		}
		p.Detail = uint8(bits.Len64(p.Payload) - 1)
		p.Payload &^= 1 << p.Detail
	}
	return true
}

func (r *PacketReader) parseLongCYC(p *Packet, b []byte) bool {
	p.Kind, p.Size, p.Payload = CYC, 1, uint64(b[0]>>3)
	if r.errata&skd007 != 0 && string(b[1:3]) == layouts[OVF].opcode {
		p.Payload = 0 // the overflow took the high bits
		return true
	}
	for shift := 5; shift < 64; shift += 7 {
		next := b[p.Size]
		p.Size++
		p.Payload |= uint64(next>>1) << shift
		if next&1 == 0 {
			return true
		}
	}
	return false
}
