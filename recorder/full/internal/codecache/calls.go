//go:build amd64

package codecache

import (
	"cmp"
	"encoding/binary"
	"errors"
	"iter"
	"sync"
	"sync/atomic"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/linux/clock"
	"github.com/backstep-dev/backstep/linux/syscalls"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder/full/internal/eventlog"
)

// CallMode says what the call routine does. It runs system calls, vDSO functions, rdtsc, cpuid
// and xsavec inside the target, and exits to the stub for whatever it cannot handle.
type CallMode uint64

// The modes.
const (
	CallsExit     CallMode = iota
	CallsRecorded          // those with a Rule are made and logged
	CallsReplayed          // those among the loaded records are applied
)

// Calls is the stub's side of the call routine, which does what rr's syscall buffer does.
type Calls struct {
	*arena
	routines *routines
}

var frequentCalls = sync.OnceValue(syscalls.AMD64.Rules)

// LoadRules lets the routine record the frequent system calls, but for those that must exit.
func (c *Calls) LoadRules(mustExit func(number uint64) bool) {
	for number, frequent := range frequentCalls() {
		frequent.Enabled = !mustExit(uint64(number))
		// The stub blocks signals while a thread comes to rest, and only a gate keeps a call from being made then.
		frequent.Blocks = frequent.Blocks || frequent.SetsMask
		c.shared.Rules[number] = rule(frequent)
	}
}

// Allow changes what LoadRules has decided for one of the frequent calls.
func (c *Calls) Allow(number uint64, allowed bool) { c.shared.Rules[number].Enabled = allowed }

// Allows reports whether the routine makes one of the frequent calls.
func (c *Calls) Allows(number uint64) bool { return c.shared.Rules[number].Enabled }

// ForbidFaults chooses whether the routine leaves out the inputs that the kernel may not have read.
func (c *Calls) ForbidFaults(forbid bool) { c.shared.FaultsHarm = forbid }

// KeepMask chooses whether the calls exit that change the signal mask.
func (c *Calls) KeepMask(keep bool) { c.shared.KeepsMask = keep }

// DivertFiles has the calls exit that read or copy one of these descriptors, or one that is far above it.
func (c *Calls) DivertFiles(fds iter.Seq[int32]) {
	clear(c.shared.Diverted[:])
	for fd := range fds {
		c.shared.Diverted[fd%descriptorClasses] = true
	}
}

// Contains reports whether a host address is in the call routine, gates aside.
func (c *Calls) Contains(pc arch.Addr) bool {
	return c.addr(c.routines.callBody) <= pc && pc < c.addr(c.routines.indirectMiss)
}

// TrapReturn chooses whether the call routine traps in place of returning.
func (c *Calls) TrapReturn(trap bool) {
	c.memory[c.routines.callLeave] = opGroup5
	if trap {
		c.memory[c.routines.callLeave] = opInt3
	}
}

// FinishReturn completes the routine's return, if host has trapped in place of that.
func (c *Calls) FinishReturn(host *arch.Registers) bool {
	if host.PC() != c.addr(c.routines.callLeave) {
		return false
	}
	host.Rip = c.shared.Site
	return true
}

// OpenCall is a call that the routine has begun, and that the stub has to take over.
type OpenCall struct {
	Guest     Guest // before the call
	Kind      eventlog.Kind
	Number    int
	Performed bool
	Result    uint64
	Entered   clock.TSC // if it may block
	// Buffer is where the output went in place of the guest's memory, or 0.
	Buffer arch.Addr
}

var errOverwritten = errors.New("the program has overwritten the recorder's memory")

