package ptrace_test

import (
	"bytes"
	"os"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/test/testenv"
)

func TestReadThroughStopsWhereReadDoes(t *testing.T) {
	size := os.Getpagesize()
	pages, err := unix.Mmap(-1, 0, 3*size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	testenv.Must(t, err)
	defer func() { testenv.Must(t, unix.Munmap(pages)) }()
	copy(pages, bytes.Repeat([]byte("pattern"), size))
	self, start := ptrace.TID(os.Getpid()), arch.Addr(uintptr(unsafe.Pointer(&pages[0])))
	memory, err := ptrace.OpenMemory(self)
	testenv.Must(t, err)
	defer memory.Close()
	for _, prot := range []int{unix.PROT_READ, unix.PROT_NONE} {
		testenv.Must(t, unix.Mprotect(pages[size:2*size], prot))
		want, got := make([]byte, len(pages)), make([]byte, len(pages))
		wantSize, wantErr := memory.Read(start, want)
		gotSize, gotErr := memory.ReadThrough(self, start, got)
		if wantSize < size || gotSize != wantSize || (gotErr == nil) != (wantErr == nil) || !bytes.Equal(got, want) {
			t.Errorf("with protection %d: read %d bytes (%v), want the same %d (%v)", prot, gotSize, gotErr, wantSize, wantErr)
		}
	}
}
