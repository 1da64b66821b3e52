//go:build amd64

package history

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder"
	"github.com/backstep-dev/backstep/recorder/full/internal/cpu"
	"github.com/backstep-dev/backstep/recorder/full/internal/space"
)

// Machine is a process that holds the program at some position: the live one, or a replay.
// Both change it by the same methods, so that they agree.
type Machine struct {
	cpu.CPU
	Context
}

// Position returns where the program stands.
func (m *Machine) Position() recorder.Position { return m.Guest.Position() }

// Snapshot returns the present state. It lacks the current thread's vector registers.
func (m *Machine) Snapshot() State { return State{m.Context, m.Guest} }

// Word reads eight bytes, of which any that cannot be read count as zero.
func (m *Machine) Word(addr arch.Addr) uint64 {
	return binary.LittleEndian.Uint64(append(m.ReadSome(arch.Span(addr, 8)), make([]byte, 8)...))
}

// ThreadRegisters returns a thread's general registers.
func (m *Machine) ThreadRegisters(tid ptrace.TID) (arch.Registers, error) {
	t, err := m.Thread(tid)
	switch {
	case err != nil:
		return arch.Registers{}, err
	case tid == m.Current:
		return m.Guest.Regs, nil
	}
	return t.Regs, nil
}

// SetThreadRegisters sets a thread's general registers, which ends a rep instruction that is under way.
func (m *Machine) SetThreadRegisters(tid ptrace.TID, regs arch.Registers) {
	if tid == m.Current {
		m.Guest.Regs, m.Guest.Repeats = regs, 0
		return
	}
	m.EditThread(tid, func(t *Thread) { t.Regs, t.Repeats = regs, 0 })
}

// MakeCurrent puts away the current thread, with its vectors, and takes
// out the general registers of another, which it returns.
func (m *Machine) MakeCurrent(tid ptrace.TID, vectors *Vectors) (*Thread, error) {
	next, err := m.Thread(tid)
	if err != nil {
		return nil, err
	}
	m.EditThread(m.Current, func(t *Thread) {
		t.Regs, t.Repeats, t.Vectors, t.LastRan = m.Guest.Regs, m.Guest.Repeats, vectors, m.Position()
	})
	m.Current, m.Guest.Regs, m.Guest.Repeats = tid, next.Regs, next.Repeats
	return next, nil
}

// NoteSignal is the effect of a SignalSeen event at the present position.
func (m *Machine) NoteSignal(tid ptrace.TID, info ptrace.Siginfo) {
	after := m.Position()
	after.Tick++
	m.EditThread(tid, func(t *Thread) { t.Signal, t.SignalAt = info, after })
}

// ThreadSiginfo returns the signal that a thread has just seen, or else the SIGTRAP that any other stop stands for.
func (m *Machine) ThreadSiginfo(tid ptrace.TID) (ptrace.Siginfo, error) {
	t, err := m.Thread(tid)
	if err == nil && t.SignalAt == m.Position() {
		return t.Signal, nil
	}
	return ptrace.NewSiginfo(unix.SIGTRAP), err
}

// SignalName returns a name such as SIGSEGV, or else the number.
func SignalName(signal unix.Signal) string {
	return cmp.Or(unix.SignalName(signal), fmt.Sprintf("signal %d", signal))
}

// NextVersion names the code as the event at the present position leaves it.
func (m *Machine) NextVersion() space.Version { return space.Version(m.Guest.Tick + 1) }

// ChangeMappings follows a change of the mappings. If that touches code, the code gets version.
func (m *Machine) ChangeMappings(change space.Change, version space.Version) {
	m.ClaimCache()
	m.Cache.Traces.ForgetData(change.Range)
	m.Cache.Traces.ForgetData(change.To)
	if m.Space.Apply(change, version) {
		m.Cache.Invalidate(change.Range)
		m.Cache.Invalidate(change.To)
	}
}

// HoldsFixedCode reports whether r has code that translations do not verify.
func (m *Machine) HoldsFixedCode(r arch.Range) bool {
	return m.Space.Any(r, func(mapping space.Mapping) bool { return mapping.Executable() && isFixed(mapping) })
}

// NoteWrite follows a write from outside, which can be where the program cannot write, and so to code.
func (m *Machine) NoteWrite(r arch.Range, version space.Version) {
	if m.ReadOnly(r) {
		m.ChangeMappings(space.FlagChange(space.Flag, arch.Range{Start: r.Start.PageDown(), End: r.End.PageUp()}, space.Dirtyable), version)
	}
}

// ReadOnly reports whether r has memory that only a debugger can change.
func (m *Machine) ReadOnly(r arch.Range) bool { return m.Space.Any(r, isFixed) }

func isFixed(m space.Mapping) bool { return !m.Writable() && !m.Has(space.ExternallyWritable) }

// Interruption is a place from which a signal handler took a thread, before the instruction
// there had run. When the handler returns, the thread does not reach that instruction anew.
type Interruption struct {
	pc, sp arch.Addr
	// Passed says that a breakpoint there has been dealt with.
	Passed bool
}

// maxInterruptions is the depth of nested handlers that is followed.
const maxInterruptions = 8

// NoteDelivery precedes the current thread's entry to a handler. An instruction that has faulted is run anew.
func (m *Machine) NoteDelivery(passed bool) {
	here := Interruption{m.Guest.Regs.PC(), m.Guest.Regs.SP(), passed}
	m.EditThread(m.Current, func(t *Thread) {
		outer := slices.Clone(t.interruptions[max(0, len(t.interruptions)+1-maxInterruptions):])
		t.interruptions = slices.DeleteFunc(outer, func(old Interruption) bool { return old.sp == here.sp })
		if !t.Signal.IsFault() {
			t.interruptions = append(t.interruptions, here)
		}
	})
}

// ResumedInterruption returns the one that the current thread's sigreturn has just ended, if any.
func (m *Machine) ResumedInterruption() (Interruption, bool) {
	if t, err := m.Thread(m.Current); err == nil {
		for _, i := range t.interruptions {
			if i.pc == m.Guest.Regs.PC() && i.sp == m.Guest.Regs.SP() {
				return i, true
			}
		}
	}
	return Interruption{}, false
}
