package report

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/backstep-dev/backstep/debuginfo/symbols"
	"github.com/backstep-dev/backstep/decode/printable"
)

// FoldedName is that of the format which flame graphs are drawn from.
const FoldedName = "folded"

// foldedFormat counts the events with each stack, and writes a line for each at the end.
type foldedFormat struct{ counts map[string]int }

func (f *foldedFormat) Append(out []byte, e *Event) []byte {
	switch {
	case e.Kind == Print:
		return appendPrinted(out, e)
	case e.Kind == Lost || e.Phase == Exit || e.Syscall != nil && !isLastOf(e.Syscall):
	case len(e.Stack) == 0:
		f.counts[foldedName(e.Name)]++
	case e.Kind == Breakpoint:
		f.counts[Fold(e.Stack)]++
	default:
		f.counts[Fold(e.Stack)+";"+foldedName(e.Name)]++
	}
	return out
}

func (f *foldedFormat) Pause(out []byte) []byte { return out }

func (f *foldedFormat) End(out []byte) []byte {
	for _, stack := range slices.Sorted(maps.Keys(f.counts)) {
		out = fmt.Appendf(out, "%s %d\n", stack, f.counts[stack])
	}
	return out
}

// Fold joins a stack's functions by semicolons, outermost first. The kernel's are marked as flamegraph.pl expects.
func Fold(stack []symbols.Frame) string {
	names := make([]string, len(stack))
	for i := range stack {
		name := foldedName(FunctionName(&stack[i]))
		if stack[i].Kernel {
			name += "_[k]"
		}
		names[len(stack)-1-i] = name
	}
	return strings.Join(names, ";")
}

func foldedName(name string) string { return strings.ReplaceAll(printable.Escape(name), ";", ":") }
