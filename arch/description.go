package arch

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"slices"
	"strings"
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
	// StepsAfterWatchpoint says that gdb takes a watchpoint to stop a thread before the access, and so steps it once.
	StepsAfterWatchpoint bool

	xml, basicXML string
	registers     []Register
}

// Feature is a set of registers, with the name that the GDB manual gives it and the XML that defines their types.
type Feature struct {
	Name, Types string
	Registers   []Register
}

// Register is a field of Registers if General is set, and else a part of a set of ExtraRegisters.
type Register struct {
	Name, Type, Group string
	Size              int

	General func(*Registers) *uint64
	// Signed says that the kernel compares all 64 bits of the field with negative numbers.
	Signed bool
	Vector VectorField
}

// VectorField is a register's place in a set of ExtraRegisters.
type VectorField interface {
	// Read reports false if state is too short. It may change state, but not the values of its registers.
	Read(value []byte, state ExtraRegisters) bool
	// Write needs a state that Read accepts.
	Write(value []byte, state ExtraRegisters)
}

// NewDescription numbers the registers of the features in order. The architecture is GDB's name for it.
func NewDescription(abi *ABI, architecture, triple string, basic, extended []Feature) *Description {
	features := slices.Concat(basic, extended)
	d := &Description{
		Triple: triple, PointerSize: abi.WordSize,
		xml: targetXML(architecture, features), basicXML: targetXML(architecture, basic),
	}
	for i, f := range features {
		for _, r := range f.Registers {
			d.All = append(d.All, len(d.registers))
			d.registers = append(d.registers, r)
		}
		if i < len(basic) {
			d.Basic = slices.Clip(d.All)
		}
	}
	d.PC = d.Number(abi.Names[abi.PC])
	d.Expedited = []int{d.Number(abi.Names[abi.FP]), d.Number(abi.Names[abi.SP]), d.PC}
	return d
}

// Number returns the number of the register with a name, or -1.
func (d *Description) Number(name string) int {
	return slices.IndexFunc(d.registers, func(r Register) bool { return r.Name == name })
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
		size += d.registers[n].Size
	}
	return size
}

// NeedsExtraRegisters reports whether any of the registers lies outside Registers.
func (d *Description) NeedsExtraRegisters(numbers []int) bool {
	return slices.ContainsFunc(numbers, func(n int) bool { return d.registers[n].General == nil })
}

// Read returns the values of the numbered registers, one after another, in target byte order.
// The state may be nil unless NeedsExtraRegisters.
func (d *Description) Read(numbers []int, regs *Registers, state ExtraRegisters) ([]byte, error) {
	state = slices.Clone(state)
	values := make([]byte, d.Size(numbers...))
	rest := values
	for _, n := range numbers {
		r := &d.registers[n]
		if r.General != nil {
			var word [8]byte
			binary.LittleEndian.PutUint64(word[:], *r.General(regs))
			copy(rest[:r.Size], word[:])
		} else if !r.Vector.Read(rest[:r.Size], state) {
			return nil, fmt.Errorf("register %s lies beyond the %d bytes of saved state", r.Name, len(state))
		}
		rest = rest[r.Size:]
	}
	return values, nil
}

// Write is the inverse of Read. It touches only the registers whose values change.
func (d *Description) Write(numbers []int, values []byte, regs *Registers, state ExtraRegisters) error {
	old, err := d.Read(numbers, regs, state)
	if err != nil {
		return err
	}
	if len(values) != len(old) {
		return fmt.Errorf("got %d bytes for registers of %d bytes", len(values), len(old))
	}
	for _, n := range numbers {
		r := &d.registers[n]
		if !bytes.Equal(values[:r.Size], old[:r.Size]) {
			r.write(values[:r.Size], regs, state)
		}
		values, old = values[r.Size:], old[r.Size:]
	}
	return nil
}

func (r *Register) write(value []byte, regs *Registers, state ExtraRegisters) {
	switch {
	case r.General == nil:
		r.Vector.Write(value, state)
	case r.Signed && r.Size == 4:
		*r.General(regs) = uint64(int32(Word(value)))
	default:
		*r.General(regs) = Word(value)
	}
}

func targetXML(architecture string, features []Feature) string {
	var xml []string
	add := func(format string, args ...any) { xml = append(xml, fmt.Sprintf(format, args...)) }
	add(`<?xml version="1.0"?><!DOCTYPE target SYSTEM "gdb-target.dtd">`)
	add(`<target><architecture>%s</architecture><osabi>GNU/Linux</osabi>`, architecture)
	number := 0
	for _, f := range features {
		add(`<feature name="%s">%s`, f.Name, f.Types)
		for _, r := range f.Registers {
			group := ""
			if r.Group != "" {
				group = fmt.Sprintf(` group="%s"`, r.Group)
			}
			add(`<reg name="%s" bitsize="%d" type="%s" regnum="%d"%s/>`, r.Name, 8*r.Size, r.Type, number, group)
			number++
		}
		add(`</feature>`)
	}
	add(`</target>`)
	// gdb cannot read back a trace file that has a long line in it.
	return strings.ReplaceAll(strings.Join(xml, ""), "><", ">\n<") + "\n"
}
