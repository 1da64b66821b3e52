//go:build amd64

package eventlog

import "unsafe"

// HeaderSize is the size of a record without effects.
const HeaderSize = int(unsafe.Sizeof(Header{}))

// Header returns the record's header, in place.
func (r Record) Header() *Header { return (*Header)(unsafe.Pointer(&r[:HeaderSize][0])) }

// Bytes returns the memory of a value that holds no pointers.
func Bytes[T any](value *T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(value)), unsafe.Sizeof(*value))
}

// Value is the inverse of Bytes.
func Value[T any](data []byte) T {
	var value T
	copy(Bytes(&value), data)
	return value
}
