//go:build amd64

package codecache

import (
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/decode/x86"
)

// The blocks of an Unlimited run leave a mark wherever a basic block starts, and note where their indirect branches go.
// Each costs one store. The stub looks at them and clears them while the thread runs: what it finds in a short window is hot.
// Slots are shared by addresses with the same hash, and the program can write them, so they only ever steer the layout.

const (
	markCount  = 1 << 18
	valueCount = 1 << 13

	windowCount  = 6
	windowLength = 20 * time.Microsecond // the timer's slack makes it 70
)

// heat is how often a basic block runs.
type heat uint8

const (
	cold heat = iota
	warm      // in one window, or between each two looks
	hot       // in several windows
)

// profile is what the marks and the values have shown.
type profile struct {
	*arena
	// counts and guesses are made at the first look.
	counts  *[markCount]markCounts
	guesses *[valueCount]guess
	// recent are the slots whose counts are not zero.
	recent []uint32
}

type markCounts struct {
	looks, windows uint8
	heat           heat // the most that it has had
}

// guess is the value that a slot has had in so many windows, unless it has varied.
type guess struct {
	value   arch.Addr
	windows uint8
	varied  bool
}

func markSlot(pc arch.Addr) uint32 { return uint32(pc^pc>>18) % markCount }

func valueSlot(pc arch.Addr) uint32 { return uint32(pc^pc>>13) % valueCount }

// markSize is enough for a jump to take its place.
const markSize = 7

func (a *assembler) mark(pc arch.Addr) {
	const opStoreByte = 0xc6
	a.local(dword, opStoreByte, 0, marksAt+offset(markSlot(pc))-1) // the distance counts from the end of the value
	a.bytes(1)
}

func (a *assembler) noteValue(pc arch.Addr, reg x86.Reg) {
	a.local(qword, opStore, reg, valuesAt+8*offset(valueSlot(pc)))
}

func (p *profile) words(at offset, count int) []uint64 {
	return unsafe.Slice((*uint64)(unsafe.Pointer(&p.memory[at])), count)
}

func (p *profile) prepare() {
	if p.counts == nil {
		p.counts, p.guesses = new([markCount]markCounts), new([valueCount]guess)
	}
}

// look reports whether the thread, which runs, spends its time in blocks.
func (p *profile) look() bool {
	p.prepare()
	if !p.takeMarks(func(c *markCounts) { c.looks = min(c.looks+1, 2) }) {
		return false
	}
	p.takeValues()
	for window := range windowCount {
		_ = unix.Nanosleep(new(unix.NsecToTimespec(int64(windowLength))), nil) // a shorter window does as well
		if !p.takeMarks(func(c *markCounts) { c.windows = min(c.windows+1, windowCount) }) {
			return window >= windowCount/2
		}
		p.takeValues()
	}
	return true
}

// takeMarks counts and clears them, and reports whether there were any.
func (p *profile) takeMarks(count func(*markCounts)) (found bool) {
	words := p.words(marksAt, markCount/8)
	for n, word := range words {
		if word == 0 {
			continue
		}
		words[n], found = 0, true
		for slot := uint32(8 * n); word != 0; slot, word = slot+1, word>>8 {
			c := &p.counts[slot]
			if uint8(word) == 0 {
				continue
			}
			if c.looks == 0 && c.windows == 0 {
				p.recent = append(p.recent, slot)
			}
			count(c)
		}
	}
	return found
}

func (p *profile) takeValues() {
	words := p.words(valuesAt, valueCount)
	for n, word := range words {
		if g := &p.guesses[n]; word != 0 {
			*g = guess{arch.Addr(word), min(g.windows+1, windowCount), g.varied || g.windows > 0 && g.value != arch.Addr(word)}
			words[n] = 0
		}
	}
}

// heatAt must follow a look.
func (p *profile) heatAt(pc arch.Addr) heat {
	c := &p.counts[markSlot(pc)]
	return max(c.heat, c.recentHeat())
}

func (c *markCounts) recentHeat() heat {
	switch {
	case c.windows > 1:
		return hot
	case c.windows > 0 || c.looks > 1:
		return warm
	}
	return cold
}

// usualValue returns the one that the instruction at pc has noted each time, if it was seen at least so often.
func (p *profile) usualValue(pc arch.Addr, times uint8) (arch.Addr, bool) {
	g := p.guesses[valueSlot(pc)]
	return g.value, g.windows >= times && !g.varied
}

// settle starts the counts again, and keeps the heat.
func (p *profile) settle() {
	for _, slot := range p.recent {
		c := &p.counts[slot]
		*c = markCounts{heat: max(c.heat, c.recentHeat())}
	}
	p.recent = p.recent[:0]
}
