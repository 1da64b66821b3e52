//go:build amd64

package codecache

import (
	"iter"
	"math"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/arch/amd64"
	"github.com/backstep-dev/backstep/recorder"
)

// Memory that others write is logged inside the target, by way of copies. The arena has a copy of each
// page in use, as a replay has that page. Before an access, the access routine compares the bytes with the copy.
// If they differ, or the page has not been observed since the program last heard from outside, the call routine
// brings the copy up to date and logs how, as an Edit that is Simple. The instruction then reads the copy, so no later
// write can come between, and writes both. Its outcome is thus what replay gets by running it as it is.

const (
	copyCount = 8192
	// copySpread keeps pages that are a power of two apart from having one slot.
	copySpread = 1237
	// recentPages are observed again when another page is found changed.
	recentPages = 8
	// maxListed is how many checked ranges the access routine tells apart.
	maxListed = 128
	// maxTries is how often an access may find its bytes changed, before it is left to the stub.
	maxTries = 4 //nolint:unused // by the assembler
)

// copySlot says what one of the copies is.
type copySlot struct {
	Page     arch.Addr // or 0
	Observed recorder.Tick
}

// listedRange is checked memory.
type listedRange struct {
	Start, End arch.Addr
	Logged     bool
}

// accessState is what the access routine works on.
type accessState struct {
	Addr, Last arch.Addr // the first byte and the last
	Copy       arch.Addr
	Next       uint64
	Flags      uint64 // as lahf and seto give them
	Tries      uint32
	Enabled    bool
	// Heard is the tick before which no observation counts.
	Heard recorder.Tick
	// Old and Undo are the operand and some registers before an update.
	Old     uint64
	Undo    [3]uint64
	Scratch uint64
	Count   uint64 // of accesses
	Recent  [recentPages]arch.Addr
	Listed  uint64 // in bytes
	List    [maxListed]listedRange
}

// Loads is the stub's side of that. The instructions that do it are the sites. In replay they apply the events.
type Loads struct {
	*arena
	blocks  *blockTable
	sites   map[arch.Addr]bool
	replays bool
	used    bool
}

// Record precedes a run of the live process from a tick. Unless enabled, the sites exit to the stub.
func (l *Loads) Record(enabled bool, now recorder.Tick) {
	state := &l.shared.Access
	state.Enabled, state.Heard = enabled, math.MaxUint64
	if enabled {
		state.Heard, l.used = now+1, true
	}
}

// TakeCount returns how many accesses the sites have made to copies since it was last called.
func (l *Loads) TakeCount() uint64 {
	count := l.shared.Access.Count
	l.shared.Access.Count = 0
	return count
}

// Replay chooses whether the sites apply events in place of logging them.
func (l *Loads) Replay(replays bool) { l.replays = replays }

// AddSite makes the instruction at pc a site, and reports whether it was none.
func (l *Loads) AddSite(pc arch.Addr) bool {
	if l.sites[pc] {
		return false
	}
	l.sites[pc] = true
	l.blocks.eachBlockAt(pc, l.blocks.unlink)
	return true
}

func copyIndex(page arch.Addr) int {
	return int((page/amd64.PageSize + page/(amd64.PageSize*copyCount)*copySpread) % copyCount)
}

func (l *Loads) copyAt(n int) []byte { return l.memory[copiesAt+n*amd64.PageSize:][:amd64.PageSize] }

// Page returns the copy of a page, or nil. A change to it has to be logged.
func (l *Loads) Page(page arch.Addr) []byte {
	if n := copyIndex(page); l.used && page != 0 && l.copySlots()[n].Page == page {
		return l.copyAt(n)
	}
	return nil
}

// Put gives a page a copy, perhaps in place of another's. The log must account for the contents.
func (l *Loads) Put(page arch.Addr, contents []byte) {
	n := copyIndex(page)
	l.used, l.copySlots()[n] = true, copySlot{Page: page}
	copy(l.copyAt(n), contents)
}

// Within yields the copies of the pages in r.
func (l *Loads) Within(r arch.Range) iter.Seq2[arch.Addr, []byte] {
	return func(yield func(arch.Addr, []byte) bool) {
		for n := 0; l.used && n < copyCount; n++ {
			if page := l.copySlots()[n].Page; r.Contains(page) && page == page.PageDown() && l.Page(page) != nil && !yield(page, l.Page(page)) {
				return
			}
		}
	}
}

// Drop forgets the copy of a page.
func (l *Loads) Drop(page arch.Addr) {
	if l.Page(page) != nil {
		l.copySlots()[copyIndex(page)] = copySlot{}
	}
}

// Clear forgets all copies.
func (l *Loads) Clear() {
	if l.used {
		clear(l.copySlots()[:])
	}
}
