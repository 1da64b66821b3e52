package native

import (
	"slices"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/decode/x86"
	"github.com/backstep-dev/backstep/ptrace"
)

// maxNativeRange is far above any line of source. A longer range is single-stepped.
const maxNativeRange = 1 << 20

// plantExits lets a thread run natively through its range, by planting an int3 wherever it can
// leave, or goes on in a way that only a step can tell. It reports false if the thread must step.
func (p *Process) plantExits(t *thread) bool {
	t.midRange = false
	span := t.action.Range
	regs, err := t.registers()
	if err != nil || span.Len() > maxNativeRange || t.excusedAt != 0 || len(t.deliver)+len(t.raised) > 0 ||
		p.space.vacated || p.guards.mustStep(t) || ptrace.WillRestart(regs) {
		return false
	}
	code := make([]byte, span.Len()+x86.MaxLen)
	n, _ := p.space.read(span.Start, code) // what is unreadable becomes an exit
	outside, inside := x86.RangeExits(code[:n], span, regs.PC(), t.mode())
	if slices.Contains(inside, regs.PC()) {
		return false
	}
	for _, addr := range slices.Concat(outside, inside) {
		site, err := p.space.acquire(addr)
		if err != nil {
			p.removeExits(t)
			return false
		}
		site.rangers++
		t.exits = append(t.exits, addr)
	}
	return true
}

func (p *Process) removeExits(t *thread) []arch.Addr {
	exits := t.exits
	t.exits = nil
	for _, addr := range exits {
		if site := p.space.sites[addr]; site != nil {
			site.rangers--
			p.space.retire(site)
		}
	}
	return exits
}
