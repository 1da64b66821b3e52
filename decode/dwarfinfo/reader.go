package dwarfinfo

import "bytes"

// reader reads little-endian data. Once it has run past the end, it gives zeros.
type reader struct {
	data   []byte
	at     int
	failed bool
}

func readerAt(data []byte, offset uint64) reader {
	r := reader{data: data}
	r.bytes(offset)
	return r
}

func (r *reader) more() bool { return r.at < len(r.data) }

func (r *reader) fail() { r.at, r.failed = len(r.data), true }

func (r *reader) bytes(n uint64) []byte {
	if n > uint64(len(r.data)-r.at) {
		r.fail()
		return nil
	}
	start := r.at
	r.at += int(n)
	return r.data[start:r.at:r.at]
}

func (r *reader) fixed(size int) (value uint64) {
	for i, b := range r.bytes(uint64(size)) {
		value |= uint64(b) << (8 * i)
	}
	return value
}

func (r *reader) unsigned() (value uint64) {
	for shift := uint(0); r.more(); shift += 7 {
		b := r.data[r.at]
		r.at++
		value |= uint64(b&0x7f) << shift
		if b < 0x80 {
			return value
		}
	}
	r.fail()
	return 0
}

func (r *reader) signed() int64 {
	start := r.at
	value := r.unsigned()
	spare := max(0, 64-7*(r.at-start))
	return int64(value) << spare >> spare
}

func (r *reader) text() []byte {
	length := bytes.IndexByte(r.data[r.at:], 0)
	if length < 0 {
		r.fail()
		return nil
	}
	return r.bytes(uint64(length) + 1)[:length]
}
