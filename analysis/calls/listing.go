package calls

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/decode/printable"
	"github.com/backstep-dev/backstep/linux/clock"
	"github.com/backstep-dev/backstep/linux/strace"
	"github.com/backstep-dev/backstep/linux/syscalls"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder"
)

// EntryKind says what an Entry is.
type EntryKind string

// The kinds.
const (
	CallEntry   EntryKind = "call"
	SignalEntry EntryKind = "signal"
	// EndEntry is the end of a thread, of a process, or of its history.
	EndEntry EntryKind = "end"
)

// Entry is one line of a listing.
type Entry struct {
	Kind     EntryKind
	Moment   recorder.Moment
	Time     clock.Time
	PID, TID ptrace.TID
	// Text is the line as strace has it.
	Text string
	// Name is that of the call or the signal.
	Name string
	// These are a call's. Result is nil if it has not returned.
	Args   []string
	Result *int64
	Match  *Match
}

// ListOptions say what a listing shows.
type ListOptions struct {
	// Match, unless nil, leaves only the calls whose data matches.
	Match *regexp.Regexp
	// Limit is as in strace.Call.
	Limit int
}

// List visits a history's system calls and signals, until visit returns false.
func List(ctx context.Context, h *History, options ListOptions, visit func(*Entry) bool) error {
	l := &lister{history: h, limit: options.Limit, visit: visit}
	if options.Match == nil {
		return h.events(ctx, 0, l.take)
	}
	m := newMatcher(options.Match)
	return h.events(ctx, 0, func(e *recorder.Event) bool {
		if match := m.find(e); match != nil {
			entry := l.call(e, true)
			entry.Match = match
			return visit(entry)
		}
		return true
	})
}

type lister struct {
	history *History
	limit   int
	visit   func(*Entry) bool
}

func (l *lister) entry(kind EntryKind, e *recorder.Event, text string) *Entry {
	return &Entry{Kind: kind, Moment: l.history.moment(e.Position), Time: e.Time, PID: l.history.Part.PID, TID: e.TID, Text: text}
}

func (l *lister) take(e *recorder.Event) bool {
	switch {
	case e.Kind == recorder.HistoryBegin:
		exec := l.firstExec(e)
		return exec == nil || l.visit(exec)
	case e.Kind == recorder.SignalArrival:
		entry := l.entry(SignalEntry, e, strace.Signal(e.Signal))
		entry.Name = strace.SignalName(e.Signal.Signal())
		return l.visit(entry)
	case e.Kind == recorder.HistoryGap:
		return l.visit(l.entry(EndEntry, e, "+++ the history has a gap +++"))
	case e.Kind == recorder.HistoryEnd:
		return l.end(e)
	case nameOf(e) == "exit":
		return l.visit(l.call(e, false)) && l.visit(l.entry(EndEntry, e, fmt.Sprintf("+++ exited with %d +++", uint8(e.Args[0]))))
	}
	return l.visit(l.call(e, true))
}

func (l *lister) call(e *recorder.Event, returned bool) *Entry {
	call := strace.Call{
		ABI: e.ABI, Number: e.Number, Args: e.Args, Result: e.Result, Returned: returned, Before: before{e}, After: after{e}, Limit: l.limit,
	}
	line := strace.Line{Name: strace.Name(syscalls.AMD64, e.Number), Args: []string{"..."}, Result: strconv.FormatInt(int64(e.Result), 10)}
	if e.ABI != nil {
		line = call.Format()
	}
	entry := l.entry(CallEntry, e, line.String())
	entry.Name, entry.Args = line.Name, line.Args
	if returned {
		entry.Result = new(int64(e.Result))
	}
	return entry
}

// firstExec returns the exec that a part begins with, unless the part before it shows that.
func (l *lister) firstExec(e *recorder.Event) *Entry {
	part := &l.history.Part
	if kind := part.Origin.Kind; part.Beginning != "" || part.Executable == "" || kind != recorder.NoOrigin && kind != recorder.Descended {
		return nil
	}
	words := []string{"..."}
	if part.Arguments != nil {
		words = nil
	}
	for _, argument := range part.Arguments {
		words = append(words, strace.Quote([]byte(argument)))
	}
	line := strace.Line{Name: "execve", Args: []string{strace.Quote([]byte(part.Executable)), "[" + strings.Join(words, ", ") + "]", "..."}, Result: "0"}
	entry := l.entry(CallEntry, e, line.String())
	entry.Name, entry.Args, entry.Result = line.Name, line.Args, new(int64)
	return entry
}

// end lists the calls that threads stand at, with the one that ends the program last.
func (l *lister) end(e *recorder.Event) bool {
	part := &l.history.Part
	e.Time = cmp.Or(part.Ended, e.Time)
	threads, _ := e.State.Threads() // the journal reports a replay that fails
	others := slices.DeleteFunc(slices.Sorted(maps.Keys(threads)), func(tid ptrace.TID) bool { return tid == e.TID })
	for _, tid := range append(others, e.TID) {
		regs, known := threads[tid]
		call := *e
		call.Kind, call.TID = recorder.SystemCall, tid
		call.ABI, call.Number, call.Args = recorder.CallAt(e.State, &regs)
		if known && call.ABI != nil && !l.visit(l.call(&call, part.Execed && tid == e.TID)) {
			return false
		}
	}
	text := "+++ " + printable.Escape(part.Ending) + " +++"
	switch {
	case part.Execed:
		return true
	case part.Exited:
		text = fmt.Sprintf("+++ exited with %d +++", part.Status)
	case part.Crashed:
		text = "+++ killed by " + strace.SignalName(unix.Signal(part.Status)) + " +++"
	}
	entry := l.entry(EndEntry, e, text)
	entry.TID = part.PID
	return l.visit(entry)
}
