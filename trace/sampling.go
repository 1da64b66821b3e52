package trace

import (
	"cmp"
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
	// horizon, unless 0, is the time up to which the observer knows the processes. Later samples have to wait.
	horizon clock.Time
	// draining says that samples are being read whether or not the output keeps up.
	draining bool
}

type definedUprobe struct {
	*ftrace.Probe
	points []ftrace.Point
}

// openEvent has handle called, under the lock, for each sample.
func (c *collector) openEvent(trigger perf.Trigger, contents perf.Contents, threads func() []ptrace.TID, handle func(*perf.Sample)) (*perf.Event, error) {
	if err := c.mapRings(); err != nil {
		return nil, err
	}
	return c.sampler.OpenRunning(trigger, contents, threads, handle)
}

func (c *collector) mapRings() (err error) {
	switch {
	case c.sampler != nil:
	case c.wantsStacks:
		c.sampler, err = perf.NewSampler(stackRingBytes)
	default:
		c.sampler, err = perf.NewSampler(ringBytes)
	}
	return err
}

// present is the latest time of which samples can be read.
func (c *collector) present() clock.Time { return min(clock.Now(), cmp.Or(c.horizon, perf.Forever)) }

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
		return c.present()
	}
	return c.sampler.ReadUntil(cmp.Or(c.horizon, perf.Forever), func(s *perf.Sample) {
		if s.Event == nil {
			c.pending.Push(sampleSource+s.CPU, s.Time, lostSamples(s.Time, s.CPU, s.Lost))
		} else {
			s.Event.Handle(s)
		}
	})
}

func (c *collector) drainSamples() {
	c.draining = true
	defer func() { c.draining = false }()
	for now := c.present(); c.readSamples() < now; {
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
