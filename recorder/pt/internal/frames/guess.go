//go:build amd64

package frames

import "slices"

// A guess is that a register came back from memory as it was saved, though something may have
// written there meanwhile. What rests on a guess is shown only if later evidence confirms it.
type guess struct {
	// serial is that of the slot, or of the return from a signal handler.
	serial uint64
	// parent is the guess that the saved value rested on, or nil.
	parent *guess
}

// serials is a set of them.
type serials []uint64

func (s serials) has(serial uint64) bool {
	return serial/64 < uint64(len(s)) && s[serial/64]>>(serial%64)&1 != 0
}

func (s *serials) add(serial uint64) {
	if missing := int(serial/64) + 1 - len(*s); missing > 0 {
		*s = append(*s, make(serials, missing)...)
	}
	(*s)[serial/64] |= 1 << (serial % 64)
}

// evidence says which guesses were right.
type evidence struct {
	confirmed serials
	// sound and unsound remember the verdicts on whole chains of guesses, which can be long.
	sound, unsound serials
}

// confirm follows the finding that a value is as guessed. That bears only on the guesses made since a serial.
func (e *evidence) confirm(g *guess, since uint64) {
	for ; g != nil && g.serial > since && !e.confirmed.has(g.serial); g = g.parent {
		e.confirmed.add(g.serial)
	}
}

// holds reports whether a guess, which may be nil, is confirmed along with all that it rests on.
// Nothing may be confirmed after the first call.
func (e *evidence) holds(g *guess) bool {
	var chain []uint64
	for ; g != nil && !e.sound.has(g.serial) && !e.unsound.has(g.serial); g = g.parent {
		chain = append(chain, g.serial)
	}
	sound := g == nil || e.sound.has(g.serial)
	for _, serial := range slices.Backward(chain) {
		sound = sound && e.confirmed.has(serial)
		if sound {
			e.sound.add(serial)
		} else {
			e.unsound.add(serial)
		}
	}
	return sound
}
