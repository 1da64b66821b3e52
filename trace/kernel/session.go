// Package kernel follows a program's threads through the kernel, and leaves out what only
// happens because they are being traced.
//
// A Session merges ftrace's records by time, and its interpreter turns them into events. Markers are
// further records, never shown, which tell whether a thread is in the kernel for its own reasons or
// for ours. A Journal keeps a Session's events for a debugger or a recording, a Selection picks among
// recorded ones, and a Trigger only waits for the first of one kind.
package kernel

import (
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/debuginfo/symbols"
	"github.com/backstep-dev/backstep/ftrace"
	"github.com/backstep-dev/backstep/linux/clock"
	"github.com/backstep-dev/backstep/linux/perf"
	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/linux/strace"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/trace/report"
)

// Session collects the events that some requests ask for. It is not safe for concurrent use.
type Session struct {
	plan      *plan
	instances []*ftrace.Instance
	markers   *ftrace.Instance // the last of instances, or nil
	pending   report.Merger[item]
	threads   *threads
	events    *interpreter
	// debugging is for a Journal, whose threads are stopped often and that is not told of new ones.
	debugging bool
	standIns  func() ([]Sampling, error)
}

// item is a record, or else something to do at its time.
type item struct {
	ftrace.Record
	marker, sampled bool
	backtrace       *symbols.Backtrace
	callchain       []arch.Addr
	call            *strace.Call // of a 32-bit program
	action          func()
}

// The sources of items on each CPU. On a tie, what was asked for goes before its marker.
const (
	actionSource = iota
	recordSource
	sampleSource
	markerSource
	sourceKinds

	// A Journal has no samples, and puts its own items in their place.
	borrowSource = sampleSource
)

func ringKiB(totalMiB int) int {
	totalKiB := procfs.Affordable(totalMiB<<20) >> 10
	return max(512, totalKiB/max(2, runtime.NumCPU()))
}

// Open checks the requests and prepares for them. Trace events that are asked for with stacks
// are left for the caller to sample: see Sampled.
func Open(fs *ftrace.FS, requests []*report.Request) (*Session, error) {
	return open(fs, requests, false)
}

