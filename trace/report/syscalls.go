package report

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/backstep-dev/backstep/linux/clock"
	"github.com/backstep-dev/backstep/linux/strace"
	"github.com/backstep-dev/backstep/ptrace"
)

// patience is how long a system call may block before its entry gets a line of its own.
const patience = time.Second

// openCalls holds back each thread's entry to a system call, since the return has all of it.
type openCalls map[ptrace.TID]*Event

// take appends an earlier entry that has had no return, and reports whether the event is held back.
func (open openCalls) take(out []byte, e *Event) (_ []byte, held bool) {
	if earlier := open[e.TID]; earlier != nil && !e.Syscall.Returned {
		out = AppendText(out, earlier)
	}
	delete(open, e.TID)
	if isLastOf(e.Syscall) {
		return out, false
	}
	open[e.TID] = e
	return out, true
}

// release appends the entries from before a time.
func (open openCalls) release(out []byte, before clock.Time) []byte {
	old := slices.DeleteFunc(slices.Collect(maps.Values(open)), func(e *Event) bool { return e.Time >= before })
	slices.SortFunc(old, func(a, b *Event) int { return cmp.Compare(a.Time, b.Time) })
	for _, e := range old {
		out = AppendText(out, e)
		delete(open, e.TID)
	}
	return out
}

// isLastOf reports whether an event ends its call. Some never return, as from a signal handler.
func isLastOf(call *strace.Call) bool {
	switch call.ABI.Name(call.Number) {
	case "exit", "exit_group", "rt_sigreturn", "sigreturn":
		return true
	}
	return call.Returned
}

// SyscallText writes a call as strace does.
func SyscallText(call *strace.Call) string {
	if isLastOf(call) {
		return call.Format().String()
	}
	return call.Format().Head() + " <unfinished ...>"
}
