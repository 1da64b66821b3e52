//go:build amd64

// Package infer proves values along a known path of instructions.
//
// Each value that the path computes is a node. Sweeps forwards and backwards spread known
// bits from constants, from the stack pointer and from the state at the end, through every
// operation that can be done or undone, and through memory whose address is known. A store
// to an unknown address ends all knowledge of memory across it.
package infer

import (
	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/recorder/pt/internal/effect"
)

// Registers is the variables that outlast an instruction, with a bit in Known for each that is known.
type Registers struct {
	Values [effect.Registers]uint64
	Known  uint32
}

// Set makes a register known.
func (r *Registers) Set(reg effect.Var, word uint64) {
	r.Values[reg] = word
	r.Known |= 1 << reg
}

// Has reports whether a register is known.
func (r *Registers) Has(reg effect.Var) bool { return r.Known>>reg&1 != 0 }

// Memory is what is known of the process's memory from outside the path.
type Memory interface {
	// Private reports whether only the path's own instructions change the bytes at addr, while
	// the stack pointer is sp. With last, no ClobberAll follows.
	Private(addr, sp arch.Addr, last bool) bool
	// Final returns a byte as it is where the path ends, if that is known.
	Final(addr arch.Addr) (byte, bool)
}

type node int32

// link is an operation on nodes.
type link struct {
	*effect.Op
	dst, a, b, sp node
}

// Path is a sequence of operations, with marks at which its state can be asked for.
type Path struct {
	memory      Memory
	values      []value
	links       []link
	vars        [effect.MaxVars]node
	marks       []mark
	lastClobber int
	progress    bool
	// contradicted means that something unseen has changed a value, so that none can be trusted.
	contradicted bool
}

type mark struct {
	registers [effect.Registers]node
	link      int
}

// NewPath returns an empty path, at whose start nothing is known.
func NewPath(memory Memory) *Path {
	p := &Path{memory: memory}
	for reg := range effect.Registers {
		p.vars[reg] = p.newNode(value{})
	}
	return p
}

func (p *Path) newNode(v value) node {
	p.values = append(p.values, v)
	return node(len(p.values) - 1)
}

// Run adds operations to the path.
func (p *Path) Run(ops []effect.Op) {
	for i := range ops {
		switch op := &ops[i]; op.Kind {
		case effect.Copy:
			p.vars[op.Dst] = p.vars[op.A]
		case effect.Constant:
			p.vars[op.Dst] = p.newNode(exactly(op.Imm))
		case effect.Unknown:
			p.vars[op.Dst] = p.newNode(value{})
		default:
			l := link{Op: op, a: p.vars[op.A], b: p.vars[op.B], sp: p.vars[effect.RSP]}
			if op.Sets() {
				l.dst = p.newNode(value{})
				p.vars[op.Dst] = l.dst
			} else if op.Kind == effect.ClobberAll {
				p.lastClobber = len(p.links)
			}
			p.links = append(p.links, l)
		}
	}
}

// Mark notes what is known of the registers at this point, and numbers the point from 0 up.
func (p *Path) Mark(given *Registers) {
	m := mark{registers: [effect.Registers]node(p.vars[:]), link: len(p.links)}
	for reg, n := range m.registers {
		if given.Has(effect.Var(reg)) {
			p.learn(n, exactly(given.Values[reg]))
		}
	}
	p.marks = append(p.marks, m)
}

func (p *Path) learn(n node, news value) {
	v := &p.values[n]
	p.contradicted = p.contradicted || (v.bits^news.bits)&v.known&news.known != 0
	p.progress = p.progress || news.known&^v.known != 0
	v.bits, v.known = v.bits|news.bits, v.known|news.known
}

// Solve works out all that it can. It reports false if the path contradicts what was given.
func (p *Path) Solve() bool {
	const maxRounds = 8
	p.progress = true
	for round := 0; round < maxRounds && p.progress; round++ {
		p.progress = false
		p.backTo(0)
		p.forwardTo(len(p.links))
	}
	return !p.contradicted
}

