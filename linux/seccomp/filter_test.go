//go:build amd64

package seccomp

import (
	"encoding/binary"
	"errors"
	"math/rand/v2"
	"runtime"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"
)

// randomFilter computes the errno of getppid from its arguments, and allows any other call.
func randomFilter(random *rand.Rand) Filter {
	const load, steps = unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, 40
	pick := func(codes ...uint16) uint16 { return codes[random.IntN(len(codes))] }
	filter := Filter{
		{Code: load}, {Code: unix.BPF_JMP | unix.BPF_JEQ, K: unix.SYS_GETPPID, Jt: 1}, {Code: unix.BPF_RET, K: unix.SECCOMP_RET_ALLOW},
		{Code: unix.BPF_ST, K: 3},
	}
	for left := steps; left > 0; left-- {
		source, skip := pick(unix.BPF_K, unix.BPF_X), func() uint8 { return uint8(random.IntN(min(left, 3))) }
		choices := Filter{
			{Code: load, K: argsAt + 4*random.Uint32N(12)},
			{Code: unix.BPF_ALU | source | pick(unix.BPF_ADD, unix.BPF_SUB, unix.BPF_MUL, unix.BPF_OR, unix.BPF_AND, unix.BPF_XOR), K: random.Uint32()},
			{Code: unix.BPF_ALU | pick(unix.BPF_DIV, unix.BPF_NEG, unix.BPF_LSH|source, unix.BPF_RSH|source), K: 1 + random.Uint32N(31)},
			{Code: unix.BPF_JMP | source | pick(unix.BPF_JEQ, unix.BPF_JGT, unix.BPF_JGE, unix.BPF_JSET), K: random.Uint32(), Jt: skip(), Jf: skip()},
			{Code: pick(unix.BPF_ST, unix.BPF_STX, unix.BPF_LD|unix.BPF_MEM, unix.BPF_LDX|unix.BPF_MEM, unix.BPF_LDX|unix.BPF_IMM), K: 3},
			{Code: pick(unix.BPF_MISC|unix.BPF_TAX, unix.BPF_MISC|unix.BPF_TXA, unix.BPF_LD|unix.BPF_LEN, unix.BPF_JMP|unix.BPF_JA), K: uint32(skip())},
		}
		filter = append(filter, choices[random.IntN(len(choices))])
	}
	return append(filter, Filter{
		{Code: unix.BPF_ALU | unix.BPF_AND, K: 0xff}, {Code: unix.BPF_ALU | unix.BPF_OR, K: unix.SECCOMP_RET_ERRNO | 0x100}, {Code: unix.BPF_RET | unix.BPF_A},
	}...)
}

// errnosUnder makes getppid calls in a thread that has the filter, and then ends.
func errnosUnder(filter Filter, calls ...[6]uint64) (errnos []unix.Errno, err error) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		runtime.LockOSThread()
		err = unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
		program := &unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
		if _, _, errno := unix.RawSyscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, 0, uintptr(unsafe.Pointer(program))); errno != 0 {
			err = errors.Join(err, errno)
		}
		for _, a := range calls {
			_, _, errno := unix.RawSyscall6(unix.SYS_GETPPID, uintptr(a[0]), uintptr(a[1]), uintptr(a[2]), uintptr(a[3]), uintptr(a[4]), uintptr(a[5]))
			errnos = append(errnos, errno)
		}
	}()
	<-done
	return errnos, err
}

func TestFiltersRunAsInTheKernel(t *testing.T) {
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		filter, call := randomFilter(random), Call{Number: unix.SYS_GETPPID, Arch: unix.AUDIT_ARCH_X86_64}
		for i := range call.Args {
			call.Args[i] = random.Uint64()
		}
		keyed := call.Args
		AddKey(unix.SYS_GETPPID, &keyed)
		got, err := errnosUnder(filter.WithKey(), call.Args, keyed)
		if err != nil {
			t.Fatalf("seed %d: %v", seed, err)
		}
		data, _ := binary.Append(nil, binary.NativeEndian, &call)
		if want := unix.Errno(filter.run(data) & unix.SECCOMP_RET_DATA); got[0] != want || got[1] != 0 {
			t.Errorf("seed %d: the kernel gives errno %d, and %d with the key; want %d and 0", seed, got[0], got[1], want)
		}
		policy := Policy{Filters: []Filter{filter}}
		if policy.Judge(call) != Deny || policy.AlwaysAllows(call.Number, call.Arch) || !policy.AlwaysAllows(unix.SYS_READ, call.Arch) {
			t.Errorf("seed %d: the policy does not deny getppid alone", seed)
		}
	}
}
