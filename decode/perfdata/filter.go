package perfdata

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/backstep-dev/backstep/arch"
)

// Filter is an address filter, as the kernel is given it.
type Filter struct {
	// Path names a file, in which Start is an offset. If it is empty, Start is an address.
	Path        string
	Start, Size uint64
	// Stop says that tracing ends on entering the range. Otherwise only such ranges are traced.
	Stop bool
}

// Filters are all the address filters of a trace.
type Filters []Filter

var filterClause = regexp.MustCompile(`^\s*(?:(filter|stop|tracestop)\s+)?(\w+)\s*/\s*(\w+)\s*(?:@\s*(\S+))?\s*$`)

// ParseFilters reads clauses of the form [filter|stop] START/SIZE[@FILE], with commas between.
func ParseFilters(text string) (Filters, error) {
	var filters Filters
	for clause := range strings.SplitSeq(text, ",") {
		parts := filterClause.FindStringSubmatch(clause)
		if parts == nil {
			return nil, fmt.Errorf("%q is not an address filter: write [stop] START/SIZE[@FILE], such as 0x401000/0x200", clause)
		}
		start, startErr := strconv.ParseUint(parts[2], 0, 64)
		size, sizeErr := strconv.ParseUint(parts[3], 0, 64)
		if startErr != nil || sizeErr != nil || size == 0 {
			return nil, fmt.Errorf("the address filter %q needs numbers for its start and its size, and a size above 0", clause)
		}
		filters = append(filters, Filter{Path: parts[4], Start: start, Size: size, Stop: strings.HasSuffix(parts[1], "stop")})
	}
	return filters, nil
}

// String returns the filters in the syntax of the kernel and of perf.
func (filters Filters) String() string {
	var clauses []string
	for _, f := range filters {
		action := "filter"
		if f.Stop {
			action = "stop"
		}
		clause := fmt.Sprintf("%s %#x/%#x", action, f.Start, f.Size)
		if f.Path != "" {
			clause += "@" + f.Path
		}
		clauses = append(clauses, clause)
	}
	return strings.Join(clauses, ",")
}

// Exclude reports whether the filters keep an address out of the trace. m is what is mapped there, or nil.
func (filters Filters) Exclude(addr arch.Addr, m *Mapping) bool {
	limited, included := false, false
	for _, f := range filters {
		switch {
		case !f.Stop:
			limited, included = true, included || f.covers(addr, m)
		case f.covers(addr, m):
			return true
		}
	}
	return limited && !included
}

func (f Filter) covers(addr arch.Addr, m *Mapping) bool {
	if f.Path == "" {
		return uint64(addr)-f.Start < f.Size
	}
	return m != nil && m.Path == f.Path && m.Offset+uint64(addr-m.Start)-f.Start < f.Size
}
