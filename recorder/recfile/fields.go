package recfile

import (
	"encoding/binary"
	"errors"
	"fmt"
)

// Encoder is the contents of a section, as far as they have been written.
type Encoder []byte

// Number appends unsigned LEB128 numbers.
func (e *Encoder) Number(numbers ...uint64) {
	out := *e
	for _, n := range numbers {
		out = binary.AppendUvarint(out, n)
	}
	*e = out
}

// Signed appends a zigzag number.
func (e *Encoder) Signed(n int64) { *e = binary.AppendVarint(*e, n) }

// Word appends eight bytes, the lowest first.
func (e *Encoder) Word(n uint64) { *e = binary.LittleEndian.AppendUint64(*e, n) }

// Flag appends 1 or 0.
func (e *Encoder) Flag(set bool) {
	if set {
		e.Number(1)
	} else {
		e.Number(0)
	}
}

// Bytes appends a length, and the bytes.
func (e *Encoder) Bytes(data []byte) {
	e.Number(uint64(len(data)))
	*e = append(*e, data...)
}

// Text is Bytes for a name or a message, of which it leaves out what is beyond MaxText.
func (e *Encoder) Text(text string) { e.Bytes([]byte(text[:min(len(text), MaxText)])) }

// Decoder reads what an Encoder wrote. After a failure it yields zeros, which end every list.
type Decoder struct {
	// Version is the format of the file that the section is from.
	Version int
	rest    []byte
	err     error
}

// NewDecoder reads data, parts of which Bytes returns.
func NewDecoder(data []byte) *Decoder { return &Decoder{Version: Version, rest: data} }

var errShort = errors.New("a section ends in the midst of a field")

// Err returns the first failure.
func (d *Decoder) Err() error { return d.err }

// Fail ends the decoding, unless that has failed already.
func (d *Decoder) Fail(format string, args ...any) {
	d.rest = nil
	if d.err == nil {
		d.err = fmt.Errorf(format, args...)
	}
}

// More reports whether anything is left.
func (d *Decoder) More() bool { return len(d.rest) > 0 }

// Number reads an unsigned number.
func (d *Decoder) Number() uint64 {
	n, size := binary.Uvarint(d.rest)
	if size <= 0 {
		d.Fail("%w", errShort)
		return 0
	}
	d.rest = d.rest[size:]
	return n
}

// AtMost reads an unsigned number that has a limit.
func (d *Decoder) AtMost(limit uint64, what string) uint64 {
	n := d.Number()
	if n > limit {
		d.Fail("%s is %d, and the limit is %d", what, n, limit)
		return 0
	}
	return n
}

// Signed reads a zigzag number.
func (d *Decoder) Signed() int64 {
	n := d.Number()
	return int64(n>>1) ^ -int64(n&1)
}

// Word reads eight bytes.
func (d *Decoder) Word() uint64 {
	if data := d.take(8); data != nil {
		return binary.LittleEndian.Uint64(data)
	}
	return 0
}

// Flag reads 1 or 0.
func (d *Decoder) Flag() bool { return d.AtMost(1, "a flag") == 1 }

// Bytes reads a length, and that many bytes.
func (d *Decoder) Bytes() []byte { return d.take(d.Number()) }

// MaxText is the length of the longest name or message.
const MaxText = 64 << 10

// Text is Bytes for a string.
func (d *Decoder) Text() string { return string(d.take(d.AtMost(MaxText, "the length of a text"))) }

// List reads a count, and then the items. Memory is taken only for those that are there.
func List[T any](d *Decoder, limit uint64, what string, item func() T) (items []T) {
	for n := d.AtMost(limit, "the number of "+what); n > 0 && d.err == nil; n-- {
		items = append(items, item())
	}
	return items
}

func (d *Decoder) take(size uint64) (data []byte) {
	if size > uint64(len(d.rest)) {
		d.Fail("%w", errShort)
		return nil
	}
	data, d.rest = d.rest[:size:size], d.rest[size:]
	return data
}
