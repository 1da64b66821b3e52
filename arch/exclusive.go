package arch

import "slices"

// Exclusive is an instruction's part in an atomic sequence. Any trap between the load and the store makes the store fail.
type Exclusive uint8

// The parts.
const (
	NotExclusive Exclusive = iota
	LoadExclusive
	StoreExclusive
)

// maxSequence bounds the instructions of an atomic sequence, as gdb does.
const maxSequence = 16

// PlanSequence returns a step that takes a thread at a code address through the atomic sequence that it is at the
// start of, or within. From within, the store is bound to fail, so the step includes the retry. Elsewhere the plan is empty.
func (a *ABI) PlanSequence(pc Addr, memory Memory) Plan {
	ahead := a.straightLine(pc, memory)
	store := slices.IndexFunc(ahead, func(i placed) bool { return i.Exclusive == StoreExclusive })
	load := slices.IndexFunc(ahead, func(i placed) bool { return i.Exclusive == LoadExclusive })
	switch {
	case store < 0 || 0 < load && load < store:
		return Plan{}
	case load == 0:
		return a.planThrough(ahead[:store+1])
	}
	retry := slices.IndexFunc(ahead[store:], func(i placed) bool { return i.Flow.Direct() && i.Target < pc })
	if retry < 0 {
		return Plan{}
	}
	last := ahead[store+retry]
	loop := a.straightLine(last.Target, memory)
	end := slices.IndexFunc(loop, func(i placed) bool { return i.pc == last.pc })
	if !slices.ContainsFunc(loop[:end+1], func(i placed) bool { return i.Exclusive == LoadExclusive }) {
		return Plan{}
	}
	return a.planThrough(loop[:end+1])
}

type placed struct {
	Instruction
	pc Addr
}

// straightLine returns the instructions from pc on, as far as they can follow one another.
func (a *ABI) straightLine(pc Addr, memory Memory) (line []placed) {
	buffer := make([]byte, maxSequence*a.MaxLen)
	_ = memory.Read(pc&^a.ModeBit, buffer) // the zeros of what is missing are in no sequence
	for code := buffer; len(line) < maxSequence; {
		inst, err := a.Decode(code, pc)
		if err != nil || inst.Flow > Branch {
			break
		}
		line = append(line, placed{inst, pc})
		if inst.Flow == Jump {
			break
		}
		pc, code = pc+Addr(inst.Len), code[inst.Len:]
	}
	return line
}

func (a *ABI) planThrough(line []placed) Plan {
	last := line[len(line)-1]
	code := Range{line[0].pc, last.pc + Addr(last.Len)}
	plan := Plan{Through: Range{code.Start &^ a.ModeBit, code.End &^ a.ModeBit}}
	if last.Flow != Jump {
		plan.Successors = []Addr{code.End}
	}
	for _, inst := range line {
		if inst.Exclusive == StoreExclusive {
			plan.Store = inst.pc &^ a.ModeBit
		}
		if inst.Flow.Direct() && !code.Contains(inst.Target) {
			plan.Successors = append(plan.Successors, inst.Target)
		}
	}
	return plan
}
