package arch

// Successors returns where an instruction at pc can lead, or nil if only running it can tell.
func (i *Instruction) Successors(pc Addr) []Addr {
	switch next := pc + Addr(i.Len); i.Flow {
	case Next:
		return []Addr{next}
	case Jump, Call:
		return []Addr{i.Target}
	case Branch:
		return []Addr{i.Target, next}
	}
	return nil
}

// WalkRange does the work of Stepper.RangeExits. It is given the successors of each code address, or nil if they are not known.
func WalkRange(span Range, modeBit, pc Addr, successors func(Addr) []Addr) (outside, inside []Addr) {
	seen := map[Addr]bool{}
	for todo := []Addr{pc}; len(todo) > 0; todo = todo[1:] {
		at := todo[0]
		if seen[at] {
			continue
		}
		seen[at] = true
		if !span.Contains(at &^ modeBit) {
			outside = append(outside, at)
			continue
		}
		next := successors(at)
		if next == nil {
			inside = append(inside, at)
		}
		todo = append(todo, next...)
	}
	return outside, inside
}
