//go:build amd64

package dataflow_test

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"fmt"
	"maps"
	"math/rand/v2"
	"os/exec"
	"reflect"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/cpu"
	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/arch/amd64"
	"github.com/backstep-dev/backstep/arch/hostarch"
	"github.com/backstep-dev/backstep/decode/x86"
	. "github.com/backstep-dev/backstep/decode/x86/dataflow"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/test/testenv"
)

const scratchSize = 32 << 10

// A machine is every space, one after another.
var spaceAt = map[Space]uint64{General: 0, Vector: 128, Mask: 128 + 2048, Flags: 128 + 2048 + 64, Memory: 2304}

type machine [2304 + scratchSize]byte

// processor runs single instructions in a traced process. Its methods end the test on any error.
type processor struct {
	*testing.T
	tracer  *ptrace.Tracer
	pid     ptrace.TID
	memory  *ptrace.Memory
	regs    arch.Registers
	extra   arch.ExtraRegisters
	scratch uint64
	random  *rand.Rand
	noise   [2 * len(machine{})]byte
	// The vector and opmask registers that this processor has, as gdb numbers them.
	numbers []int
	spans   []Span
}

func withProcessor(t *testing.T, body func(*processor)) {
	testenv.Must(t, ptrace.Run(func(tracer *ptrace.Tracer) (err error) {
		p := &processor{T: t, tracer: tracer, random: rand.New(rand.NewPCG(1, 2))}
		p.pid, err = tracer.Launch(ptrace.Command{Path: "/bin/true"})
		if err != nil {
			return err
		}
		defer func() { _ = tracer.Kill(p.pid) }()
		p.memory, _ = ptrace.OpenMemory(p.pid)
		defer p.memory.Close()
		p.regs, _ = p.pid.Registers()
		p.extra, _ = p.pid.ExtraRegisters()
		p.scratch = p.regs.Rsp&^4095 - scratchSize
		_, _ = rand.NewChaCha8([32]byte{}).Read(p.noise[:])
		p.findRegisters()
		body(p)
		return nil
	}))
}

func description() *arch.Description { return hostarch.Arch(false).Describe() }

func (p *processor) findRegisters() {
	add := func(name string, n int, s Span) {
		if number := description().Number(fmt.Sprintf(name, n)); number >= 0 {
			p.numbers, p.spans = append(p.numbers, number), append(p.spans, s)
		}
	}
	for n := range 32 {
		add("xmm%d", n, InVector(n, 16))
		add("ymm%dh", n, InVector(n, 32).Part(16, 16))
		add("zmm%dh", n, InVector(n, 64).Part(32, 32))
		add("k%d", n, Span{Mask, 8 * uint64(n), 8})
	}
}

// of returns the bytes of a span, as far as they lie in the machine.
func (p *processor) of(m *machine, s Span) []byte {
	if s.Space == Memory {
		s = s.Intersect(Span{Memory, p.scratch, scratchSize})
		s.Start -= min(s.Start, p.scratch)
	}
	return m[spaceAt[s.Space]+s.Start:][:s.Len]
}

func (p *processor) general(m *machine, r x86.Reg) uint64 { return arch.Word(p.of(m, InGeneral(r, 8))) }

func (p *processor) setGeneral(m *machine, r x86.Reg, value uint64) {
	binary.LittleEndian.PutUint64(p.of(m, InGeneral(r, 8)), value)
}

func (p *processor) registers(m *machine, f *form) *arch.Registers {
	regs := p.regs
	for r := range x86.Reg(16) {
		*regs.General(int(r)) = p.general(m, r)
	}
	for n, bit := range FlagBits {
		regs.Eflags = regs.Eflags&^(1<<bit) | uint64(m[spaceAt[Flags]+uint64(n)])<<bit
	}
	regs.Eflags |= f.direction
	regs.FsBase = f.fsBase
	return &regs
}

