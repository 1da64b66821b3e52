package pt

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/debuginfo/symbols"
)

// Filter is a part of a file to trace, wherever it is mapped.
type Filter struct {
	Path         string
	Offset, Size uint64
}

// ParseFilter reads FILE, for all of an executable or a library, or FUNCTION@FILE.
func ParseFilter(text string) (Filter, error) {
	function, path, hasFunction := strings.Cut(text, "@")
	hasFunction = hasFunction && !strings.Contains(function, "/")
	if !hasFunction {
		path = text
	}
	path, err := filepath.Abs(path)
	if err == nil {
		path, err = filepath.EvalSymlinks(path) // as the kernel names mappings
	}
	if err != nil {
		return Filter{}, err
	}
	info, err := os.Stat(path)
	if err != nil || !info.Mode().IsRegular() {
		return Filter{}, fmt.Errorf("%q is not a regular file", path)
	}
	if !hasFunction {
		return Filter{path, 0, uint64(info.Size())}, nil
	}
	opened, err := os.Open(path)
	if err != nil {
		return Filter{}, err
	}
	defer func() { _ = opened.Close() }()
	file, err := symbols.NewFile(path, opened)
	if err != nil {
		return Filter{}, err
	}
	found := file.Functions(symbols.NewQuery(function, false))
	if len(found) != 1 || found[0].Len() == 0 {
		return Filter{}, fmt.Errorf("%q needs exactly one function %q of known size, and has %d of that name", path, function, len(found))
	}
	offset, _ := file.Offset(found[0].Start)
	return Filter{path, offset, found[0].Len()}, nil
}

// filterText puts filters in the kernel's syntax.
func (p *pmu) filterText(config HardwareConfig) (string, error) {
	if len(config.Filters) > p.addressRanges {
		return "", fmt.Errorf("this processor has %d address filters, but %d were given", p.addressRanges, len(config.Filters))
	}
	if len(config.Filters) > 0 && config.Kernel {
		return "", errors.New("an address filter would leave out the kernel: give --pt-filter or --pt-kernel, not both")
	}
	var clauses []string
	for _, f := range config.Filters {
		if strings.ContainsAny(f.Path, " ,\n") {
			return "", fmt.Errorf("the kernel cannot filter by %q: move it to a path with no blank or comma", f.Path)
		}
		clauses = append(clauses, fmt.Sprintf("filter %#x/%#x@%s", f.Offset, f.Size, f.Path))
	}
	return strings.Join(clauses, ","), nil
}

// filteredRanges returns the addresses that filters came to cover.
func filteredRanges(filters []Filter, mappings []Mapping) (ranges []arch.Range) {
	for _, f := range filters {
		for _, m := range mappings {
			wanted, mapped := arch.Span(arch.Addr(f.Offset), f.Size), arch.Span(arch.Addr(m.Offset), m.Len())
			if m.Path == f.Path && wanted.Overlaps(mapped) {
				both := wanted.Intersect(mapped)
				ranges = append(ranges, arch.Span(m.Start+both.Start-mapped.Start, both.Len()))
			}
		}
	}
	return ranges
}
