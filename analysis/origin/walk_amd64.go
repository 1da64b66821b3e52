package origin

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/decode/x86"
	"github.com/backstep-dev/backstep/decode/x86/dataflow"
)

const (
	// maxWrites ends a chain of copies that goes round a loop.
	maxWrites = 20_000
	// A computation that has been met minRounds times may go on for loopEffort.
	minRounds, loopEffort = 16, 300 * searchEffort
)

// walker builds one chain.
type walker struct {
	at *cursor
	Value
	// branches says that a computation's several inputs each get a chain.
	branches bool
	accesses []access
	loops    map[arch.Addr]*loop
	// inAllocator says that the last write was the allocator's.
	inAllocator bool
}

// loop counts the meetings with one computation, since the cursor's effort was began.
type loop struct{ rounds, began int }

func newWalker(at *cursor, branches bool) *walker {
	return &walker{at: at, Value: Value{Chain: []Step{}}, branches: branches, loops: map[arch.Addr]*loop{}}
}

func (w *walker) note(kind Kind, detail string) {
	w.add(Step{Kind: kind, Site: w.at.site(), Detail: detail})
}

// follow adds the chain of a subject, which may be nil. An error ends it as Unknown.
func (w *walker) follow(s *subject, err error) {
	for writes := 0; s != nil && err == nil; writes++ {
		if writes == maxWrites {
			err = fmt.Errorf("the chain is longer than %d instructions: go on from here with --at", maxWrites)
			break
		}
		s, err = w.followOne(*s)
	}
	if err != nil {
		w.note(Unknown, err.Error())
	}
}

// followOne goes to the last write of a subject, and returns the next subject, or nil at the end of the chain.
func (w *walker) followOne(s subject) (*subject, error) {
	reader := w.at.place()
	if s.Intersect(stackPointer).Len > 0 {
		w.note(Computed, "an address on the stack")
		return nil, nil
	}
	if !inRegister(s.Span) {
		w.noteAccess(s.addresses(), reads)
		if w.at.isInFile(s) {
			w.noteConstant(s)
			return nil, nil
		}
	}
	found, err := w.at.lastWrite(s)
	if errors.Is(err, errBeginning) {
		return w.crossBeginning(s, reader)
	}
	if found.foreign {
		s, found, err = w.crossShared(s, reader)
	}
	if err != nil {
		return nil, err
	}
	s = s.narrowed(found.To.Intersect(s.Span))
	if found.Kind == dataflow.Copy {
		next := s.movedTo(found.Source(s.Span))
		if !w.at.holds(next) {
			return nil, errUnexplained
		}
		if next.Span == s.Span || found.onlySaves() {
			return &next, nil
		}
	}
	return w.noteWrite(s, found)
}

func (w *walker) noteWrite(s subject, found write) (*subject, error) {
	frames := w.at.stack()
	step := Step{Site: w.at.siteIn(frames)}
	if last := w.last(&step.Site); last == nil || last.Variable == "" {
		step.Variable = w.at.written(s.Span, found.inst, frames)
	}
	if detail := w.allocatorsOwn(s, frames); detail != "" {
		step.Kind, step.Detail = Computed, detail
		w.add(step)
		return nil, nil
	}
	if !inRegister(s.Span) && found.Kind != dataflow.Unknown {
		w.noteAccess(s.addresses(), writes)
	}
	switch found.Kind {
	case dataflow.Copy:
		next := s.movedTo(found.Source(s.Span))
		step.Kind = Copy
		if _, setsFlags := found.inst.writeOf(dataflow.Span{Space: dataflow.Flags, Len: 1}); setsFlags && s.Space == dataflow.General {
			step.Kind = Computed // a mask, or a shift by whole bytes
		}
		isSpill := step.File != "" && step.Line == 0 // the compiler's own, which has no line
		if !isSpill && (step.Kind == Computed || step.Variable != "" || !inRegister(s.Span) || !inRegister(next.Span)) {
			w.add(step)
		}
		return &next, nil
	case dataflow.Computed:
		return w.noteComputation(step, s, found)
	case dataflow.Constant:
		step.Kind, step.Detail = Constant, describeBytes(s.contents)
		if !w.at.program().isOwn(frames[0].image) {
			step.Detail += ", in the code of " + frames[0].symbol()
		}
		w.add(step)
		return nil, nil
	case dataflow.Outside:
		return w.noteInput(step, s, found.inst)
	}
	return nil, errors.New("it may have been written here, by an instruction whose data is not followed")
}