// run returns nil if the instruction faults.
func (p *processor) run(f *form, before *machine) *machine {
	regs, extra := *p.registers(before, f), slices.Clone(p.extra)
	var values []byte
	for _, s := range p.spans {
		values = append(values, p.of(before, s)...)
	}
	testenv.Must(p, description().Write(p.numbers, values, &regs, extra))
	testenv.Must(p, p.pid.SetExtraRegisters(extra))
	testenv.Must(p, p.pid.SetRegisters(&regs))
	testenv.Must(p, p.memory.Write(arch.Addr(p.scratch), before[spaceAt[Memory]:]))
	for again := true; again; again = f.Repeats() && regs.Rip == p.regs.Rip {
		testenv.Must(p, p.pid.Step(0))
		if event, _ := p.tracer.WaitFor(p.pid); event.Signal != unix.SIGTRAP {
			return nil
		}
		regs, _ = p.pid.Registers()
	}
	after := *before
	for r := range x86.Reg(16) {
		p.setGeneral(&after, r, *regs.General(int(r)))
	}
	for n, bit := range FlagBits {
		after[spaceAt[Flags]+uint64(n)] = byte(regs.Eflags >> bit & 1)
	}
	extra, _ = p.pid.ExtraRegisters()
	values, _ = description().Read(p.numbers, &regs, extra)
	for _, s := range p.spans {
		values = values[copy(p.of(&after, s), values):]
	}
	_, _ = p.memory.Read(arch.Addr(p.scratch), after[spaceAt[Memory]:])
	return &after
}

// randomMachine has zeros in the registers that the processor lacks.
func (p *processor) randomMachine() *machine {
	all := machine(p.noise[p.random.IntN(len(machine{})):])
	var m machine
	copy(m[spaceAt[Memory]:], all[spaceAt[Memory]:])
	for _, s := range p.spans {
		copy(p.of(&m, s), p.of(&all, s))
	}
	for r := range x86.Reg(16) {
		p.setGeneral(&m, r, p.random.Uint64()>>(p.random.IntN(3)*p.random.IntN(33)))
	}
	for n := range FlagBits {
		m[spaceAt[Flags]+uint64(n)] = byte(p.random.IntN(2))
	}
	return &m
}

// form is an instruction, with the state that is not in a machine.
type form struct {
	x86.Inst
	code              []byte
	direction, fsBase uint64
}

func (f *form) String() string {
	return fmt.Sprintf("% x (%s)", f.code, amd64.Disassemble(f.code, x86.Mode64, 0))
}

// aim makes the instruction's accesses fall in the scratch memory, and returns the registers that it took.
func (p *processor) aim(f *form, m *machine) (taken []x86.Reg) {
	middle := p.scratch + scratchSize/2
	set := func(r x86.Reg, value uint64) {
		p.setGeneral(m, r, value)
		taken = append(taken, r)
	}
	set(x86.RSP, middle-256)
	if f.Opcode == x86.OpLeave {
		set(x86.RBP, middle)
	}
	if f.IsString() {
		set(x86.RCX, p.random.Uint64N(6))
		set(x86.RSI, middle+p.random.Uint64N(48))
		set(x86.RDI, middle+p.random.Uint64N(48))
		f.direction = p.random.Uint64N(2) << 10
	}
	if !f.UsesMemory() {
		return taken
	}
	if f.Encoding == x86.Legacy && f.Opcode&^0x18 == 0x1a3 { // a bit's offset is a part of its address
		set(f.Reg(), p.random.Uint64N(512))
	}
	if f.Index != x86.NoReg {
		set(f.Index, p.random.Uint64N(4))
	}
	f.fsBase = 0
	if f.Base != x86.NoReg {
		set(f.Base, 0)
	}
	switch missing := middle - uint64(f.Address(p.registers(m, f))); {
	case f.ScaledDisplacement():
		set(f.Base, missing+uint64(f.Disp))
	case f.Base != x86.NoReg:
		set(f.Base, missing)
	case f.Segment == x86.PrefixFS:
		f.fsBase = missing
	case f.Index != x86.NoReg:
		set(f.Index, p.general(m, f.Index)+missing/uint64(f.Scale))
	}
	if f.Opcode&^1 == 0x1b0 && p.random.IntN(2) == 0 { // so that cmpxchg succeeds
		copy(p.of(m, Span{Memory, middle, 8}), p.of(m, InGeneral(x86.RAX, 8)))
	}
	return taken
}

func (p *processor) describe(f *form, m *machine) (writes []Write, steering []Span) {
	writes = Writes(&f.Inst, f.code, State{p.registers(m, f), func(s Span, into []byte) bool {
		steering = append(steering, s)
		return copy(into, p.of(m, s)) == len(into)
	}})
	return writes, steering
}

