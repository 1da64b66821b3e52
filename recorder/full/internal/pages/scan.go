//go:build amd64

package pages

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/ptrace"
)

// MaxWalked is the largest range that Populated looks into before Linux 6.7, where the cost grows
// with the range and not with its pages. Sanitizers reserve terabytes.
const MaxWalked = 64 << 30

// Backing says which pages Populated picks.
type Backing uint8

// The backings.
const (
	AnonymousOnly Backing = iota
	AnyBacking
	anonymousOrZero // the shared page of zeros too
)

// scanRequest is the kernel's struct pm_scan_arg.
type scanRequest struct {
	size, flags                       uint64
	start, end, walkEnd               arch.Addr
	regions, regionCount, maxPages    uint64
	inverted, required, anyOf, wanted uint64
}

// scanRegion is the kernel's struct page_region.
type scanRegion struct {
	arch.Range
	_ uint64 // its categories
}

// The request PAGEMAP_SCAN, and its categories of pages.
const (
	pagemapScan = 0xc0606610
	isFile      = 1 << 2
	isPresent   = 1 << 3
	isSwapped   = 1 << 4
	isZeroPage  = 1 << 5
)

// Populated returns the pages in ranges, which are sorted, that are in memory or in swap.
func Populated(tid ptrace.TID, ranges []arch.Range, backing Backing) (Runs, error) {
	found, err := scan(tid, Join(ranges), backing)
	if !errors.Is(err, unix.ENOTTY) {
		return found, err
	}
	return walk(tid, ranges, backing)
}

// MayBeWritten returns the pages in ranges, none longer than MaxWalked, that the process may have written since its last fork.
func MayBeWritten(tid ptrace.TID, ranges []arch.Range) (Runs, error) {
	all, allErr := Populated(tid, ranges, anonymousOrZero) // Linux may have given up a page that was written with zeros
	own, ownErr := Populated(tid, ranges, AnonymousOnly)
	unshared, err := Find(tid, own, Unshared)
	return Join(all.Without(own), unshared), errors.Join(allErr, ownErr, err)
}

// AnyMerged reports whether the kernel has merged pages with like contents, after which a page that was written is shared too.
func AnyMerged() bool { return Number(readText("/sys/kernel/mm/ksm/pages_shared"), "") > 0 }

// AllAnonymous is Populated for AnonymousOnly, but leaves out no range, however long that takes.
func AllAnonymous(tid ptrace.TID, ranges []arch.Range) (Runs, error) {
	return findAnonymous(tid, ranges, AnonymousOnly)
}

// Unbacked is AllAnonymous with the shared page of zeros, which may stand in for a page of a file that was written.
func Unbacked(tid ptrace.TID, ranges []arch.Range) (Runs, error) {
	return findAnonymous(tid, ranges, anonymousOrZero)
}

func findAnonymous(tid ptrace.TID, ranges []arch.Range, backing Backing) (Runs, error) {
	found, err := scan(tid, Join(ranges), backing)
	if !errors.Is(err, unix.ENOTTY) {
		return found, err
	}
	return Find(tid, ranges, Anonymous)
}

func scan(tid ptrace.TID, ranges Runs, backing Backing) (found Runs, _ error) {
	file, err := os.Open(fmt.Sprintf("/proc/%d/pagemap", tid))
	if err != nil {
		return nil, err
	}
	defer file.Close() //nolint:errcheck // only read
	regions := new([256]scanRegion)
	var pin runtime.Pinner
	pin.Pin(regions)
	defer pin.Unpin()
	request := scanRequest{
		regions: uint64(uintptr(unsafe.Pointer(regions))), regionCount: uint64(len(regions)),
		inverted: isZeroPage, anyOf: isPresent | isSwapped,
	}
	switch backing {
	case AnonymousOnly:
		request.inverted |= isFile
	case anonymousOrZero:
		request.inverted = isFile
	}
	request.size, request.required = uint64(unsafe.Sizeof(request)), request.inverted
	for _, r := range ranges {
		for request.start, request.end = r.Start, r.End; request.start < r.End; request.start = request.walkEnd {
			n, _, errno := unix.Syscall(unix.SYS_IOCTL, file.Fd(), pagemapScan, uintptr(unsafe.Pointer(&request)))
			if errno != 0 {
				return nil, fmt.Errorf("scan the pages of thread %d: %w", tid, errno)
			}
			for _, region := range regions[:n] {
				found = found.extend(region.Range)
			}
		}
	}
	return found, nil
}

// walk stands in for scan.
func walk(tid ptrace.TID, ranges []arch.Range, backing Backing) (Runs, error) {
	filter := Anonymous
	if backing == AnyBacking {
		filter = func(entry uint64) bool { return entry&(present|swapped) != 0 }
	}
	return Find(tid, slices.DeleteFunc(slices.Clone(ranges), func(r arch.Range) bool { return r.Len() > MaxWalked }), filter)
}
