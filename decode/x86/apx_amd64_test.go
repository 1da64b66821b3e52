package x86_test

import (
	"testing"

	"github.com/backstep-dev/backstep/decode/x86"
)

// The names are as gdb 18 disassembles the bytes.
func TestAPX(t *testing.T) {
	for text, flow := range map[string]x86.Flow{
		"d5 00 a1 8877665544332211":  x86.IndirectJump, // jmpabs
		"d5 10 ff e0":                x86.IndirectJump, // jmp *%r16
		"d5 30 ff 54 c8 08":          x86.IndirectCall, // call *8(%r16,%r17,8)
		"d5 18 b8 8877665544332211":  x86.Next,         // movabs to %r16
		"66 d5 10 81 c0 3412":        x86.Next,         // add $0x1234, %r16w
		"d5 d8 af c1":                x86.Next,         // imul %r17, %r16
		"d5 08 55":                   x86.Next,         // pushp %rbp
		"62 f4 f4 18 01 c3":          x86.Next,         // add %rax, %rbx, %rcx
		"62 f4 74 18 81 c3 78563412": x86.Next,         // add $0x12345678, %ebx, %ecx
		"62 f4 75 18 81 c3 3412":     x86.Next,         // add $0x1234, %bx, %cx
		"62 f4 74 18 24 c3 05":       x86.Next,         // shld $5, %eax, %ebx, %ecx
		"62 f4 04 04 f7 c3 78563412": x86.Next,         // cteste $0x12345678, %ebx
		"62 f4 74 18 f7 5c 24 08":    x86.Next,         // neg 8(%rsp), %ecx
	} {
		code := unhex(t, text)
		if inst, err := x86.DecodeFlow(code, x86.Mode64); err != nil || inst.Len != len(code) || inst.Flow != flow {
			t.Errorf("%s: %d bytes and flow %d, %v", text, inst.Len, inst.Flow, err)
		}
		if _, err := x86.Decode(code, x86.Mode64); err == nil {
			t.Errorf("%s: Decode accepts it, though it cannot name its registers", text)
		}
	}
	for _, text := range []string{"d5 08 a1 8877665544332211", "d5 00 74 00", "d5 00 e8 00000000", "d5 80 84 00000000", "d5 00 0f 05"} {
		if _, err := x86.DecodeFlow(unhex(t, text), x86.Mode64); err == nil {
			t.Errorf("%s is accepted", text)
		}
	}
	if inst, err := x86.DecodeFlow(unhex(t, "d5 0a"), x86.Mode32); err != nil || inst.Len != 2 {
		t.Errorf("aad has %d bytes, %v", inst.Len, err)
	}
}