// try runs an instruction from a random state, and reports whether it ran. Only the bytes that the
// table names may change, copies must be equal, and other results must not depend on what it does not name.
func (p *processor) try(f *form) bool {
	before := p.randomMachine()
	addressing := p.aim(f, before)
	after := p.run(f, before)
	if after == nil {
		return false
	}
	writes, steering := p.describe(f, before)
	expected := *before
	var results []Write
	for _, w := range writes {
		copy(p.of(&expected, w.To), p.of(after, w.To))
		if w.Kind == Computed || w.Kind == Constant {
			results = append(results, w)
		}
		for i := uint64(0); w.Kind == Copy && i < w.To.Len; i++ {
			if to := w.To.Part(i, 1); !bytes.Equal(p.of(after, to), p.of(before, w.Source(to))) {
				p.Errorf("%v: %#v is no copy of %#v", f, to, w.Source(to))
				return true
			}
		}
	}
	if expected != *after {
		at := 0
		for expected[at] == after[at] {
			at++
		}
		p.Errorf("%v: byte %d of the machine has changed, which is in none of %#v", f, at, writes)
	}
	for _, r := range addressing {
		steering = append(steering, InGeneral(r, 8))
	}
	p.random.Shuffle(len(results), func(i, j int) { results[i], results[j] = results[j], results[i] })
	for _, w := range results[:min(len(results), 2)] {
		p.vary(f, before, after, w, steering)
	}
	return true
}

// vary changes all but what a result is said to depend on.
func (p *processor) vary(f *form, before, after *machine, w Write, steering []Span) {
	other := p.randomMachine()
	for _, s := range slices.Concat(w.From, steering) {
		copy(p.of(other, s), p.of(before, s))
	}
	if writes, _ := p.describe(f, other); !slices.ContainsFunc(writes, func(same Write) bool { return reflect.DeepEqual(same, w) }) {
		return // a condition or a count steers it otherwise
	}
	if result := p.run(f, other); result != nil && !bytes.Equal(p.of(result, w.To), p.of(after, w.To)) {
		p.Errorf("%v: %#v depends on more", f, w)
	}
}

// check reports whether the processor ran the instruction in any of some tries.
func (p *processor) check(f *form, tries int) (ran bool) {
	testenv.Must(p, p.memory.Write(p.regs.PC(), f.code))
	for attempt := 0; attempt < tries || !ran && attempt < 4*tries; attempt++ {
		ran = p.try(f) || ran
	}
	return ran
}

func newForm(code []byte) *form {
	inst, err := x86.Decode(code, x86.Mode64)
	switch {
	case err != nil || inst.Flow >= x86.Syscall || inst.Opcode == x86.OpPopf:
		return nil
	case inst.Flow != x86.Next && inst.OperandSize && inst.Rex&x86.RexW == 0: // processors differ on these
		return nil
	case inst.RIPRelative():
		return newForm(inst.Rebase(nil, code))
	}
	return &form{Inst: inst, code: code[:inst.Len]}
}

// hasRule reports whether the table says anything but "unknown" of an instruction.
func (p *processor) hasRule(f *form) bool {
	m := p.randomMachine()
	p.aim(f, m)
	writes, _ := p.describe(f, m)
	return len(writes) < 5 || slices.ContainsFunc(writes, func(w Write) bool { return w.Kind != Unknown }) || f.Opcode == 0x1ae || f.Opcode == 0x1c7
}

// shape is what makes one form of instruction another.
func (f *form) shape() string {
	v := f.Vector(f.code)
	return fmt.Sprint(f.Opcode, f.Encoding, f.Rex&x86.RexW, f.OperandSize, v.Prefix, v.Size, v.Mask != 0, v.Zeroing, v.Broadcast,
		f.HasMemory(), f.Digit(), f.HasRex(), f.Reg() == f.RM(), f.Imm%8 == 0)
}

func libraryForms(t *testing.T, name string) map[string]*form {
	path, err := exec.Command(testenv.Tool(t, "gcc", "gcc"), "-print-file-name="+name).Output()
	testenv.Must(t, err)
	file, err := elf.Open(strings.TrimSpace(string(path)))
	if err != nil {
		testenv.Unavailable(t, "%v", err)
	}
	defer func() { _ = file.Close() }()
	code, err := file.Section(".text").Data()
	testenv.Must(t, err)
	forms := map[string]*form{}
	for len(code) > 0 {
		inst, err := x86.Decode(code, x86.Mode64)
		testenv.Must(t, err)
		if f := newForm(code); f != nil && !f.AddressSize && (!f.HasMemory() || f.Base != f.Index || f.Base == x86.NoReg) {
			forms[f.shape()] = f
		}
		code = code[inst.Len:]
	}
	return forms
}