// Open describes the call that a thread, which entered with host, is in the midst of. The
// program can write the shared state, so none of that is trusted as an index.
func (c *Calls) Open(host arch.Registers) (OpenCall, error) {
	s := c.shared
	site, buffer := arch.Addr(s.Site)-c.base, arch.Addr(s.Buffer)
	inSlots := buffer >= c.addr(slotBuffersAt) && buffer <= c.addr(scratchAt-slotBufferSize)
	if site < arch.Addr(blocksAt) || site > ExecutableSize || buffer != 0 && !inSlots {
		return OpenCall{}, errOverwritten
	}
	s.restore(&host)
	c.restoreGS(&host)
	host.Eflags, host.R11, host.FsBase = s.Flags, s.Counter, s.FsBase
	pc := arch.Addr(binary.LittleEndian.Uint64(c.memory[site-sitePC:]))
	call := OpenCall{
		Guest: pcMapEntry{pc: pc}.guest(s, host), Kind: eventlog.Kind(s.CallKind), Number: int(s.CallNr),
		Performed: s.Performed != 0, Result: s.Result, Entered: clock.TSC(s.Entered),
	}
	if output := frequentCalls()[call.Number].Arg; buffer != 0 && s.Args[output] == uint64(buffer) {
		call.Buffer = buffer
	}
	return call, nil
}

// recordsUpTo returns the records before a cursor, or none if the program has overwritten that.
func (c *Calls) recordsUpTo(cursor uint64) []byte {
	size := cursor - uint64(c.addr(recordsAt))
	if size > recordsSize {
		return nil
	}
	return c.memory[recordsAt:][:size:size]
}

// Start sets the routine's mode, and loads as many whole records as the caller has
// found to fit in MaxLoad.
func (c *Calls) Start(mode CallMode, records []byte) {
	s := c.shared
	s.Mode, s.Cursor, s.LastTSC = mode, uint64(c.addr(recordsAt)), 0
	s.Limit = s.Cursor + recordsSize
	if mode == CallsReplayed {
		s.Limit = s.Cursor + uint64(copy(c.memory[recordsAt:][:recordsSize], records))
	}
}

// SetThread names the thread whose registers the routine logs.
func (c *Calls) SetThread(tid ptrace.TID) { c.shared.Thread = uint64(tid) }

// MaxLoad is the most that Start takes.
const MaxLoad = recordsSize

// Take returns the records that were logged or replayed since Start, and the time
// of the last. They are valid until the next Start.
func (c *Calls) Take() ([]byte, clock.TSC) {
	s := c.shared
	records := c.recordsUpTo(s.Cursor)
	s.Mode, s.Cursor = CallsExit, uint64(c.addr(recordsAt))
	return records, clock.TSC(s.LastTSC)
}

// Peek returns the records that have been logged and not yet taken, even while a thread logs more.
func (c *Calls) Peek() []byte {
	if c.shared.Mode != CallsRecorded {
		return nil
	}
	return c.recordsUpTo(atomic.LoadUint64(&c.shared.Cursor))
}

// CallExtra returns the Extra of a system call's or a vDSO function's event. A syscall instruction
// copies the flags to r11, and replay on another processor can have other undefined ones.
func CallExtra(kind eventlog.Kind, regs *arch.Registers, vdsoReturn arch.Addr) uint64 {
	if kind == eventlog.Syscall {
		return regs.Eflags
	}
	return uint64(vdsoReturn)
}

// FinishCall moves regs past the call that an event stands for.
func FinishCall(regs *arch.Registers, event *eventlog.Header) {
	switch event.Kind {
	case eventlog.Syscall:
		regs.Rip += 2
		regs.Rax, regs.Rcx, regs.R11 = event.Result, regs.Rip, cmp.Or(event.Extra, regs.Eflags)
	case eventlog.VDSOCall:
		regs.Rax, regs.Rip = event.Result, event.Extra
	case eventlog.Rdtscp:
		regs.Rcx = uint64(uint32(event.Extra))
		regs.Rip++
		fallthrough
	case eventlog.Rdtsc:
		regs.Rax, regs.Rdx = uint64(uint32(event.Result)), event.Result>>32
		regs.Rip += 2
	}
}
