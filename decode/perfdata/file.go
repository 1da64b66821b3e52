// Package perfdata reads and writes the perf.data files of Linux's perf that hold Intel PT.
//
// It keeps what decoding needs: the packets, who ran when, what was mapped, and the clock.
//
// The packets of one thread or CPU are a Stream, which comes from an AUX ring and is in Pieces
// where packets were lost. All else that the kernel tells is the Sideband. The formats are
// those of perf_event_open(2) and of perf's perf.data-file-format.txt.
package perfdata

import (
	"math/bits"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/decode/pt"
)

// File is a recording. Its lists of timed things are in order of time.
type File struct {
	Config pt.Config
	// Filters are the address filters that were in force. Config.Filters is not kept in a file.
	Filters Filters
	// NoReturnCompression says that every return has a TIP.
	NoReturnCompression bool
	// Clock is zero if the packets' time cannot be related to that of the records.
	Clock   Clock
	Streams []Stream
	Sideband
	// Kallsyms is the text of /proc/kallsyms. Only files that Write made have it.
	Kallsyms []byte
	// Damage says why Read kept only a part of the file, or is nil.
	Damage error
}

// Sideband is what the kernel tells beside the packets.
type Sideband struct {
	Mappings []Mapping
	Tasks    []Task
	Switches []Switch
	Samples  []Sample
	// Lost counts the records that the kernel dropped.
	Lost uint64
}

// ID is a process or thread id.
type ID int32

// Any stands for no one thread or CPU. The kernel's mappings have it as their PID.
const Any = -1

// Stamp says where and when something happened. Time is in nanoseconds, or 0 if unknown.
type Stamp struct {
	Time     uint64
	PID, TID ID
	CPU      int
}

// Stream is the packets of one thread (CPU is Any) or of one CPU.
type Stream struct {
	PID, TID ID
	CPU      int
	// Pieces has packets lost between each and the next.
	Pieces [][]byte
}

// Mapping is code that came to be mapped in a process. It replaces what was in its range.
type Mapping struct {
	Stamp
	arch.Range
	Offset  uint64
	Path    string
	BuildID []byte
	// Writable code can change with no record.
	Writable bool
	// Code, unless nil, is the bytes themselves. perf ignores those that Write stores.
	Code []byte
	// Replaced is what a patch to the kernel's text overwrote with Code.
	Replaced []byte
}

// Task is a thread's birth or its new name.
type Task struct {
	Stamp
	Name string
	Exec bool
	// Parent is the process that made the thread, or 0 if this is not its birth.
	Parent ID
}

// Switch is a thread's coming onto a CPU, or leaving it.
type Switch struct {
	Stamp
	Out bool
}

// Sample is an occurrence of another event, such as a tracepoint.
type Sample struct {
	Stamp
	Name string
}

// Clock converts the TSC to the time of records, with the parameters of the perf page.
type Clock struct {
	Shift uint16
	Mult  uint32
	Zero  uint64
}

// ClockThrough returns the clock that gives two readings of the TSC, the earlier first, their times.
func ClockThrough(tsc1, time1, tsc2, time2 uint64) Clock {
	if tsc2 <= tsc1 || time2 <= time1 {
		return Clock{}
	}
	c, mult := Clock{Shift: 31}, float64(time2-time1)/float64(tsc2-tsc1)*(1<<31)
	for ; mult >= 1<<32-1 && c.Shift > 0; c.Shift-- {
		mult /= 2
	}
	c.Mult = uint32(mult + 0.5)
	c.Zero = time1 - c.Time(tsc1)
	return c
}

// Time converts a TSC. The arithmetic wraps, as the kernel's does.
func (c Clock) Time(tsc uint64) uint64 {
	high, low := bits.Mul64(tsc, uint64(c.Mult))
	return c.Zero + (high<<(64-c.Shift%64) | low>>(c.Shift%64))
}

// TSC returns the first TSC whose Time is at least time, or 0 if the clock is zero or time precedes it.
func (c Clock) TSC(time uint64) uint64 {
	since, shift := time-c.Zero, c.Shift%64
	if int64(since) < 0 || since>>(64-shift) >= uint64(c.Mult) {
		return 0
	}
	tsc, rest := bits.Div64(since>>(64-shift), since<<shift, uint64(c.Mult))
	return tsc + min(rest, 1)
}
