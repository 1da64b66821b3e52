package native

import (
	"bytes"
	"encoding/binary"
	"slices"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/decode/x86"
	"github.com/backstep-dev/backstep/ptrace"
)

const (
	detourSize = 32
	jumpOpcode = 0xe9
	jumpLen    = 5
)

// A detour is a copy of the instruction beneath a breakpoint, and a jump back. It lies in the
// padding after the code of the same ELF file, so it takes no mapping and no system call of
// the program's, and is within reach of whatever the instruction addresses. Only a running
// thread is ever inside one.
type detour struct {
	from        arch.Addr
	instruction []byte
	slot        arch.Addr
	code        []byte
	displaced   []byte                  // what the slot held
	onward      map[arch.Addr]arch.Addr // where each jump after the first instruction leads
}

// detourAround returns a detour for the instruction at a site, or nil if it can have none.
func (s *space) detourAround(site *site, inst *x86.Inst, code []byte, tid ptrace.TID) *detour {
	if d := s.detourFor[site.addr]; d != nil && bytes.Equal(d.instruction, code) && d.intact(s.memory) {
		return d
	}
	if site.noDetour || !movable(inst) {
		return nil
	}
	site.noDetour = true
	padding := findPadding(tid, s.memory, site.addr)
	for slot := (padding.Start + detourSize - 1) &^ (detourSize - 1); slot+detourSize <= padding.End; slot += detourSize {
		if other := s.detours[slot]; other != nil && other.intact(s.memory) {
			continue
		}
		d := &detour{from: site.addr, instruction: code, slot: slot, onward: map[arch.Addr]arch.Addr{}}
		if !d.assemble(inst) || d.install(s.memory) != nil {
			return nil
		}
		s.detours[slot], s.detourFor[site.addr], site.noDetour = d, d, false
		return d
	}
	s.detoursFull = s.detoursFull || padding.Len() >= 2*detourSize
	return nil
}

func movable(inst *x86.Inst) bool {
	switch inst.Flow {
	case x86.Next, x86.IndirectJump, x86.Return:
		return !inst.IsX87() && (!inst.RIPRelative() || !inst.AddressSize)
	case x86.Jump, x86.Branch, x86.Loop:
		return !inst.OperandSize
	}
	return false
}

// assemble reports whether everything is within reach of the slot.
func (d *detour) assemble(inst *x86.Inst) bool {
	next := d.from + arch.Addr(inst.Len)
	switch inst.Flow {
	case x86.Jump:
		return d.jump(inst.Target(d.from))
	case x86.Branch:
		const shortBranch = 0x70
		d.code = []byte{shortBranch | byte(inst.Opcode&0xf), jumpLen}
	case x86.Loop:
		d.code = append(slices.Clone(d.instruction[:inst.Len-1]), jumpLen)
	default:
		d.code = slices.Clone(d.instruction)
		if inst.RIPRelative() && !putOffset(d.code[inst.DispOffset():], d.from+arch.Addr(inst.Disp)-d.slot) {
			return false
		}
		return d.jump(next)
	}
	return d.jump(next) && d.jump(inst.Target(d.from))
}

func (d *detour) jump(target arch.Addr) bool {
	at := len(d.code)
	if at > 0 {
		d.onward[d.slot+arch.Addr(at)] = target
	}
	d.code = append(d.code, jumpOpcode, 0, 0, 0, 0)
	return putOffset(d.code[at+1:], target-d.slot-arch.Addr(len(d.code)))
}

func putOffset(field []byte, offset arch.Addr) (fits bool) {
	binary.LittleEndian.PutUint32(field, uint32(offset))
	return int64(offset) == int64(int32(offset))
}

func (d *detour) install(memory *ptrace.Memory) error {
	d.displaced = make([]byte, len(d.code))
	if _, err := memory.Read(d.slot, d.displaced); err != nil {
		return err
	}
	return memory.Write(d.slot, d.code)
}

func (d *detour) intact(memory *ptrace.Memory) bool { return holds(memory, d.slot, d.code...) }

func (d *detour) erase(memory *ptrace.Memory) {
	if d.intact(memory) {
		_ = memory.Write(d.slot, d.displaced) // it was writable, and is still there
	}
}

func (s *space) eraseDetours() {
	for _, d := range s.detours {
		d.erase(s.memory)
	}
	clear(s.detours)
	clear(s.detourFor)
	s.detoursFull = false
	for _, site := range s.sites {
		site.noDetour = false
	}
}

// leaveDetour moves a thread that has stopped in a detour to the same point of the program.
func (t *thread) leaveDetour() {
	d := t.detour
	t.detour, t.faultedIn = nil, 0
	if d == nil {
		return
	}
	if t.regs.PC() == d.slot {
		t.faultedIn = d.slot
		t.jump(d.from)
		return
	}
	t.excusedAt = 0
	if target, inside := d.onward[t.regs.PC()]; inside {
		t.jump(target)
	}
}
