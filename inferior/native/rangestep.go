package native

import (
	"slices"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/ptrace"
)

// maxNativeRange is far above any line of source. A longer range is single-stepped.
const maxNativeRange = 1 << 20

// insertRangeExits lets a thread run natively through its range, by inserting a trap wherever it can
// leave, or goes on in a way that only a step can tell. It reports false if the thread must step.
func (m *image) insertRangeExits(t *thread) bool {
	t.midRange = false
	span := t.action.Range
	regs, err := t.registers()
	if err != nil || span.Len() > maxNativeRange || t.stepOverAt != 0 || len(t.deliver)+len(t.raised) > 0 ||
		m.space.lent || m.guards.mustStep(t) || ptrace.WillRestart(regs) {
		return false
	}
	code := make([]byte, span.Len()+uint64(t.arch().MaxLen))
	n, _ := m.space.read(span.Start, code) // what is unreadable becomes an exit
	outside, inside := t.arch().RangeExits(code[:n], span, regs.PC())
	return !slices.Contains(inside, regs.PC()) && m.space.insertExits(t, slices.Concat(outside, inside)) == nil
}

// planStep precedes a step, and inserts the traps that make it if the hardware cannot.
func (s *space) planStep(t *thread) error {
	regs, err := t.registers()
	if err != nil || t.arch().PlanStep == nil {
		return err
	}
	return s.insertExits(t, t.arch().PlanStep(regs, s).Successors)
}

// insertExits inserts all of the traps or none.
func (s *space) insertExits(t *thread, exits []arch.Addr) error {
	for _, addr := range exits {
		site, err := s.acquire(addr)
		if err != nil {
			s.endRun(t)
			return err
		}
		site.exitUsers++
		t.exits = append(t.exits, addr)
	}
	return nil
}

// endRun undoes what was done to memory for one run of a thread, and returns the exits that it had.
func (s *space) endRun(t *thread) []arch.Addr {
	if site := t.uninserted; site != nil && s.sites[site.addr] == site {
		_ = s.insert(site) // fails only for code that has been unmapped
	}
	exits := t.exits
	t.uninserted, t.exits = nil, nil
	for _, addr := range exits {
		if site := s.sites[addr]; site != nil {
			site.exitUsers--
			s.release(site)
		}
	}
	return exits
}
