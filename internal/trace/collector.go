package trace

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/backstep-dev/backstep/ftrace"
	"github.com/backstep-dev/backstep/internal/clock"
	"github.com/backstep-dev/backstep/internal/expr"
	"github.com/backstep-dev/backstep/internal/kernel"
	"github.com/backstep-dev/backstep/internal/script"
	"github.com/backstep-dev/backstep/internal/symbols"
	"github.com/backstep-dev/backstep/internal/timeline"
	"github.com/backstep-dev/backstep/ptrace"
)

const (
	pollInterval = 5 * time.Millisecond
	// Past this many unwritten events, the ptrace engine waits for the output.
	maxBacklog = 50_000
)

// The sources of events. Each CPU's samples have one, from sampleSource on.
const (
	trapSource = iota
	kernelSource
	sampleSource
)

// collector gathers events and writes them.
type collector struct {
	mu      sync.Mutex
	library symbols.Library
	pending timeline.Merger[*timeline.Event]
	kernel  *kernel.Session // nil if no kernel event is wanted
	sampling

	// The rest is the collector goroutine's, once that runs.
	messages io.Writer
	format   timeline.Format
	script   *script.Script
	file     *os.File
	writer   *timeline.Writer
	batch    []*timeline.Event
	lost     uint64
	stop     chan struct{}
	done     chan error
}

func (c *collector) say(text string) {
	var lines []string
	for line := range strings.SplitSeq(text, "\n") {
		lines = append(lines, timeline.Escape(line))
	}
	_, _ = fmt.Fprintf(c.messages, "backstep: %s\n", strings.Join(lines, "\n"))
}

// open prepares what the requests need of the kernel.
func (c *collector) open(requests []*timeline.Request) error {
	c.wantsStacks = slices.ContainsFunc(requests, func(r *timeline.Request) bool { return r.Stack })
	c.fs, c.noFS = ftrace.Open() // also removes what a killed run left
	kernelRequests := slices.DeleteFunc(slices.Clone(requests), isHitRequest)
	if len(kernelRequests) == 0 {
		return nil
	}
	err := c.noFS
	if err == nil {
		c.kernel, err = kernel.Open(c.fs, kernelRequests)
	}
	return err
}

// start begins to write. failed is called, on another goroutine, if that cannot go on.
func (c *collector) start(output string, failed func()) (err error) {
	out := os.Stdout
	if output != "" && output != "-" {
		if c.file, err = os.Create(output); err != nil {
			return fmt.Errorf("the output: %w", err)
		}
		out = c.file
	}
	c.writer, c.stop, c.done = timeline.NewWriter(out, c.format), make(chan struct{}), make(chan error, 1)
	go func() {
		err := c.collect()
		if err != nil {
			failed()
		}
		c.done <- err
	}()
	return nil
}

func (c *collector) collect() error {
	for {
		select {
		case <-c.stop:
			return c.finish()
		default:
		}
		started := clock.Now()
		complete, err := c.round(timeline.ReorderWindow)
		if err != nil {
			return err
		}
		if complete >= started {
			c.waitForSamples()
		}
	}
}

// finish writes all that is left, once nothing is being traced.
func (c *collector) finish() error {
	for end := clock.Now(); ; {
		complete, err := c.round(0)
		if err != nil {
			return err
		}
		if complete >= end {
			break
		}
	}
	if count := c.unreportedLoss(); count > 0 {
		c.lost += count
		c.writer.Write(lostSamples(clock.Now(), -1, count))
	}
	if c.lost > 0 {
		c.say(fmt.Sprintf("%d events were lost, because they came faster than they could be written; "+
			"trace less, write to a file, or for hits use --engine ptrace, which waits", c.lost))
	}
	if c.script != nil {
		return c.script.End(c.writer.Write)
	}
	return nil
}

// round reads the rings, and writes the events that nothing can come before any more.
func (c *collector) round(window time.Duration) (complete clock.Time, err error) {
	if complete, err = c.takeBatch(window); err != nil {
		return 0, err
	}
	for _, e := range c.batch {
		if c.lost += e.Count; c.script == nil {
			c.writer.Write(e)
		} else if err := c.script.Handle(e, c.writer.Write); err != nil {
			return 0, err
		}
	}
	return complete, c.writer.Flush(len(c.batch) == 0)
}

func (c *collector) takeBatch(window time.Duration) (clock.Time, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	complete := c.readSamples()
	if c.kernel != nil {
		until, err := c.kernel.Read()
		if err != nil {
			return 0, err
		}
		complete = min(complete, until)
		c.kernel.Flush(complete.Add(-window), func(e *timeline.Event) { c.pending.Push(kernelSource, e.Time, e) })
	}
	clear(c.batch)
	c.batch = c.batch[:0]
	c.pending.Flush(complete.Add(-window), func(e *timeline.Event) { c.batch = append(c.batch, e) })
	return complete, nil
}

// lockWithRoom takes the lock once the output has caught up, or has failed.
func (c *collector) lockWithRoom() {
	for c.mu.Lock(); c.pending.Len() > maxBacklog && len(c.done) == 0; c.mu.Lock() {
		c.mu.Unlock()
		time.Sleep(pollInterval)
	}
}

// origin is when and where a thread trapped.
type origin struct {
	time        clock.Time
	tid         ptrace.TID
	cpu, source int
}

// addHits records one trap, which is a hit of any number of sites. For a uprobe, probed is the process's code.
func (c *collector) addHits(sites []*site, thread expr.Thread, p *process, at origin, probed *symbols.Space) {
	if c.kernel != nil {
		c.kernel.Trapped(at.tid, at.cpu, at.time, probed)
	}
	for _, s := range sites {
		e := &timeline.Event{Time: at.time, PID: p.PID(), TID: at.tid, CPU: at.cpu}
		if s.describe(e, thread, p.space) {
			if s.watchedValue != nil && at.source == trapSource {
				e.Values = slices.Insert(e.Values, 0, timeline.Field{Name: s.name, Value: s.watchedValue.Value(thread)})
			}
			c.pending.Push(at.source, at.time, e)
		}
	}
}

// close writes the rest, and puts the kernel back as it was.
func (c *collector) close() (err error) {
	if c.writer != nil {
		close(c.stop)
		err = <-c.done
		if closeErr := c.writer.Close(); err == nil {
			err = closeErr
		}
	}
	if c.file != nil {
		err = errors.Join(err, c.file.Close())
	}
	if c.kernel != nil {
		err = errors.Join(err, c.kernel.Close())
	}
	defer c.library.Close()
	return errors.Join(err, c.closeSampling())
}
