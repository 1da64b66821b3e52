package native

import (
	"cmp"
	"maps"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/linux/syscalls"
)

// guardSet serves write watchpoints by page protection. A watched page is closed, that is
// read-only, unless a thread has claimed it for an instruction, a system call or a signal frame
// that writes there. While any page is open every thread single-steps, and writes are found by comparison.
//
// Protections change only when a thread starts, so it costs nothing that gdb removes and
// inserts its watchpoints at every stop.
type guardSet struct {
	watched []arch.Range
	pages   []page // in order of address
	open    int    // the pages with a copy

	claims   map[*thread][]arch.Range
	stale    []arch.Range // where protections may not be as the claims require
	resurvey bool         // the watched ranges or the mappings may have changed
	gate     arch.Addr    // a system call instruction
}

type page struct {
	addr    arch.Addr
	prot    int // the program's own
	closed  bool
	watched bool
	pinned  bool   // it cannot be closed
	copy    []byte // as last compared, while it is open
}

var everywhere = arch.Range{End: ^arch.Addr(0)}

func (g *guardSet) active() bool { return len(g.watched)+len(g.pages) > 0 }

func (g *guardSet) mustStep(t *thread) bool { return g.open > 0 || len(g.claims[t]) > 0 }

func (g *guardSet) watch(ranges []arch.Range) {
	g.watched = ranges
	g.resurvey = g.active()
}

// within returns the pages that overlap r.
func (g *guardSet) within(r arch.Range) []page {
	index := func(addr arch.Addr) int {
		i, _ := slices.BinarySearchFunc(g.pages, addr, func(p page, addr arch.Addr) int { return cmp.Compare(p.addr, addr) })
		return i
	}
	if r.End <= r.Start {
		return nil
	}
	return g.pages[index(r.Start.PageDown()):index(r.End)]
}

func (g *guardSet) anyClosed(r arch.Range) bool {
	return slices.ContainsFunc(g.within(r), func(p page) bool { return p.closed })
}

// claim asks that r be open until release.
func (g *guardSet) claim(t *thread, r arch.Range) {
	if slices.Contains(g.claims[t], r) {
		return
	}
	if g.claims == nil {
		g.claims = map[*thread][]arch.Range{}
	}
	g.claims[t] = append(g.claims[t], r)
	if g.anyClosed(r) {
		g.stale = append(g.stale, r)
	}
}

func (g *guardSet) release(t *thread) {
	for _, r := range g.claims[t] {
		if len(g.within(r)) > 0 {
			g.stale = append(g.stale, r)
		}
		g.resurvey = g.resurvey || r == everywhere
	}
	delete(g.claims, t)
}

func (g *guardSet) claimed(addr arch.Addr) bool {
	for _, ranges := range g.claims {
		if slices.ContainsFunc(ranges, arch.Span(addr, arch.PageSize).Overlaps) {
			return true
		}
	}
	return false
}

func (g *guardSet) unsettled() bool { return g.resurvey || len(g.stale) > 0 }

// settleGuards makes the protections what the claims require, by system calls of a thread
// that is stopped outside any of its own. No thread may be running the program's code.
func (p *Process) settleGuards(t *thread) error {
	g := &p.guards
	for _, other := range p.living {
		if other.vforking { // its child may write anywhere
			g.claim(other, everywhere)
		}
	}
	surveyed := g.resurvey
	if surveyed {
		if err := p.survey(t); err != nil {
			return err
		}
		g.stale = append(g.stale[:0], everywhere)
	}
	for _, r := range g.stale {
		for pages := g.within(r); len(pages) > 0; {
			n, err := p.settleRun(t, pages)
			if err != nil {
				return err
			}
			pages = pages[n:]
		}
	}
	if surveyed {
		g.pages = slices.DeleteFunc(g.pages, func(p page) bool { return !p.watched })
	}
	g.stale, g.resurvey = g.stale[:0], false
	return nil
}

