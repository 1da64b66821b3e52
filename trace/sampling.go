package trace

import (
	"errors"
	"slices"
	"time"

	"github.com/backstep-dev/backstep/ftrace"
	"github.com/backstep-dev/backstep/linux/clock"
	"github.com/backstep-dev/backstep/linux/perf"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/trace/report"
)

// The size of all perf rings together, without and with copies of stacks in them.
const ringBytes, stackRingBytes = 32 << 20, 128 << 20

// sampling is the collector's part in perf and uprobes. Each is set up when it is first needed.
type sampling struct {
	wantsStacks bool
	sampler     *perf.Sampler
	fs          *ftrace.FS
	noFS        error
	uprobes     []definedUprobe
}

type definedUprobe struct {
	*ftrace.Probe
	points []ftrace.Point
}

// openEvent has handle called, under the lock, for each sample.
func (c *collector) openEvent(trigger perf.Trigger, contents perf.Contents, tids []ptrace.TID, handle func(*perf.Sample)) (_ *perf.Event, err error) {
	if c.sampler == nil {
		size := ringBytes
		if c.wantsStacks {
			size = stackRingBytes
		}
		c.sampler, err = perf.NewSampler(size)
		if err != nil {
			return nil, err
		}
	}
	return c.sampler.Open(trigger, contents, tids, handle)
}

func (c *collector) closeEvents(events []*perf.Event) {
	for _, event := range events {
		c.sampler.Stop(event)
	}
	c.drainSamples()
	for _, event := range events {
		c.sampler.Forget(event)
	}
}

// readSamples returns the time before which no sample is unread.
func (c *collector) readSamples() clock.Time {
	if c.sampler == nil {
		return clock.Now()
	}
	return c.sampler.Read(func(s *perf.Sample) {
		if s.Event == nil {
			c.pending.Push(sampleSource+s.CPU, s.Time, lostSamples(s.Time, s.CPU, s.Lost))
		} else {
			s.Event.Handle(s)
		}
	})
}

func (c *collector) drainSamples() {
	for now := clock.Now(); c.readSamples() < now; {
	}
}

func lostSamples(at clock.Time, cpu int, count uint64) *report.Event {
	return &report.Event{Time: at, CPU: cpu, Kind: report.Lost, Name: "samples", Count: count}
}

func (c *collector) unreportedLoss() uint64 {
	if c.sampler == nil {
		return 0
	}
	return c.sampler.Unreported()
}

func (c *collector) waitForSamples() {
	c.mu.Lock()
	sampler := c.sampler
	c.mu.Unlock()
	if sampler == nil {
		time.Sleep(pollInterval)
	} else {
		sampler.Wait(pollInterval)
	}
}

// uprobe returns the probe for some instructions, which forks and later loads share.
func (c *collector) uprobe(points []ftrace.Point) (*ftrace.Probe, error) {
	if c.noFS != nil {
		return nil, c.noFS
	}
	if i := slices.IndexFunc(c.uprobes, func(u definedUprobe) bool { return slices.Equal(u.points, points) }); i >= 0 {
		return c.uprobes[i].Probe, nil
	}
	probe, err := c.fs.NewUprobe(points)
	if err == nil {
		c.uprobes = append(c.uprobes, definedUprobe{probe, points})
	}
	return probe, err
}

func (c *collector) closeSampling() (err error) {
	if c.sampler != nil {
		c.sampler.Close()
	}
	for _, probe := range c.uprobes {
		err = errors.Join(err, probe.Close())
	}
	if c.fs != nil {
		c.fs.Close()
	}
	return err
}
