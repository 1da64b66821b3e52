//go:build amd64

package pt

import "github.com/backstep-dev/backstep/arch"

// stackLine is the unit of gdb's cache of the stack.
const stackLine = 64

// unwinderReads tells the reads of gdb's unwinder from the user's. The unwinder wants what a call
// pushed, which the trace tells. The user wants what memory held, which a stray store may have changed.
//
// The protocol has one packet for both, but only the unwinder goes through the stack cache. That asks for
// a whole line, then for the rest of it if the reply was short, and after a refusal for just the word.
// Two commands of the user's could do as much. So the reply has half the word: only the cache asks
// for the line again before the other half, and gdb shows nothing of a value that it has in part.
type unwinderReads struct {
	line arch.Range
	// rest is the part of the line that the cache has yet to ask for.
	rest arch.Range
	// withheld is the second half of the last word.
	withheld arch.Range
}

// begin returns how many bytes of a read may be given as the unwinder wants them.
func (u *unwinderReads) begin(read arch.Range) int {
	last, size := *u, read.End-read.Start
	*u = unwinderReads{}
	switch {
	case read.Start%stackLine == 0 && size == stackLine:
		*u = unwinderReads{line: read, rest: read, withheld: last.withheld}
	case last.rest == read:
		*u = last
	case last.rest != arch.Range{} || !last.line.Contains(read.Start):
	case last.withheld == read:
		return int(size)
	case size > 1:
		u.withheld = arch.Range{Start: read.Start + size/2, End: read.End}
		return int(size / 2)
	}
	return 0
}

// end notes how many bytes the read gave.
func (u *unwinderReads) end(n int) {
	switch {
	case n == 0 || u.rest == arch.Range{}:
		u.rest = arch.Range{}
	case u.rest.Start+arch.Addr(n) < u.rest.End:
		u.rest.Start += arch.Addr(n)
	default:
		*u = unwinderReads{}
	}
}
