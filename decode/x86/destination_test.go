package x86_test

import (
	"strings"
	"testing"

	"golang.org/x/arch/x86/x86asm"

	"github.com/backstep-dev/backstep/decode/x86"
)

// writtenBy is the general register that another decoder has as an instruction's first operand, if the instruction writes that.
func writtenBy(inst x86asm.Inst) x86.Reg {
	const highBytes = 4
	reg, _ := inst.Args[0].(x86asm.Reg)
	switch {
	case inst.Op == x86asm.CMP, inst.Op == x86asm.TEST, inst.Op == x86asm.NOP, reg < x86asm.AL, reg > x86asm.R15:
		return x86.NoReg
	case reg <= x86asm.BL:
		return x86.Reg(reg - x86asm.AL)
	case reg <= x86asm.R15B:
		return x86.Reg(reg - x86asm.AL - highBytes)
	}
	return x86.Reg(reg-x86asm.AX) % 16
}

func TestDestinationAgreesWithAnotherDecoder(t *testing.T) {
	known := 0
	for _, prefix := range []string{"", "\x66", "\xf3", "\x40", "\x49", "\x4c"} {
		for _, escape := range []string{"", "\x0f"} {
			for rest := range 1 << 16 {
				code := append([]byte(prefix+escape), byte(rest>>8), byte(rest))
				code = append(code, strings.Repeat("\x01", 12)...)
				ours, err := x86.Decode(code, x86.Mode64)
				written, ok := ours.Destination()
				theirs, theirErr := x86asm.Decode(code, 64)
				if err != nil || !ok || theirErr != nil || theirs.Len != ours.Len {
					continue
				}
				known++
				if want := writtenBy(theirs); written != want {
					t.Fatalf("% x, %v, writes register %d, not %d", code[:ours.Len], theirs, want, written)
				}
			}
		}
	}
	if known < 100_000 {
		t.Errorf("only %d instructions are known", known)
	}
}
