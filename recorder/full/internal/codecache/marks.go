package codecache

import (
	"encoding/binary"
	"sort"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/decode/x86"
	"github.com/backstep-dev/backstep/recorder"
)

// mark is a host address at which the guest's state is known: it is about to run the
// instruction at pc. Every host instruction that can fault or trap starts at a mark.
type mark struct {
	pc       arch.Addr
	host     offset
	kind     markKind
	state    state
	borrowed x86.Reg // or 0, as rax is never borrowed
}

type markKind uint8

const (
	boundary     markKind = iota // the start of a guest instruction's translation
	inside                       // the host instruction that does its work
	repeating                    // likewise, for a rep instruction
	verifying                    // covers the comparisons of verify, and is never stopped at
	probing                      // covers the start of a probe
	probingFlags                 // and the rest, where the flags are saved too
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
	ticked // the instruction's tick has been counted
)

var spilledState = [16]state{x86.RCX: rcxSpilled, x86.R10: r10Spilled}

// Guest is a thread's state, as it would be in a native run.
type Guest struct {
	Regs    arch.Registers
	Tick    recorder.Tick
	Repeats uint64
}

// Position returns the moment that the state belongs to.
func (g *Guest) Position() recorder.Position {
	return recorder.Position{Tick: g.Tick, PC: g.Regs.PC(), Repeats: g.Repeats}
}

// Exit says why translated code stopped.
type Exit uint8

// The exits.
const (
	Nowhere      Exit = iota // between marks: step the host on
	Elsewhere                // at a mark, for a reason that the caller knows
	MissDirect               // the code has no valid translation
	MissIndirect             // likewise, or none that indirect branches can find
	OutOfTicks               // no tick is left, and this or one of the next instructions would take one
	NeedsStub                // the stub has to run the instruction
)

// IsMiss reports whether the exit only asks for a translation.
func (e Exit) IsMiss() bool { return e == MissDirect || e == MissIndirect }

var exits = [...]Exit{
	boundary: Elsewhere, inside: Elsewhere, repeating: Elsewhere, verifying: Nowhere, probing: Elsewhere, probingFlags: Elsewhere,
	exitDirect: MissDirect, exitStale: MissDirect, exitIndirect: MissIndirect, exitTick: OutOfTicks, exitStep: NeedsStub,
}

// Enter returns the host registers that continue guest, which is not inside a rep
// instruction. The tick will not pass limit.
func (c *Cache) Enter(guest *Guest, limit recorder.Tick, after Exit) arch.Registers {
	host := guest.Regs
	host.Rip = uint64(c.addr(c.prepare(host.PC(), after == MissIndirect, c.openMailbox(after)).body))
	host.R11 = uint64(limit-guest.Tick) + 1
	c.shared.Regs[x86.R11], c.shared.FsBase, c.shared.TickBase = guest.Regs.R11, host.FsBase, uint64(limit)+1
	return host
}

// markAt returns the last mark at or before a host address.
func (c *Cache) markAt(addr arch.Addr) (mark, bool) {
	if len(c.marks) == 0 || addr < c.addr(c.marks[0].host) || addr >= c.addr(c.here()) {
		return mark{}, false
	}
	host := offset(addr - c.base)
	return c.marks[sort.Search(len(c.marks), func(i int) bool { return c.marks[i].host > host })-1], true
}

// Leave returns the guest's state for a thread that is about to run the host instruction at
// host.PC(), or has faulted there.
func (c *Cache) Leave(host *arch.Registers, faulted bool) (Guest, Exit) {
	guest, exit := c.leave(*host, faulted)
	if exit != Nowhere {
		c.forgetSampleAt(guest.Position())
	}
	return guest, exit
}

func (c *Cache) leave(host arch.Registers, faulted bool) (Guest, Exit) {
	if m, ok := c.missAt(&host); ok {
		return c.guestAt(m, host), exits[m.kind]
	}
	m, ok := c.markAt(host.PC())
	switch {
	case faulted && m.kind == verifying:
		return c.leaveVerify(m, host), Elsewhere
	case m.kind == probing || m.kind == probingFlags:
		host = c.leaveProbe(m, host)
	case !ok || c.addr(m.host) != host.PC() || m.kind == verifying:
		return Guest{}, Nowhere
	case m.kind == exitStale:
		c.retire(c.entries[c.find(m.pc)].block)
	}
	return c.guestAt(m, host), exits[m.kind]
}

// leaveVerify undoes the start of verify, after the code turned out to be unreadable.
func (c *Cache) leaveVerify(m mark, regs arch.Registers) Guest {
	const lowStatusFlags, overflowShift = 0xd5, 11
	regs.Eflags = regs.Eflags&^(lowStatusFlags|1<<overflowShift) | regs.Rax>>8&lowStatusFlags | regs.Rax&1<<overflowShift
	regs.Rax = c.shared.Regs[x86.RAX]
	return c.guestAt(m, regs)
}

func (c *Cache) guestAt(m mark, regs arch.Registers) Guest {
	s := c.shared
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
func (c *Cache) Accessor(host *arch.Registers) recorder.Position {
	m, _ := c.markAt(host.PC())
	if m.kind != repeating {
		m, _ = c.markAt(host.PC() - 1)
	}
	guest := c.guestAt(m, *host)
	return recorder.Position{Tick: guest.Tick, PC: m.pc}
}

// RanX87 reports whether an XState can need FixXState.
func (c *Cache) RanX87() bool { return c.ranX87 }

// FixXState replaces what the x87 unit remembers of a host instruction with the guest's,
// and reports whether there was any.
func (c *Cache) FixXState(state arch.XState) bool {
	const lastOpcodeAt, lastAddressAt = 6, 8
	m, ok := c.markAt(arch.Addr(binary.LittleEndian.Uint64(state[lastAddressAt:])))
	if !ok {
		return false
	}
	binary.LittleEndian.PutUint64(state[lastAddressAt:], uint64(m.pc))
	if modRM := &state[lastOpcodeAt]; m.borrowed != 0 && *modRM&0xc7 == 0x80|byte(m.borrowed) {
		*modRM = *modRM&0x38 | 5
	}
	return true
}
