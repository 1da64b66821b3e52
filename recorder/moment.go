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
func (m Moment) String() string { return fmt.Sprintf("%d@%v", m.Part, m.Position) }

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
