package kernel

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/backstep-dev/backstep/decode/perfdata"
	"github.com/backstep-dev/backstep/ftrace"
	"github.com/backstep-dev/backstep/linux/clock"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder/recfile"
	"github.com/backstep-dev/backstep/trace/report"
)

// MaxEntries is how many events a listing keeps. Past it, the oldest quarter goes.
const MaxEntries = 400_000

// Entry is an event of a Journal or a recording, as a line of text. That of a loss has no PID.
type Entry struct {
	// Number names the entry for good.
	Number int
	Time   clock.Time
	PID    ptrace.TID
	Text   string
	TID    ptrace.TID
	CPU    int
	Name   string
	// stored is the event as a recording holds it, if it is a Journal's.
	stored recfile.Encoder
}

// Samples returns the entries that are not losses, as a perf.data holds them.
func Samples(entries []Entry) (samples []perfdata.Sample) {
	for _, e := range entries {
		if e.PID != 0 {
			stamp := perfdata.Stamp{Time: uint64(e.Time), PID: perfdata.ID(e.PID), TID: perfdata.ID(e.TID), CPU: e.CPU}
			samples = append(samples, perfdata.Sample{Stamp: stamp, Name: e.Name})
		}
	}
	return samples
}

// listing numbers events, and keeps the latest in order of time.
type listing struct {
	entries []Entry
	count   int
}

func (l *listing) add(e *report.Event, stored recfile.Encoder) {
	if len(l.entries) == MaxEntries {
		l.entries = slices.Delete(l.entries, 0, MaxEntries/4)
	}
	at := len(l.entries)
	for at > 0 && l.entries[at-1].Time > e.Time {
		at--
	}
	l.count++
	l.entries = slices.Insert(l.entries, at, Entry{l.count, e.Time, e.PID, string(report.AppendText(nil, e)), e.TID, e.CPU, e.Name, stored})
}

// Journal keeps the latest kernel events of debugged processes. Its methods belong to the tracer thread.
type Journal struct {
	fs   *ftrace.FS
	stop chan struct{}
	done sync.WaitGroup

	mu      sync.Mutex
	session *Session
	listing listing
	frozen  clock.Time // or 0
	err     error
	// out, unless nil, takes the events in place of the listing.
	out     *recfile.Writer
	unsaved []*report.Event
}

// OpenJournal checks a list of events, each as for `backstep trace -k`, and prepares to collect them
// from the tracer's processes. With no events it returns nil, which can be closed.
func OpenJournal(tracer *ptrace.Tracer, events []string) (*Journal, error) {
	if len(events) == 0 {
		return nil, nil
	}
	var requests []*report.Request
	for _, event := range events {
		requests = append(requests, &report.Request{Kind: report.Kernel, What: event})
	}
	fs, err := ftrace.Open()
	if err != nil {
		return nil, fmt.Errorf("--kernel-events: %w", err)
	}
	j := &Journal{fs: fs, stop: make(chan struct{})}
	j.session, err = open(fs, requests, true)
	if err != nil {
		fs.Close()
		return nil, fmt.Errorf("--kernel-events: %w", err)
	}
	tracer.OnBorrow(j.Borrow)
	j.done.Go(j.collect)
	return j, nil
}

// Close puts the kernel back as it was.
func (j *Journal) Close() error {
	if j == nil {
		return nil
	}
	close(j.stop)
	j.done.Wait()
	defer j.fs.Close()
	if j.out != nil {
		j.catchUp(0)
		j.save()
	}
	return errors.Join(j.err, j.session.Close())
}

func (j *Journal) collect() {
	const interval = 10 * time.Millisecond
	for ticks := time.Tick(interval); ; {
		select {
		case <-j.stop:
			return
		case <-ticks:
			j.mu.Lock()
			j.catchUp(report.ReorderWindow)
			if len(j.unsaved) > 0 && clock.Now().Sub(j.unsaved[0].Time) > 20*interval {
				j.save()
			}
			j.mu.Unlock()
		}
	}
}

func (j *Journal) catchUp(window time.Duration) {
	for now, complete := clock.Now(), clock.Time(0); complete < now && j.err == nil; {
		complete, j.err = j.session.Read()
		if j.err == nil {
			j.session.Flush(complete.Add(-window), j.add)
		}
	}
}

func (j *Journal) add(e *report.Event) {
	if j.frozen != 0 && e.Time > j.frozen {
		return
	}
	if j.out != nil {
		j.unsaved = append(j.unsaved, e)
		if len(j.unsaved) == eventsPerSection {
			j.save()
		}
		return
	}
	var stored recfile.Encoder
	encodeEvent(&stored, e)
	j.listing.add(e, stored)
}

// Follow adds a stopped process.
func (j *Journal) Follow(pid ptrace.TID, tids []ptrace.TID) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.frozen != 0 {
		return nil
	}
	return j.session.Start(pid, tids)
}

// Freeze stops collecting for good, and keeps only the events up to a time.
func (j *Journal) Freeze(at clock.Time) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.frozen = at
	j.listing.entries = slices.DeleteFunc(j.listing.entries, func(e Entry) bool { return e.Time > at })
	for _, instance := range j.session.instances {
		j.err = errors.Join(j.err, instance.Stop())
	}
}

// AddChild adds a process that a followed one has just forked.
func (j *Journal) AddChild(pid ptrace.TID) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.session.AddThread(pid, pid)
}

// Borrow leaves out what a stopped thread does until the function that it returns is called.
func (j *Journal) Borrow(tid ptrace.TID) (giveBack func()) {
	change := func(by int) {
		j.mu.Lock()
		defer j.mu.Unlock()
		j.session.pending.Push(borrowSource, clock.Now(), item{action: func() {
			if t := j.session.threads.byID[tid]; t != nil {
				t.borrowed, t.activity = max(0, t.borrowed+by), afterTrap
			}
		}})
	}
	change(1)
	return func() { change(-1) }
}

// Entries returns the events of a stopped process, and the losses.
func (j *Journal) Entries(pid ptrace.TID) ([]Entry, error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.catchUp(0)
	return slices.DeleteFunc(slices.Clone(j.listing.entries), func(e Entry) bool { return e.PID != pid && e.PID != 0 }), j.err
}
