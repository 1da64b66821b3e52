package codecache

import (
	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/decode/x86"
)

// onlyLoads holds the digits with which common opcodes only read their memory operand.
var onlyLoads = func() (digits [0x200]uint8) {
	for _, opcode := range []x86.Opcode{
		0x02, 0x03, 0x0a, 0x0b, 0x13, 0x1b, 0x22, 0x23, 0x2a, 0x2b, 0x32, 0x33, 0x38, 0x39, 0x3a, 0x3b,
		0x63, 0x69, 0x6b, 0x84, 0x85, 0x8a, 0x8b, 0x110, 0x128, 0x12a, 0x12e, 0x12f, 0x158, 0x159, 0x15c,
		0x15e, 0x16e, 0x16f, 0x1af, 0x1b6, 0x1b7, 0x1be, 0x1bf,
	} {
		digits[opcode] = anyDigit
	}
	const cmp, test, multiplyOrDivide, push = 1 << 7, 1 << 0, 0xf0, 1 << 6
	digits[0x80], digits[0x81], digits[0x83] = cmp, cmp, cmp
	digits[0xf6], digits[0xf7], digits[0xff] = test|multiplyOrDivide, test|multiplyOrDivide, push
	return digits
}()

// mayStoreToCode reports whether the instruction may write elsewhere than to the stack.
func (i *Instruction) mayStoreToCode() bool {
	if !i.UsesMemory() {
		return i.Irregular()
	}
	return i.Base != x86.RSP && (int(i.Opcode) >= len(onlyLoads) || onlyLoads[i.Opcode]>>i.Digit()&1 == 0)
}

// verify compares the guest's code with what was translated. It returns the branches that
// are taken if they differ, for staleExit.
func (t *translator) verify(code []byte) (stale []offset) {
	t.local(qword, opStore, x86.RAX, t.slot(x86.RAX))
	t.spill(x86.R10)
	t.bytes(0x9f, 0x0f, 0x90, 0xc0) // lahf; seto al
	t.constant(x86.R10, uint64(t.pc))
	t.mark(verifying)
	for done := 0; done < len(code); {
		if len(code) < 4 {
			t.operand(dword, 0x80, digitCmp, at(x86.R10, int32(done)))
			t.bytes(code[done])
			done++
		} else {
			done = min(done, len(code)-4)
			t.operand(dword, 0x81, digitCmp, at(x86.R10, int32(done)))
			t.bytes(code[done : done+4]...)
			done += 4
		}
		stale = append(stale, t.branch(opJne, 0))
	}
	t.endVerify()
	t.mark(inside)
	t.bytes(opNop)
	return stale
}

func (t *translator) endVerify() {
	t.bytes(0x04, 0x7f, 0x9e) // add al, 127; sahf
	t.local(qword, opLoad, x86.RAX, t.slot(x86.RAX))
	t.reload(x86.R10)
}

func (t *translator) staleExit(pc arch.Addr, branches []offset) {
	if len(branches) == 0 {
		return
	}
	for _, site := range branches {
		t.retarget(site, t.here())
	}
	t.pc, t.state = pc, 0
	t.endVerify()
	t.exit(exitStale)
}
