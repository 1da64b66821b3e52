package pt

import "encoding/binary"

// Append appends the packet's bytes. It ignores Offset, and Size except for a BIP.
func (p Packet) Append(dst []byte) []byte {
	l := &layouts[p.Kind]
	start, size, payload := len(dst), l.size, p.Payload
	dst = append(dst, l.opcode...)
	switch p.Kind {
	case TNT:
		return append(dst, shortTNT(payload, p.Detail))
	case CYC:
		return appendCYC(dst, payload)
	case LongTNT:
		payload |= 1 << p.Detail
	case TIP, TIPPGE, TIPPGD, FUP:
		dst[start] |= p.Detail << 5
		size = headers[dst[start]].size
	case ModeTSX:
		payload |= tsxLeaf
	case PTW:
		dst[start+1] |= p.Detail
		size = ptwSize(p.Detail)
	case EXSTOP, BEP:
		dst[start+1] |= p.Detail
	case BIP:
		dst, size = append(dst, p.Detail<<3|4), p.Size
	case EVD:
		dst = append(dst, p.Detail)
	case TRIG:
		size = trigSize(payload)
	}
	return binary.LittleEndian.AppendUint64(dst, payload)[:start+int(size)]
}

func shortTNT(branches uint64, count uint8) byte { return byte(1<<count|branches) << 1 }

func appendCYC(dst []byte, cycles uint64) []byte {
	dst = append(dst, byte(cycles<<3|3))
	more := byte(4)
	for cycles >>= 5; cycles != 0; cycles >>= 7 {
		dst[len(dst)-1] |= more
		dst, more = append(dst, byte(cycles<<1)), 1
	}
	return dst
}
