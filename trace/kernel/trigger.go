package kernel

import (
	"errors"
	"strings"

	"github.com/backstep-dev/backstep/ftrace"
	"github.com/backstep-dev/backstep/linux/clock"
	"github.com/backstep-dev/backstep/linux/perf"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder"
	"github.com/backstep-dev/backstep/trace/report"
)

// Trigger finds the first time that a program's thread reaches a trace event or a kernel function.
type Trigger struct {
	Points []recorder.Trigger

	fs       *ftrace.FS
	probe    *ftrace.Probe
	sampler  *perf.Sampler
	events   []*perf.Event
	borrowed map[ptrace.TID]int
	fired    clock.Time
}

// OpenTrigger takes "[SYSTEM:]NAME [if FILTER]" or "function:NAME".
func OpenTrigger(event string) (*Trigger, error) {
	fs, err := ftrace.Open()
	if err != nil {
		return nil, err
	}
	const ringBytes = 64 << 10
	t := &Trigger{fs: fs, borrowed: map[ptrace.TID]int{}}
	err = t.resolve(event)
	if err == nil {
		t.sampler, err = perf.NewSampler(ringBytes)
	}
	if err != nil {
		return nil, errors.Join(err, t.Close())
	}
	return t, nil
}

func (t *Trigger) resolve(event string) (err error) {
	if function, ok := strings.CutPrefix(event, functionPrefix); ok {
		t.probe, err = t.fs.NewKprobe(function, 0)
		if err == nil {
			t.Points = []recorder.Trigger{{Tracepoint: t.probe.ID}}
		}
		return err
	}
	p, err := makePlan(t.fs, []*report.Request{{Kind: report.Kernel, What: event}})
	if err != nil {
		return err
	}
	for _, point := range p.tracepoints {
		t.Points = append(t.Points, recorder.Trigger{Tracepoint: point.Format.ID, Filter: point.Filter})
	}
	return nil
}

// Follow adds the threads of a stopped process, and those that they create, until it execs.
func (t *Trigger) Follow(tids []ptrace.TID) error {
	for _, point := range t.Points {
		event, err := t.sampler.Open(perf.Tracepoint(point.Tracepoint, point.Filter), perf.Contents{}, tids, nil)
		if err != nil {
			return err
		}
		t.events = append(t.events, event)
	}
	return nil
}

// Fired returns when the event first happened, or 0 if it has not.
func (t *Trigger) Fired() clock.Time {
	t.sampler.Read(func(s *perf.Sample) {
		if s.Event != nil && t.borrowed[s.TID] == 0 && (t.fired == 0 || s.Time < t.fired) {
			t.fired = s.Time
		}
	})
	return t.fired
}

// Borrow leaves out what a stopped thread does until the function that it returns is called.
func (t *Trigger) Borrow(tid ptrace.TID) (giveBack func()) {
	change := func(by int) {
		t.Fired()
		t.borrowed[tid] += by
		if t.borrowed[tid] == 0 {
			delete(t.borrowed, tid)
		}
	}
	change(1)
	return func() { change(-1) }
}

// Stop ends the watching.
func (t *Trigger) Stop() {
	for _, event := range t.events {
		t.sampler.Stop(event)
	}
	t.events = nil
}

// Close puts the kernel back as it was.
func (t *Trigger) Close() error {
	defer t.fs.Close()
	t.Stop()
	if t.sampler != nil {
		t.sampler.Close()
	}
	if t.probe != nil {
		return t.probe.Close()
	}
	return nil
}
