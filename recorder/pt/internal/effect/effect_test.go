//go:build amd64

package effect

import (
	"encoding/binary"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/decode/x86"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/test/pttest"
	"github.com/backstep-dev/backstep/test/testenv"
)

// model runs operations on concrete values. What is unknown is absent from vars, or marked in clobbered.
type model struct {
	vars      map[Var]uint64
	area      arch.Range
	memory    []byte
	clobbered []bool
}

const areaBytes = 8 << 10

func newModel(regs *arch.Registers, start arch.Addr, memory []byte) *model {
	m := &model{map[Var]uint64{FSBase: regs.FsBase}, arch.Span(start, areaBytes), slices.Clone(memory), make([]bool, areaBytes)}
	for reg := range FSBase {
		m.vars[reg] = *regs.General(int(reg))
	}
	return m
}

func (m *model) run(ops []Op) {
	for _, op := range ops {
		if !op.Sets() {
			m.store(op)
		} else if value, known := m.compute(op); known {
			m.vars[op.Dst] = value
		} else {
			delete(m.vars, op.Dst)
		}
	}
}

func (m *model) compute(op Op) (uint64, bool) {
	a, hasA := m.vars[op.A]
	b, hasB := m.vars[op.B]
	unused := 64 - 8*op.Size
	switch op.Kind {
	case Constant:
		return op.Imm, true
	case Copy:
		return a, hasA
	case ShiftLeft:
		return a << op.Imm, hasA
	case ShiftRight:
		return a >> op.Imm, hasA
	case SignExtend:
		return uint64(int64(a<<unused) >> unused), hasA
	case Load:
		at := a - uint64(m.area.Start)
		if !hasA || at > areaBytes-8 || slices.Contains(m.clobbered[at:at+8], true) {
			return 0, false
		}
		return arch.Word(m.memory[at:]) << unused >> unused, true
	}
	value, binary := map[Kind]uint64{Add: a + b, Sub: a - b, Xor: a ^ b, And: a & b, Or: a | b, Mul: a * b}[op.Kind]
	return value, binary && hasA && hasB
}

func (m *model) store(op Op) {
	addr, placed := m.vars[op.A]
	if op.Kind == ClobberAll || !placed {
		m.clobbered = slices.Repeat([]bool{true}, areaBytes)
		return
	}
	value, known := m.vars[op.B]
	for i := range uint64(op.Size) {
		if at := addr + i - uint64(m.area.Start); at < areaBytes {
			m.memory[at], m.clobbered[at] = byte(value>>(8*i)), op.Kind == Clobber || !known
		}
	}
}

// differs says how the model contradicts the processor, if it does.
func (m *model) differs(truth *model) error {
	for reg := range Var(Registers) {
		if value, known := m.vars[reg]; known && value != truth.vars[reg] {
			return fmt.Errorf("register %d is %#x, but the operations give %#x", reg, truth.vars[reg], value)
		}
	}
	for i, b := range m.memory {
		if !m.clobbered[i] && b != truth.memory[i] {
			return fmt.Errorf("the byte at offset %d is %#x, but the operations give %#x", i, truth.memory[i], b)
		}
	}
	return nil
}

// processor runs single instructions in a stopped copy of the test.
type processor struct {
	tracer *ptrace.Tracer
	tid    ptrace.TID
	memory *ptrace.Memory
	start  arch.Registers
	area   arch.Addr // on its stack
}

func withProcessor(t *testing.T, body func(*processor)) {
	testenv.Must(t, ptrace.Run(func(tracer *ptrace.Tracer) error {
		tid := pttest.Must(tracer.Launch(ptrace.Command{Path: pttest.Must(os.Executable())}))
		p := &processor{tracer: tracer, tid: tid, memory: pttest.Must(ptrace.OpenMemory(tid)), start: pttest.Must(tid.Registers())}
		defer p.memory.Close()
		p.area, p.start.OrigRax = p.start.SP().PageDown()-4*areaBytes, arch.NoSyscall
		body(p)
		return tracer.Kill(tid)
	}))
}

// try runs an instruction and its operations from the same state. It returns nil if the instruction faults.
func (p *processor) try(code []byte, regs arch.Registers, memory []byte) (predicted, truth *model) {
	inst, err := x86.Decode(code, x86.Mode64)
	if err != nil || inst.Flow == x86.Syscall || inst.Flow == x86.Interrupt || inst.Flow == x86.Far {
		return nil, nil
	}
	const nop = 0x90
	for _, err := range []error{
		p.memory.Write(regs.PC(), append(code[:inst.Len:inst.Len], nop)), p.memory.Write(p.area, memory), p.tid.SetRegisters(&regs), p.tid.Step(0),
	} {
		if err != nil {
			panic(err)
		}
	}
	if pttest.Must(p.tracer.WaitFor(p.tid)).Signal != unix.SIGTRAP {
		return nil, nil
	}
	predicted = newModel(&regs, p.area, memory)
	predicted.run(Of(&inst, regs.PC()))
	after := pttest.Must(p.tid.Registers())
	truth = newModel(&after, p.area, memory)
	pttest.Must(p.memory.Read(p.area, truth.memory))
	return predicted, truth
}

func randomBytes(random *rand.Rand, count int) (data []byte) {
	for len(data) < count {
		data = binary.LittleEndian.AppendUint64(data, random.Uint64())
	}
	return data[:count]
}

