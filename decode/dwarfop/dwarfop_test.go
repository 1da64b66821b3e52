package dwarfop

import (
	"fmt"
	"testing"

	"github.com/backstep-dev/backstep/arch"
)

// tens has 10n in register n, and in each byte of memory the low byte of its address.
type tens struct{}

func (tens) Register(n int) (uint64, error) { return uint64(10 * n), nil }
func (tens) Read(addr arch.Addr, buffer []byte) error {
	for i := range buffer {
		buffer[i] = byte(addr) + byte(i)
	}
	return nil
}

func TestLocate(t *testing.T) {
	for code, want := range map[string]string{
		"":                                 "[{0 0 [] 0}] <nil>",
		"\x73\x7f\x94\x01\x9f":             "[{3 29 [] 0}] <nil>",                      // breg3 -1, deref_size 1, stack_value
		"\x55\x93\x02\x93\x01\x31\x93\x04": "[{2 5 [] 2} {0 0 [] 1} {1 1 [] 4}] <nil>", // three pieces, one missing
		"\x09\xf8\x32\x1b\x1f":             "[{1 4 [] 0}] <nil>",                       // -(-8 / 2)
		"\x31\x32\x33\x17\x16\x1c\x1c":     "[{1 2 [] 0}] <nil>",                       // 1 2 3, rot, swap, minus, minus
		"\x37\x31\x28\x01\x00\x39":         "[{1 7 [] 0}] <nil>",                       // a branch over lit9
		"\xa3\x01\x55\x9f":                 "optimized out",                            // entry_value
		"\x2f\xfd\xff":                     "malformed DWARF expression",               // a loop
	} {
		pieces, err := (&Context{Machine: tens{}, WordSize: 4}).Locate([]byte(code))
		if got := fmt.Sprint(pieces, err); got != want && fmt.Sprint(err) != want {
			t.Errorf("% x: got %s, want %s", code, got, want)
		}
	}
}

func TestNestedLoopsShareTheLimit(t *testing.T) {
	// const2u 1000; then BODY, lit1, minus, dup, bra back to BODY.
	loop := func(body string) string {
		return "\x0a\xe8\x03" + body + "\x31\x1c\x12\x28" + string([]byte{byte(-6 - len(body)), 0xff})
	}
	inner := loop("")
	context := Context{Machine: tens{}, WordSize: 8, AtEntry: true}
	if _, err := context.Locate([]byte(inner)); err != nil {
		t.Fatal(err)
	}
	if _, err := context.Locate([]byte(loop("\xa3\x09" + inner + "\x13"))); err != errMalformed {
		t.Errorf("four million steps give %v", err)
	}
}

func FuzzDWARFExpression(f *testing.F) {
	f.Add([]byte("\x77\x08\x80\x00\x3f\x1a\x3b\x2a\x33\x24\x22"))
	f.Fuzz(func(t *testing.T, code []byte) {
		if pieces, err := (&Context{Machine: tens{}, WordSize: 8, AtEntry: true}).Locate(code); err == nil && len(pieces) == 0 {
			t.Error("no piece and no error")
		}
	})
}
