package syscalls

import (
	"maps"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Sizes of the kernel's structures, for 64-bit programs.
const (
	intSize      = 4
	longSize     = 8
	timespecSize = 16 // and timeval
	itimerSize   = 32
	rlimitSize   = 16
	rusageSize   = 144
	statSize     = uint64(unsafe.Sizeof(unix.Stat_t{}))
	statfsSize   = 120
	statxSize    = 256
	siginfoSize  = 128
	timexSize    = 208
	pollfdSize   = 8
	epollSize    = uint64(unsafe.Sizeof(unix.EpollEvent{}))
	flockSize    = 32
)

// table has a row for every call, by name. One that it lacks is Compared, the zero Call.
var table = func() map[string]Call {
	all := map[string]Call{}
	for _, family := range []map[string]Call{fileCalls, socketCalls, memoryCalls, futexCalls, processCalls, signalCalls, systemCalls} {
		maps.Copy(all, family)
	}
	return all
}()
