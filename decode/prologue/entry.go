package prologue

import "slices"

// maxCandidates bounds the pushes that are tried as the prologue.
const maxCandidates = 8

// fromEntry looks for the point, from a function's start.
type fromEntry struct {
	*analysis
	start, push uint32
	reached     bool
	arrival     path
	// usesFramePointer says that sp may differ from path to path.
	usesFramePointer bool

	frame Frame
	found bool
	// atJump is the frame at a computed jump, which may be what leads to the point.
	atJump  Frame
	hasJump bool
}

func (a *analysis) fromPrologue(start uint32) *fromEntry {
	if start != 0 {
		return a.search(start)
	}
	var tried []*fromEntry
	for push := range a.pushesBefore {
		search := a.search(a.startBefore(push))
		if search.found && a.isConfirmed(search.frame) {
			return search
		}
		search.push = push
		tried = append(tried, search)
		if len(tried) == maxCandidates {
			break
		}
	}
	// A literal can look like a push, but the walk from its function's true start has loaded it.
	for _, search := range tried {
		isAligned := !a.called || search.frame.Base != SP || search.frame.Offset%8 == 0 // as a call must leave sp
		if isAligned && !a.data.has(search.push&^3) {
			return search
		}
	}
	return &fromEntry{}
}

// pushesBefore yields what look like the starts of prologues, the nearest first.
func (a *analysis) pushesBefore(yield func(uint32) bool) {
	step := uint32(4)
	if a.thumb {
		step = 2
	}
	for addr := a.pc - step; addr-a.code.Addr < Reach; addr -= step {
		if in, ok := a.code.decode(addr, a.thumb); ok && in.opensFrame() && in.condition == 0 && !yield(addr) {
			return
		}
	}
}

// isConfirmed reports whether an epilogue undoes just this frame.
func (a *analysis) isConfirmed(f Frame) bool {
	onward := a.toEpilogue()
	return onward.found && onward.frame == f
}

func (in *instruction) pushes(r int) bool {
	return in.op == store && in.rn == SP && in.writeback < 0 && slices.Contains(in.regs, r)
}

// opensFrame recognizes a push of lr, and the store of r4 that begins a prologue tuned for Cortex-A15.
func (in *instruction) opensFrame() bool {
	return in.pushes(LR) || in.pushes(4) && in.writeback < -4*int32(len(in.regs))
}

// startBefore finds where a function, before it pushes lr, makes room for arguments that came in registers.
func (a *analysis) startBefore(push uint32) uint32 {
	const farthest, argumentBytes = 24, 16
	for start := push - 2; push-start <= farthest; start -= 2 {
		in, _ := a.code.decode(start, a.thumb)
		spills := in.pushes(3) && in.regs[len(in.regs)-1] == 3 && in.regs[0]+len(in.regs) == 4
		reserves := in.op == add && in.rd == SP && in.rn == SP && -argumentBytes <= in.imm && in.imm < 0
		if (spills || reserves) && (a.thumb || start%4 == 0) && a.isStraight(start+in.size, push) {
			return start
		}
	}
	return push
}

// isStraight reports whether the instructions from one address lead to another, without touching the stack pointer.
func (a *analysis) isStraight(from, to uint32) bool {
	for s := initialState(); from < to; {
		in, ok := a.code.decode(from, a.thumb)
		if !ok || in.op >= branch || s.apply(&in, a.code) || s.regs[SP] != initial(SP) {
			return false
		}
		from += in.size
	}
	return from == to
}

func (a *analysis) search(start uint32) *fromEntry {
	e := explore(a, path{state: initialState(), pc: start}, func() *fromEntry { return &fromEntry{analysis: a, start: start} })
	if !e.reached {
		return e
	}
	// The signs of a frame pointer may have come from data, or from another function.
	e.frame, e.found = e.frameOf(&e.arrival.state, false)
	if e.usesFramePointer && !a.isConfirmed(e.frame) {
		e.frame, e.found = e.frameOf(&e.arrival.state, true)
	}
	return e
}

func (e *fromEntry) arrive(p *path, in *instruction) bool {
	hasSaved := p.savedAt(LR) != 0
	if in.opensFrame() && (hasSaved || p.regs[LR] != initial(LR)) || hasSaved && p.pc < e.start {
		p.pc = deadEnd // in another function
		return false
	}
	e.usesFramePointer = e.usesFramePointer || e.showsFramePointer(p, in)
	switch {
	case e.reached:
	case e.called && in.op == call && p.pc+in.size == e.pc:
		e.reached, e.arrival = true, *p
		e.arrival.forget(scratch)
	case !e.called && p.pc == e.pc:
		e.reached, e.arrival = true, *p
	}
	if in.op == branch && in.condition == 0 && hasSaved && p.regs[SP] == initial(SP) {
		p.pc = deadEnd // a tail call
	}
	return false
}

// showsFramePointer recognizes how compilers set one up, resize a frame, and take sp back from one.
func (e *fromEntry) showsFramePointer(p *path, in *instruction) bool {
	const addR7ToSP = 0xaf00
	switch half, _ := e.code.read(p.pc, 2); {
	case in.op == addRegister && in.rd == SP:
		return in.rn == SP && in.imm < 0 && p.regs[in.rm].kind != absolute
	case in.op != add:
		return false
	case in.rd == SP:
		return (in.rn == r7 || in.rn == r11) && p.regs[in.rn].base == SP
	case e.thumb:
		return half == addR7ToSP && p.calls == 0
	}
	return in.rd == r11 && in.rn == SP && p.calls == 0 && p.regs[SP].plus(in.imm).offset == p.savedAt(LR)
}

func (e *fromEntry) leave(p *path, _ *instruction) bool {
	if e.called && !e.hasJump && p.savedAt(LR) != 0 && p.regs[SP] != initial(SP) && p.regs[PC] != initial(LR) {
		inBody := p.state
		inBody.forget(scratch)
		e.atJump, e.hasJump = e.frameOf(&inBody, e.usesFramePointer)
	}
	return false
}

func (e *fromEntry) frameOf(s *state, usesFramePointer bool) (Frame, bool) {
	bases := []int{r11, r7, SP}
	if e.thumb {
		bases = []int{r7, r11, SP}
	}
	inFrame := func(r int) bool { return s.regs[r].kind == relative && s.regs[r].base == SP && s.regs[r].offset <= 0 }
	if !usesFramePointer && inFrame(SP) {
		bases = []int{SP}
	}
	i := slices.IndexFunc(bases, inFrame)
	if i < 0 {
		return Frame{}, false
	}
	f := Frame{Base: bases[i], Offset: -s.regs[bases[i]].offset, Return: LR}
	for r := range PC {
		// A slot that has been popped may have been overwritten.
		if offset := s.savedAt(r); isPreserved(r) && (!inFrame(SP) || offset >= s.regs[SP].offset) {
			f.Saved[r] = offset
		}
	}
	if f.Saved[LR] == 0 && s.regs[LR] != initial(LR) {
		f.Return = slices.Index(s.regs[:], initial(LR))
	}
	return f, f.Return >= 0
}
