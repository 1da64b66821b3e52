// Package kcore reads a Linux kernel's running code, in the formats of /proc/kcore and /proc/kallsyms.
//
// The kernel patches itself, so its image on disk is not the code that runs.
package kcore

import (
	"cmp"
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"slices"
	"sort"
	"strconv"
	"strings"

	"github.com/backstep-dev/backstep/arch"
)

// Core is a kernel's memory. It is an Image for package pt.
type Core struct{ segments []*elf.Prog }

// New reads the headers of a kcore, which stays in use.
func New(r io.ReaderAt) (*Core, error) {
	file, err := elf.NewFile(r)
	if err != nil {
		return nil, fmt.Errorf("not a kcore: %w", err)
	}
	return &Core{slices.DeleteFunc(file.Progs, func(p *elf.Prog) bool { return p.Type != elf.PT_LOAD })}, nil
}

// ReadCode reads from addr, as far as its segment goes.
func (c *Core) ReadCode(addr arch.Addr, code []byte) (int, error) {
	for _, s := range c.segments {
		if offset := uint64(addr) - s.Vaddr; offset < s.Filesz {
			n, err := s.ReadAt(code, int64(offset))
			if n == 0 {
				return 0, fmt.Errorf("read kcore: %w", err)
			}
			return n, nil
		}
	}
	return 0, errors.New("kcore does not hold this address")
}

// Symbol is a function of the kernel. Module is empty for the kernel proper.
type Symbol struct {
	arch.Range
	Name, Module string
}

// Symbols are in order of address.
type Symbols []Symbol

// lastFunctionSize is allowed to a function that no symbol follows closely.
const lastFunctionSize = 64 << 10

// ParseSymbols returns the functions in the text of kallsyms.
// There are none if kernel.kptr_restrict hid their addresses.
func ParseSymbols(kallsyms []byte) Symbols {
	var all Symbols
	for line := range strings.Lines(string(kallsyms)) {
		fields := append(strings.Fields(line), "")
		if len(fields) < 4 {
			continue
		}
		if addr, err := strconv.ParseUint(fields[0], 16, 64); err == nil && addr != 0 {
			s := Symbol{Range: arch.Span(arch.Addr(addr), 0), Module: strings.Trim(fields[3], "[]")}
			// Others only end the function before them. An array of thunks would hide the name of its first.
			if strings.ContainsAny(fields[1], "tTwW") && !strings.HasSuffix(fields[2], "_thunk_array") {
				s.Name = fields[2]
			}
			all = append(all, s)
		}
	}
	// Of the symbols at one address, the first function is kept.
	slices.SortStableFunc(all, func(a, b Symbol) int {
		return cmp.Or(cmp.Compare(a.Start, b.Start), cmp.Compare(min(len(b.Name), 1), min(len(a.Name), 1)))
	})
	all = slices.CompactFunc(all, func(a, b Symbol) bool { return a.Start == b.Start })
	for i := range all {
		all[i].End = all[i].Start + min(lastFunctionSize, ^all[i].Start)
		if i+1 < len(all) {
			all[i].End = min(all[i].End, all[i+1].Start)
		}
	}
	return slices.DeleteFunc(all, func(s Symbol) bool { return s.Name == "" })
}

// At returns the function that holds addr, or nil.
func (s Symbols) At(addr arch.Addr) *Symbol {
	if i := sort.Search(len(s), func(i int) bool { return s[i].End > addr }); i < len(s) && s[i].Contains(addr) {
		return &s[i]
	}
	return nil
}

// Text returns the runs of adjoining functions, each as one Symbol with the name of its first.
func (s Symbols) Text() (runs Symbols) {
	for _, function := range s {
		if n := len(runs); n > 0 && runs[n-1].End == function.Start && runs[n-1].Module == function.Module {
			runs[n-1].End = function.End
		} else {
			runs = append(runs, function)
		}
	}
	return runs
}
