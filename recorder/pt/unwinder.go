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
type unwinderReads struct {
	line arch.Range
	// rest is the part of the line that the cache has yet to ask for.
	rest arch.Range
}

// begin reports whether a read is the unwinder's.
func (u *unwinderReads) begin(read arch.Range) bool {
	last := *u
	*u = unwinderReads{}
	switch {
	case read.Start%stackLine == 0 && read.End-read.Start == stackLine:
		*u = unwinderReads{line: read, rest: read}
	case last.rest == read:
		*u = last
	case last.rest == arch.Range{}:
		return last.line.Contains(read.Start)
	}
	return false
}

// end notes how many bytes the read gave.
func (u *unwinderReads) end(n int) {
	switch {
	case n == 0:
		u.rest = arch.Range{}
	case u.rest.Start+arch.Addr(n) < u.rest.End:
		u.rest.Start += arch.Addr(n)
	default:
		*u = unwinderReads{}
	}
}
