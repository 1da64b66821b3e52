//go:build amd64

package frames

import (
	"cmp"

	"github.com/backstep-dev/backstep/arch"
)

// olderSlot is a word that the shadow stack lacks: it was pushed before the trace began, or before a
// gap or a jump out of frames. Its content is what it held when it was popped, or at the end.
type olderSlot struct {
	addr, content value
	// It was on the stack from the serial first to last, and may have been written to as late as clobbered.
	first, last, clobbered uint64
	// unwitnessed says that the content is not known to have been there before first.
	unwitnessed bool
}

func (m *Machine) olderSlot(addr, content value) olderSlot {
	return olderSlot{addr: addr, content: content, first: m.since, last: m.serial, clobbered: m.clobbered}
}

// addOlder takes the frames that are older than the trace from the stack at the end.
func (m *Machine) addOlder(end *Ending) {
	high, ok := m.resolve(m.high)
	for s := m.top; s != nil && ok; s = s.parent {
		_, ok = m.resolve(s.addr)
	}
	for addr, word := range end.Unwound {
		if ok && uint64(addr) >= high {
			m.older = append(m.older, m.olderSlot(value{offset: uint64(addr)}, value{offset: word}))
		}
	}
}

// compareOlder looks for each older slot's content in an earlier state: the stack at the beginning, or a
// shadow stack that was abandoned. Without a Beginning, it has to do that each follows a call that can lead to its frame.
func (m *Machine) compareOlder() {
	if m.Beginning == nil {
		return
	}
	type word struct{ addr, content uint64 } // addr is 0 if it is not known
	pushedAt := map[word]uint64{}
	for _, s := range m.abandoned {
		for ; s != nil; s = s.parent {
			addr, placed := m.resolve(s.addr)
			if !placed {
				addr = 0
			}
			if content, known := m.resolve(s.content); known && s.shown() {
				pushedAt[word{addr, content}] = cmp.Or(pushedAt[word{addr, content}], s.serial)
			}
		}
	}
	for i := range m.older {
		s := &m.older[i]
		addr, _ := m.resolve(s.addr) // a slot that lacks either is never shown
		content, _ := m.resolve(s.content)
		initial, known := m.Beginning(arch.Addr(addr))
		serial := cmp.Or(pushedAt[word{addr, content}], pushedAt[word{0, content}])
		wasThere, wasPushed := known && initial == content, serial != 0 && serial < s.first
		s.unwitnessed = !wasThere && !wasPushed
	}
}

// olderIntact reports whether an older slot has its content in a view.
func (t *Thread) olderIntact(s *olderSlot, v *View) bool {
	if v.serial < s.first || v.serial > s.last || s.content.base != 0 && !t.framePointers[s.content] {
		return false
	}
	return t.Assume || !s.unwitnessed || t.olderHeld(s, v)
}

// olderHeld reports whether nothing can have written to an older slot between a view and the reading of its content.
func (t *Thread) olderHeld(s *olderSlot, v *View) bool { return !t.shared && s.clobbered <= v.serial }
