package trace

import (
	"errors"
	"slices"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/debuginfo/expr"
	"github.com/backstep-dev/backstep/debuginfo/symbols"
	"github.com/backstep-dev/backstep/decode/cexpr"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/trace/report"
)

// needsLoaderTrap keeps breakpoint instructions out of a process that we attached to and only
// sample, which is then unharmed even if we are killed.
func (p *process) needsLoaderTrap() bool {
	s := p.session
	wantsStacks := s.collector.kernel != nil && s.collector.kernel.WantsStacks()
	if s.PID == 0 {
		return len(s.probes) > 0 || wantsStacks
	}
	return p.searched == nil || len(p.traps) > 0 || slices.ContainsFunc(s.probes, func(pr *probe) bool { return pr.missing != nil || pr.object != "" })
}

// trapLoader stops where the loader announces libraries, or failing that at the program's entry.
func (p *process) trapLoader(entry arch.Addr) error {
	image, addr := p.loader, entry // which, like the hook's, is a code address
	if image.File == nil {
		image = p.space.Images[0]
	}
	if hook := image.Symbol("_dl_debug_state"); hook != nil {
		addr = image.CodeAddress(hook.Start) + image.Bias
		if debug := image.Symbol("_r_debug"); debug != nil {
			p.loaderState = debug.Start + image.Bias + arch.Addr(3*image.ABI.WordSize)
		}
	} else if p.searched != nil {
		return nil
	}
	return p.trapLoaderAt(addr)
}

func (p *process) trapLoaderAt(addr arch.Addr) error {
	t, err := p.trapAt(addr)
	if err != nil {
		return err
	}
	t.isLoader = true
	if t.probe != nil {
		return p.renewProbe(p.plain(addr))
	}
	return nil
}

func (p *process) librariesSettled(thread *stoppedThread) bool {
	const consistent = 0
	var state [4]byte
	return p.loaderState == 0 || thread.Read(p.loaderState, state[:]) != nil || cexpr.LoadInt(state[:], false).Bits == consistent
}

// update brings the sites in line with the libraries that are loaded, given a stopped thread.
func (p *process) update(tid ptrace.TID) error {
	c := p.session.collector
	thread, err := p.readSpace(tid)
	if err != nil {
		return err
	}
	space, isFirst := p.space, p.searched == nil
	added := slices.DeleteFunc(slices.Clone(space.Images), func(i symbols.Image) bool { return slices.Contains(p.searched, i) })
	removed := slices.DeleteFunc(p.searched, func(i symbols.Image) bool { return slices.Contains(space.Images, i) })
	p.searched = slices.Clone(space.Images)

	sites := p.dropSitesIn(removed)
	var failures []error
	for _, pr := range p.session.probes {
		found, err := p.sitesOf(pr, added, isFirst, thread)
		sites, failures = append(sites, found...), append(failures, err)
	}
	if err := errors.Join(failures...); !p.session.running {
		if err == nil {
			err = p.session.review(p, sites)
		}
		if err != nil {
			return err
		}
	}
	if len(sites) > 0 {
		// Pausing may serve other threads' hits, which take the lock.
		c.mu.Unlock()
		err := p.Pause()
		c.mu.Lock()
		if err == nil {
			err = p.arm(sites)
		}
		failures = append(failures, err)
	}
	if err := errors.Join(failures...); err != nil || p.session.running {
		return err
	}
	return p.session.release()
}

// dropSitesIn disarms the groups that have sites in unloaded images, and returns their other sites.
func (p *process) dropSitesIn(removed []symbols.Image) (orphans []*site) {
	p.groups = slices.DeleteFunc(p.groups, func(g *group) bool {
		if !g.isIn(removed) {
			return false
		}
		g.disarm()
		orphans = append(orphans, slices.DeleteFunc(g.sites, func(s *site) bool { return slices.Contains(removed, s.image) })...)
		return true
	})
	for addr := range p.traps {
		if _, mapped := p.space.ImageAt(addr); !mapped {
			p.clearTrap(addr)
		}
	}
	return orphans
}

func (p *process) sitesOf(pr *probe, images []symbols.Image, isFirst bool, thread expr.Thread) (sites []*site, err error) {
	if pr.Kind == report.Watch {
		if !isFirst {
			return nil, nil
		}
		s, err := p.newWatch(pr, thread)
		if errors.Is(err, expr.ErrUnknownName) && p.session.running {
			return nil, nil // another program, run by exec
		} else if err != nil {
			return nil, err
		}
		return []*site{s}, nil
	}
	spots, err := p.resolve(pr, images)
	if err == nil && len(spots) == 0 && pr.function != "" && !pr.loose && (!p.session.running || pr.missing != nil) {
		pr.loose = true
		spots, err = p.resolve(pr, images)
		pr.loose = len(spots) > 0
	}
	for _, at := range spots {
		s, err := p.newSite(pr, at)
		if err != nil {
			return nil, err
		}
		sites, pr.missing = append(sites, s), nil
	}
	return sites, err
}
