package ftrace

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"github.com/backstep-dev/backstep/linux/clock"
)

// pageLayout is events/header_page.
type pageLayout struct{ timestamp, commit, data Field }

func parsePageLayout(text string) (pageLayout, error) {
	format := Format{Fields: parseFields(text)}
	timestamp, commit, data := format.field("timestamp"), format.field("commit"), format.field("data")
	if timestamp == nil || commit == nil || data == nil {
		return pageLayout{}, errors.New("tracefs's events/header_page lacks a field")
	}
	return pageLayout{*timestamp, *commit, *data}, nil
}

type page struct {
	start       clock.Time
	entries     []byte
	followsLoss bool
}

// parse copies the used part of a page.
func (l *pageLayout) parse(raw []byte) (page, error) {
	const missedEvents, lengthMask = 1 << 31, 1<<30 - 1
	commit := l.commit.integer(raw).Bits
	end := l.data.Offset + int(commit&lengthMask)
	if end > len(raw) {
		return page{}, fmt.Errorf("a page of %d bytes claims %d", len(raw), end)
	}
	return page{clock.Time(l.timestamp.integer(raw).Bits), slices.Clone(raw[l.data.Offset:end]), commit&missedEvents != 0}, nil
}

// An entry starts with a word of 5 bits of type and 27 of time delta (events/header_event).
// Types 1 to 28 are the length of the data in words. The others have a second word.
const (
	typeBits, deltaBits = 5, 27

	typeLong       = 0  // the length, with that word; then the data
	typePadding    = 29 // the same, for a discarded record; with no delta, the end of the page
	typeTimeExtend = 30 // the high bits of the delta
	typeTimeStamp  = 31 // the high bits of an absolute time
)

func (p page) walk(visit func(clock.Time, []byte)) error {
	now := p.start
	for rest := p.entries; len(rest) > 0; {
		var words [8]byte
		copy(words[:], rest)
		header, second := binary.LittleEndian.Uint32(words[:]), binary.LittleEndian.Uint32(words[4:])
		kind, delta := header&(1<<typeBits-1), clock.Time(header>>typeBits)
		start, end := 8, 8
		switch kind {
		case typeTimeExtend:
			now += clock.Time(second)<<deltaBits + delta
		case typeTimeStamp:
			now = now&^(1<<(32+deltaBits)-1) | clock.Time(second)<<deltaBits | delta
		case typePadding:
			if delta == 0 {
				return nil
			}
			if delta > 1 { // 1 stands in for 0
				now += delta
			}
			start, end = 4+int(second), 4+int(second)
		case typeLong:
			now, end = now+delta, 4+int(second)
		default:
			now, start, end = now+delta, 4, 4+4*int(kind)
		}
		if end < start || end > len(rest) {
			return fmt.Errorf("the entry at offset %d runs past its page", len(p.entries)-len(rest))
		}
		if start < end {
			visit(now, rest[start:end:end])
		}
		rest = rest[end:]
	}
	return nil
}
