//go:build amd64

package pages

import (
	"math/rand/v2"
	"os"
	"slices"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/arch/amd64"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/test/testenv"
)

// runsOf returns the bits that are set, each as a range of its own.
func runsOf(bits uint64) (ranges []arch.Range) {
	for n := 63; n >= 0; n-- {
		if bits>>n&1 != 0 {
			ranges = append(ranges, arch.Span(arch.Addr(n), 1))
		}
	}
	return ranges
}

func TestRunsAreSets(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 500 {
		x, y := random.Uint64()|random.Uint64(), random.Uint64()
		a, b := Join(runsOf(x)), Join(runsOf(y))
		for want, got := range map[uint64]Runs{x | y: Join(a, b), x &^ y: a.Without(b), x & y: a.Within(b)} {
			if !slices.Equal(got, Join(runsOf(want))) {
				t.Fatalf("of %b and %b came %v, not %b", x, y, got, want)
			}
		}
	}
}

func TestPopulatedOnOldAndNewKernels(t *testing.T) {
	const count = 2000 // more runs than one request returns
	memory, err := unix.Mmap(-1, 0, count*amd64.PageSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	testenv.Must(t, err)
	defer func() { testenv.Must(t, unix.Munmap(memory)) }()
	_ = unix.Madvise(memory, unix.MADV_NOHUGEPAGE) // fails where there are none
	whole := arch.Span(arch.Addr(uintptr(unsafe.Pointer(&memory[0]))), uint64(len(memory)))
	var want Runs
	for offset := 0; offset < len(memory); offset += 2 * amd64.PageSize {
		memory[offset] = 1
		want = append(want, arch.Span(whole.Start+arch.Addr(offset), amd64.PageSize))
	}
	for name, find := range map[string]func(ptrace.TID, []arch.Range, Backing) (Runs, error){"Populated": Populated, "walk": walk} {
		if got, err := find(ptrace.TID(os.Getpid()), []arch.Range{whole}, AnonymousOnly); err != nil || !slices.Equal(got, want) {
			t.Errorf("%s finds %d runs, not %d: %v", name, len(got), len(want), err)
		}
	}
}
