// Package syscalls is the one table of Linux's system calls. It makes no call itself.
//
// A Call is a row of the table, found by name. It says which memory the call writes, whether it
// can block, how it is restarted, and what a recorder must do about it. A call with many
// operations, such as ioctl, chooses a further row by its arguments. An ABI gives one
// architecture's numbers to the rows.
//
// To describe a call, add a row to its family's file. What has no row may write anywhere, and so may a
// call with a flag, option or request that its row does not know.
package syscalls

// Args are a call's arguments.
type Args [6]uint64

// Kind says what the recorder has to do about a call, beyond logging its outputs.
type Kind uint8

// The kinds.
const (
	Compared    Kind = iota // its effects are not known, and are found by comparing memory
	Plain                   // nothing
	Refused                 // fail it with ENOSYS if its caller is known to do without, or else as Unsupported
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

// Yield says how a call that succeeds can give the program a descriptor on which reads write more than they return.
type Yield uint8

// The yields.
const (
	NoFile      Yield = iota
	OpenedFile        // as its result
	CopiedFile        // as its result, if its first argument is one
	ChangedFile       // by changing its first argument, and every copy of that
	PassedFiles       // in control messages
)

// Call describes a system call, or one of its operations.
type Call struct {
	// Name is empty for a number that the ABI does not have.
	Name string
	Kind Kind
	// Blocks marks a call that may wait for another thread.
	Blocks bool
	// CountsDescriptors marks a call whose first argument the kernel reduces to the size of the table of descriptors.
	CountsDescriptors bool
	Yields            Yield
	// Why explains a Refused, Unsupported or Opaque call, as in "the program ...".
	Why string

	outputs []output
	// pinned must be writable too, though the call leaves it as it is.
	pinned []output
	choose func(Args) Call
	// unknownFlags are the bits of argument flagsArg that make the call Compared.
	flagsArg, unknownFlags uint32
	// fast marks a frequent call, to be logged inside the target when conditions hold.
	fast             bool
	conditions       []Condition
	onFile, setsMask bool // see Rule
}

// The vocabulary of the table.

func plain(outputs ...output) Call { return Call{Kind: Plain, outputs: outputs} }

func blocking(outputs ...output) Call { return Call{Kind: Plain, Blocks: true, outputs: outputs} }

func unsupported(why string) Call { return Call{Kind: Unsupported, Why: why} }

func refused(why string) Call { return Call{Kind: Refused, Why: why} }

func opaque(why string) Call { return Call{Kind: Opaque, Why: why} }

// frequent logs the call inside the target. Under its conditions, only the first output can be written.
func (c Call) frequent(conditions ...Condition) Call {
	c.fast, c.conditions = true, conditions
	return c
}

// knowing lists the flags of an argument whose effects the row describes. It comes after frequent.
func (c Call) knowing(arg, flags uint32) Call {
	c.flagsArg, c.unknownFlags = arg, ^flags
	return c
}

func (c Call) settingMask() Call {
	c.setsMask = true
	return c
}

func (c Call) yielding(yield Yield) Call {
	c.Yields = yield
	return c
}

// ofFile marks a frequent call that reads or copies the descriptor in its first argument.
func (c Call) ofFile() Call {
	c.onFile = true
	return c
}

func (c Call) pinning(pinned ...output) Call {
	c.pinned = pinned
	return c
}

// orChosen makes Lookup ask choose. The receiver is then only for the Rule.
func (c Call) orChosen(choose func(Args) Call) Call {
	c.choose = choose
	return c
}

func chosen(choose func(Args) Call) Call { return Call{choose: choose} }

// byArg picks a row by the low half of an argument.
func byArg(arg int, mask uint32, rows map[uint32]Call) func(Args) Call {
	return func(args Args) Call { return rows[uint32(args[arg])&mask] }
}

// rows gives many calls or operations the same row, in addition to others.
func rows[K comparable, Row any](others map[K]Row, call Row, keys ...K) map[K]Row {
	for _, key := range keys {
		others[key] = call
	}
	return others
}
