package procfs

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/ptrace"
)

// KeyedMapping is memory with a protection key other than 0.
type KeyedMapping struct {
	arch.Range
	Key int
}

// KeyedMappings returns those of a thread's address space. The kernel walks all its page tables to answer.
func KeyedMappings(tid ptrace.TID) ([]KeyedMapping, error) {
	text, err := ReadFile(path(tid, "smaps"))
	var keyed []KeyedMapping
	var heading string
	for line := range strings.Lines(string(text)) {
		name, value, _ := strings.Cut(line, " ")
		if !strings.HasSuffix(name, ":") {
			heading = name
		}
		if name != "ProtectionKey:" {
			continue
		}
		if key, _ := strconv.Atoi(strings.TrimSpace(value)); key != 0 { // the kernel wrote both
			var start, end uint64
			_, _ = fmt.Sscanf(heading, "%x-%x", &start, &end)
			keyed = append(keyed, KeyedMapping{arch.Range{Start: arch.Addr(start), End: arch.Addr(end)}, key})
		}
	}
	return keyed, err
}
