package trace

import (
	"errors"
	"slices"
	"strings"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/arch/hostarch"
	"github.com/backstep-dev/backstep/debuginfo/symbols"
)

// A return is seen at the function's own return instructions, which is right whatever happens to
// its stack. If it may leave by a jump, the return is seen in the caller instead. A call that an
// exception or a longjmp has ended must then be forgotten before the caller comes there another way.

const coldSuffix = ".cold"

// returns finds a function's return instructions, unless it may also leave by a jump.
func returns(image symbols.Image, function *symbols.Symbol, entry *symbols.Scope) (spots []spot) {
	viaCaller := []spot{{image: image, scope: entry, returning: entry, viaCaller: true}}
	if function == nil || function.Len() == 0 {
		return viaCaller
	}
	pieces := []arch.Range{function.Range}
	for i := 0; i < len(pieces); i++ {
		for addr, inst := range image.Instructions(pieces[i]) {
			holdsTarget := func(r arch.Range) bool { return r.Contains(inst.Target) }
			leaves := inst.Flow == arch.IndirectJump
			if isBranch(inst) && !slices.ContainsFunc(pieces, holdsTarget) {
				cold := image.FunctionAt(inst.Target)
				leaves = cold == nil || !strings.Contains(cold.Name, coldSuffix) || !holdsTarget(cold.Range)
				if !leaves {
					pieces = append(pieces, cold.Range)
				}
			}
			if leaves && !entry.IsGo() { // Go moves stacks, so its calls cannot be matched by stack pointer
				return viaCaller
			}
			if inst.Flow == arch.Return {
				spots = append(spots, spot{image: image, scope: image.ScopeAt(addr).Outermost(), returning: entry})
			}
		}
	}
	if len(spots) == 0 {
		return viaCaller // it never returns
	}
	return spots
}

func isBranch(inst arch.Instruction) bool { return inst.Flow == arch.Jump || inst.Flow == arch.Branch }

// returnPoint is a trap's part in the returns that are seen in callers.
type returnPoint struct {
	// returning, unless nil, holds the calls that will come back here, by their stack pointer then.
	// Their thread does not matter, since a coroutine may be resumed on another.
	returning map[arch.Addr][]*site
	// leadsTo are the traps that this one's call or branch comes before. Whatever they await of this frame is over.
	leadsTo []*trap
}

func (r *returnPoint) seesCalls() bool { return r.returning != nil || r.leadsTo != nil }

// endCalls returns the sites whose calls have just returned.
func (r *returnPoint) endCalls(thread *stoppedThread) []*site {
	sp := thread.regs.SP()
	returned := r.returning[sp]
	delete(r.returning, sp)
	for _, later := range r.leadsTo {
		delete(later.returning, sp)
	}
	if returned == nil || !poppedPC(thread) {
		return nil
	}
	return returned
}

// poppedPC reports false if the red zone shows that the thread has made another call since, as a catch clause does.
func poppedPC(thread *stoppedThread) bool {
	abi := hostarch.Of(&thread.regs).ABI
	word := make([]byte, abi.WordSize)
	return abi.RedZone == 0 || thread.Read(thread.regs.SP()-arch.Addr(len(word)), word) != nil || arch.Addr(arch.Word(word)) == thread.regs.PC()
}

// awaitReturn notes a call at its entry, and reports whether its caller still needs a trap.
func (p *process) awaitReturn(s *site, thread *stoppedThread) bool {
	code, sp, err := hostarch.Of(&thread.regs).ReturnAddress(&thread.regs, thread)
	if err != nil {
		return false
	}
	if _, isCode := p.space.ImageAt(p.plain(code)); !isCode {
		return false
	}
	note := func(t *trap) {
		if !slices.Contains(t.returning[sp], s) {
			t.returning[sp] = slices.Insert(t.returning[sp], 0, s)
		}
	}
	if t := p.traps[p.plain(code)]; t != nil && t.returning != nil {
		note(t)
		return false
	}
	p.chores = append(p.chores, func() error {
		t, err := p.trapReturns(code, s.addr())
		if t != nil {
			note(t)
		}
		return err
	})
	return true
}

// trapReturns traps a return address, and the other ways to it. callee is the function that was entered.
func (p *process) trapReturns(code, callee arch.Addr) (*trap, error) {
	if t := p.traps[p.plain(code)]; t != nil && t.returning != nil {
		return t, nil
	}
	t, err := p.stoppingTrap(code, func(t *trap) { t.returning = map[arch.Addr][]*site{} })
	if err != nil {
		return nil, err
	}
	image, _ := p.space.ImageAt(p.plain(code))
	for _, way := range waysTo(image, p.plain(code)-image.Bias, callee-image.Bias) {
		_, failure := p.stoppingTrap(image.CodeAddress(way)+image.Bias, func(before *trap) { before.leadsTo = append(before.leadsTo, t) })
		err = errors.Join(err, failure)
	}
	return t, err
}

// stoppingTrap is trapAt for a change after which a sample is no longer enough.
func (p *process) stoppingTrap(code arch.Addr, change func(*trap)) (*trap, error) {
	t, err := p.trapAt(code)
	if err != nil {
		return nil, err
	}
	change(t)
	if t.probe != nil {
		err = p.renewProbe(p.plain(code))
	}
	return t, err
}

// waysTo lists the branches to a return address, and the call before it unless that can only enter callee.
func waysTo(image symbols.Image, returnAddr, callee arch.Addr) (ways []arch.Addr) {
	if image.File == nil {
		return nil
	}
	caller := image.FunctionAt(returnAddr - 1)
	if caller == nil {
		return nil
	}
	inStep := false
	for addr, inst := range image.Instructions(caller.Range) {
		isCall := (inst.Flow == arch.Call || inst.Flow == arch.IndirectCall) && addr+arch.Addr(inst.Len) == returnAddr
		inStep = inStep || isCall
		if isCall && inst.Target != callee || isBranch(inst) && inst.Target == returnAddr {
			ways = append(ways, addr)
		}
	}
	if !inStep {
		return nil // it has data among its code, or this is a signal's return
	}
	if cold := image.Symbol(caller.Name + coldSuffix); cold != nil {
		for addr, inst := range image.Instructions(cold.Range) {
			if isBranch(inst) && inst.Target == returnAddr {
				ways = append(ways, addr)
			}
		}
	}
	return slices.DeleteFunc(ways, image.InAtomicSequence)
}

// inheritCalls lets the child of a fork return from the calls that its parent was in.
func (p *process) inheritCalls(code arch.Addr, parents *trap) error {
	t, err := p.trapReturns(code, 0)
	if t != nil {
		for sp, sites := range parents.returning {
			t.returning[sp] = slices.Clone(sites)
		}
	}
	return err
}