// Registers returns the registers at a mark.
func (p *Path) Registers(mark int) (r Registers) {
	for reg, n := range p.marks[mark].registers {
		if v := p.values[n]; v.whole() {
			r.Set(effect.Var(reg), v.bits)
		}
	}
	return r
}

// Memory returns a function that gives the bytes that are known at a mark.
func (p *Path) Memory(mark int) func(arch.Addr) (byte, bool) {
	earlier, later := p.forwardTo(p.marks[mark].link), p.backTo(p.marks[mark].link)
	return func(addr arch.Addr) (byte, bool) {
		if b, ok := earlier.get(addr); ok {
			return b, true
		}
		return later.get(addr)
	}
}

// Written returns the last byte that the path has stored, before a mark, at each address that is known.
// It is -1 where the byte itself is not known. Later stores to unknown addresses are ignored.
func (p *Path) Written(mark int) map[arch.Addr]int {
	written := map[arch.Addr]int{}
	for _, l := range p.links[:p.marks[mark].link] {
		if l.Kind != effect.Store && l.Kind != effect.Clobber || !p.values[l.a].whole() {
			continue
		}
		for i := range l.Size {
			addr, v := arch.Addr(p.values[l.a].bits)+arch.Addr(i), p.values[l.b]
			written[addr] = -1
			if l.Kind == effect.Store && byte(v.known>>(8*i)) == 0xff {
				written[addr] = int(byte(v.bits >> (8 * i)))
			}
		}
	}
	return written
}

func (p *Path) forwardTo(end int) *bytes {
	known := &bytes{cells: map[arch.Addr]cell{}}
	for i := range p.links[:end] {
		l := &p.links[i]
		if l.Kind < effect.Load {
			p.learn(l.dst, result(l.Op, p.values[l.a], p.values[l.b]))
		} else if addr, ok := p.access(i, known); ok && l.Kind == effect.Load {
			p.exchange(l.dst, addr, l.Size, known)
		} else if ok {
			known.forget(addr, l.Size)
			if l.Kind == effect.Store {
				known.put(addr, l.Size, p.values[l.b])
			}
		}
	}
	return known
}

func (p *Path) backTo(start int) *bytes {
	known := &bytes{cells: map[arch.Addr]cell{}, rest: p.memory}
	for i := len(p.links) - 1; i >= start; i-- {
		l := &p.links[i]
		if l.Kind < effect.Load {
			x, y := operands(l.Op, p.values[l.a], p.values[l.b], p.values[l.dst])
			p.learn(l.a, x)
			p.learn(l.b, y)
		} else if addr, ok := p.access(i, known); ok && l.Kind == effect.Load {
			p.exchange(l.dst, addr, l.Size, known)
		} else if ok {
			if l.Kind == effect.Store {
				p.learn(l.b, known.word(addr, l.Size))
			}
			known.forget(addr, l.Size)
		}
	}
	return known
}

// access returns the address of an access that can be followed. It forgets what any other may change.
func (p *Path) access(i int, known *bytes) (arch.Addr, bool) {
	l := &p.links[i]
	if l.Kind == effect.Load {
		p.learn(l.dst, value{0, ^lowBits(8 * int(l.Size))})
	}
	if l.Kind == effect.ClobberAll || !p.values[l.a].whole() {
		if l.Kind != effect.Load {
			known.forgetAll()
		}
		return 0, false
	}
	addr, sp := arch.Addr(p.values[l.a].bits), arch.Addr(0)
	if v := p.values[l.sp]; v.whole() {
		sp = arch.Addr(v.bits)
	}
	private := p.memory.Private(addr, sp, i > p.lastClobber)
	if !private && l.Kind != effect.Load {
		known.forget(addr, l.Size)
	}
	return addr, private
}

// exchange lets a load and the memory that it reads inform each other.
func (p *Path) exchange(loaded node, addr arch.Addr, size uint8, known *bytes) {
	p.learn(loaded, known.word(addr, size))
	known.put(addr, size, p.values[loaded])
}
