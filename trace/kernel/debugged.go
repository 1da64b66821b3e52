package kernel

import (
	"strings"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/trace/report"
)

// The further markers that a debugged program needs.
const (
	exitEvent      = "raw_syscalls:sys_exit"
	newTaskEvent   = "task:task_newtask"
	threadEndEvent = "sched:sched_process_exit"
)

var (
	debuggingEvents = []string{exitEvent, newTaskEvent, threadEndEvent}
	markerFilters   = map[string]string{exitEvent: "ret == -4 || (ret <= -512 && ret >= -516)"}
)

// isInterrupted matches the filter of exitEvent: EINTR, and the kernel's ERESTART codes.
func isInterrupted(result int64) bool {
	return result == -int64(unix.EINTR) || -516 <= result && result <= -512
}

// restart is a system call that has been interrupted. If it is entered again with no signal
// between, a stop of ours did that, and the program saw one call.
type restart struct {
	pending bool
	number  int64
	exits   []*report.Event
}

// followDebugged takes each record of a debugged program, with its event if it has one to show.
func (s *threads) followDebugged(it *item, event *report.Event, emit func(*report.Event)) {
	tid := ptrace.TID(it.TID())
	if t := s.byID[tid]; t != nil && t.borrowed == 0 {
		switch flags, _ := it.Int("clone_flags"); {
		case it.marker && it.Format.Name == threadEndEvent:
			delete(s.byID, tid)
		case it.marker && it.Format.Name == newTaskEvent && flags&unix.CLONE_THREAD != 0:
			born, _ := it.Int("pid")
			s.add(t.pid, ptrace.TID(born))
		case t.restart.absorbs(it, event, emit):
			return
		}
	}
	if event != nil {
		emit(event)
	}
}

// absorbs reports whether a record is, or may prove to be, part of a restart.
func (r *restart) absorbs(it *item, event *report.Event, emit func(*report.Event)) bool {
	name := it.Format.Name
	number, isRaw := it.Int("id")
	if !isRaw {
		number, _ = it.Int("__syscall_nr")
	}
	result, _ := it.Int("ret")
	enters := isSystemCall(name) && strings.Contains(name, ":sys_enter")
	switch {
	case isSystemCall(name) && !enters && isInterrupted(result) && number >= 0:
		r.pending, r.number = true, number
		if event != nil {
			r.exits = append(r.exits, event)
		}
		return true
	case r.pending && enters && (number == r.number || number == unix.SYS_RESTART_SYSCALL):
		if it.marker { // the last record of an entry
			*r = restart{}
		}
		return true
	case r.pending && (enters || name == deliverEvent):
		for _, exit := range r.exits {
			emit(exit)
		}
		*r = restart{}
	}
	return false
}
