package trace

import (
	"bytes"
	"slices"
	"strings"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/linux/strace"
	"github.com/backstep-dev/backstep/linux/syscalls"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/trace/kernel"
	"github.com/backstep-dev/backstep/trace/report"
)

// syscallStops serves requests for whole system calls as strace does. Unlike the kernel's events,
// a stopped thread shows all the memory that the arguments point to, and that needs no privilege.
type syscallStops struct {
	wantedBy map[string]*report.Request
	entries  map[ptrace.TID]*report.Event
}

// newSyscallStops returns nil unless the calls are only to be read, and the program may be stopped.
func (o *Options) newSyscallStops(requests []*report.Request) *syscallStops {
	requests = slices.DeleteFunc(slices.Clone(requests), isHitRequest)
	mayStop := o.Engine == ptraceEngine || o.Engine == "auto" && len(o.Command) > 0
	if !mayStop || len(requests) == 0 || o.Format != "text" || o.Script != "" || o.From.Path != "" {
		return nil
	}
	wantedBy := kernel.WholeCalls(requests)
	if wantedBy == nil {
		return nil
	}
	return &syscallStops{wantedBy, map[ptrace.TID]*report.Event{}}
}

// catcher returns the inferior.Settings.CatchSyscall for them. A number may be that of either ABI.
func (c *syscallStops) catcher() func(int) bool {
	if c == nil {
		return nil
	}
	return func(number int) bool {
		return c.wantedBy[syscalls.Host(false).Name(uint64(number))] != nil || c.wantedBy[syscalls.Host(true).Name(uint64(number))] != nil
	}
}

// serve notes an entry or a return.
func (c *syscallStops) serve(p *process, stop inferior.Stop) {
	collector := p.session.collector
	collector.lockWithRoom()
	defer collector.mu.Unlock()
	entry := c.entries[stop.TID]
	delete(c.entries, stop.TID)
	thread, err := p.stopped(stop.TID)
	if err != nil {
		return // killed meanwhile
	}
	at, memory := p.originOf(stop.TID), &copyingReader{state: p.Engine}
	e := &report.Event{Time: at.time, PID: p.PID, TID: stop.TID, CPU: at.cpu, Kind: report.Kernel}
	if stop.Reason == inferior.SyscallEntry {
		e.Syscall = callOf(thread, stop.Syscall)
		e.Request = c.wantedBy[e.Syscall.ABI.Name(e.Syscall.Number)]
		if e.Request == nil {
			return
		}
		e.Name, e.Syscall.Before = kernel.EntryPrefix+strace.Name(e.Syscall.ABI, e.Syscall.Number), memory
		if e.Request.Stack {
			e.Backtrace = backtraceOf(thread, p.space)
		}
		c.entries[stop.TID] = new(*e)
	} else if entry != nil && !strings.HasSuffix(entry.Name, "sigreturn") {
		e.Syscall, e.Request, e.Backtrace = new(*entry.Syscall), entry.Request, entry.Backtrace
		e.Name, e.Duration = kernel.ExitPrefix+strace.Name(e.Syscall.ABI, e.Syscall.Number), e.Time.Sub(entry.Time)
		e.Syscall.Result, e.Syscall.Returned, e.Syscall.After = uint64(thread.regs.SyscallResult()), true, memory
	} else {
		return
	}
	e.Syscall.Format() // for what it reads
	memory.state = nil
	collector.push(trapSource, e)
}

// callOf describes the call that a thread is entering.
func callOf(thread *stoppedThread, number int) *strace.Call {
	regs := &thread.regs
	call := &strace.Call{ABI: syscalls.Host(regs.Is32Bit()), Number: uint64(number)}
	for n := range call.Args {
		call.Args[n] = *regs.SyscallArg(n)
	}
	gate := make([]byte, 2)
	if call.ABI == syscalls.AMD64 && thread.Read(regs.SyscallGate(), gate) == nil && bytes.Equal(gate, []byte{0xcd, 0x80}) {
		call.ABI = syscalls.I386                           // by `int $0x80`
		for n, register := range []int{3, 2, 1, 4, 5, 6} { // rbx, rcx, rdx, rsi, rdi and rbp
			call.Args[n] = *regs.ByDWARF()[register]
		}
	}
	return call
}

// copyingReader keeps what it reads from a stopped thread, and gives that again once state is nil.
type copyingReader struct {
	state  inferior.State
	copies kernel.Copies
}

func (r *copyingReader) Read(addr arch.Addr, buffer []byte) (int, error) {
	if r.state == nil {
		return r.copies.Read(addr, buffer)
	}
	n, err := r.state.ReadMemory(addr, buffer)
	r.copies = append(r.copies, kernel.Copy{Addr: addr, Data: bytes.Clone(buffer[:max(n, 0)])})
	return n, err
}
