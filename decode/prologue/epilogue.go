package prologue

// toReturn looks for a way out of the function, from the point.
type toReturn struct {
	frame Frame
	found bool
	calls int // on the way
	// prologue, unless 0, is where the function has yet to make its frame.
	prologue uint32
}

func (a *analysis) toEpilogue() *toReturn {
	start := path{state: initialState(), pc: a.pc}
	if a.called {
		start.forget(scratch)
	}
	return explore(a, start, func() *toReturn { return new(toReturn) })
}

func (r *toReturn) arrive(p *path, in *instruction) bool {
	switch {
	case !in.opensFrame():
	case p.regs[LR].kind == unknown:
		p.pc = deadEnd // in the next function
	case p.regs[LR] == initial(LR) && p.regs[SP] == initial(SP):
		r.prologue = p.pc
	}
	return false
}

func (r *toReturn) leave(p *path, in *instruction) bool {
	link, sp := p.regs[LR], p.regs[SP]
	isPop := in.op == load && (in.rn == SP || len(in.regs) > 1)
	// Another jump is a tail call if lr has just been popped, or if it is the kind that the linker makes.
	isTailCall := link.kind == loaded || in.op == branch || in.rn == ip
	switch {
	case isPop:
		link = p.regs[PC]
	case in.op == add && in.rn == LR, isTailCall:
	default:
		return false
	}
	if sp.kind != relative || sp.offset < 0 || int(sp.base) != SP && !isPreserved(int(sp.base)) {
		return false
	}
	f := Frame{Base: int(sp.base), Offset: sp.offset, Return: LR}
	restored := p.regs
	restored[LR] = link
	for n, v := range restored {
		switch {
		case !isPreserved(n) || v == initial(n):
		case v.kind == loaded && v.base == sp.base && v.offset < sp.offset && (sp.base != SP || v.offset >= 0):
			f.Saved[n] = v.offset - sp.offset
		case n == LR && v.kind == relative && v.offset == 0:
			f.Return = int(v.base)
		default:
			return false // no function would return so
		}
	}
	r.frame, r.found, r.calls = f, true, p.calls
	return true
}
