package prologue

// maxSteps bounds the instructions that one question may visit.
const maxSteps = 400_000

// path is one way through a function.
type path struct {
	state
	pc uint32
	// it is Thumb's ITSTATE. assumed is taken to hold, until an instruction that has no condition.
	it      uint8
	assumed condition
	// calls counts those on the way, of which any may never return.
	calls int
}

// visitor is told what a walk finds. Each method reports whether the walk is over.
type visitor interface {
	// arrive comes before each instruction. It may end the path instead, by setting its pc to deadEnd.
	arrive(p *path, in *instruction) (done bool)
	// leave comes after a jump to a register's value, or out of the code.
	leave(p *path, in *instruction) (done bool)
}

const deadEnd = 1

type visit struct {
	pc      uint32
	assumed condition
}

// halfWords is a set of those within Reach of the point.
type halfWords struct {
	first uint32
	bits  [Reach / 64]uint64
}

func (h *halfWords) has(addr uint32) bool {
	n := (addr - h.first) / 2
	return n < Reach && h.bits[n/64]>>(n%64)&1 != 0
}

func (h *halfWords) add(addr uint32) {
	if n := (addr - h.first) / 2; n < Reach {
		h.bits[n/64] |= 1 << (n % 64)
	}
}

// walk follows every path from an instruction, and visits each instruction once. What lies
// after a call may be data or another function, so paths with fewer calls go first.
type walk struct {
	*analysis
	visitor visitor
	current instruction
	// now are the paths to follow before those in later.
	now, later   []path
	seen         halfWords
	seenAssuming map[visit]bool
	// ranData says that what was taken for an instruction has turned out to be a literal.
	ranData bool
}

// explore walks with a new visitor, and again if that was misled by data.
func explore[V visitor](a *analysis, start path, newVisitor func() V) (v V) {
	for range 2 {
		v = newVisitor()
		w := &walk{analysis: a, visitor: v, now: []path{start}, seen: halfWords{first: a.data.first}, seenAssuming: map[visit]bool{}}
		w.run()
		if !w.ranData {
			break
		}
	}
	return v
}

// isNew notes a visit, and reports whether it is the first.
func (w *walk) isNew(p *path) bool {
	if p.assumed == 0 {
		defer w.seen.add(p.pc)
		return !w.seen.has(p.pc)
	}
	seen := w.seenAssuming[visit{p.pc, p.assumed}]
	w.seenAssuming[visit{p.pc, p.assumed}] = true
	return !seen
}

func (w *walk) run() {
	for len(w.now) > 0 {
		p := w.now[len(w.now)-1]
		w.now = w.now[:len(w.now)-1]
		for p.pc != deadEnd {
			if w.step(&p) {
				return
			}
		}
		if len(w.now) == 0 {
			w.now, w.later = w.later, w.now
		}
	}
}

func (w *walk) step(p *path) (done bool) {
	w.steps++
	in, ok := &w.current, false
	*in, ok = w.code.decode(p.pc, w.thumb)
	if p.it != 0 {
		*in = in.when(uint32(p.it >> 4))
	}
	if in.condition == 0 {
		p.assumed = 0
	}
	if !ok || w.data.has(p.pc&^3) || !w.isNew(p) {
		p.pc = deadEnd
		return w.steps > maxSteps
	}
	if done := w.visitor.arrive(p, in); done || p.pc == deadEnd {
		return done
	}
	p.pc, p.it = p.pc+in.size, advanceIT(p.it)
	switch in.condition {
	case 0, p.assumed:
	case p.assumed ^ 1:
		return false
	default:
		skipped := *p
		skipped.assumed, p.assumed = in.condition^1, in.condition
		if in.op == branch {
			skipped.assumed = 0
		}
		w.now = append(w.now, skipped)
	}
	return w.execute(p, in) || w.steps > maxSteps
}

func advanceIT(it uint8) uint8 {
	if it&7 == 0 {
		return 0
	}
	return it&0xe0 | it<<1&0x1f
}

func (w *walk) execute(p *path, in *instruction) (done bool) {
	jumps := p.apply(in, w.code)
	switch in.op {
	case ifThen:
		p.it = uint8(in.imm)
	case loadLiteral:
		for offset := 0; offset < in.rn; offset += 4 {
			addr := uint32(in.imm)&^3 + uint32(offset)
			w.data.add(addr)
			w.ranData = w.ranData || w.seen.has(addr)
		}
	case branch:
		p.pc, p.assumed = uint32(in.imm), 0
		_, inCode := w.code.read(p.pc, 2)
		jumps = !inCode
	case branchIfZero:
		w.fork(p, uint32(in.imm))
	case tableBranch:
		w.forkByTable(p, uint32(in.imm))
		p.pc = deadEnd
	case branchList:
		w.forkToBranches(p)
		p.pc = deadEnd
	case call:
		p.calls, p.assumed = p.calls+1, 0
		w.later = append(w.later, *p)
		p.pc = deadEnd
	case undefined:
		p.pc = deadEnd
	}
	if jumps {
		done = w.visitor.leave(p, in)
		p.pc = deadEnd
	}
	return done
}

func (w *walk) fork(p *path, to uint32) {
	w.steps++
	if !w.seen.has(to) && w.steps <= maxSteps {
		w.now = append(w.now, path{state: p.state, pc: to, calls: p.calls})
	}
}

// forkByTable takes a table to end where its nearest target begins.
func (w *walk) forkByTable(p *path, entrySize uint32) {
	for at, end := p.pc, ^uint32(0); at < end && w.steps <= maxSteps; at += entrySize {
		entry, ok := w.code.read(at, entrySize)
		target := p.pc + 2*entry
		if !ok || target <= at {
			return
		}
		end = min(end, target)
		w.fork(p, target)
	}
}

func (w *walk) forkToBranches(p *path) {
	for at := p.pc + 4; w.steps <= maxSteps; at += 4 {
		w.fork(p, at)
		if in, ok := w.code.decode(at, false); !ok || in.op != branch {
			return
		}
	}
}
