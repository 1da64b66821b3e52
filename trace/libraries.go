package trace

import (
	"cmp"
	"errors"
	"maps"
	"slices"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/debuginfo/expr"
	"github.com/backstep-dev/backstep/debuginfo/symbols"
	"github.com/backstep-dev/backstep/decode/cexpr"
	"github.com/backstep-dev/backstep/trace/report"
)

// needsCode reports whether the trace has to know what code the processes load.
func (s *session) needsCode() bool {
	return len(s.probes) > 0 || s.collector.wantsStacks
}

// trapLoader stops where the loader announces libraries, or failing that at the program's entry.
func (p *process) trapLoader() error {
	image, addr := p.loader, p.entry // which, like the hook's, is a code address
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

// update brings the sites in line with the libraries that are loaded.
func (p *process) update(thread *stoppedThread) error {
	s := p.session
	if err := p.readSpace(thread); err != nil {
		return err
	}
	if s.List {
		return s.list([]*process{p})
	}
	sites, err := p.search()
	if err == nil && !s.running {
		err = s.review(p, sites)
	}
	if watchErr := locateWatches(sites, thread); watchErr != nil {
		sites, err = slices.DeleteFunc(sites, (*site).isWatch), cmp.Or(err, watchErr)
	}
	if err != nil && !s.running {
		return err
	}
	if err := errors.Join(err, p.pauseAndArm(sites)); err != nil || s.running {
		return err
	}
	return s.release()
}

// search returns the sites that have to be armed, now that the process's space has changed.
func (p *process) search() (sites []*site, err error) {
	space, isFirst := p.space, p.searched == nil
	added := slices.DeleteFunc(slices.Clone(space.Images), func(i symbols.Image) bool { return slices.Contains(p.searched, i) })
	removed := slices.DeleteFunc(p.searched, func(i symbols.Image) bool { return slices.Contains(space.Images, i) })
	p.searched = slices.Clone(space.Images)
	sites = p.dropSitesIn(removed)
	for _, pr := range p.session.probes {
		found, failure := p.sitesOf(pr, added, isFirst)
		sites, err = append(sites, found...), errors.Join(err, failure)
	}
	return sites, err
}

func (p *process) pauseAndArm(sites []*site) error {
	if len(sites) == 0 {
		return nil
	}
	// Pausing may serve other threads' hits, which take the lock.
	c := p.session.collector
	c.mu.Unlock()
	err := p.Pause()
	c.mu.Lock()
	if err != nil {
		return err
	}
	return p.arm(sites)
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
	maps.DeleteFunc(p.semaphores, func(_ arch.Addr, image symbols.Image) bool { return slices.Contains(removed, image) })
	return orphans
}

func (p *process) sitesOf(pr *probe, images []symbols.Image, isFirst bool) (sites []*site, err error) {
	if pr.Kind == report.Watch {
		if !isFirst {
			return nil, nil
		}
		s, err := p.newWatch(pr)
		if errors.Is(err, expr.ErrUnknownName) { // it may be for another of the programs
			pr.unknown = err
			return nil, nil
		} else if err != nil {
			return nil, err
		}
		return []*site{s}, nil
	}
	spots, err := p.resolveAnyhow(pr, images)
	if err != nil {
		return nil, err
	}
	return p.newSites(pr, spots)
}

// resolveAnyhow tries the wider readings of a name that has not been found as it is written.
func (p *process) resolveAnyhow(pr *probe, images []symbols.Image) ([]spot, error) {
	spots, err := p.resolve(pr, images)
	isLost := func() bool { return err == nil && len(spots) == 0 && pr.function != "" && !pr.wasFound }
	if isLost() && pr.starred != nil {
		written := pr.location
		pr.takeStarAsWildcard()
		spots, err = p.resolve(pr, images)
		if isLost() {
			pr.location = written
		}
	}
	if isLost() && pr.pattern == nil {
		pr.loose = true
		spots, err = p.resolve(pr, images)
		pr.loose = len(spots) > 0
	}
	pr.wasFound = pr.wasFound || len(spots) > 0
	return spots, err
}

func (p *process) newSites(pr *probe, spots []spot) (sites []*site, err error) {
	for _, at := range spots {
		s, err := p.newSite(pr, at)
		if err != nil {
			return nil, err
		}
		sites, pr.missing = append(sites, s), nil
	}
	return sites, nil
}
