package script

import (
	"fmt"
	"math/bits"
	"slices"
	"strings"

	"go.starlark.net/starlark"
)

// histogram counts numbers by powers of two.
type histogram struct {
	plain
	// Bucket n holds the numbers of n bits.
	buckets [65]uint64
}

func newHistogram(_ *starlark.Thread, b *starlark.Builtin, args starlark.Tuple, named []starlark.Tuple) (starlark.Value, error) {
	return &histogram{}, starlark.UnpackPositionalArgs(b.Name(), args, named, 0)
}

var histogramMethods = methods[*histogram]{"add": (*histogram).add, "clear": (*histogram).clear}

func (h *histogram) add(unpack unpacker) (starlark.Value, error) {
	var n uint64
	if err := unpack("n", &n); err != nil {
		return nil, err
	}
	h.buckets[bits.Len64(n)]++
	return starlark.None, nil
}

func (h *histogram) clear(unpack unpacker) (starlark.Value, error) {
	clear(h.buckets[:])
	return starlark.None, unpack()
}

func (h *histogram) Type() string        { return "histogram" }
func (h *histogram) AttrNames() []string { return histogramMethods.names() }
func (h *histogram) Attr(name string) (starlark.Value, error) {
	return histogramMethods.bind(h, name), nil
}

func (h *histogram) String() string {
	const barWidth = 40
	tallest, last := slices.Max(h.buckets[:]), len(h.buckets)-1
	if tallest == 0 {
		return "(empty histogram)"
	}
	for h.buckets[last] == 0 {
		last--
	}
	var lines []string
	for n, count := range h.buckets[:last+1] {
		if lines != nil || count > 0 {
			bar := strings.Repeat("#", int((count*barWidth+tallest-1)/tallest))
			high := uint64(1)<<n - 1
			low := high - high/2
			lines = append(lines, strings.TrimRight(fmt.Sprintf("%12d .. %-12d %8d %s", low, high, count, bar), " "))
		}
	}
	return strings.Join(lines, "\n")
}
