package origin

import (
	"cmp"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/decode/x86/dataflow"
)

// operand is an input of a computation, with what the last few instructions show of its past.
type operand struct {
	subject
	// sources are what it was made from. There are none if that is only constants of the code.
	sources []dataflow.Span
	// altered says that it is no plain copy of its source, and fromPointers that two pointers went into it.
	altered, fromPointers bool
	// name is that of the variable that it was loaded from, if that was asked for.
	name string
}

func (o *operand) isLiteral() bool { return len(o.sources) == 0 }

func (o *operand) value() uint64 { return uint64(arch.Word(o.contents[:min(o.Len, 8)])) }

func (o *operand) String() string {
	return fmt.Sprintf("%s is %s", cmp.Or(o.name, o.Span.String()), describeBytes(o.contents))
}

func inRegister(s dataflow.Span) bool { return s.Space != dataflow.Memory }

// examine looks at the instructions that made some inputs, as far back as their loads from memory or until enough holds.
func (c *cursor) examine(spans []dataflow.Span, named bool, enough func([]*operand) bool) (operands []*operand, _ error) {
	const lately = 48
	for _, span := range spans {
		s, err := c.subjectAt(span)
		if err != nil {
			return nil, err
		}
		o := &operand{subject: s}
		c.addSource(o, span, named)
		operands = append(operands, o)
	}
	open := func(o *operand) bool { return slices.ContainsFunc(o.sources, inRegister) }
	return operands, c.peek(func() error {
		for steps := 0; steps < lately && slices.ContainsFunc(operands, open) && !enough(operands); steps++ {
			after := c.regs
			if c.stepBack() != nil { // the next move says why
				break
			}
			inst, err := c.instruction()
			if err != nil || !ranAlone(inst, &c.regs, &after) || !c.undo(inst, operands, named) {
				break
			}
		}
		return nil
	})
}

func (c *cursor) addSource(o *operand, s dataflow.Span, named bool) {
	if named && o.name == "" && !o.altered {
		o.name = c.nameOf(s, c.stack())
	}
	if !c.isConstantMemory(s) && s != stackPointer && !slices.Contains(o.sources, s) {
		o.sources = append(o.sources, s)
	}
}

// isConstantMemory is true of what cannot be written, and of the stack protector's own copy of its canary.
func (c *cursor) isConstantMemory(s dataflow.Span) bool {
	const canary = 0x28
	if inRegister(s) {
		return false
	}
	m := c.mappingAt(arch.Addr(s.Start))
	return m.Inode != 0 && !m.Shared && m.Prot&unix.PROT_WRITE == 0 || s.Start == c.regs.FsBase+canary
}

// undo replaces the sources that an instruction has written by its own. It reports whether that can go on.
func (c *cursor) undo(inst instruction, operands []*operand, named bool) bool {
	for _, o := range operands {
		for _, s := range o.sources {
			if w, writes := inst.writeOf(s); writes && (!inRegister(s) || w.Kind == dataflow.Unknown || w.Kind == dataflow.Outside) {
				return false
			}
		}
	}
	for _, o := range operands {
		sources := o.sources
		o.sources = nil
		for _, s := range sources {
			c.undoFor(inst, o, s, named)
		}
	}
	return true
}

func (c *cursor) undoFor(inst instruction, o *operand, s dataflow.Span, named bool) {
	written := uint64(0)
	for _, w := range inst.writes {
		part := w.To.Intersect(s)
		written += part.Len
		switch {
		case part.Len == 0:
		case w.Kind == dataflow.Copy:
			c.addSource(o, w.Source(part), named)
			o.altered = o.altered || part != s
		case w.Kind == dataflow.Computed:
			o.altered = true
			o.fromPointers = o.fromPointers || len(w.From) == 2 && c.isPointer(w.From[0]) && c.isPointer(w.From[1])
			for _, from := range w.From {
				c.addSource(o, from, named)
			}
		}
	}
	if written < s.Len && !slices.Contains(o.sources, s) {
		o.sources = append(o.sources, s)
	}
}

// variableOnes drops the operands that are constants, and all but the first if they come from one value.
func variableOnes(operands []*operand) []*operand {
	variable := slices.DeleteFunc(slices.Clone(operands), (*operand).isLiteral)
	if len(variable) == 0 {
		return operands[:1]
	}
	first := variable[0].sources[0]
	for _, o := range variable {
		if slices.ContainsFunc(o.sources, func(s dataflow.Span) bool { return !isSameValue(s, first) }) {
			return variable
		}
	}
	return variable[:1]
}

func isSameValue(a, b dataflow.Span) bool {
	return a.Intersect(b).Len > 0 || a.Space == dataflow.General && b.Space == dataflow.General && a.Start/8 == b.Start/8
}

// culprit picks, of two operands whose sum is a bad address and which are no valid pointers, the one that is not an index.
func culprit(operands []*operand) []*operand {
	const largestIndex = 1 << 24
	for i, o := range operands {
		index := operands[len(operands)-1-i]
		looksSmall := index.value()+largestIndex < 2*largestIndex
		if len(operands) == 2 && o.Len == 8 && looksSmall && (index.altered && !o.altered || o.value()+largestIndex >= 2*largestIndex) {
			return []*operand{o}
		}
	}
	return operands
}

// inputsOf returns those inputs of a computation that are worth following.
func (c *cursor) inputsOf(from []dataflow.Span, badAddress bool) ([]*operand, error) {
	spans := slices.Compact(slices.Clone(from))
	if others := slices.DeleteFunc(slices.Clone(spans), c.isPointer); badAddress && len(others) > 0 && len(others) < len(spans) {
		spans, badAddress = others, false
	}
	if !slices.ContainsFunc(spans, func(s dataflow.Span) bool { return s.Space != dataflow.Flags }) {
		spans = spans[:1] // a condition's flags are set together
	}
	operands, err := c.examine(spans, false, func(all []*operand) bool { return len(variableOnes(all)) == 1 })
	if err != nil {
		return nil, err
	}
	chosen := variableOnes(operands)
	if badAddress {
		chosen = culprit(chosen)
		chosen[0].badAddress = len(chosen) == 1
	}
	return chosen, nil
}

// variableIn names the variable that a span is, or has just been loaded from.
func (c *cursor) variableIn(s dataflow.Span) string {
	operands, err := c.examine([]dataflow.Span{s}, true, func(all []*operand) bool { return all[0].name != "" || all[0].altered })
	if err != nil {
		return "" // the next move says why
	}
	return operands[0].name
}

func describeBytes(contents []byte) string {
	const longest, smallest = 32, 1 << 16
	switch value := arch.Word(contents[:min(len(contents), 8)]); {
	case len(contents) > 8 && slices.Max(contents) == 0:
		return fmt.Sprintf("%d zero bytes", len(contents))
	case len(contents) > longest:
		return fmt.Sprintf("%d bytes", len(contents))
	case len(contents) > 8:
		return fmt.Sprintf("%q", contents)
	case value < smallest:
		return fmt.Sprint(uint64(value))
	default:
		return fmt.Sprintf("%#x", uint64(value))
	}
}
