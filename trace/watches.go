package trace

import (
	"errors"
	"slices"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/arch/hostarch"
	"github.com/backstep-dev/backstep/debuginfo/symbols"
	"github.com/backstep-dev/backstep/decode/agent"
	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/trace/report"
)

// watches are the sites of a process's watchpoints. In a recording they share one probe, as those of a trap do.
type watches struct {
	trap
	sampler *inferior.WriteSampler // or nil
}

func (w *watches) pointOf(s *site) inferior.Watchpoint {
	return inferior.Watchpoint{Range: s.watched, Access: inferior.Write, Sampler: w.sampler}
}

func (p *process) renewWatchProbe() (err error) {
	w := &p.watches
	for _, s := range w.sites {
		err = errors.Join(err, p.Points.ClearWatchpoint(w.pointOf(s)))
	}
	w.probe, w.sampler = w.forecast(), nil
	if w.probe != nil {
		w.sampler = &inferior.WriteSampler{Probe: w.probe, Sampled: func(tid ptrace.TID, sample *agent.Sample) { p.sampled(&w.trap, tid, sample) }}
	}
	for _, s := range w.sites {
		err = errors.Join(err, p.Points.SetWatchpoint(w.pointOf(s)))
	}
	return err
}

func (p *process) watchHit(stop inferior.Stop) error {
	c, r := p.session.collector, p.session.recording
	c.lockWithRoom()
	defer c.mu.Unlock()
	thread, err := p.stopped(stop.TID)
	if err != nil || r != nil && r.miss != nil {
		return nil // it has been killed, or the replay will come here again
	}
	hit := slices.DeleteFunc(slices.Clone(p.watches.sites), func(s *site) bool { return s.watched != stop.Watchpoint.Range })
	c.addHits(hit, thread, p, p.originOf(stop.TID), nil)
	if p.watches.learnStack(thread) {
		return p.renewWatchProbe()
	}
	return nil
}

// writers remembers the places from which a watched object has been written, while the code stays the same.
type writers struct {
	space  *symbols.Space
	engine string
	byPC   map[arch.Addr]*report.Site
}

func (s *site) writerAt(regs *arch.Registers, space *symbols.Space) *report.Site {
	if s.writers.space != space || s.writers.engine != s.info.Engine {
		s.writers = writers{space, s.info.Engine, map[arch.Addr]*report.Site{}}
	}
	pc := regs.PC()
	if known := s.writers.byPC[pc]; known != nil {
		return known
	}
	// The trap comes after the instruction that made the access, but for a sample on ARM.
	access := pc - 1
	if !usesTraps(s.info.Engine) && hostarch.Of(regs).WatchesEarly {
		access = pc
	}
	writer := &report.Site{Engine: s.info.Engine, Frame: symbols.Frame{PC: pc}}
	if image, ok := space.ImageAt(access); ok {
		writer.Place = image.Places(access - image.Bias)[0]
	}
	s.writers.byPC[pc] = writer
	return writer
}
