package procfs

import (
	"fmt"
	"strings"
)

// Affordable limits the size of a buffer in the kernel to a sixteenth of the memory that is available.
// Such memory cannot be reclaimed, so on a small board more could have the traced program killed.
func Affordable(bytes int) int {
	const share = 16
	text, _ := ReadFile("/proc/meminfo") // then there is no figure
	_, rest, _ := strings.Cut(string(text), "MemAvailable:")
	var kiB uint64
	if _, err := fmt.Sscan(rest, &kiB); err != nil {
		return bytes
	}
	return int(min(uint64(bytes), kiB<<10/share))
}
