package trace

import (
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/backstep-dev/backstep/debuginfo/expr"
	"github.com/backstep-dev/backstep/debuginfo/symbols"
	"github.com/backstep-dev/backstep/ftrace"
	"github.com/backstep-dev/backstep/linux/clock"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder"
	"github.com/backstep-dev/backstep/trace/kernel"
	"github.com/backstep-dev/backstep/trace/report"
)

const (
	pollInterval = 5 * time.Millisecond
	// Past this many unwritten events, the ptrace engine waits for the output, or drops hits.
	maxBacklog = 50_000
)

// The sources of events. Each CPU's samples have one, from sampleSource on.
const (
	trapSource = iota
	kernelSource
	sampleSource
)

// collector gathers events from the kernel and from traps, and puts them in order.
type collector struct {
	mu      sync.Mutex
	library symbols.Library
	pending report.Merger[*report.Event]
	kernel  *kernel.Session // nil if no kernel event is wanted
	sampling
	// neverWaits is for an attached process. lostHits counts those dropped since the last that was not.
	neverWaits bool
	lostHits   uint64
	// marksProgress is for a script's timers.
	marksProgress bool

	stop chan struct{}
	done chan error
}

// open prepares what the requests need of the kernel. byStops says that ptrace serves those for system calls.
func (c *collector) open(requests []*report.Request, byStops bool) error {
	c.wantsStacks = slices.ContainsFunc(requests, func(r *report.Request) bool { return r.Stack })
	c.fs, c.noFS = ftrace.Open() // also removes what a killed run left
	kernelRequests := slices.DeleteFunc(slices.Clone(requests), isHitRequest)
	if len(kernelRequests) == 0 || byStops {
		return nil
	}
	err := c.noFS
	if err == nil {
		c.kernel, err = kernel.Open(c.fs, kernelRequests)
	}
	return err
}

// start begins to read the kernel's rings, and to hand batches to an output.
func (c *collector) start(batches chan<- []*report.Event) {
	c.stop, c.done = make(chan struct{}), make(chan error, 1)
	go func() {
		defer close(batches)
		c.done <- c.collect(batches)
	}()
}

// collect goes on reading while the output is busy, until too much has piled up.
func (c *collector) collect(batches chan<- []*report.Event) error {
	var due []*report.Event
	for window := report.ReorderWindow; ; {
		select {
		case <-c.stop:
			window = 0 // nothing is being traced any more
		default:
		}
		caughtUp, err := c.round(window, func(e *report.Event) { due = append(due, e) })
		switch {
		case err != nil:
			return err
		case window == 0 && caughtUp:
			if count := c.unreportedLoss(); count > 0 {
				due = append(due, lostSamples(clock.Now(), -1, count))
			}
			if c.lostHits > 0 {
				due = append(due, c.takeLostHits(clock.Now()))
			}
			batches <- due
			return nil
		case len(due) > maxBacklog:
			batches <- due
			due = nil
		default:
			select {
			case batches <- due:
				due = nil
			default:
			}
		}
		if caughtUp {
			c.waitForSamples()
		}
	}
}

// round reads the rings, and passes on the events that nothing can come before any more.
func (c *collector) round(window time.Duration, visit func(*report.Event)) (caughtUp bool, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	started := c.present()
	complete := c.readSamples()
	if c.kernel != nil {
		until, err := c.kernel.Read()
		if err != nil {
			return false, err
		}
		complete = min(complete, until)
		c.kernel.Flush(complete.Add(-window), func(e *report.Event) { c.pending.Push(kernelSource, e.Time, e) })
	}
	c.pending.Flush(complete.Add(-window), visit)
	if c.marksProgress {
		visit(&report.Event{Time: complete.Add(-window), Kind: report.Progress})
	}
	return complete >= started, nil
}

// lockWithRoom takes the lock once the output has caught up, or collecting has failed.
func (c *collector) lockWithRoom() {
	c.mu.Lock()
	for !c.neverWaits && c.pending.Len() > maxBacklog && c.done != nil && len(c.done) == 0 {
		c.mu.Unlock()
		time.Sleep(pollInterval)
		c.mu.Lock()
	}
}

// push queues a hit, unless there is no room for it and it cannot wait in a ring.
func (c *collector) push(source int, hit *report.Event) {
	if c.neverWaits && (source == trapSource && c.pending.Len() > maxBacklog || c.draining && c.pending.Len() > 4*maxBacklog) {
		c.lostHits++
		return
	}
	if c.lostHits > 0 {
		c.pending.Push(source, hit.Time, c.takeLostHits(hit.Time))
	}
	c.pending.Push(source, hit.Time, hit)
}

func (c *collector) takeLostHits(at clock.Time) *report.Event {
	lost := &report.Event{Time: at, CPU: -1, Kind: report.Lost, Name: "hits", Count: c.lostHits}
	c.lostHits = 0
	return lost
}

// origin is when and where a thread trapped.
type origin struct {
	time        clock.Time
	tid         ptrace.TID
	cpu, source int
	moment      recorder.Moment
}

// addHits records one trap, which is a hit of any number of sites. For a uprobe, probed is the process's code.
func (c *collector) addHits(sites []*site, thread expr.Thread, p *process, at origin, probed *symbols.Space) {
	if c.kernel != nil {
		c.kernel.Trapped(at.tid, at.cpu, at.time, probed)
	}
	for _, s := range sites {
		e := &report.Event{Time: at.time, PID: p.PID, TID: at.tid, CPU: at.cpu, Moment: at.moment}
		if s.describe(e, thread, p.space) {
			c.push(at.source, e)
		}
	}
}

// close hands on the rest, and puts the kernel back as it was.
func (c *collector) close() (err error) {
	if c.stop != nil {
		close(c.stop)
		err = <-c.done
	}
	if c.kernel != nil {
		err = errors.Join(err, c.kernel.Close())
	}
	return errors.Join(err, c.closeSampling())
}