// randomRegisters are mostly pointers into the area, and otherwise small or any numbers.
func (p *processor) randomRegisters(random *rand.Rand) arch.Registers {
	regs := p.start
	pointer := func() uint64 { return uint64(p.area) + areaBytes/4 + 64*random.Uint64N(32) }
	for reg := range 16 {
		*regs.General(reg) = []uint64{pointer(), pointer(), random.Uint64N(64), random.Uint64()}[random.IntN(4)]
	}
	const arithmeticFlags = 0x8d5
	regs.Rsp, regs.FsBase = pointer(), 64*random.Uint64N(4)
	regs.Eflags |= random.Uint64() & arithmeticFlags
	return regs
}

// randomInstruction has an opcode of a map, in a random one of its encodings, with random operands.
func randomInstruction(random *rand.Rand, table int, opcode byte) []byte {
	bits := randomBytes(random, 4)
	var code []byte
	switch encoding := random.IntN(4); {
	case table > 0 && encoding == 0: // VEX, mostly with no register in vvvv
		code = []byte{0xc4, bits[0]&0xe0 | byte(table), bits[1] | 0x78*(bits[2]&1)}
	case table > 0 && encoding == 1: // EVEX, with no mask
		code = []byte{0x62, bits[0]&0xe0 | 0x10 | byte(table), bits[1] | 0x7c, bits[2]&0x60 | 8}
	default:
		code = [][]byte{nil, nil, nil, {0x66}, {0x66}, {0xf2}, {0xf3}, {0x64}, {0x67}}[random.IntN(9)]
		if bits[0]&1 != 0 {
			code = append(code, 0x40|bits[1]&15)
		}
		code = append(code, [][]byte{nil, {0x0f}, {0x0f, 0x38}, {0x0f, 0x3a}}[table]...)
	}
	modRM := []byte{0x00, 0x40, 0xc0}[random.IntN(3)] | bits[3]&0x3f
	return slices.Concat(code, []byte{opcode, modRM}, randomBytes(random, x86.MaxLen))
}

func TestNoChangeIsLeftOut(t *testing.T) {
	const triesEach, group7 = 48, 0x101 // that group can wait, or take away the access to memory
	random := rand.New(rand.NewPCG(1, 2))
	memory := randomBytes(random, areaBytes)
	ran := map[x86.Opcode]bool{}
	withProcessor(t, func(p *processor) {
		for n := range 0x400 * triesEach {
			code := randomInstruction(random, n>>8&3, byte(n))
			inst, err := x86.Decode(code, x86.Mode64)
			if err != nil || inst.Opcode == group7 {
				continue
			}
			predicted, truth := p.try(code, p.randomRegisters(random), memory)
			if truth == nil {
				continue
			}
			ran[inst.Opcode] = true
			if err := predicted.differs(truth); err != nil {
				t.Errorf("after % x, %v", code[:inst.Len], err)
			}
		}
	})
	if len(ran) < 400 { // any x86-64 processor has more
		t.Errorf("only %d opcodes ran", len(ran))
	}
}

func TestCommonInstructionsAreFollowedExactly(t *testing.T) {
	instructions := map[string]string{
		"mov %rbx,8(%rsp)": "\x48\x89\x5c\x24\x08", "mov 8(%rsp),%eax": "\x8b\x44\x24\x08", "mov %ah,%bl": "\x88\xe3",
		"movsbq 1(%rsp),%rdx": "\x48\x0f\xbe\x54\x24\x01", "movzwl %cx,%esi": "\x0f\xb7\xf1", "cltq": "\x48\x98",
		"lea 4(%rax,%rbx,8),%r9": "\x4c\x8d\x4c\xd8\x04", "lea 16(%rip),%rdi": "\x48\x8d\x3d\x10\x00\x00\x00",
		"mov %fs:(%rsp),%rax": "\x64\x48\x8b\x04\x24", "xchg %rax,%r8": "\x49\x90", "xor %eax,%eax": "\x31\xc0",
		"addw $-2,(%rsp)": "\x66\x83\x04\x24\xfe", "imul $7,%rcx,%rdx": "\x48\x6b\xd1\x07", "shr $3,%ebp": "\xc1\xed\x03",
		"neg %r10": "\x49\xf7\xda", "dec %cl": "\xfe\xc9", "push %r12": "\x41\x54", "pop %rbx": "\x5b",
		"call .+9": "\xe8\x04\x00\x00\x00", "cmp %rax,%rbx": "\x48\x39\xc3", "addps %xmm1,%xmm0": "\x0f\x58\xc1",
	}
	random := rand.New(rand.NewPCG(3, 4))
	withProcessor(t, func(p *processor) {
		for _, name := range slices.Sorted(maps.Keys(instructions)) {
			predicted, truth := p.try([]byte(instructions[name]), p.randomRegisters(random), randomBytes(random, areaBytes))
			if truth == nil {
				t.Errorf("%s did not run", name)
				continue
			}
			maps.DeleteFunc(predicted.vars, func(v Var, _ uint64) bool { return v >= Registers })
			if !maps.Equal(predicted.vars, truth.vars) || !slices.Equal(predicted.memory, truth.memory) || slices.Contains(predicted.clobbered, true) {
				t.Errorf("%s leaves something unknown or wrong: %v", name, predicted.differs(truth))
			}
		}
	})
}
