package recorder

import (
	"fmt"
	"strconv"
	"strings"
)

// Moment is a position in one part of a recording. Parts count from 1, and a live history is part 1.
type Moment struct {
	Part int
	Position
}

// String gives PART@POSITION.
func (m Moment) String() string { return string(m.Append(nil)) }

// Append appends what String gives, fast enough for each hit of a trace.
func (m Moment) Append(out []byte) []byte {
	out = append(strconv.AppendInt(out, int64(m.Part), 10), '@')
	out = append(strconv.AppendUint(out, uint64(m.Tick), 10), ":0x"...)
	out = strconv.AppendUint(out, uint64(m.PC), 16)
	if m.Repeats != 0 {
		out = strconv.AppendUint(append(out, ':'), m.Repeats, 10)
	}
	return out
}

// MarshalText makes a moment a string in JSON.
func (m Moment) MarshalText() ([]byte, error) { return []byte(m.String()), nil }

// ParseMoment reads what String writes.
func ParseMoment(text string) (Moment, error) {
	number, rest, _ := strings.Cut(text, "@")
	part, partErr := strconv.Atoi(number)
	position, err := ParsePosition(rest)
	if partErr != nil || err != nil || part < 1 {
		return Moment{}, fmt.Errorf("%q is not a moment: write PART@TICK:PC, such as 1@1200:0x401136", text)
	}
	return Moment{part, position}, nil
}
