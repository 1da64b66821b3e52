package syscalls

import "maps"

// Sizes of the kernel's structures.
const (
	intSize      = 4
	longSize     = 8
	timespecSize = 16 // and timeval
	itimerSize   = 32
	rlimitSize   = 16
	rusageSize   = 144
	statSize     = 144
	statfsSize   = 120
	statxSize    = 256
	siginfoSize  = 128
	timexSize    = 208
	pollfdSize   = 8
	epollSize    = 12
	flockSize    = 32
)

// table has a row for every call. One that it lacks is Compared, the zero Call.
var table = func() map[uint32]Call {
	all := map[uint32]Call{}
	for _, family := range []map[uint32]Call{fileCalls, socketCalls, memoryCalls, processCalls, signalCalls, systemCalls} {
		maps.Copy(all, family)
	}
	return all
}()
