//go:build amd64

package pages

import (
	"encoding/binary"
	"fmt"
	"os"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/arch/amd64"
	"github.com/backstep-dev/backstep/ptrace"
)

// Bits of an entry of /proc/PID/pagemap.
const (
	exclusive    = 1 << 56
	guard        = 1 << 58 // it counts as swapped
	fileOrShared = 1 << 61
	swapped      = 1 << 62
	present      = 1 << 63
)

// Filter picks pages by their pagemap entry.
type Filter func(entry uint64) bool

// Anonymous picks the pages that no file backs.
func Anonymous(entry uint64) bool {
	return entry&(present|swapped) != 0 && entry&(fileOrShared|guard) == 0
}

// Unshared picks the pages that may have been written since a fork that still exists.
func Unshared(entry uint64) bool { return Anonymous(entry) && entry&(exclusive|swapped) != 0 }

// Find returns the runs of pages in ranges that pass filter.
func Find(tid ptrace.TID, ranges []arch.Range, filter Filter) ([]arch.Range, error) {
	file, err := os.Open(fmt.Sprintf("/proc/%d/pagemap", tid))
	if err != nil {
		return nil, err
	}
	defer file.Close() //nolint:errcheck // only read
	const entrySize = 8
	var found []arch.Range
	buffer := make([]byte, 32<<10)
	for _, r := range ranges {
		for addr := r.Start; addr < r.End; {
			entries := buffer[:min(uint64(len(buffer)), uint64(r.End-addr)/amd64.PageSize*entrySize)]
			if _, err := file.ReadAt(entries, int64(addr/amd64.PageSize*entrySize)); err != nil {
				return nil, err
			}
			for ; len(entries) > 0; entries, addr = entries[entrySize:], addr+amd64.PageSize {
				switch last := len(found) - 1; {
				case !filter(binary.LittleEndian.Uint64(entries)):
				case last >= 0 && found[last].End == addr:
					found[last].End += amd64.PageSize
				default:
					found = append(found, arch.Span(addr, amd64.PageSize))
				}
			}
		}
	}
	return found, nil
}
