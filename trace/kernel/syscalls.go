package kernel

import (
	"errors"
	"slices"
	"strings"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/ftrace"
	"github.com/backstep-dev/backstep/linux/clock"
	"github.com/backstep-dev/backstep/linux/strace"
	"github.com/backstep-dev/backstep/linux/syscalls"
	"github.com/backstep-dev/backstep/trace/report"
)

// The names of a system call's two events begin so.
const (
	syscallSystem = "syscalls:"
	EntryPrefix   = syscallSystem + "sys_enter_"
	ExitPrefix    = syscallSystem + "sys_exit_"
)

// Copies are pieces of a thread's memory as they were at one time. They are a syscalls.Reader.
type Copies []Copy

// Copy is one of Copies.
type Copy struct {
	Addr arch.Addr
	Data []byte
}

var errNotCopied = errors.New("that memory was not copied")

func (c Copies) Read(addr arch.Addr, buffer []byte) (n int, err error) {
	for _, piece := range c {
		if offset := uint64(addr - piece.Addr); offset < uint64(len(piece.Data)) {
			n = max(n, copy(buffer, piece.Data[offset:]))
		}
	}
	if n < len(buffer) {
		err = errNotCopied
	}
	return n, err
}

// openSyscall is the one that a thread is in.
type openSyscall struct {
	call    *strace.Call // or nil
	name    string
	entered clock.Time
}

// isWhole reports whether each entry to a call that is shown will have its exit shown too.
func (p *plan) isWhole(call string) bool {
	entry, exit := p.tracepoint(EntryPrefix+call), p.tracepoint(ExitPrefix+call)
	return entry != nil && exit != nil && exit.Filter == ""
}

// follow gives the two events of a system call its description, and the second its duration.
func (s *openSyscall) follow(it *item, e *report.Event) {
	if name, enters := strings.CutPrefix(e.Name, EntryPrefix); enters {
		e.Syscall = it.call
		if e.Syscall == nil {
			e.Syscall = describeEntry(&it.Record)
		}
		*s = openSyscall{e.Syscall, name, e.Time}
		return
	}
	if s.name == e.Name[len(ExitPrefix):] {
		e.Duration = max(1, e.Time.Sub(s.entered))
		if s.call != nil {
			result, _ := it.Int("ret")
			e.Syscall = new(*s.call)
			e.Syscall.Result, e.Syscall.Returned = uint64(result), true
		}
	}
	*s = openSyscall{}
}

// copiedArgument returns the name of the argument whose memory a field holds, as they do from Linux 6.19.
func copiedArgument(field *ftrace.Field) (name string, ok bool) {
	name, ok = strings.CutSuffix(strings.TrimPrefix(field.Name, "__"), "_val")
	return name, ok && strings.HasPrefix(field.Type, "__data_loc")
}

// describeEntry returns nil if the record lacks some arguments.
func describeEntry(r *ftrace.Record) *strace.Call {
	number, _ := r.Int("__syscall_nr")
	call := &strace.Call{ABI: syscalls.Host(!ftrace.Is64Bit()), Number: uint64(number)}
	var copies Copies
	for i := 1; i < len(r.Format.Fields); i++ {
		field := &r.Format.Fields[i]
		if name, ok := copiedArgument(field); ok {
			addr, _ := r.Int(name)
			copies = append(copies, Copy{arch.Addr(addr), field.Bytes(r.Data)})
		} else if field.Size == 4 && isPair(field) || i > len(call.Args) {
			return nil
		} else {
			call.Args[i-1] = arch.Word(field.Bytes(r.Data))
		}
	}
	call.Before = copies
	return call
}

// WholeCalls returns the request for each system call, by its name. It returns nil unless all the
// requests are for both ends of system calls, with no filter: then ptrace stops can serve them.
func WholeCalls(requests []*report.Request) map[string]*report.Request {
	calls := map[string][]string{} // by the name in their events
	var available []string
	for _, abi := range []*syscalls.ABI{syscalls.Host(false), syscalls.Host(true)} {
		for number := range uint64(syscalls.MaxCalls) {
			if name := abi.Name(number); name != "" {
				for _, event := range []string{name, eventName(name)} {
					calls[event], available = append(calls[event], name), append(available, EntryPrefix+event, ExitPrefix+event)
				}
			}
		}
	}
	wantedBy := map[string]*report.Request{}
	for _, request := range slices.Backward(requests) {
		wanted, filter := splitRequest(request.What)
		events := eventsNamed(wanted, available)
		if request.Graph || request.KernelStack || filter != "" || !namesOnlySyscalls(wanted) || len(events) == 0 {
			return nil
		}
		for _, event := range events {
			name := strings.TrimPrefix(strings.TrimPrefix(event, EntryPrefix), ExitPrefix)
			if !slices.Contains(events, EntryPrefix+name) || !slices.Contains(events, ExitPrefix+name) {
				return nil
			}
			for _, call := range calls[name] {
				wantedBy[call] = request
			}
		}
		if wanted+":" == syscallSystem || wanted == syscallSystem+"*" {
			wantedBy[""] = request // calls that are newer than our tables
		}
	}
	return wantedBy
}

func namesOnlySyscalls(wanted string) bool { return strings.HasPrefix(wanted+":", syscallSystem) }
