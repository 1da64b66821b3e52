package native

import (
	"bytes"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/ptrace"
)

// A displacedCopy is the instruction beneath a breakpoint, moved to a slot, and a jump back. The slot lies
// in the code cave of the same ELF file, so it takes no mapping and no system call of the
// program's, and is within reach of whatever the instruction addresses. Only a running
// thread is ever inside one.
type displacedCopy struct {
	from        arch.Addr
	instruction []byte
	slot        arch.Addr
	covered     []byte // what the slot held
	arch.Displaced
}

// displace returns a displaced copy for the Movable instruction at a site, or nil if it can have none.
func (s *space) displace(site *site, code []byte, t *thread) *displacedCopy {
	if d := s.copyOf[site.addr]; d != nil && bytes.Equal(d.instruction, code) && d.intact(s.memory) {
		return d
	}
	if site.noCopy {
		return nil
	}
	const size = arch.MaxDisplacedLen
	site.noCopy = true
	cave := findCave(t.tid, s.memory, site.addr)
	for slot := (cave.Start + size - 1) &^ (size - 1); slot+size <= cave.End; slot += size {
		if other := s.copies[slot]; other != nil && other.intact(s.memory) {
			continue
		}
		d := &displacedCopy{from: site.addr, instruction: code, slot: slot}
		var reaches bool
		d.Displaced, reaches = t.arch().Displace(code, d.from|site.mode, slot)
		if !reaches || d.install(s.memory) != nil {
			return nil
		}
		s.copies[slot], s.copyOf[site.addr], site.noCopy = d, d, false
		return d
	}
	s.cavesFull = s.cavesFull || cave.Len() >= 2*size
	return nil
}

func (d *displacedCopy) install(memory *ptrace.Memory) error {
	d.covered = make([]byte, len(d.Code))
	if _, err := memory.Read(d.slot, d.covered); err != nil {
		return err
	}
	return memory.Write(d.slot, d.Code)
}

func (d *displacedCopy) intact(memory *ptrace.Memory) bool { return holds(memory, d.slot, d.Code) }

func (d *displacedCopy) erase(memory *ptrace.Memory) {
	if d.intact(memory) {
		_ = memory.Write(d.slot, d.covered) // it was writable, and is still there
	}
}

func (s *space) eraseCopies() {
	for _, d := range s.copies {
		d.erase(s.memory)
	}
	clear(s.copies)
	clear(s.copyOf)
	s.cavesFull = false
	for _, site := range s.sites {
		site.noCopy = false
	}
}

// leaveCopy moves a thread that has stopped in a displaced copy to the same point of the program.
func (t *thread) leaveCopy() {
	d := t.displaced
	t.displaced, t.stoppedInCopy = nil, 0
	if d == nil {
		return
	}
	if t.regs.PC() == d.slot {
		t.stoppedInCopy = d.slot
		t.jump(d.from)
		return
	}
	t.stepOverAt = 0
	if target, inside := d.Onward[t.regs.PC()]; inside {
		t.jump(target)
	}
}