func open(fs *ftrace.FS, requests []*report.Request, debugging bool) (*Session, error) {
	plan, err := makePlan(fs, requests)
	if err != nil {
		return nil, err
	}
	events := newInterpreter(plan)
	events.joinsCalls = !debugging
	s := &Session{plan: plan, debugging: debugging, threads: events.threads, events: events}
	s.standIns = sync.OnceValues(func() ([]Sampling, error) { return plan.standIns(fs) })
	if err := s.createInstances(fs); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

func (s *Session) createInstances(fs *ftrace.FS) error {
	if len(s.plan.tracepoints) > 0 {
		in, err := fs.NewInstance(ringKiB(32))
		if err != nil {
			return err
		}
		s.instances = append(s.instances, in)
		for _, t := range s.plan.tracepoints {
			enable := in.Enable
			if t.Request.Stack && t.Format.Name != switchEvent {
				enable = in.SetFilter // only for the kernel's opinion of it
			}
			if err := enable(t.Format.Name, t.Filter); err != nil {
				return describeRefusal(t, err)
			}
		}
	}
	for tracer, requests := range s.plan.patterns {
		// The functions that start a trap are markers too: no event does that before Linux 6.4.
		patterns := slices.DeleteFunc(slices.Clone(trapFunctions), func(name string) bool { return !slices.Contains(s.plan.functions, name) })
		for _, request := range requests {
			patterns = append(patterns, pattern(request))
		}
		ftrace.Symbol(0) // loads the kernel's symbols now, while no ring can overflow
		in, err := fs.NewTracer(tracer, patterns, ringKiB(32))
		if err != nil {
			return err
		}
		s.instances = append(s.instances, in)
	}
	if s.plan.onlySystemCalls() && !s.debugging {
		return nil
	}
	return s.createMarkers(fs)
}

func describeRefusal(t Tracepoint, err error) error {
	if t.Filter == "" {
		return err
	}
	var names []string
	for _, field := range t.Format.Fields {
		names = append(names, field.Name)
	}
	return fmt.Errorf("the filter %q of %s: %w; the fields are %s", t.Filter, t.Format.Name, err, strings.Join(names, ", "))
}

func (s *Session) createMarkers(fs *ftrace.FS) (err error) {
	available, err := fs.Events()
	if err != nil {
		return err
	}
	s.markers, err = fs.NewInstance(ringKiB(16))
	if err != nil {
		return err
	}
	s.instances = append(s.instances, s.markers)
	events := markerEvents
	if s.debugging {
		events = slices.Concat(events, debuggingEvents)
	}
	for _, event := range events {
		if slices.Contains(available, event) {
			if err := s.markers.Enable(event, markerFilters[event]); err != nil {
				return err
			}
		}
	}
	return nil
}

// Close undoes all that Open did.
func (s *Session) Close() error {
	failures := make(chan error)
	for _, in := range s.instances {
		go func() { failures <- in.Close() }() // each waits for the kernel's grace periods
	}
	var err error
	for range s.instances {
		err = errors.Join(err, <-failures)
	}
	return errors.Join(err, s.plan.closeKprobes())
}

// Start follows the threads of a stopped process, and all that they go on to create.
// It must be called on the tracer thread.
func (s *Session) Start(pid ptrace.TID, tids []ptrace.TID) error {
	for _, tid := range tids {
		s.AddThread(pid, tid)
	}
	return s.Include(tids)
}

// Include collects from running threads, and all that they go on to create. A thread's events show only
// once it has been adopted. It must be called on the tracer thread.
func (s *Session) Include(tids []ptrace.TID) error {
	s.threads.tracer = unix.Gettid()
	var ids []int
	for _, tid := range tids {
		ids = append(ids, int(tid))
	}
	for _, in := range s.instances {
		if err := in.Start(ids); err != nil {
			return err
		}
	}
	return nil
}

// Adopt shows the events of an included thread from a time on, at which it may be in a stop of ours.
func (s *Session) Adopt(pid, tid ptrace.TID, from clock.Time, stopped bool) {
	s.pending.Push(actionSource, from, item{action: func() {
		s.threads.add(pid, tid)
		if !stopped {
			s.threads.byID[tid].activity = own
		}
	}})
}

// AddThread makes the events of a new thread show, from when it leaves its first stop.
func (s *Session) AddThread(pid, tid ptrace.TID) { s.threads.add(pid, tid) }

// RemoveThread forgets a thread that has exited, once its last events have been flushed.
func (s *Session) RemoveThread(tid ptrace.TID) {
	t := s.threads.byID[tid]
	if t == nil { // its adoption may still be pending
		s.pending.Push(actionSource, clock.Now(), item{action: func() {
			t = s.threads.byID[tid]
			if t != nil {
				t.ended = true
			}
		}})
	} else {
		t.ended = true
	}
	s.pending.Push(actionSource, clock.Now().Add(time.Second), item{action: func() {
		if s.threads.byID[tid] == t {
			delete(s.threads.byID, tid)
		}
	}})
}

// Trapped says that a thread took a trap of ours. For a uprobe, code is the thread's own code.
func (s *Session) Trapped(tid ptrace.TID, cpu int, at clock.Time, code *symbols.Space) {
	if t := s.threads.byID[tid]; t != nil && s.markers != nil {
		s.pending.Push((cpu+1)*sourceKinds+actionSource, at, item{action: func() { t.activity, t.probedCode = afterTrap, code }})
	}
}

// ToSample lists the trace events that need stacks, and those that stand in for others in a 32-bit process.
func (s *Session) ToSample(is32Bit bool) (list []Sampling, err error) {
	standsIn := needsStandIns(is32Bit)
	if standsIn {
		list, err = s.standIns()
		list = slices.Clone(list)
	}
	for _, t := range s.plan.tracepoints {
		if t.Request.Stack && (!standsIn || !strings.HasPrefix(t.Format.Name, "syscalls:")) {
			list = append(list, Sampling{Format: t.Format, Filter: t.Filter, Stack: true, KernelStack: t.Request.KernelStack})
		}
	}
	return list, err
}

// Sampled takes a sample of an event that ToSample lists. unwind is called if its stack is needed.
func (s *Session) Sampled(of *Sampling, sample *perf.Sample, unwind func() *symbols.Backtrace) {
	it := item{Record: ftrace.Record{Time: sample.Time, CPU: sample.CPU, Format: of.Format, Data: slices.Clone(sample.Raw)}, sampled: true}
	wantsStack, ok := of.restate(&it)
	if !ok {
		return
	}
	if wantsStack {
		it.backtrace, it.callchain = unwind(), sample.Callchain
	}
	s.pending.Push(it.CPU*sourceKinds+sampleSource, it.Time, it)
}

// Read takes records from the kernel. It returns the time before which it has left none.
func (s *Session) Read() (clock.Time, error) {
	complete := clock.Now()
	for _, in := range s.instances {
		source := recordSource
		if in == s.markers {
			source = markerSource
		}
		until, err := in.Read(func(r ftrace.Record) {
			s.pending.Push(r.CPU*sourceKinds+source, r.Time, item{Record: r, marker: source == markerSource})
		})
		if err != nil {
			return 0, err
		}
		complete = min(complete, until)
	}
	return complete, nil
}

// Flush passes on, in order, the events up to a time. Nothing earlier must arrive afterwards.
func (s *Session) Flush(until clock.Time, emit func(*report.Event)) {
	s.pending.Flush(until, func(it item) {
		if it.action != nil {
			it.action()
		} else if event := s.events.interpret(&it); s.debugging && it.Format != nil {
			s.threads.followDebugged(&it, event, emit)
		} else if event != nil {
			emit(event)
		}
	})
}
