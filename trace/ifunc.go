package trace

import (
	"fmt"
	"slices"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/debuginfo/suggest"
	"github.com/backstep-dev/backstep/debuginfo/symbols"
)

// An IFUNC's symbol is a resolver, which the loader calls to pick the version for this processor.
// The choice is read from a slot that has been bound, or else taken when the resolver returns.

type resolverID struct {
	file  *symbols.File
	start arch.Addr
}

func (p *process) ifuncSpots(pr *probe, image symbols.Image, resolver *symbols.Symbol) ([]spot, error) {
	if chosen := p.chosenBy(image, resolver); chosen != 0 {
		return p.chosenSpots(pr, image, resolver, chosen)
	}
	spots := returns(image, resolver, image.ScopeAt(resolver.Start))
	if spots[0].viaCaller {
		return nil, fmt.Errorf("%s is chosen at run time (an IFUNC), and has not been yet; name the version that runs%s", resolver.Name,
			suggest.Hint("__"+resolver.Name+"_", slices.Values(image.Names(true))))
	}
	for i := range spots {
		spots[i].resolver = resolver
	}
	return spots, nil
}

func (p *process) chosenSpots(pr *probe, image symbols.Image, resolver *symbols.Symbol, chosen arch.Addr) ([]spot, error) {
	holder, isCode := p.space.ImageAt(chosen)
	if !isCode {
		return nil, fmt.Errorf("the version of %s that was chosen, at %v, is in no file", resolver.Name, chosen)
	}
	if holder == image {
		p.session.finder.chosen[resolverID{image.File, resolver.Start}] = chosen - image.Bias
	}
	return pr.functionSpots(holder, resolver, holder.NoteCode(chosen-holder.Bias))
}

// chosenBy returns the code address that a resolver has picked, or 0.
func (p *process) chosenBy(image symbols.Image, resolver *symbols.Symbol) arch.Addr {
	known, wasSeen := p.session.finder.chosen[resolverID{image.File, resolver.Start}]
	if wasSeen && p.observed != nil {
		return known + image.Bias
	}
	word, memory := make([]byte, image.ABI.WordSize), p.memory()
	for _, user := range append([]symbols.Image{image}, p.space.Images...) {
		var own arch.Addr
		if user == image {
			own = resolver.Start
		}
		for _, slot := range user.Slots(resolver.Name, own) {
			if memory.Read(slot.Addr+user.Bias, word) != nil {
				continue
			}
			chosen := arch.Addr(arch.Word(word))
			holder, _ := p.space.ImageAt(chosen)
			isBound := chosen != slot.Initial && chosen != slot.Initial+user.Bias
			if isBound && holder.File != nil && (holder == image || holder.Path == "[vdso]") && !isOtherVersion(holder, chosen, resolver) {
				return chosen
			}
		}
	}
	return 0
}

// isOtherVersion recognizes a plain function of the same name, which a library keeps for older programs.
func isOtherVersion(holder symbols.Image, code arch.Addr, resolver *symbols.Symbol) bool {
	function := holder.FunctionAt(code - holder.Bias)
	return holder.OS != nil && function != nil && function.Name == resolver.Name
}

func (p *process) armResolvers(sites []*site) error {
	if p.Process == nil {
		p.chores = append(p.chores, func() error { return p.armResolvers(sites) })
		return nil
	}
	g := &group{process: p, sites: p.stillLoaded(sites), engine: ptraceEngine}
	p.groups = append(p.groups, g)
	if p.session.recording != nil {
		return g.armProbes()
	}
	return g.armTraps()
}

// awaitChoice has the result of a resolver armed, before the thread goes on.
func (p *process) awaitChoice(at *site, thread *stoppedThread) {
	chosen := arch.Addr(*thread.regs.ByDWARF()[at.image.ABI.Results[0]])
	if thread.regs.Is32Bit() {
		chosen = arch.Addr(uint32(chosen))
	}
	p.chores = append(p.chores, func() error {
		spots, err := p.chosenSpots(at.probe, at.image, at.resolver, chosen)
		if err != nil {
			return fmt.Errorf("%v: %w", at.probe, err)
		}
		sites, err := p.newSites(at.probe, spots)
		if err != nil {
			return err
		}
		return p.pauseAndArm(slices.DeleteFunc(sites, p.isArmed))
	})
}

func (p *process) isArmed(s *site) bool {
	return slices.ContainsFunc(p.groups, func(g *group) bool {
		return slices.ContainsFunc(g.sites, func(other *site) bool { return other.probe == s.probe && other.addr() == s.addr() })
	})
}
