//go:build amd64

package seccomp

import (
	"math"
	"math/rand/v2"
	"slices"

	"golang.org/x/sys/unix"
)

// Exemption is how our own calls in a thread get past its policy.
type Exemption uint8

// The exemptions.
const (
	Unneeded Exemption = iota
	// BySuspending is PTRACE_O_SUSPEND_SECCOMP. It needs CAP_SYS_ADMIN, and a tracer with no policy.
	BySuspending
	// ByKey is for filters that were installed as WithKey made them, and calls that AddKey has marked.
	ByKey
)

// key is secret, since the filters that honour it outlast us.
var key = rand.Uint64()

// AddKey marks a call. Only mmap may have six arguments: it ignores the high halves of two.
func AddKey(number uint64, args *[6]uint64) {
	if number != unix.SYS_MMAP {
		args[5] = key
		return
	}
	args[2] = args[2]&math.MaxUint32 | key<<32
	args[4] = args[4]&math.MaxUint32 | key&^math.MaxUint32
}

// WithKey returns a filter that allows the calls which AddKey has marked, and is otherwise the same.
func (f Filter) WithKey() Filter {
	allowIf := func(lowAt, highAt uint32) Filter {
		const load, equals = unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, unix.BPF_JMP | unix.BPF_JEQ
		return Filter{
			{Code: load, K: argsAt + lowAt}, {Code: equals, K: uint32(key), Jf: 3},
			{Code: load, K: argsAt + highAt}, {Code: equals, K: uint32(key >> 32), Jf: 1},
			{Code: unix.BPF_RET, K: unix.SECCOMP_RET_ALLOW},
		}
	}
	clearAccumulator := Filter{{Code: unix.BPF_LD | unix.BPF_IMM}}
	return slices.Concat(allowIf(5*8, 5*8+4), allowIf(2*8+4, 4*8+4), clearAccumulator, f)
}
