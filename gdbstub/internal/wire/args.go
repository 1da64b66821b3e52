package wire

import (
	"encoding/hex"
	"fmt"
	"strconv"
	"strings"

	"github.com/backstep-dev/backstep/arch"
)

// Args parses a packet from left to right. After a mistake it is empty and yields
// zeros, so a caller reads all that it wants and then checks End.
type Args struct {
	text   string
	offset int
	err    error
}

// NewArgs parses packet from offset on.
func NewArgs(packet string, offset int) *Args { return &Args{text: packet[offset:], offset: offset} }

// Fail records that something else was expected here.
func (a *Args) Fail(expected string) {
	if a.err == nil {
		a.err = fmt.Errorf("%w: expected %s at byte %d", ErrMalformed, expected, a.offset)
	}
	a.text = ""
}

// More reports whether anything is left.
func (a *Args) More() bool { return a.text != "" }

// End returns the first mistake. Leaving something unread is one.
func (a *Args) End() error {
	if a.More() {
		a.Fail("the end")
	}
	return a.err
}

func (a *Args) take(n int) string {
	taken := a.text[:n]
	a.text, a.offset = a.text[n:], a.offset+n
	return taken
}

// Accept consumes prefix if that comes next.
func (a *Args) Accept(prefix string) bool {
	found := strings.HasPrefix(a.text, prefix)
	if found {
		a.take(len(prefix))
	}
	return found
}

// Expect consumes prefix, which must come next.
func (a *Args) Expect(prefix string) *Args {
	if !a.Accept(prefix) {
		a.Fail(strconv.Quote(prefix))
	}
	return a
}

// Until returns the text up to the first of the separators, or to the end.
func (a *Args) Until(separators string) string {
	if i := strings.IndexAny(a.text, separators); i >= 0 {
		return a.take(i)
	}
	return a.Rest()
}

// Rest returns all that is left.
func (a *Args) Rest() string { return a.take(len(a.text)) }

// Letter returns the next byte, which must be one of the choices.
func (a *Args) Letter(choices string) byte {
	if !a.More() || strings.IndexByte(choices, a.text[0]) < 0 {
		a.Fail("one of " + strconv.Quote(choices))
		return 0
	}
	return a.take(1)[0]
}

// Flag parses 0 or 1.
func (a *Args) Flag() bool { return a.Letter("01") == '1' }

func (a *Args) digits() int {
	for i := range len(a.text) {
		if c := a.text[i]; (c < '0' || c > '9') && (c|0x20 < 'a' || c|0x20 > 'f') {
			return i
		}
	}
	return len(a.text)
}

// Number parses a hexadecimal number.
func (a *Args) Number() uint64 { return a.AtMost(1<<64 - 1) }

// AtMost parses a hexadecimal number no greater than limit.
func (a *Args) AtMost(limit uint64) uint64 {
	count := a.digits()
	n, err := strconv.ParseUint(a.text[:count], 16, 64)
	switch {
	case err != nil:
		a.Fail("a hexadecimal number of 64 bits")
		return 0
	case n > limit:
		a.Fail(fmt.Sprintf("a number no greater than %#x", limit))
		return 0
	}
	a.take(count)
	return n
}

// Int parses a hexadecimal number that fits an int32.
func (a *Args) Int() int { return int(a.AtMost(1<<31 - 1)) }

// Addr parses an address.
func (a *Args) Addr() arch.Addr { return arch.Addr(a.Number()) }

// Hex parses all the pairs of hexadecimal digits that come next.
func (a *Args) Hex() []byte { return a.hexOfSize((a.digits() + 1) / 2) }

// hexOfSize parses size pairs of hexadecimal digits.
func (a *Args) hexOfSize(size int) []byte {
	if size <= len(a.text)/2 {
		if data, err := hex.DecodeString(a.text[:2*size]); err == nil {
			a.take(2 * size)
			return data
		}
	}
	a.Fail(fmt.Sprintf("%d pairs of hexadecimal digits", size))
	return nil
}

// Binary returns all that is left, without its escapes.
func (a *Args) Binary() []byte {
	data := make([]byte, 0, len(a.text))
	for i := 0; i < len(a.text); i++ {
		b := a.text[i]
		if b == escape {
			i++
			if i == len(a.text) {
				a.take(i)
				a.Fail("a byte after the escape")
				return nil
			}
			b = a.text[i] ^ escapeMask
		}
		data = append(data, b)
	}
	a.Rest()
	return data
}

// Bytecode parses an agent expression's size, a comma, and its bytes.
func (a *Args) Bytecode() []byte {
	size := a.Int()
	return a.Expect(",").hexOfSize(size)
}
