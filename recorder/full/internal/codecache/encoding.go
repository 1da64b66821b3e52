//go:build amd64

package codecache

import (
	"encoding/binary"
	"errors"
	"unsafe"
)

// Translations are stored as their tables lie in memory, so only the same binary can read them.

// table is one of their slices.
type table interface {
	bytes() []byte
	set(data []byte)
}

// sliceOf is a table whose elements hold no pointers.
type sliceOf[T any] struct{ slice *[]T }

func (s sliceOf[T]) bytes() []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(*s.slice))), len(*s.slice)*int(unsafe.Sizeof(*new(T))))
}

func (s sliceOf[T]) set(data []byte) {
	*s.slice = nil
	if count := len(data) / int(unsafe.Sizeof(*new(T))); count > 0 {
		*s.slice = unsafe.Slice((*T)(unsafe.Pointer(&data[0])), count)
	}
}

func tableOf[T any](slice *[]T) table { return sliceOf[T]{slice} }

func (t *Translations) tables() []table {
	return []table{
		tableOf(&t.code), tableOf(&t.entries), tableOf(&t.blocks), tableOf(&t.links),
		tableOf(&t.pcs), tableOf(&t.modules), tableOf(&t.pages), tableOf(&t.onPages), tableOf(&t.sites),
	}
}

const wordSize = 8

func padding(size int) int { return -size & (wordSize - 1) }

// Encode returns pieces that are to be joined. They are not copies.
func (t *Translations) Encode() (pieces [][]byte) {
	for _, table := range t.tables() {
		data := table.bytes()
		pieces = append(pieces, binary.LittleEndian.AppendUint64(nil, uint64(len(data))), data, make([]byte, padding(len(data))))
	}
	return pieces
}

// Size returns the memory that they take.
func (t *Translations) Size() (size int) {
	for _, table := range t.tables() {
		size += len(table.bytes())
	}
	return size
}

var errCutShort = errors.New("the translations are cut short")

// DecodeTranslations keeps data, which must be aligned to a word, and be known to come from Encode.
func DecodeTranslations(data []byte) (*Translations, error) {
	t := new(Translations)
	for _, table := range t.tables() {
		if len(data) < wordSize || len(data)%wordSize != 0 || binary.LittleEndian.Uint64(data) > uint64(len(data)-wordSize) {
			return nil, errCutShort
		}
		size := int(binary.LittleEndian.Uint64(data))
		table.set(data[wordSize:][:size])
		data = data[wordSize+size+padding(size):]
	}
	return t, nil
}