// settleRun settles the first n pages, which one mprotect can serve.
func (p *Process) settleRun(t *thread, pages []page) (n int, err error) {
	g, first := &p.guards, pages[0]
	toClose := func(p page) bool { return p.watched && p.prot&unix.PROT_WRITE != 0 && !p.pinned && !g.claimed(p.addr) }
	closing := toClose(first)
	for n = 1; n < len(pages); n++ {
		next := pages[n]
		if next.addr != pages[n-1].addr+arch.PageSize || next.prot != first.prot || next.closed != first.closed || toClose(next) != closing {
			break
		}
	}
	refused := false
	if closing != first.closed {
		prot := first.prot
		if closing {
			prot &^= unix.PROT_WRITE
		}
		err = p.protect(t, arch.Span(first.addr, uint64(n)*arch.PageSize), prot)
		if refused = err != nil; refused && !closing {
			return n, err
		}
	}
	for i := range pages[:n] {
		page := &pages[i]
		page.closed, page.pinned = closing && !refused, page.pinned || refused
		switch open := page.watched && !page.closed && page.prot&unix.PROT_WRITE != 0; {
		case open && page.copy == nil:
			page.copy = p.space.readPage(page.addr)
			g.open++
		case !open && page.copy != nil:
			page.copy = nil
			g.open--
		}
	}
	return n, nil
}

func (p *Process) protect(t *thread, r arch.Range, prot int) error {
	number := syscalls.Host(t.regs.Is32Bit()).Number("mprotect")
	if err := t.flush(); err != nil {
		return err
	}
	_, err := p.tracer.Syscall(t.tid, p.guards.gate, number, uint64(r.Start), r.Len(), uint64(prot))
	t.atSignal = true
	return err
}

// survey lists the pages to be guarded, with the program's protection of each.
func (p *Process) survey(t *thread) error {
	g := &p.guards
	regs, err := t.registers()
	if err != nil {
		return err
	}
	mappings, err := procfs.Maps(t.tid)
	if err != nil {
		return err
	}
	// The client may have put a breakpoint on the last one.
	if g.gate, err = procfs.FindSyscall(mappings, p.space.memory, regs.Is32Bit()); err != nil {
		return err
	}
	pages := map[arch.Addr]page{}
	for _, old := range g.pages {
		old.watched = false
		pages[old.addr] = old
	}
	pinned := p.kernelWrittenPages(mappings)
	for _, m := range mappings {
		for _, r := range g.watched {
			for addr := max(r.Start, m.Start).PageDown(); addr < min(r.End, m.End); addr += arch.PageSize {
				page := pages[addr]
				// The child of a vfork closes nothing, since its parent's threads would fault unawares.
				page.addr, page.watched, page.pinned = addr, true, pinned[addr] || p.parent != nil
				if !page.closed {
					page.prot = m.Prot
				}
				pages[addr] = page
			}
		}
	}
	g.pages = slices.SortedFunc(maps.Values(pages), func(a, b page) int { return cmp.Compare(a.addr, b.addr) })
	return nil
}

// kernelWrittenPages returns the pages whose closing would kill the program: each thread's
// rseq area, which the kernel updates unannounced, and the end of the stack, whose protection new stack inherits.
func (p *Process) kernelWrittenPages(mappings []procfs.Mapping) map[arch.Addr]bool {
	pinned := map[arch.Addr]bool{}
	for _, t := range p.living {
		if rseq, err := t.tid.Rseq(); err == nil {
			t.rseq = rseq.Area
		}
		pinned[t.rseq.PageDown()] = true
	}
	if i := slices.IndexFunc(mappings, func(m procfs.Mapping) bool { return m.Path == "[stack]" }); i >= 0 {
		for i > 0 && mappings[i-1].End == mappings[i].Start {
			i--
		}
		pinned[mappings[i].Start] = true
	}
	return pinned
}

func (s *space) readPage(addr arch.Addr) []byte {
	contents := make([]byte, arch.PageSize)
	_, _ = s.read(addr, contents) // what cannot be read counts as zero
	return contents
}

// refresh keeps a write of the client's from being taken for the program's.
func (g *guardSet) refresh(s *space, written arch.Range) {
	for _, page := range g.within(written) {
		if page.copy != nil {
			part := written.Intersect(arch.Span(page.addr, arch.PageSize))
			_, _ = s.read(part.Start, page.copy[part.Start-page.addr:part.End-page.addr])
		}
	}
}
