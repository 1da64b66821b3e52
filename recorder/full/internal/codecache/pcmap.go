//go:build amd64

package codecache

import (
	"encoding/binary"
	"sort"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/decode/x86"
	"github.com/backstep-dev/backstep/recorder"
)

// pcMapEntry is a host address at which the guest's state is known: it is about to run the
// instruction at pc. Every host instruction that can fault or trap has an entry.
type pcMapEntry struct {
	pc       arch.Addr
	host     offset
	kind     pcKind
	state    state
	borrowed x86.Reg // or 0, as rax is never borrowed
}

type pcKind uint8

const (
	boundary     pcKind = iota // the start of a guest instruction's translation
	inside                     // the host instruction that does its work
	repeating                  // likewise, for a rep instruction
	verifying                  // covers the comparisons of verify, and is stopped at only by a fault
	probing                    // covers the start of a probe
	probingFlags               // and the rest, where the flags are saved too
	exitDirect
	exitIndirect
	exitStale
	exitTick
	exitStep
)

// state says which of the guest's registers are not in place.
type state uint8

const (
	rcxSpilled state = 1 << iota
	r10Spilled
	rcxInR11
	r11IsGuests
	ticked     // the instruction's tick has been counted
	afterStore // in the probe of the store before it
)

var spilledState = [16]state{x86.RCX: rcxSpilled, x86.R10: r10Spilled}

// pcMap turns host addresses back into guest state.
type pcMap struct {
	*assembler
	// earlier came with the Translations that the cache began with. The entries since are sorted by host.
	earlier packedPCs
	entries []pcMapEntry
	ranX87  bool
	// traces is their map, in that of the blocks.
	traces *pcMap
	// nearBase, in the map of the traces, is the base that they expect in gs, or 0.
	nearBase arch.Addr
}

// at returns the last entry at or before a host address.
func (p *pcMap) at(addr arch.Addr) (pcMapEntry, bool) {
	if p.traces != nil && addr >= p.addr(tracesAt) {
		return p.traces.at(addr)
	}
	if addr < p.base || addr >= p.addr(p.here()) {
		return pcMapEntry{}, false
	}
	host, list := offset(addr-p.base), p.entries
	if len(list) == 0 || host < list[0].host {
		const usual = 64
		list = p.earlier.appendAround(make([]pcMapEntry, 0, usual), host)
	}
	after := sort.Search(len(list), func(i int) bool { return list[i].host > host })
	if after == 0 {
		return pcMapEntry{}, false
	}
	return list[after-1], true
}

// count returns the firstPC of the next block.
func (p *pcMap) count() uint32 { return uint32(len(p.earlier.data) + len(p.entries)) }

// of returns a block's entries.
func (p *pcMap) of(b block) []pcMapEntry {
	if before := uint32(len(p.earlier.data)); b.firstPC >= before {
		return p.entries[b.firstPC-before : b.lastPC-before]
	}
	return p.earlier.appendEntries(nil, b)
}

// pack returns the whole map as packedPCs has it, and makes a copy of the blocks refer to that.
func (p *pcMap) pack(blocks []block) []byte {
	const usualSize = 3
	data := append(make([]byte, 0, len(p.earlier.data)+usualSize*len(p.entries)), p.earlier.data...)
	for id := len(p.earlier.blocks); id < len(blocks); id++ {
		first := uint32(len(data))
		data = packPCs(data, blocks[id], p.of(blocks[id]))
		blocks[id].firstPC, blocks[id].lastPC = first, uint32(len(data))
	}
	return data
}

// resolve returns the entry that holds for host, if any, and undoes in host what a probe or verify has begun.
func (p *pcMap) resolve(host *arch.Registers, faulted bool) (pcMapEntry, bool) {
	m, ok := p.at(host.PC())
	switch m.kind {
	case verifying: // a fault there means that the code is unreadable; lahf and seto have put the flags in rax
		const lowStatusFlags, overflowShift = 0xd5, 11
		host.Eflags &^= lowStatusFlags | 1<<overflowShift
		host.Eflags |= host.Rax>>8&lowStatusFlags | host.Rax&1<<overflowShift
		host.Rax = p.shared.Regs[x86.RAX]
		return m, faulted
	case probingFlags:
		host.Eflags = p.shared.Flags
		fallthrough
	case probing:
		p.shared.restore(host)
		host.R11 = p.shared.Counter
		return m, true
	}
	return m, ok && p.addr(m.host) == host.PC()
}

// guest returns the guest's state, given the host's at the entry.
func (m pcMapEntry) guest(s *shared, regs arch.Registers) Guest {
	counter := regs.R11
	regs.Rip = uint64(m.pc)
	if m.state&rcxInR11 != 0 {
		counter, regs.Rcx = regs.Rcx+1, regs.R11
	}
	if m.state&ticked != 0 {
		counter++
	}
	if m.state&r11IsGuests != 0 {
		counter = s.Counter
	} else {
		regs.R11 = s.Regs[x86.R11]
	}
	for _, reg := range [...]x86.Reg{x86.RCX, x86.R10} {
		if m.state&spilledState[reg] != 0 {
			*regs.General(int(reg)) = s.Regs[reg]
		}
	}
	if m.borrowed != 0 {
		*regs.General(int(m.borrowed)) = s.Borrowed
	}
	regs.Eflags &^= arch.ResumeFlag
	regs.OrigRax = arch.NoSyscall
	guest := Guest{Regs: regs, Tick: recorder.Tick(s.TickBase - counter)}
	if m.kind == repeating {
		guest.Repeats = s.RepStart - regs.Rcx
	}
	return guest
}

// Accessor returns the position before the instruction whose access has just trapped.
func (p *pcMap) Accessor(host *arch.Registers) recorder.Position {
	m, _ := p.at(host.PC())
	if m.kind != repeating {
		m, _ = p.at(host.PC() - 1)
	}
	guest := m.guest(p.shared, *host)
	return recorder.Position{Tick: guest.Tick, PC: m.pc}
}

// RanX87 reports whether a set of ExtraRegisters can need FixXState.
func (p *pcMap) RanX87() bool { return p.ranX87 }

// FixXState replaces what the x87 unit remembers of a host instruction with the guest's,
// and reports whether there was any.
func (p *pcMap) FixXState(state arch.ExtraRegisters) bool {
	const lastOpcodeAt, lastAddressAt = 6, 8
	m, ok := p.at(arch.Addr(binary.LittleEndian.Uint64(state[lastAddressAt:])))
	if !ok {
		return false
	}
	binary.LittleEndian.PutUint64(state[lastAddressAt:], uint64(m.pc))
	if modRM := &state[lastOpcodeAt]; m.borrowed != 0 && *modRM&0xc7 == 0x80|byte(m.borrowed) {
		*modRM = *modRM&0x38 | 5
	}
	return true
}
