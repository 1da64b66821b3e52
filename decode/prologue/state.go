package prologue

// value is what is known of a word, in terms of the registers where the analysis began.
type value struct {
	kind   valueKind
	base   int8
	offset int32
}

type valueKind uint8

const (
	unknown  valueKind = iota
	absolute           // offset
	relative           // base + offset
	loaded             // the word that was at base + offset
)

func initial(r int) value { return value{kind: relative, base: int8(r)} }

func (v value) plus(n int32) value {
	if n != 0 && (v.kind == unknown || v.kind == loaded) {
		return value{}
	}
	v.offset += n
	return v
}

// slot is a word that has been stored. Paths share the list, whose latest comes first.
type slot struct {
	addr, value value
	earlier     *slot
	count       int
}

// maxSlots keeps a load quick. Prologues need fewer than 20.
const maxSlots = 64

// state is one path's registers and stack.
type state struct {
	regs  [16]value
	slots *slot
}

func initialState() (s state) {
	for r := range PC {
		s.regs[r] = initial(r)
	}
	return s
}

func (s *state) load(addr value) value {
	for at := s.slots; at != nil; at = at.earlier {
		if at.addr == addr {
			return at.value
		}
	}
	if addr.kind != relative {
		return value{}
	}
	addr.kind = loaded
	return addr
}

func (s *state) store(addr, v value) {
	count := 1
	if s.slots != nil {
		count += s.slots.count
	}
	if addr.kind == relative && count <= maxSlots {
		s.slots = &slot{addr, v, s.slots, count}
	}
}

// savedAt returns how far from the initial sp a register's initial value was first stored, or 0.
func (s *state) savedAt(r int) (offset int32) {
	for at := s.slots; at != nil; at = at.earlier {
		if at.value == initial(r) && at.addr.base == SP && at.addr.offset < 0 {
			offset = at.addr.offset
		}
	}
	return offset
}

// isBeingSaved reports whether a store of a register to the stack can be a part of the prologue.
func (s *state) isBeingSaved(r int) bool {
	return isPreserved(r) && s.regs[r] == initial(r) && s.regs[LR] == initial(LR)
}

// isPreserved reports whether a function must restore a register, or return by it.
func isPreserved(r int) bool { return 4 <= r && r <= r11 || r == LR }

// scratch are the registers that a call clobbers.
const scratch = 0xf | 1<<ip | 1<<LR

// apply does an instruction's work. It reports whether that wrote the pc, which is then in regs.
func (s *state) apply(in *instruction, code *Code) (jumps bool) {
	s.regs[PC] = value{}
	written := in.clobbers
	set := func(r int, v value) { s.regs[r], written = v, written|1<<r }
	switch in.op {
	case add:
		set(in.rd, s.regs[in.rn].plus(in.imm))
	case addRegister:
		set(in.rd, sum(s.regs[in.rn], in.imm, s.regs[in.rm]))
	case setConstant:
		set(in.rd, value{kind: absolute, offset: in.imm})
	case setTopHalf:
		set(in.rd, withTopHalf(s.regs[in.rd], in.imm))
	case loadLiteral:
		if word, ok := code.read(uint32(in.imm), 4); ok && in.rd >= 0 {
			set(in.rd, value{kind: absolute, offset: int32(word)})
		} else if in.rd >= 0 {
			set(in.rd, value{})
		}
	case load, store:
		base := s.regs[in.rn]
		for i, r := range in.regs {
			addr := base.plus(in.imm + 4*int32(i))
			if in.op == load {
				set(r, s.load(addr))
			} else if in.rn == SP && (in.writeback != 0 || s.isBeingSaved(r)) {
				s.store(addr, s.regs[r])
			}
		}
		if in.writeback != 0 {
			set(in.rn, base.plus(in.writeback))
		}
	case call:
		s.forget(scratch)
	case supervisorCall:
		s.forget(1)
	}
	s.forget(in.clobbers)
	return isSet(uint32(written), PC)
}

func (s *state) forget(registers uint16) {
	for r := 0; registers>>r != 0; r++ {
		if isSet(uint32(registers), r) {
			s.regs[r] = value{}
		}
	}
}

func sum(a value, factor int32, b value) value {
	switch {
	case b.kind == absolute:
		return a.plus(factor * b.offset)
	case a.kind == absolute && factor == 1:
		return b.plus(a.offset)
	}
	return value{}
}

func withTopHalf(v value, half int32) value {
	if v.kind != absolute {
		return value{}
	}
	return value{kind: absolute, offset: half<<16 | v.offset&0xffff}
}
