//go:build amd64

package pt

import (
	"fmt"
	"math"
	"math/bits"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/linux/perf"
)

// lockedMemory shares out what the kernel lets us map of perf buffers, among the threads of all traced processes.
type lockedMemory struct {
	mu      sync.Mutex
	used    uint64
	threads int
}

// plannedThreads is how many threads there is always room kept for, as far as the allowance goes.
const plannedThreads = 128

func powerOfTwoBelow(size uint64) uint64 { return 1 << (bits.Len64(max(size, smallestRing)) - 1) }

// share returns the size of the next thread's area. Half of the allowance is kept for equal
// shares of the threads that are expected, and a thread may have half of what is free beyond that.
func (l *lockedMemory) share(allowance, wanted uint64, expected int) uint64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	planned := uint64(max(plannedThreads, 2*expected, 2*l.threads))
	equal := powerOfTwoBelow(max(allowance/2/planned, perf.RingBytes) - perf.RingBytes)
	spoken := l.used + (planned-uint64(l.threads))*(equal+perf.RingBytes)
	return min(wanted, max(equal, powerOfTwoBelow((allowance-min(allowance, spoken))/2)))
}

func (l *lockedMemory) take(area uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.used += area + perf.RingBytes
	l.threads++
}

func (l *lockedMemory) release(area uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.used -= area + perf.RingBytes
	l.threads--
}

// allowance returns what the kernel lets this process map: so much for each CPU, and then RLIMIT_MEMLOCK.
func (h host) allowance() uint64 {
	const unlimited = math.MaxInt64
	field := func(path, name string, base int) (uint64, error) {
		_, rest, _ := strings.Cut(h.text(path), name)
		var word string
		_, _ = fmt.Sscan(rest, &word)
		return strconv.ParseUint(word, base, 64)
	}
	capabilities, _ := field("proc/self/status", "CapEff:", 16)
	inFirstNamespace := strings.HasSuffix(h.text("proc/self/uid_map"), " 4294967295")
	limit, err := field("proc/self/limits", "Max locked memory", 10)
	if err != nil || capabilities>>unix.CAP_IPC_LOCK&1 != 0 && inFirstNamespace || h.text("proc/sys/kernel/perf_event_paranoid") == "-1" {
		return unlimited
	}
	kibEach, _ := field("proc/sys/kernel/perf_event_mlock_kb", "", 10)
	cpus := strings.Count("\n"+h.text("proc/cpuinfo"), "\nprocessor")
	return min(limit, unlimited/2) + kibEach<<10*uint64(cpus)
}
