//go:build amd64

package codecache

import (
	"encoding/binary"

	"github.com/backstep-dev/backstep/decode/x86"
)

// AMD's processors forget the address of the last x87 instruction at every exit to the stub, unless an
// exception is pending, though fnstenv and fnsave would store it. So translated code keeps a note of it.

const (
	opX87Control, opX87Flags, opX87State, opX87Status = 0xd9, 0xdb, 0xdd, 0xdf
	digitLoadState, digitStoreState                   = 4, 6
	opSavedState, digitFxrstor                        = 0x1ae, 1
)

// StoresX87Pointer reports whether the instruction is a fnstenv or a fnsave.
func (i *Instruction) StoresX87Pointer() bool {
	return (i.Opcode == opX87Control || i.Opcode == opX87State) && i.HasMemory() && i.Digit() == digitStoreState
}

// x87Pointer returns the low half of the address that an instruction leaves, and false if it leaves the one before.
func (i *Instruction) x87Pointer() (uint32, bool) {
	const fnclex, fninit, fnstswAX = 0xe2, 0xe3, 0xe0
	switch onState := (i.Opcode == opX87Control || i.Opcode == opX87State) && i.HasMemory() && i.Digit() >= digitLoadState; {
	case i.Encoding == x86.Legacy && i.Opcode == opSavedState && i.HasMemory() && i.Digit() == digitFxrstor:
		return 0, true
	case !i.IsX87(), i.Opcode == opX87Flags && i.ModRM == fnclex, i.Opcode == opX87Status && i.ModRM == fnstswAX:
		return 0, false
	case onState:
		return 0, i.Digit() == digitLoadState || i.Opcode == opX87State && i.Digit() == digitStoreState
	case i.Opcode == opX87Flags && i.ModRM == fninit:
		return 0, true
	}
	return uint32(i.PC), true
}

func (t *translator) noteX87(i *Instruction) {
	const opStoreImmediate, immediateSize = 0xc7, 4
	if pointer, changes := i.x87Pointer(); changes {
		t.local(dword, opStoreImmediate, x86.RAX, field(t.arena, &t.shared.LastX87)-immediateSize)
		t.code = binary.LittleEndian.AppendUint32(t.code, pointer)
	}
}

// NoteX87 follows an instruction that has been run in place.
func (c *Cache) NoteX87(i *Instruction) {
	if pointer, changes := i.x87Pointer(); changes {
		*c.ownX87() = pointer
	}
}

// LastX87 returns the low half of the address of the last x87 instruction, or 0.
func (c *Cache) LastX87() uint32 { return *c.ownX87() }

// ForgetX87 is for when the kernel has loaded other registers.
func (c *Cache) ForgetX87() { *c.ownX87() = 0 }

// keptX87 is the program's note, while replays, which run the same translations, overwrite it.
type keptX87 struct {
	pointer uint32
	valid   bool
}

// PrepareX87 comes before each entry, by the program or by a replay.
func (c *Cache) PrepareX87(replays bool) {
	pointer := *c.ownX87()
	c.x87 = keptX87{pointer, replays}
}

// ownX87 returns the note, which it makes the program's again.
func (c *Cache) ownX87() *uint32 {
	if c.x87.valid {
		c.shared.LastX87, c.x87.valid = c.x87.pointer, false
	}
	return &c.shared.LastX87
}
