//go:build amd64

package codecache

import (
	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/decode/agent"
	"github.com/backstep-dev/backstep/decode/x86"
	"github.com/backstep-dev/backstep/recorder/full/internal/eventlog"
)

// Class says how an instruction has to be run.
type Class uint8

// The classes.
const (
	Ordinary    Class = iota // translated, or stepped in place
	InPlace                  // deterministic, but only when stepped in place
	Call                     // logged by the call routine, or else by the stub
	Logged                   // stepped in place, and its outcome logged
	Invalid                  // should fault when stepped
	Unsupported              // cannot be recorded
)

// Instruction is a guest instruction, or the entry to a function of the vDSO.
type Instruction struct {
	x86.Inst
	PC    arch.Addr
	Code  [x86.MaxLen]byte
	Class Class
	// For a Call: the kind of its event, and but for a syscall the number that selects its Rule.
	Kind   eventlog.Kind
	Number int

	// The rest is the translator's.
	probe    *agent.Probe
	namesR11 bool
	isSite   bool
	tickRole tickRole
	// samplesStore says that Stores has learnt it.
	samplesStore bool
}

// End returns the address of the following instruction.
func (i *Instruction) End() arch.Addr { return i.PC + arch.Addr(i.Len) }

// Ticks reports whether running an Ordinary instruction advances the tick.
func (i *Instruction) Ticks() bool {
	if i.Flow.Direct() {
		return i.Target(i.PC) <= i.PC
	}
	return i.Flow != x86.Next
}

// Exits reports whether translated code, with no tick left to spend, stops at the instruction.
func (i *Instruction) Exits() bool { return i.Class != Ordinary || i.Ticks() }

// classRow applies to the digits in its masks, with a memory or a register operand.
type classRow struct {
	memory, register uint8
	class            Class
}

const anyDigit = 0xff

var classRows = func() (rows [0x200][]classRow) {
	always := []classRow{{anyDigit, anyDigit, Logged}}
	for _, opcode := range []x86.Opcode{
		0x6c, 0x6d, 0x6e, 0x6f, 0xe4, 0xe5, 0xe6, 0xe7, 0xec, 0xed, 0xee, 0xef, // ports
		0xcc, 0xcd, 0xf1, // int
		0x100, 0x101, 0x102, 0x103, // descriptor tables, xgetbv, lsl and the like
		0x131, 0x133, x86.OpCpuid, // rdtsc with prefixes, rdpmc
	} {
		rows[opcode] = always
	}
	rows[0x1c7] = []classRow{{0, 1<<6 | 1<<7, Logged}} // rdrand, rdseed, rdpid
	// These store the address of the last x87 instruction, which the stub must first correct.
	rows[0xd9] = []classRow{{1 << 6, 0, InPlace}}
	rows[0xdd] = rows[0xd9]
	rows[0x1ae] = []classRow{{1 << 0, 1<<2 | 1<<3, InPlace}} // fxsave; wrfsbase, wrgsbase
	return rows
}()

// The numbers that select the Rules of rdtsc and rdtscp.
const (
	numberRdtsc = ruleCount - 2 + iota
	numberRdtscp
)

var callEncodings = map[string]struct {
	kind   eventlog.Kind
	number int
}{
	"\x0f\x05":     {eventlog.Syscall, 0},
	"\x0f\x31":     {eventlog.Rdtsc, numberRdtsc},
	"\x0f\x01\xf9": {eventlog.Rdtscp, numberRdtscp},
}

func (i *Instruction) classify() Class {
	if i.Encoding != x86.Legacy || int(i.Opcode) >= len(classRows) {
		return Ordinary
	}
	if i.Code[0] == 0x0f && i.Len <= 3 {
		if call, ok := callEncodings[string(i.Code[:i.Len])]; ok {
			i.Kind, i.Number = call.kind, call.number
			return Call
		}
	}
	waitsForTime := i.Opcode == 0x1ae && i.ModRM&0xf8 == 0xf0 && (i.OperandSize || i.Repeat != 0) // tpause, umwait
	switch {
	case i.Flow == x86.Far, i.IsSyscall(), i.Flow != x86.Next && i.OperandSize && i.Rex&x86.RexW == 0:
		return Unsupported
	case i.SavesXState(), waitsForTime:
		return Logged
	case i.AddressSize && (i.Repeats() || i.RIPRelative()):
		return InPlace
	}
	for _, row := range classRows[i.Opcode] {
		digits := row.register
		if i.HasMemory() {
			digits = row.memory
		}
		if digits>>i.Digit()&1 != 0 {
			return row.class
		}
	}
	return Ordinary
}
