//go:build amd64

package pt

import (
	"debug/elf"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/debuginfo/symbols"
)

// Filter is a part of a file to trace, wherever it is mapped.
type Filter struct {
	Path         string
	Offset, Size uint64
}

// ParseFilter reads FILE, for the code of an executable or a library, or FUNCTION@FILE.
func ParseFilter(text string) (Filter, error) {
	function, path, hasFunction := strings.Cut(text, "@")
	if !hasFunction || strings.Contains(function, "/") {
		path, hasFunction = text, false
	}
	path, err := filepath.Abs(path) // links stay, since /proc/PID/root is one
	if err != nil {
		return Filter{}, err
	}
	if info, err := os.Stat(path); err != nil {
		return Filter{}, err
	} else if !info.Mode().IsRegular() {
		return Filter{}, fmt.Errorf("%q is not a regular file", path)
	}
	opened, err := os.Open(path)
	if err != nil {
		return Filter{}, err
	}
	defer func() { _ = opened.Close() }()
	wanted := arch.Range{End: math.MaxInt64}
	if hasFunction {
		wanted, err = functionOffsets(path, opened, function)
	}
	if err != nil {
		return Filter{}, err
	}
	file, err := elf.NewFile(opened)
	if err != nil {
		return Filter{}, fmt.Errorf("%q is not an executable or a library: %w", path, err)
	}
	found := filterable(file, wanted)
	if found.Len() == 0 {
		return Filter{}, fmt.Errorf("the kernel cannot filter by %q: its code shares a page of the file with other contents; link with -z separate-code", text)
	}
	return Filter{path, uint64(found.Start), found.Len()}, nil
}

func functionOffsets(path string, opened *os.File, function string) (arch.Range, error) {
	file, err := symbols.NewFile(path, opened)
	if err != nil {
		return arch.Range{}, err
	}
	found := file.Functions(symbols.NewQuery(function, false))
	if len(found) != 1 || found[0].Len() == 0 {
		return arch.Range{}, fmt.Errorf("%q needs exactly one function %q of known size, and has %d of that name", path, function, len(found))
	}
	offset, _ := file.Offset(found[0].Start)
	return arch.Span(arch.Addr(offset), found[0].Len()), nil
}

// filterable returns the part of some offsets that the kernel will find in an executable segment.
// It clips a filter to the first mapping of the file that overlaps or only touches it, executable
// or not. So the filter must begin past the end of every mapping that comes before.
func filterable(file *elf.File, wanted arch.Range) arch.Range {
	for _, p := range file.Progs {
		segment := arch.Span(arch.Addr(p.Off), p.Filesz)
		if p.Type != elf.PT_LOAD || p.Filesz == 0 {
			continue
		}
		if p.Flags&elf.PF_X != 0 && wanted.Start < wanted.End && segment.Overlaps(wanted) {
			return segment.Intersect(wanted)
		}
		wanted.Start = max(wanted.Start, segment.End.PageUp()+1)
	}
	return arch.Range{}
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

// checkOverlays refuses filters that would match nothing. On overlayfs, Linux from 4.19 compares them with the
// inode of the layer below. That was mended in 6.18, and in stable kernels no older than 6.8.
func (h host) checkOverlays(filters []Filter) error {
	var major, minor int
	_, _ = fmt.Sscanf(h.text("proc/sys/kernel/osrelease"), "%d.%d", &major, &minor) // one that is not known gets its chance
	version := 100*major + minor
	for _, f := range filters {
		if version >= 419 && version < 608 && h.onOverlay(f.Path) {
			return fmt.Errorf("this kernel cannot filter by %q, which is on overlayfs: run a copy from another file system", f.Path)
		}
	}
	return nil
}

func onOverlay(path string) bool {
	var system unix.Statfs_t
	return unix.Statfs(path, &system) == nil && system.Type == unix.OVERLAYFS_SUPER_MAGIC
}

// selects reports whether the filter is for an entry's file. Like the kernel, it goes by the inode.
func (f *Filter) selects(e *codeEntry) bool {
	return e.file != nil && isAt(e.file.File, f.Path) || e.Path == f.Path
}

// applyFilters returns the addresses that filters came to cover, and the filters under the names that the process knows.
func applyFilters(filters []Filter, entries []*codeEntry) (ranges []arch.Range, named []Filter) {
	named = slices.Clone(filters)
	for i, f := range filters {
		for _, e := range entries {
			wanted, mapped := arch.Span(arch.Addr(f.Offset), f.Size), arch.Span(arch.Addr(e.Offset), e.Len())
			if wanted.Overlaps(mapped) && f.selects(e) {
				both := wanted.Intersect(mapped)
				ranges, named[i].Path = append(ranges, arch.Span(e.Start+both.Start-mapped.Start, both.Len())), e.Path
			}
		}
	}
	return ranges, named
}
