//go:build amd64

// Package pt keeps a history as Intel Processor Trace packets, and goes back through it.
//
// A Source makes the packets: the processor, or the full recorder in its place. All that
// follows is the same for both. Packets hold control flow only, so past values are worked
// out backwards from the present, and whatever cannot be proved is unavailable.
//
// A Snapshot is the packets and their sideband: mappings, switches and clocks. A history indexes
// one: a segment is a thread's packets from one PSB to the next, and a run is instructions of one
// segment with no other thread's between them. A gap is where instructions are missing. The present
// is the stopped process, and a moment is what is proved at one position, by package frames (the
// stack) and package infer (other values).
package pt

import (
	"os"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/linux/clock"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder"
)

// Source traces the threads of one process.
type Source interface {
	// Follow traces a stopped thread from here on. It does nothing for one that is traced already.
	Follow(ptrace.TID) error
	// Snapshot returns what has been kept so far, of ended threads too. No thread may be running.
	Snapshot() (*Snapshot, error)
	// Freeze ends tracing because of what happened at a time just past, and keeps what led up to it.
	Freeze(at clock.Time) error
	Close() error
}

// selfFreezing is a Source that need not wait to be told of a trigger.
type selfFreezing interface {
	// FreezeOn arranges for tracing to end when any thread reaches the trigger.
	FreezeOn(recorder.Trigger) error
}

// codeKeeper is a Source that has to copy code that differs from its file. The process is paused during each call.
type codeKeeper interface {
	// readThrough gives it a view of memory that has no breakpoints in it.
	readThrough(read func(arch.Addr, []byte) (int, error))
	// keepCode is called before the process runs, and before the debugger writes to it.
	keepCode()
	noteWrite(arch.Range)
}

// Snapshot is the packets of a process, and all else that it takes to decode them.
type Snapshot struct {
	PID     ptrace.TID
	Threads []ThreadTrace
	// Mappings and Switches are in order of time.
	Mappings []Mapping
	Switches []Switch
	CPU      CPU
	Timing   Timing
	// Filters, if there are any, are the only code that was traced: anything may have run between a
	// TIP.PGD and the next TIP.PGE.
	Filters []arch.Range
	// FilterFiles are the same filters as the kernel was given them.
	FilterFiles []Filter
	// Kallsyms names the kernel's functions, if the kernel was traced. Its code is among Mappings.
	Kallsyms []byte
	// Frozen is when tracing ended, or 0 if the packets reach the present.
	Frozen clock.Time
	// Software says that the full recorder made the packets, and so that one thread ran at a time.
	Software bool
	// FirstStacks, unless nil, has each thread's stack where the packets begin, by its lowest address.
	FirstStacks map[arch.Addr][]byte

	// partial marks an excerpt. It has all that any thread ran after the TSC completeAfter.
	partial       bool
	completeAfter uint64
}

// firstWord reads FirstStacks.
func (s *Snapshot) firstWord(addr arch.Addr) (uint64, bool) {
	const size = 8
	for start, stack := range s.FirstStacks {
		if addr >= start && uint64(addr-start)+size <= uint64(len(stack)) {
			return arch.Word(stack[addr-start:][:size]), true
		}
	}
	return 0, false
}

// ThreadTrace is one thread's packets, oldest first.
type ThreadTrace struct {
	TID ptrace.TID
	// Pieces has packets lost between each and the next. A piece may begin in the midst of a packet.
	Pieces [][]byte
	// Wrapped says that older packets were dropped, and Truncated that the newest were.
	Wrapped, Truncated bool
	// Last, unless nil, is the thread as it was where frozen packets end.
	Last *ThreadState

	cut bool // for an excerpt
}

// ThreadState is a thread's registers, and the memory from its stack pointer up.
type ThreadState struct {
	Registers arch.Registers
	Stack     []byte
}

// Mapping is code that came to be mapped. It replaces what earlier ones had in its range.
type Mapping struct {
	arch.Range
	// Time is 0 for what was there before the first packet.
	Time   clock.Time
	Offset uint64
	// Path is a file's name, a name such as "[vdso]", or empty.
	Path string
	// Code, unless nil, is the bytes that ran, which may differ from the file's.
	Code []byte
	// File, unless nil, is the file that was mapped, whatever Path names now. It is open until the Source is closed.
	File *os.File
	// BuildID is the file's, if it has one and Code is nil.
	BuildID []byte
	// Unstable says that the program could change the code unseen, or did so before it could be copied.
	Unstable bool
}

// Switch is a thread's coming onto a CPU, or leaving it.
type Switch struct {
	Time clock.Time
	TID  ptrace.TID
	CPU  int
	Out  bool
}

// CPU is the Intel processor whose errata apply. It is zero for packets made in software.
type CPU struct{ Family, Model, Stepping int }

// Timing is what turns timing packets into the one clock.
type Timing struct {
	// Scale has at least two pairs.
	Scale clock.Scale
	// Config is the perf event's, which says what packets are enabled and the period of MTC.
	Config uint64
	// The TSC runs at TSCRatio/CrystalRatio times the crystal clock. Both are 0 if unknown.
	TSCRatio, CrystalRatio uint32
	// NominalRatio is the highest ratio of core to bus clock without turbo, or 0.
	NominalRatio uint8
}
