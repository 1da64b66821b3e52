package arch

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"slices"
	"sync"
)

// Description numbers a target's registers, as a debugger sees them.
type Description struct {
	// Triple names the platform as LLVM does.
	Triple      string
	PointerSize int
	// All numbers every register. Basic are the first few, which a GDB that reads no XML assumes.
	All, Basic []int
	// PC numbers the instruction pointer. Expedited are the registers that locate a frame.
	PC        int
	Expedited []int

	layout        xsaveLayout
	xml, basicXML string
	registers     []register
}

// register is a field of Registers if general is set, and else a part of an XState.
type register struct {
	name, kind, group string
	size              int

	general func(*Registers) *uint64
	signed  bool // the kernel compares all 64 bits with negative numbers

	component component
	stored    extent // may be narrower than size
}

var hostDescriptions = sync.OnceValues(func() (*Description, *Description) {
	layout := hostLayout()
	return describe(&amd64, layout), describe(&i386, layout)
})

// Describe returns the description of a 32-bit or 64-bit process on this CPU.
func Describe(is32Bit bool) *Description {
	wide, narrow := hostDescriptions()
	if is32Bit {
		return narrow
	}
	return wide
}

// TargetXML returns the description in GDB's format, of All the registers or of the Basic ones.
func (d *Description) TargetXML(all bool) string {
	if all {
		return d.xml
	}
	return d.basicXML
}

// Size returns the number of bytes in the given registers.
func (d *Description) Size(numbers ...int) (size int) {
	for _, n := range numbers {
		size += d.registers[n].size
	}
	return size
}

// NeedsXState reports whether any of the registers lies outside Registers.
func (d *Description) NeedsXState(numbers []int) bool {
	return slices.ContainsFunc(numbers, func(n int) bool { return d.registers[n].general == nil })
}

// Read returns the values of the numbered registers, one after another, in target byte order.
// The state may be nil unless NeedsXState.
func (d *Description) Read(numbers []int, regs *Registers, state XState) ([]byte, error) {
	state = slices.Clone(state)
	values := make([]byte, d.Size(numbers...))
	rest := values
	for _, n := range numbers {
		r := &d.registers[n]
		if err := d.read(r, rest[:r.size], regs, state); err != nil {
			return nil, err
		}
		rest = rest[r.size:]
	}
	return values, nil
}

func (d *Description) read(r *register, value []byte, regs *Registers, state XState) error {
	if r.general != nil {
		var word [8]byte
		binary.LittleEndian.PutUint64(word[:], *r.general(regs))
		copy(value, word[:])
		return nil
	}
	if area := d.layout[r.component]; len(state) < area.offset+area.size {
		return fmt.Errorf("register %s lies beyond the %d bytes of saved state", r.name, len(state))
	}
	d.layout.materialize(state, r.component)
	if r.stored.offset == ftwOffset {
		binary.LittleEndian.PutUint16(value, fullTagWord(state))
	} else {
		copy(value, state[r.stored.offset:][:r.stored.size])
	}
	return nil
}

// Write is the inverse of Read. It touches only the registers whose values change.
func (d *Description) Write(numbers []int, values []byte, regs *Registers, state XState) error {
	old, err := d.Read(numbers, regs, state)
	if err != nil {
		return err
	}
	if len(values) != len(old) {
		return fmt.Errorf("got %d bytes for registers of %d bytes", len(values), len(old))
	}
	for _, n := range numbers {
		r := &d.registers[n]
		if !bytes.Equal(values[:r.size], old[:r.size]) {
			d.write(r, values[:r.size], regs, state)
		}
		values, old = values[r.size:], old[r.size:]
	}
	return nil
}

func (d *Description) write(r *register, value []byte, regs *Registers, state XState) {
	if r.general != nil {
		word := Word(value)
		if r.signed && r.size == 4 {
			word = uint64(int32(word))
		}
		*r.general(regs) = word
		return
	}
	d.layout.materialize(state, r.component)
	if r.stored.offset == ftwOffset {
		state[ftwOffset] = abridgeTagWord(binary.LittleEndian.Uint16(value))
	} else {
		copy(state[r.stored.offset:][:r.stored.size], value)
	}
}

// ThreadPointer returns the base of the thread's local storage.
func (r *Registers) ThreadPointer() Addr {
	if r.Is32Bit() {
		return Addr(r.GsBase)
	}
	return Addr(r.FsBase)
}