func TestEveryFormInTheLibraries(t *testing.T) {
	t.Parallel()
	forms := libraryForms(t, "libc.so.6")
	maps.Copy(forms, libraryForms(t, "libstdc++.so.6"))
	withProcessor(t, func(p *processor) {
		ran := 0
		for _, shape := range slices.Sorted(maps.Keys(forms)) {
			f := forms[shape]
			const xabort, systemGroup = 0xc6, 0x101
			if !p.hasRule(f) && f.Opcode != xabort && f.Opcode != systemGroup {
				t.Errorf("%v has no rule", f)
			}
			if f.Opcode != systemGroup && p.check(f, 2) {
				ran++
			}
		}
		t.Logf("this processor ran %d of %d forms", ran, len(forms))
		if ran < len(forms)/2 {
			t.Error("that is too few")
		}
	})
}

// madeUpForms returns an opcode in each encoding short of EVEX, with random operands.
func madeUpForms(random *rand.Rand, opcode x86.Opcode) (forms []*form) {
	escape := [][]byte{nil, {0x0f}, {0x0f, 0x38}, {0x0f, 0x3a}}[opcode>>8]
	for pp, prefix := range [][]byte{nil, {0x66}, {0xf3}, {0xf2}} {
		for variant := range byte(12) {
			wide, long, inMemory := variant&1, variant>>2&1, variant&2 != 0
			modRM := 0xc0 | byte(random.IntN(64))
			if inMemory {
				modRM = modRM&0x38 | 3
			}
			immediate := binary.LittleEndian.AppendUint64(nil, random.Uint64()&^(7*random.Uint64N(2))&^(0xe0*random.Uint64N(2)))
			code := slices.Concat(prefix, []byte{0x40 | wide<<3 | byte(random.IntN(8))}, escape)
			if variant < 8 && opcode < 0x100 {
				code = prefix
			} else if variant < 8 {
				extra := ^byte(random.IntN(16)*random.IntN(2)) & 15 // many instructions have none
				code = []byte{0xc4, 0xe0 | byte(opcode>>8), wide<<7 | extra<<3 | long<<2 | byte(pp)}
			}
			if f := newForm(slices.Concat(code, []byte{byte(opcode), modRM}, immediate)); f != nil && f.Opcode == opcode {
				forms = append(forms, f)
			}
		}
	}
	return forms
}

// madeUpEVEXForms is madeUpForms for EVEX, with random lengths, opmasks and broadcasts.
func madeUpEVEXForms(random *rand.Rand, opcode x86.Opcode) (forms []*form) {
	bits := func(n int) byte { return byte(random.IntN(1 << n)) }
	for variant := range byte(64) {
		pp, wide, inMemory := variant&3, variant>>2&1, variant&8 != 0
		modRM, registers := 0xc0|bits(6), bits(4)
		if inMemory {
			modRM, registers = modRM&0x38|3, registers|6
		}
		extra, mask := ^(bits(5)*bits(1))&31, bits(3)*bits(1) // many instructions have neither
		zeroing, broadcast := min(mask, bits(1)), bits(2)/3
		code := []byte{
			0x62, registers<<4 | byte(opcode>>8), wide<<7 | extra&15<<3 | 4 | pp, zeroing<<7 | byte(random.IntN(3))<<5 | broadcast<<4 | extra>>4<<3 | mask,
			byte(opcode), modRM, bits(8) &^ (7 * bits(1)) &^ (0xe0 * bits(1)),
		}
		if f := newForm(code); f != nil && f.Opcode == opcode && opcode >= 0x100 {
			forms = append(forms, f)
		}
	}
	return forms
}

func TestEveryRule(t *testing.T) { tryMadeUp(t, madeUpForms) }

func TestEveryRuleWithEVEX(t *testing.T) {
	if !cpu.X86.HasAVX512VL {
		t.Skip("this processor has no AVX-512")
	}
	tryMadeUp(t, madeUpEVEXForms)
}

func tryMadeUp(t *testing.T, formsOf func(*rand.Rand, x86.Opcode) []*form) {
	t.Parallel()
	withProcessor(t, func(p *processor) {
		ran := 0
		for opcode := range x86.Opcode(0x400) {
			for _, f := range formsOf(p.random, opcode) {
				usualPrefix := f.Repeat == 0 || opcode >= 0x100 || f.IsString()
				if opcode == 0x101 || !usualPrefix || !p.hasRule(f) {
					continue
				}
				testenv.Must(p, p.memory.Write(p.regs.PC(), f.code))
				if p.try(f) {
					ran++
				}
			}
		}
		t.Logf("this processor ran %d forms", ran)
		if ran < 1000 {
			t.Error("that is too few")
		}
	})
}
