// Package tracing is a trace experiment: tracepoints, state variables, and the buffer of frames
// that they collect. It is told when a thread reaches a tracepoint, and never runs the target.
package tracing

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/decode/agent"
)

// Cause says why an experiment is not running, in the protocol's words.
type Cause string

// The causes.
const (
	neverRun   Cause = "tnotrun"
	running    Cause = "tunknown"
	Requested  Cause = "tstop"
	bufferFull Cause = "tfull"
	ClientLeft Cause = "tdisconnected"
	passCount  Cause = "tpasscount"
	Failed     Cause = "terror"
)

// Thread is a stopped thread.
type Thread interface {
	agent.Target
	// Registers returns the values of the numbered registers, one after another.
	Registers(numbers []int) ([]byte, error)
}

// ThreadID tells threads apart.
type ThreadID int32

// Experiment is everything that a client has defined, and what came of running it.
type Experiment struct {
	// Disconnected says that the experiment goes on without the client.
	Disconnected bool
	// User and Notes are for people, and StopNote says why one of them stopped it.
	User, Notes, StopNote string
	Buffer                Buffer

	tracepoints []*Tracepoint
	variables   map[int]*variable
	readOnly    []arch.Range

	cause            Cause
	problem          string
	culprit          int // the tracepoint that ended the run
	started, stopped time.Time
	stepping         map[ThreadID][]*stepping
}

// stepping is a while-stepping in progress.
type stepping struct {
	tracepoint *Tracepoint
	left       uint64
}

// NewExperiment returns an experiment with nothing in it.
func NewExperiment() *Experiment {
	e := &Experiment{Buffer: Buffer{size: DefaultBufferSize}}
	e.Clear()
	return e
}

// Clear forgets the definitions and the frames.
func (e *Experiment) Clear() {
	e.Stop(Requested, "")
	e.tracepoints, e.readOnly = nil, nil
	e.variables = map[int]*variable{1: {name: timestampName, builtIn: true}}
	e.Buffer.clear()
	e.cause, e.culprit = neverRun, 0
}

// Start begins a run. A frame holds the numbered registers.
func (e *Experiment) Start(description *arch.Description, registers []int) {
	e.Buffer.clear()
	e.Buffer.description, e.Buffer.registers = description, registers
	for _, t := range e.tracepoints {
		t.hits, t.usage = 0, 0
	}
	for _, v := range e.variables {
		v.value = v.initial
	}
	e.cause, e.culprit, e.started, e.stopped = running, 0, time.Now(), time.Time{}
	e.stepping = map[ThreadID][]*stepping{}
}

// Running reports whether frames are being collected.
func (e *Experiment) Running() bool { return e.cause == running }

// Stop ends the run, if there is one. The problem goes with Failed.
func (e *Experiment) Stop(cause Cause, problem string) {
	if e.Running() {
		e.cause, e.problem, e.stopped, e.stepping = cause, problem, time.Now(), nil
	}
}

func (e *Experiment) stopFor(t *Tracepoint, cause Cause, problem string) {
	if e.Running() {
		e.culprit = t.number
	}
	e.Stop(cause, problem)
}

// Addresses returns where breakpoints are needed.
func (e *Experiment) Addresses() map[arch.Addr]bool {
	addresses := map[arch.Addr]bool{}
	for _, t := range e.tracepoints {
		if t.Enabled && e.Running() {
			addresses[t.addr] = true
		}
	}
	return addresses
}

// Hit collects for the tracepoints at the address that a thread has reached.
func (e *Experiment) Hit(id ThreadID, thread Thread, addr arch.Addr) {
	for _, t := range e.tracepoints {
		if t.addr != addr || !t.Enabled || !e.Running() || !e.holds(t, thread) {
			continue
		}
		t.hits++
		e.collect(t, t.actions, thread)
		if t.steps > 0 && e.Running() {
			e.stepping[id] = append(e.stepping[id], &stepping{t, t.steps})
		} else {
			e.checkPassCount(t)
		}
	}
}

// OwesSteps reports whether the thread must be single-stepped, for a while-stepping.
func (e *Experiment) OwesSteps(id ThreadID) bool { return len(e.stepping[id]) > 0 }

// Stepped collects after a thread has executed one instruction.
func (e *Experiment) Stepped(id ThreadID, thread Thread) {
	for _, s := range e.stepping[id] {
		e.collect(s.tracepoint, s.tracepoint.stepActions, thread)
		s.left--
		if s.left == 0 {
			e.checkPassCount(s.tracepoint)
		}
		if !e.Running() {
			return
		}
	}
	if e.OwesSteps(id) {
		e.stepping[id] = slices.DeleteFunc(e.stepping[id], func(s *stepping) bool { return s.left == 0 })
	}
}

func (e *Experiment) holds(t *Tracepoint, thread Thread) bool {
	if t.condition == nil {
		return true
	}
	machine := agent.Machine{Target: thread, Variables: e}
	value, err := machine.Evaluate(t.condition)
	if err != nil {
		e.stopFor(t, Failed, err.Error())
	}
	return value != 0
}

func (e *Experiment) checkPassCount(t *Tracepoint) {
	if t.passCount > 0 && t.hits >= t.passCount {
		e.stopFor(t, passCount, "")
	}
}

func (e *Experiment) collect(t *Tracepoint, actions []action, thread Thread) {
	c := &collector{experiment: e, thread: thread}
	err := c.perform(actions)
	if err == nil {
		err = e.Buffer.add(t, c.blocks)
	}
	switch {
	case errors.Is(err, errFull):
		e.Stop(bufferFull, "")
	case err != nil:
		e.stopFor(t, Failed, err.Error())
	default:
		t.usage += uint64(len(c.blocks))
	}
}

// SetReadOnly names the memory that need not be collected, since it never changes.
func (e *Experiment) SetReadOnly(ranges []arch.Range) { e.readOnly = ranges }

// ReadOnlyFrom returns the number of such bytes that start at addr.
func (e *Experiment) ReadOnlyFrom(addr arch.Addr) uint64 {
	for _, r := range e.readOnly {
		if r.Contains(addr) {
			return uint64(r.End - addr)
		}
	}
	return 0
}

// Status returns the reply to qTStatus.
func (e *Experiment) Status() string {
	cause := string(e.cause)
	switch e.cause {
	case Requested:
		cause += fmt.Sprintf(":%x", e.StopNote)
	case Failed:
		cause += fmt.Sprintf(":%x", e.problem)
	}
	b := &e.Buffer
	return fmt.Sprintf("T%d;%s:%x;tframes:%x;tcreated:%x;tfree:%x;tsize:%x;circular:%d;disconn:%d;starttime:%x;stoptime:%x;username:%x;notes:%x",
		digit(e.Running()), cause, e.culprit, len(b.frames), b.created, b.size-len(b.data), b.size, digit(b.Circular),
		digit(e.Disconnected), microseconds(e.started), microseconds(e.stopped), e.User, e.Notes)
}

func digit(flag bool) int {
	if flag {
		return 1
	}
	return 0
}

func microseconds(t time.Time) int64 {
	if t.IsZero() {
		return 0
	}
	return t.UnixMicro()
}
