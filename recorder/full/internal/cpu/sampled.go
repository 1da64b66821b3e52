//go:build amd64

package cpu

import (
	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/decode/agent"
	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/recorder"
	"github.com/backstep-dev/backstep/recorder/full/internal/codecache"
)

// A debug register costs nothing until it stops the thread, and sampling slows every store a little.
// So writes are sampled only for as long as the stops that this saves outweigh its cost.

const (
	// Checking the stores of so many ticks takes about as long as one stop.
	ticksPerStop = 1 << 14
	// Sampling first begins at this credit, which doubles each time that it has not paid.
	firstThreshold, maxCredit = 32, 1 << 14
	maxSampledRanges          = 64
)

// writeSampling is a watchpointSet's part in that.
type writeSampling struct {
	sampler  *inferior.WriteSampler // that all the watchpoints share, or nil
	sampling bool
	// credit counts stops: up for each write that a sample can serve, and down for what sampling costs.
	credit, failures int
	charged          recorder.Tick
}

func (p *watchpointSet) sharedSampler() (shared *inferior.WriteSampler) {
	for _, w := range p.watchpoints {
		if w.Sampler == nil || w.Access != inferior.Write || shared != nil && w.Sampler != shared || len(p.watchpoints) > maxSampledRanges {
			return nil
		}
		shared = w.Sampler
	}
	return shared
}

// sampledWrites returns what translated code is to sample. That is nothing if loads have to be checked too.
func (c *CPU) sampledWrites() (probe *agent.Probe, ranges []arch.Range) {
	p := c.Points
	if !p.sampling || p.sampler == nil || c.CheckLevel != codecache.CheckNothing || len(c.Checked) > 0 {
		return nil, nil
	}
	for _, w := range p.watchpoints {
		ranges = append(ranges, w.Range)
	}
	return p.sampler.Probe, ranges
}

// weighSampling follows each exit. It also reports a watched store whose probe has stopped the thread.
func (c *CPU) weighSampling(outcome *Outcome) {
	p := c.Points
	if p.sampler == nil || !c.Replays {
		return
	}
	if store, ok := c.Cache.Stores.Unsampled(); ok {
		for _, w := range p.watchpoints {
			if w.Range.Overlaps(store.Range) && outcome.Access == nil {
				outcome.Access = &Access{w, max(w.Range.Start, store.Start), recorder.Position{Tick: c.Guest.Tick, PC: store.PC}}
			}
		}
	}
	if outcome.Access != nil || p.checked && outcome.Exit == codecache.NeedsStub {
		inst := c.Fetch()
		if outcome.Access != nil {
			inst = c.Cache.Fetch(outcome.Access.Before.PC)
		}
		if c.Cache.Stores.Learn(&inst) && (outcome.Access != nil || !p.sampling) {
			p.credit++
		} else if p.sampling {
			p.credit--
		}
	}
	p.charged = min(p.charged, c.Guest.Tick)
	due := (c.Guest.Tick - p.charged) / ticksPerStop
	p.charged += due * ticksPerStop
	p.credit -= int(due)
}

// chooseSampling comes before each entry, when the samples of the last have been counted.
func (p *watchpointSet) chooseSampling() {
	if !p.sampling && p.credit == 0 { // as in the empty set, which replays on several threads share
		return
	}
	p.credit = max(0, min(p.credit, maxCredit))
	switch {
	case p.sampling && p.credit == 0:
		p.sampling, p.failures = false, min(p.failures+1, 8)
	case !p.sampling && p.credit >= firstThreshold<<p.failures:
		p.sampling = true
	default:
		return
	}
	p.assignSlots()
}

// Observing reports whether a hit or a write may have an effect without stopping the thread, as a trace's does.
func (p *Points) Observing() bool { return p.sampler != nil || p.observesHits() }
