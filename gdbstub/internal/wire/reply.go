package wire

import (
	"encoding/binary"
	"fmt"
	"slices"
	"strconv"
)

const hexDigits = "0123456789abcdef"

// Reply builds a packet in place, so that large ones are not copied. The zero value is empty.
type Reply struct {
	data []byte // room for the start character, then the payload
}

// Reset empties the reply.
func (r *Reply) Reset() *Reply {
	r.data = append(r.data[:0], 0)
	return r
}

// Len returns the size of the payload.
func (r *Reply) Len() int { return len(r.payload()) }

func (r *Reply) buffer() []byte {
	if r.data == nil {
		r.Reset()
	}
	return r.data
}

func (r *Reply) payload() []byte { return r.buffer()[1:] }

// Text adds text that has none of the protocol's special characters.
func (r *Reply) Text(text string) *Reply {
	r.data = append(r.buffer(), text...)
	return r
}

// Printf is Text with formatting.
func (r *Reply) Printf(format string, args ...any) *Reply {
	r.data = fmt.Appendf(r.buffer(), format, args...)
	return r
}

// Number adds a number in hexadecimal.
func (r *Reply) Number(n uint64) *Reply {
	r.data = strconv.AppendUint(r.buffer(), n, 16)
	return r
}

// Byte adds two hexadecimal digits.
func (r *Reply) Byte(b byte) *Reply {
	r.data = append(r.buffer(), hexDigits[b>>4], hexDigits[b&15])
	return r
}

// Hex adds two hexadecimal digits for each byte.
func (r *Reply) Hex(data []byte) *Reply {
	r.data = slices.Grow(r.buffer(), 2*len(data))
	out := r.data
	for ; len(data) >= 4; data = data[4:] {
		out = binary.LittleEndian.AppendUint64(out, hexOf(binary.LittleEndian.Uint32(data)))
	}
	r.data = out
	for _, b := range data {
		r.Byte(b)
	}
	return r
}

// hexOf gives each nibble of four bytes a byte of its own, and makes all eight digits at once.
func hexOf(four uint32) uint64 {
	const each = 0x0101010101010101
	x := uint64(four)
	x = (x | x<<16) & 0x0000ffff0000ffff
	x = (x | x<<8) & 0x00ff00ff00ff00ff
	nibbles := (x>>4 | x<<8) & (15 * each)
	letters := (nibbles + 6*each) >> 4 & each
	return nibbles + '0'*each + letters*('a'-'0'-10)
}

const escape, escapeMask = '}', 0x20

var special = [256]bool{'#': true, '$': true, '*': true, escape: true}

// Binary adds any bytes, escaping the special ones.
func (r *Reply) Binary(data []byte) *Reply {
	out := slices.Grow(r.buffer(), 2*len(data))
	for _, b := range data {
		if special[b] {
			out = append(out, escape, b^escapeMask)
		} else {
			out = append(out, b)
		}
	}
	r.data = out
	return r
}

// Fitting returns as much of data as Binary can add to a short reply without making it oversized.
func Fitting(data []byte) []byte {
	room := MaxPacket - 32
	for i, b := range data {
		room--
		if special[b] {
			room--
		}
		if room < 0 {
			return data[:i]
		}
	}
	return data
}

// Prose adds a message for people where escapes are not understood, blanking what is special.
func (r *Reply) Prose(text string) *Reply {
	out := r.buffer()
	for _, b := range []byte(text) {
		if special[b] || b < ' ' {
			b = ' '
		}
		out = append(out, b)
	}
	r.data = out
	return r
}

func (r *Reply) frame(start byte) []byte {
	sum := checksum(r.payload())
	r.data = slices.Grow(r.data, len("#00"))
	r.data[0] = start
	return append(r.data, '#', hexDigits[sum>>4], hexDigits[sum&15])
}

func checksum(data []byte) (sum byte) {
	const alternate = 0x00ff00ff00ff00ff
	var lanes uint64 // four sums, each in the low byte of 16 bits
	for ; len(data) >= 8; data = data[8:] {
		word := binary.LittleEndian.Uint64(data)
		lanes = (lanes + (word&alternate + word>>8&alternate)) & alternate
	}
	for _, b := range data {
		sum += b
	}
	return sum + byte(lanes+lanes>>16+lanes>>32+lanes>>48)
}
