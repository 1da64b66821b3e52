//go:build amd64

// Package eventlog stores what a program's own instructions do not determine.
//
// The log is a sequence of records, each a Header followed by effects:
//
//	effect:  address u64 | length u32 | Tag u32 | bytes, padded to a multiple of 8
//
// Code inside the target writes and reads Simple records in the same layout. Nothing in a
// record refers to translated code.
package eventlog

import (
	"encoding/binary"
	"iter"
	"math/bits"
	"slices"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/linux/clock"
	"github.com/backstep-dev/backstep/linux/syscalls"
	"github.com/backstep-dev/backstep/recorder"
)

// Kind says what happened. Each event takes one tick.
type Kind uint8

// The kinds of event. Those up to Instruction stand for the instruction at their position.
const (
	Syscall     Kind = iota // Number, Result, and as Extra r11 or 0
	VDSOCall                // a whole vDSO function but for its ret, which is at Extra; Number, Result
	Rdtsc                   // Result
	Rdtscp                  // Result, Extra
	Instruction             // any other, with its outcome as effects
	Delivery                // a signal handler is entered
	SignalSeen              // a signal reached the thread, which is not yet to say that it was delivered
	Switch                  // another thread runs
	Edit                    // the user or another process changed something
)

// Executes reports whether the event takes the place of an instruction.
func (k Kind) Executes() bool { return k <= Instruction }

// Flags qualify an event.
type Flags uint8

// The flags.
const (
	Simple  Flags = 1 << iota // a call or a load whose only effects are writes to writable memory
	AtExit                    // translated code cannot pass the position unless the tick advances
	Faulted                   // the instruction at the position raised the signal
)

// Header starts every record.
type Header struct {
	Size   uint32
	Kind   Kind
	Flags  Flags
	Number uint16
	Tick   recorder.Tick
	PC     arch.Addr
	Check  uint64 // Checksum of the registers before the event
	TSC    clock.TSC
	Result uint64
	Extra  uint64 // from Instruction on, the position's Repeats
	// Args are a call's. Those that it does not take mean nothing, and a recording of format 1 has none.
	Args syscalls.Args
}

// Position returns the position that the event leads away from.
func (h *Header) Position() recorder.Position {
	at := recorder.Position{Tick: h.Tick, PC: h.PC}
	if h.Kind >= Instruction {
		at.Repeats = h.Extra
	}
	return at
}

// ChecksumRotation is the left rotation of the sum before each register is added.
const ChecksumRotation = 11

// Checksum sums the sixteen general registers, in the order of their encodings.
func Checksum(regs *arch.Registers) uint64 {
	var sum uint64
	for n := range 16 {
		sum = bits.RotateLeft64(sum, ChecksumRotation) + *regs.General(n)
	}
	return sum
}

// Tag says what an effect changes.
type Tag uint32

// The tags, with what an effect's address and bytes hold. Effects apply in order.
const (
	Memory         Tag = iota // where; the new contents
	Registers                 // thread; arch.Registers
	ExtraRegisters            // thread; arch.ExtraRegisters
	Signal                    // thread; ptrace.Siginfo
	Mapping                   // nothing; space.Change
	NewThread                 // thread; nothing
	RunThread                 // thread; nothing
	ThreadExit                // thread; nothing
)

// FirstNote is the first tag of an effect that changes nothing, and so can be passed over by a reader that does not know it.
const FirstNote Tag = 63

// Digest is the note, with no address, that sums up the state after its event.
const Digest = FirstNote + 8

// The notes of what /proc would tell.
const (
	ThreadName = FirstNote + 24 + iota // thread; its new name
	Directory                          // nothing; the new working directory
)

// The notes of a call, which leave it Simple.
const (
	Input      = FirstNote + iota // the number of an argument; what that points to, as far as syscalls.InputKind keeps it
	Descriptor                    // nothing; what a descriptor names, as tracefile encodes it
)

// Effect is one change that an event made.
type Effect struct {
	Tag  Tag
	Addr arch.Addr
	Data []byte
}

// Range returns the bytes that a Memory effect writes.
func (e Effect) Range() arch.Range { return arch.Span(e.Addr, uint64(len(e.Data))) }

// EffectHeaderSize is the size of an effect without its bytes.
const EffectHeaderSize = 16

// Record is one encoded event.
type Record []byte

// New starts a record.
func New(header Header) Record { return AppendHeader(make([]byte, 0, 384), header) }

// AppendHeader starts a record at the end of a run of them.
func AppendHeader(records []byte, header Header) []byte {
	header.Size = uint32(HeaderSize)
	return append(records, Bytes(&header)...)
}

// With returns the record with one more effect.
func (r Record) With(tag Tag, addr arch.Addr, data []byte) Record {
	return AppendEffect(r, 0, Effect{tag, addr, data})
}

// Reserve returns the record with room for one more effect, and where that will have its bytes.
// If they are put there, With does not copy them.
func (r Record) Reserve(size int) (Record, []byte) {
	const padding = 7
	r = slices.Grow(r, EffectHeaderSize+size+padding)
	return r, r[len(r):cap(r)][EffectHeaderSize:][:size]
}

// AppendEffect adds an effect to the last of a run of records, which begins at start.
func AppendEffect(records []byte, start int, effect Effect) []byte {
	records = binary.LittleEndian.AppendUint64(records, uint64(effect.Addr))
	records = binary.LittleEndian.AppendUint32(records, uint32(len(effect.Data)))
	records = binary.LittleEndian.AppendUint32(records, uint32(effect.Tag))
	records = append(records, effect.Data...)
	records = append(records, make([]byte, -len(effect.Data)&7)...)
	header := Record(records[start:]).Header()
	header.Size = uint32(len(records) - start)
	if effect.Tag != Memory && effect.Tag != Input && effect.Tag != Descriptor && effect.Tag != ObservedNote {
		header.Flags &^= Simple
	}
	return records
}

// HasEffects reports whether anything follows the header.
func (r Record) HasEffects() bool { return len(r) > HeaderSize }

// Has reports whether the record has an effect with a tag.
func (r Record) Has(tag Tag) bool {
	for effect := range r.Effects() {
		if effect.Tag == tag {
			return true
		}
	}
	return false
}

// Effects yields the record's effects in order.
func (r Record) Effects() iter.Seq[Effect] {
	return func(yield func(Effect) bool) {
		for rest := r[HeaderSize:]; len(rest) > 0; {
			size := int(binary.LittleEndian.Uint32(rest[8:]))
			effect := Effect{
				Tag:  Tag(binary.LittleEndian.Uint32(rest[12:])),
				Addr: arch.Addr(binary.LittleEndian.Uint64(rest)),
				Data: rest[EffectHeaderSize:][:size],
			}
			if !yield(effect) {
				return
			}
			rest = rest[EffectHeaderSize+size+-size&7:]
		}
	}
}

// First returns the first of a run of records.
func First(records []byte) Record { return records[:Record(records).Header().Size] }

// All yields each of a run of records.
func All(records []byte) iter.Seq[Record] {
	return func(yield func(Record) bool) {
		for rest := records; len(rest) > 0 && yield(First(rest)); {
			rest = rest[len(First(rest)):]
		}
	}
}
