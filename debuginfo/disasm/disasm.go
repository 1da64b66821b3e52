// Package disasm shows instructions to people.
package disasm

import (
	"fmt"

	"golang.org/x/arch/x86/x86asm"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/decode/x86"
)

var unknownToX86asm = map[string]string{"\xf3\x0f\x1e\xfa": "endbr64", "\xf3\x0f\x1e\xfb": "endbr32"}

// Text returns the instruction at the start of code in GNU syntax, or else its bytes.
func Text(code []byte, mode x86.Mode, addr arch.Addr) string {
	exact, _ := x86.Decode(code, mode)
	code = code[:exact.Len]
	if name := unknownToX86asm[string(code)]; name != "" {
		return name
	}
	if exact.Encoding == x86.Legacy {
		inst, err := x86asm.Decode(code, [...]int{x86.Mode64: 64, x86.Mode32: 32}[mode])
		if err == nil && inst.Op != 0 && inst.Len == len(code) {
			return x86asm.GNUSyntax(inst, uint64(addr), nil)
		}
	}
	return fmt.Sprintf("(% x)", code)
}
