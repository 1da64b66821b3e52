package syscalls

import "slices"

const (
	maxConditions = 2
	lowHalf       = 1<<32 - 1
)

// Rule describes a frequent call, which has at most one output, simply enough for machine code
// inside the program to log it.
type Rule struct {
	Enabled bool
	Blocks  bool
	// OfDescriptor says that it writes through, or duplicates, the descriptor in its first argument.
	OfDescriptor bool
	// The output is at argument Arg, unless that is null or Size is 0. It has room for
	// argument CountArg elements of Size bytes, or for one if Counted is not set.
	Arg, CountArg uint8
	Counted       bool
	ByResult      bool // the result is the number of elements written
	// OnFile says that the call reads or copies the descriptor in its first argument.
	OnFile bool
	// SetsMask says that it changes the thread's signal mask by the set that its second argument points to.
	SetsMask   bool
	Size       uint64
	Conditions [maxConditions]Condition
	// Inputs end at one whose Kind is 0. None is an Address.
	Inputs [3]InputArg
}

// InputArg is an argument that points to an input.
type InputArg struct {
	Arg  uint8
	Kind InputKind
}

// Condition holds if argument Arg, under Mask, is the number of a bit that is clear in Refused.
// It also holds if argument IfArg, under IfMask, is not IfValue. The zero Condition always holds.
type Condition struct {
	Arg     uint64
	Mask    uint64
	Refused uint64

	IfArg, IfMask, IfValue uint64
}

// Rules returns those of the frequent calls, by number.
func (a *ABI) Rules() map[int]Rule {
	rules := map[int]Rule{}
	for number, call := range a.rows() {
		if !call.fast {
			continue
		}
		rule := Rule{Enabled: true, Blocks: call.Blocks, OfDescriptor: call.DescriptorUse().OfOpenFile(), OnFile: call.onFile, SetsMask: call.setsMask}
		copy(rule.Conditions[:], call.allConditions())
		if len(call.outputs) > 0 {
			out := call.outputs[0]
			rule.Arg, rule.Size = uint8(out.arg), out.size
			rule.Counted, rule.CountArg, rule.ByResult = out.counted, uint8(out.countArg), out.fill == ByResult
		}
		inputs := rule.Inputs[: 0 : len(rule.Inputs)-1]
		for n, kind := range []InputKind(call.Signature()) {
			if kind != NoInput && kind != Address {
				inputs = append(inputs, InputArg{uint8(n), kind})
			}
		}
		rules[number] = rule
	}
	return rules
}

// allConditions adds to a row's conditions that it has no unknown flags.
func (c Call) allConditions() []Condition {
	conditions := slices.Clone(c.conditions)
	if c.unknownFlags == 0 {
		return conditions
	}
	known := without(uint64(c.flagsArg), uint64(c.unknownFlags))
	for i, other := range conditions {
		if other == without(known.Arg, other.Mask) {
			conditions[i].Mask |= known.Mask
			return conditions
		}
	}
	return append(conditions, known)
}

// when limits a condition to the calls with this value in an argument.
func (c Condition) when(arg, value uint64) Condition {
	c.IfArg, c.IfMask, c.IfValue = arg, lowHalf, value
	return c
}

func oneOf(arg, mask uint64, values ...uint) Condition {
	condition := Condition{Arg: arg, Mask: mask, Refused: ^uint64(0)}
	for _, value := range values {
		condition.Refused &^= 1 << value
	}
	return condition
}

// not holds for an argument below 64 that is none of values.
func not(arg uint64, values ...uint) Condition {
	return Condition{Arg: arg, Mask: ^uint64(0), Refused: ^oneOf(arg, 0, values...).Refused}
}

func without(arg, bits uint64) Condition { return oneOf(arg, bits, 0) }

func null(arg uint64) Condition { return without(arg, ^uint64(0)) }
