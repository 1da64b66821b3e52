package ftrace

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"sort"
	"strconv"
	"strings"
	"sync"
)

type kernelSymbol struct {
	addr uint64
	name string
}

// The list is empty where kernel.kptr_restrict hides addresses.
var kernelSymbols = sync.OnceValue(func() (symbols []kernelSymbol) {
	text, _ := os.ReadFile("/proc/kallsyms")
	for line := range strings.Lines(string(text)) {
		digits := 2 * wordSize()
		nameColumn := digits + len(" T ")
		if len(line) <= nameColumn {
			continue
		}
		name, _, _ := strings.Cut(strings.TrimSpace(line[nameColumn:]), "\t")
		if addr, _ := strconv.ParseUint(line[:digits], 16, 64); addr != 0 {
			symbols = append(symbols, kernelSymbol{addr, name})
		}
	}
	slices.SortStableFunc(symbols, func(a, b kernelSymbol) int { return cmp.Compare(a.addr, b.addr) })
	return slices.CompactFunc(symbols, func(a, b kernelSymbol) bool { return a.addr == b.addr })
})

// Symbol names the kernel function that holds addr, or else gives addr in hexadecimal.
func Symbol(addr uint64) string { return symbolize(addr, false) }

func symbolize(addr uint64, withOffset bool) string {
	symbols := kernelSymbols()
	next := sort.Search(len(symbols), func(i int) bool { return symbols[i].addr > addr })
	if next == 0 || next == len(symbols) || Is64Bit() && int64(addr) >= 0 {
		return fmt.Sprintf("%#x", addr)
	}
	symbol := symbols[next-1]
	if withOffset {
		return fmt.Sprintf("%s+%#x/%#x", symbol.name, addr-symbol.addr, symbols[next].addr-symbol.addr)
	}
	return symbol.name
}
