//go:build arm || arm64

package ptrace

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// readSet returns the part of words that a register set fills.
func readSet[T any](t TID, action string, set int, words []T) ([]T, error) {
	vector := iovecOf(words)
	err := transfer(t, action, unix.PTRACE_GETREGSET, uintptr(set), &vector)
	return words[:uintptr(vector.Len)/unsafe.Sizeof(words[0])], err
}

func writeSet[T any](t TID, action string, set int, words []T) error {
	vector := iovecOf(words)
	return transfer(t, action, unix.PTRACE_SETREGSET, uintptr(set), &vector)
}

func iovecOf[T any](words []T) unix.Iovec {
	vector := unix.Iovec{Base: (*byte)(unsafe.Pointer(unsafe.SliceData(words)))}
	vector.SetLen(len(words) * int(unsafe.Sizeof(words[0])))
	return vector
}
