package trace

import (
	"slices"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/debuginfo/expr"
	"github.com/backstep-dev/backstep/decode/agent"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder"
)

// In a recording, translated code takes a sample at a trap and runs on. What it samples is a
// forecast. If a sample turns out to lack something, the replay goes back and stops at that hit.

const (
	// maxMisses is how often a trap may send the replay back before it stops at every hit.
	maxMisses = 3
	// A probe knows this many stacks, and samples at most so much of one.
	maxStacks, maxStackSample = 8, 64 << 10
	// smallBatch hits are handed to the output at once, if it has room for them.
	smallBatch = 1024
)

// probing is a trap's part in that.
type probing struct {
	probe  *agent.Probe // or nil
	misses int
	// stackTops are where stacks were seen to end, the latest last.
	stackTops []arch.Addr
}

// miss is a hit whose sample was not enough.
type miss struct {
	trap *trap
	at   recorder.Position
	tid  ptrace.TID
}

func (g *group) armProbes() error {
	err := g.armTraps()
	for _, s := range g.sites {
		if err == nil && !s.isWatch() {
			err = g.process.renewProbe(s.addr())
		}
	}
	if err == nil && slices.ContainsFunc(g.sites, (*site).isWatch) {
		err = g.process.renewWatchProbe()
	}
	return err
}

func (p *process) renewProbe(addr arch.Addr) error {
	t := p.traps[addr]
	if t == nil {
		return nil
	}
	t.probe = t.forecast()
	return p.setTrap(addr, t)
}

func (t *trap) wantsStack() bool {
	return slices.ContainsFunc(t.sites, func(s *site) bool { return s.probe.Stack })
}

// forecast returns nil if each hit needs a stop.
func (t *trap) forecast() *agent.Probe {
	if t.isLoader || t.seesCalls() || t.misses >= maxMisses {
		return nil
	}
	probe := &agent.Probe{Samples: true}
	for _, s := range t.sites {
		if s.viaCaller || s.resolver != nil || slices.ContainsFunc(s.expressions(), func(e *expr.Expr) bool { return !e.Forecast(probe) }) {
			return nil
		}
		if s.watchedValue != nil && !s.watchedValue.Forecast(probe) {
			return nil
		}
	}
	if t.wantsStack() {
		probe.Reads = append(probe.Reads, traceStack(t.stackTops))
	}
	return probe
}

// traceStack samples from the red zone to the top that is just above. Elsewhere it fails, which stops the thread.
func traceStack(tops []arch.Addr) (code agent.Expression) {
	const rsp, redZone = 7, 128
	code = code.Register(rsp).Const(redZone).Then(agent.Sub)
	found := make([]agent.Label, len(tops))
	for i, top := range tops {
		code = code.Then(agent.Dup).Const(uint64(top)).Then(agent.Swap, agent.Sub)
		code, found[i] = code.Then(agent.Dup).Const(maxStackSample).Then(agent.LessUnsigned).JumpIf()
		code = code.Then(agent.Pop)
	}
	return code.Const(0).Then(agent.Dup, agent.DivUnsigned).Land(found...).Then(agent.Trace, agent.End)
}

// learnStack notes how far up a stopped thread's stack was read, and reports whether that is news to the probe.
func (t *trap) learnStack(thread *stoppedThread) bool {
	const step = 256
	top := (thread.stackRead + step - 1) &^ (step - 1)
	covers := func(known arch.Addr) bool { return top <= known && known-top < maxStackSample }
	if t.probe == nil || !t.wantsStack() || thread.stackRead == 0 || slices.ContainsFunc(t.stackTops, covers) {
		return false
	}
	t.stackTops = append(slices.DeleteFunc(t.stackTops, func(known arch.Addr) bool { return top-known < maxStackSample }), top)
	t.stackTops = t.stackTops[max(0, len(t.stackTops)-maxStacks):]
	return true
}

// sampled serves a hit that did not stop.
func (p *process) sampled(t *trap, tid ptrace.TID, sample *agent.Sample) {
	r := p.session.recording
	if r.miss != nil {
		return
	}
	r.thread, r.hits = expr.Sampled{Sample: sample}, r.hits[:0]
	at := recorder.Position{Tick: recorder.Tick(sample.Tick), PC: sample.Regs.PC()}
	for _, s := range t.sites {
		if sample.Store != nil && !sample.Store.Overlaps(s.watched) {
			continue
		}
		if e := r.events.next(); s.describe(e, &r.thread, p.space) {
			r.hits = append(r.hits, r.events.take())
		}
	}
	if r.thread.Missed {
		r.miss = &miss{t, at, tid}
		if sample.Store != nil {
			r.miss.at.PC = sample.Store.PC
		}
		return
	}
	for _, e := range r.hits {
		e.Time, e.PID, e.TID, e.CPU = r.clock.At(at.Tick), p.PID, tid, -1
		e.Moment = recorder.Moment{Part: r.Part.Part, Position: at}
		p.session.collector.pending.Push(trapSource, e.Time, e)
	}
	// Small batches stay in the processor's cache.
	if p.session.collector.pending.Len() >= smallBatch && len(r.batches) < cap(r.batches) {
		p.session.handOver()
	}
}

// goBack returns to the hit that was missed, where the thread will stop once it is resumed.
func (p *process) goBack() error {
	r := p.session.recording
	err := p.Pause()
	for _, more := p.Engine.NextStop(); more; _, more = p.Engine.NextStop() {
	}
	if err == nil {
		err = r.engine.GoTo(r.miss.at)
	}
	if err == nil && r.miss.trap == &p.watches.trap {
		if p.traps[r.miss.at.PC] != nil { // whose hit came before the write
			p.served[r.miss.tid] = r.miss.at.PC
		}
		p.watches.misses = maxMisses
		err = p.renewWatchProbe()
	} else if err == nil {
		r.miss.trap.misses++
		err = p.renewProbe(r.miss.at.PC)
	}
	r.miss = nil
	if err != nil {
		return err
	}
	return p.ResumeAll()
}

// countStop tells the user why a trace is slow, once it is.
func (s *session) countStop() {
	const many = 2000
	s.recording.stops++
	if s.recording.stops == many && s.engines[0].name == replayEngine {
		s.warn("many hits need a stop of the replay, which is slow: computed addresses, " +
			"bad pointers, deep stacks and the returns of functions that leave by a jump do")
	}
}
