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
		m.space.lent || m.guards.mustStep(t) || ptrace.WillRestart(regs) || regs.Conditional() || t.early.pc != 0 {
		return false
	}
	code := make([]byte, span.Len()+uint64(t.arch().MaxLen))
	n, _ := m.space.read(span.Start, code) // what is unreadable becomes an exit
	outside, inside := t.arch().RangeExits(code[:n], span, regs.CodePC())
	return !slices.Contains(inside, regs.CodePC()) && m.space.insertExits(t, slices.Concat(outside, inside)) == nil
}

// insertExits inserts all of the traps, at code addresses, or none.
func (s *space) insertExits(t *thread, exits []arch.Addr) error {
	for _, addr := range exits {
		site, err := s.acquire(addr)
		if err != nil {
			s.endRun(t)
			return err
		}
		site.exitUsers++
		t.exits = append(t.exits, site.addr)
	}
	return nil
}

// endRun undoes what was done to memory for one run of a thread, and returns the exits that it had.
func (s *space) endRun(t *thread) []arch.Addr {
	for _, site := range t.uninserted {
		if s.sites[site.addr] == site {
			_ = s.insert(site) // fails only for code that has been unmapped
		}
	}
	exits := t.exits
	t.uninserted, t.exits, t.planned = nil, nil, plannedStep{}
	for _, addr := range exits {
		if site := s.sites[addr]; site != nil {
			site.exitUsers--
			s.release(site)
		}
	}
	return exits
}
