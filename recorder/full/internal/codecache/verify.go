//go:build amd64

package codecache

import (
	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/decode/x86"
)

// mayStoreToCode reports whether the instruction may write elsewhere than to the stack.
func (i *Instruction) mayStoreToCode() bool {
	if !i.UsesMemory() {
		return i.Irregular()
	}
	return i.Base != x86.RSP && !i.OnlyLoads()
}

// verify compares the guest's code with what was translated. It returns the branches that
// are taken if they differ, for staleExit.
func (t *translator) verify(code []byte) (stale []offset) {
	t.local(qword, opStore, x86.RAX, t.spillSlot(x86.RAX))
	t.spill(x86.R10)
	t.bytes(0x9f, 0x0f, 0x90, 0xc0) // lahf; seto al
	t.constant(x86.R10, uint64(t.pc))
	t.mapPC(verifying)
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
	t.mapPC(inside)
	t.bytes(opNop)
	return stale
}

func (t *translator) endVerify() {
	t.bytes(0x04, 0x7f, 0x9e) // add al, 127; sahf
	t.local(qword, opLoad, x86.RAX, t.spillSlot(x86.RAX))
	t.reload(x86.R10)
}

func (t *translator) staleExit(pc arch.Addr, branches []offset) {
	if len(branches) == 0 {
		return
	}
	t.landAll(branches)
	t.pc, t.state = pc, 0
	t.endVerify()
	t.exit(exitStale)
}
