package agent

import (
	"encoding/hex"
	"errors"
	"io"
	"strings"
	"testing"

	"github.com/backstep-dev/backstep/arch"
)

// thread has "hello" at 0x10, and ten times its number in each register.
type thread struct{}

func (thread) Register(number int) (uint64, error) { return uint64(10 * number), nil }

func (thread) ReadMemory(addr arch.Addr, buffer []byte) (n int, err error) {
	const text = "hello\x00\xff\xff"
	if offset := addr - 0x10; offset < arch.Addr(len(text)) {
		n = copy(buffer, text[offset:])
	}
	if n < len(buffer) {
		err = errors.New("unmapped")
	}
	return n, err
}

func assemble(t testing.TB, text string) Expression {
	code, err := hex.DecodeString(strings.ReplaceAll(text, " ", ""))
	if err != nil {
		t.Fatal(err)
	}
	return code
}

func TestValues(t *testing.T) {
	for code, want := range map[string]int64{
		"2207 2203 03 27":                  4,
		"22f9 1608 2202 05 27":             -3,
		"22f9 1608 2202 07 27":             -1,
		"22f9 1608 2201 0a 27":             -4,
		"22ff 1608 2a04 27":                15,
		"22ff 1608 2201 14 27":             1,
		"22ff 1608 2201 15 27":             0,
		"2216 18 1610 27":                  -1,
		"260005 2232 13 27":                1,
		"2201 200008 2205 27 2206 27":      6,
		"2201 2202 2b 03 27":               1,
		"2201 2202 2203 33 03 03 27":       4,
		"2209 2202 3201 27":                9,
		"258000000000000000 2200 12 05 27": -1 << 63,
	} {
		machine := Machine{Target: thread{}}
		if got, err := machine.Evaluate(assemble(t, code)); int64(got) != want || err != nil {
			t.Errorf("%s gives %d (%v), want %d", code, int64(got), err, want)
		}
	}
}

func TestMistakes(t *testing.T) {
	for code, want := range map[string]string{
		"": "off its end", "24 00": "off its end", "21ffff": "off its end", "27": "no value", "02": "underflow",
		"2201 210000": "overflow", "210000": "did not end", "2201 2200 05": "division by zero", "01": "unsupported opcode",
		"2200 17": "unreadable memory", "2c0001": "cannot be used here", "2210 0d01": "cannot be used here",
	} {
		machine := Machine{Target: thread{}}
		if _, err := machine.Evaluate(assemble(t, code)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gives %v, want %q", code, err, want)
		}
	}
}

func TestPrintfFollowsC(t *testing.T) {
	for _, c := range []struct{ format, push, want string }{
		{`%d\n`, "2200 12", "-1\n"}, {"%u", "2200 12", "4294967295"}, {"%lx", "2200 12", "ffffffffffffffff"},
		{"%hhd", "22ff", "-1"}, {"%#06x", "221f", "0x001f"}, {"%#x", "2200", "0"}, {"%+05d%%", "2207", "+0007%"},
		{"[%-7s]", "2210", "[hello  ]"}, {"%.2s", "2210", "he"}, {"%s", "2200", "(null)"}, {`\101%c`, "2242", "AB"}, {"%p", "2210", "0x10"},
	} {
		code := append(assemble(t, c.push+"2200 2200 3401 00"), byte(len(c.format)+1))
		var output strings.Builder
		machine := Machine{Target: thread{}, Output: &output}
		if err := machine.Run(append(code, c.format+"\x00\x27"...)); err != nil || output.String() != c.want {
			t.Errorf("%s prints %q (%v), want %q", c.format, output.String(), err, c.want)
		}
	}
}

func TestPrintingIsLimited(t *testing.T) {
	machine := Machine{Target: thread{}, Output: io.Discard}
	forever := assemble(t, "2201 2200 2200 3401 0007 25393939396400 210000") // printf "%9999d"
	if err := machine.Run(forever); err == nil || !strings.Contains(err.Error(), "prints more than 1048576 bytes") {
		t.Errorf("got %v, want the limit", err)
	}
}

func FuzzAgentExpression(f *testing.F) {
	f.Add([]byte(assemble(f, "260000 2210 17 1608 02 2a20 28 2203 0b 13 200015 2201 27 27")))
	f.Add([]byte(assemble(f, "2210 2200 2200 3401 0003 257300 27")))
	f.Fuzz(func(t *testing.T, code []byte) {
		machine := Machine{Target: thread{}, Output: io.Discard}
		if err := machine.Run(code); err == nil && code[machine.next-1] != opEnd {
			t.Error("it succeeded without reaching an end")
		}
	})
}