// written names the variable that an instruction is about to write.
func (c *cursor) written(s dataflow.Span, inst instruction, frames []*frame) string {
	if inRegister(s) && inst.Flow == x86.Next {
		after := *frames[0]
		after.pc += arch.Addr(inst.Len)
		return c.nameOf(s, []*frame{&after})
	}
	return c.nameOf(s, frames)
}

// allocatorsOwn describes a write that is the allocator's, unless it moves or clears the user's data.
func (w *walker) allocatorsOwn(s subject, frames []*frame) string {
	entry, i := w.at.program().heap().among(frames)
	entered := entry != nil && !w.inAllocator
	w.inAllocator = entry != nil
	switch {
	case !entered:
		return ""
	case inRegister(s.Span):
		return "the result of " + entry.name
	case entry.fills && w.at.isInResult(arch.Addr(s.Start), frames[i]):
		return ""
	}
	return "written by " + entry.name + ", for the allocator's own use"
}

func (w *walker) noteComputation(step Step, s subject, found write) (*subject, error) {
	step.Kind = Computed
	inputs, err := w.at.inputsOf(found.From, s.badAddress)
	if err != nil || len(inputs) > 1 {
		w.noteInputs(step, inputs)
		return nil, err
	}
	pc, next := w.at.regs.PC(), inputs[0].subject
	w.loops[pc] = cmp.Or(w.loops[pc], &loop{began: w.at.effort})
	l := w.loops[pc]
	l.rounds++
	if l.rounds > minRounds && w.at.effort-l.began > loopEffort {
		step.Detail = fmt.Sprintf("from its own earlier value, in a loop of which %d rounds have been followed; --at goes on from here", l.rounds)
		w.add(step)
		return nil, nil
	}
	if s.Space == dataflow.Flags && len(w.Chain) == 0 {
		step.Detail = fmt.Sprintf("tests %s (%s)", cmp.Or(w.at.variableIn(next.Span), next.String()), describeBytes(next.contents))
	}
	w.add(step)
	if l.rounds > 2 && len(found.From) == 1 && next.Span == s.Span && s.Space == dataflow.General {
		next, err = w.at.skipCounting(next)
	}
	return &next, err
}

// noteInputs ends the chain at a computation that has several.
func (w *walker) noteInputs(step Step, inputs []*operand) {
	var names []string
	for _, input := range inputs {
		input.name = w.at.variableIn(input.Span)
		names = append(names, fmt.Sprintf("%s (%s)", cmp.Or(input.name, input.Span.String()), describeBytes(input.contents)))
	}
	if len(names) > 0 {
		step.Detail = "from " + strings.Join(names, " and ")
	}
	here := w.at.place()
	var intruders []*walker
	for _, input := range inputs {
		branch := newWalker(w.at, false)
		branch.Subject, branch.inAllocator = input.String(), w.inAllocator
		if w.branches {
			branch.follow(&input.subject, w.at.visit(here))
		}
		step.Inputs, w.accesses = append(step.Inputs, branch.Value), append(w.accesses, branch.accesses...)
		if w.inAllocator && slices.ContainsFunc(branch.accesses, func(a access) bool { return a.use == writes }) {
			intruders = append(intruders, branch)
		}
	}
	if len(intruders) != 1 {
		w.add(step)
		return
	}
	step.Inputs, step.Detail = nil, step.Detail+"; only one of the allocator's inputs was written by the program"
	for _, each := range append([]Step{step}, intruders[0].Chain...) {
		w.add(each)
	}
}
