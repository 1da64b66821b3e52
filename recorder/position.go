// Package recorder says what a history is: positions in a run, and how to search them
// backwards with a back end that can only go forwards.
package recorder

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"

	"github.com/backstep-dev/backstep/arch"
)

// Tick is a program's own time. It advances with every return, indirect jump or call, and
// direct branch whose target is at or below it, taken or not; and with every event, such
// as a system call, a signal, a switch of threads or a change made by the user.
type Tick uint64

// Position is the moment before an instruction runs. The pc only rises within a tick, so
// positions are unique and ordered.
type Position struct {
	Tick Tick
	PC   arch.Addr
	// Repeats counts the finished iterations of a rep instruction.
	Repeats uint64
}

// Compare orders positions in time, as cmp.Compare does.
func (p Position) Compare(q Position) int {
	return cmp.Or(cmp.Compare(p.Tick, q.Tick), cmp.Compare(p.PC, q.PC), cmp.Compare(p.Repeats, q.Repeats))
}

// Before reports whether p is earlier than q.
func (p Position) Before(q Position) bool { return p.Compare(q) < 0 }

// String gives TICK:PC, and :REPEATS inside a rep instruction.
func (p Position) String() string {
	if p.Repeats != 0 {
		return fmt.Sprintf("%d:%v:%d", p.Tick, p.PC, p.Repeats)
	}
	return fmt.Sprintf("%d:%v", p.Tick, p.PC)
}

// ParsePosition reads what String writes. A tick alone stands for the start of that tick.
func ParsePosition(text string) (Position, error) {
	var fields [3]uint64
	for i, word := range strings.SplitN(text, ":", len(fields)) {
		number, err := strconv.ParseUint(word, 0, 64)
		if err != nil {
			return Position{}, fmt.Errorf("%q is not a position: write TICK or TICK:PC, such as 1200:0x401136", text)
		}
		fields[i] = number
	}
	return Position{Tick(fields[0]), arch.Addr(fields[1]), fields[2]}, nil
}

// Extent is what a history covers, and what it costs.
type Extent struct {
	Begin, Present Position
	Checkpoints    int
	// Bytes is all the memory that the history takes, and Bound the most that it may.
	Bytes, LogBytes, Bound uint64
}
