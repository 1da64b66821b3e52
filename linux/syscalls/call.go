// Package syscalls knows what each x86-64 system call does to its caller's memory.
// It makes no call itself.
package syscalls

import (
	"golang.org/x/sys/unix"
)

// Args are a call's arguments.
type Args [6]uint64

// Kind says what the recorder has to do about a call, beyond logging its outputs.
type Kind uint8

// The kinds.
const (
	Compared    Kind = iota // its effects are not known, and are found by comparing memory
	Plain                   // nothing
	Refused                 // fail it with ENOSYS, as an older kernel would
	Unsupported             // stop recording before it
	Opaque                  // start a new history after it
	Maps                    // follow its changes to the mappings
	Opens                   // see whether it opens a mapped file for writing
	SetsState               // log the vector registers, and do not take its result for an error
	Clones
	Execs
	ExitsThread
	ExitsProcess
)

// Call describes a system call, or one of its operations.
type Call struct {
	Kind Kind
	// Blocks marks a call that may wait for another thread.
	Blocks bool
	// Why explains an Unsupported or Opaque call, as in "the program ...".
	Why string

	// Timeout is the relative timeout of a call that gives EINTR, and so forgets the time that was left.
	Timeout Timeout

	outputs []output
	choose  func(Args) Call
	// fast marks a frequent call, to be logged inside the target when conditions hold.
	fast       bool
	conditions []Condition
}

// Timeout says where a call's timeout is. Arg is 0 if it has none there.
type Timeout struct {
	Arg          int
	Milliseconds bool // or else a pointer to a timespec
}

// Lookup describes a call.
func Lookup(number uint64, args Args) Call {
	call := table[uint32(number)] // the kernel ignores the high half too
	if call.choose != nil {
		return call.choose(args)
	}
	return call
}

// Rule lets the call routine record one system call, which has at most one output.
type Rule struct {
	Enabled bool
	Blocks  bool
	// The output is at argument Arg, unless that is null or Size is 0. It has room for
	// argument CountArg elements of Size bytes, or for one if Counted is not set.
	Arg, CountArg uint8
	Counted       bool
	ByResult      bool // the result is the number of elements written
	Size          uint64
	Conditions    [2]Condition
}

// Condition holds if argument Arg, under Mask, is the number of a bit that is clear in Refused.
// The zero Condition always holds.
type Condition struct {
	Arg     uint64
	Mask    uint64
	Refused uint64
}

// Rules returns what the call routine needs to log the frequent calls.
func Rules() map[int]Rule {
	rules := map[int]Rule{}
	for number, call := range table {
		if !call.fast {
			continue
		}
		rule := Rule{Enabled: true, Blocks: call.Blocks}
		copy(rule.Conditions[:], call.conditions)
		if len(call.outputs) > 0 {
			out := call.outputs[0]
			rule.Arg, rule.Size = uint8(out.arg), out.size
			rule.Counted, rule.CountArg, rule.ByResult = out.counted, uint8(out.countArg), out.fill == ByResult
		}
		rules[int(number)] = rule
	}
	return rules
}

// The kernel's codes for an interrupted call, which a tracer sees.
const (
	RestartUnlessHandled unix.Errno = 514 // ERESTARTNOHAND
	RestartFromBlock     unix.Errno = 516 // ERESTART_RESTARTBLOCK
	firstRestart         unix.Errno = 512
)

// Errno returns the error in a call's result, or 0.
func Errno(result uint64) unix.Errno {
	const maxErrno = 4095
	if -result <= maxErrno {
		return unix.Errno(-result)
	}
	return 0
}

// Failure returns the result that reports errno.
func Failure(errno unix.Errno) uint64 { return -uint64(errno) }

// Restarts reports whether the kernel restarts a call that has this error.
func Restarts(errno unix.Errno) bool {
	const notRestart = 515 // ENOIOCTLCMD
	return firstRestart <= errno && errno <= RestartFromBlock && errno != notRestart
}

// The vocabulary of the table.

func plain(outputs ...output) Call { return Call{Kind: Plain, outputs: outputs} }

func blocking(outputs ...output) Call { return Call{Kind: Plain, Blocks: true, outputs: outputs} }

func unsupported(why string) Call { return Call{Kind: Unsupported, Why: why} }

func opaque(why string) Call { return Call{Kind: Opaque, Why: why} }

// frequent logs the call inside the target. Under its conditions, only the first output can be written.
func (c Call) frequent(conditions ...Condition) Call {
	c.fast, c.conditions = true, conditions
	return c
}

func (c Call) timed(timeout Timeout) Call {
	c.Timeout = timeout
	return c
}

// orChosen makes the stub ask choose. The receiver is then only for the call routine.
func (c Call) orChosen(choose func(Args) Call) Call {
	c.choose = choose
	return c
}

func chosen(choose func(Args) Call) Call { return Call{choose: choose} }

// byArg picks a row by the low half of an argument.
func byArg(arg int, mask uint32, rows map[uint32]Call) func(Args) Call {
	return func(args Args) Call { return rows[uint32(args[arg])&mask] }
}

func oneOf(arg, mask uint64, values ...uint) Condition {
	condition := Condition{Arg: arg, Mask: mask, Refused: ^uint64(0)}
	for _, value := range values {
		condition.Refused &^= 1 << value
	}
	return condition
}

// not holds for an argument below 64 that is not value.
func not(arg uint64, value uint) Condition {
	return Condition{Arg: arg, Mask: ^uint64(0), Refused: 1 << value}
}

func without(arg, bits uint64) Condition { return oneOf(arg, bits, 0) }

func null(arg uint64) Condition { return without(arg, ^uint64(0)) }

// rows gives many numbers the same row, in addition to others.
func rows(others map[uint32]Call, call Call, numbers ...uint32) map[uint32]Call {
	for _, number := range numbers {
		others[number] = call
	}
	return others
}
