package native

import (
	"cmp"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/linux/syscalls"
	"github.com/backstep-dev/backstep/ptrace"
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

	claims    map[*thread][]arch.Range
	stale     []arch.Range // where protections may not be as the claims require
	rescanDue bool         // the watched ranges or the mappings may have changed

	rings ringSearch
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
	if !g.active() { // system calls have gone unseen
		g.rings = ringSearch{}
	}
	g.watched = ranges
	g.rescanDue = g.active()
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
		g.rescanDue = g.rescanDue || r == everywhere
	}
	delete(g.claims, t)
}

// releaseUnlessRestarting keeps the claims of an interrupted call. To close their pages takes a call of ours,
// which would end the temporary mask of a sigsuspend before its signal was delivered.
func (g *guardSet) releaseUnlessRestarting(t *thread) {
	if !ptrace.WillRestart(&t.regs) {
		g.release(t)
	}
}

func (g *guardSet) claimed(addr arch.Addr) bool {
	for _, ranges := range g.claims {
		if slices.ContainsFunc(ranges, arch.Span(addr, uint64(arch.PageSize)).Overlaps) {
			return true
		}
	}
	return false
}

func (g *guardSet) unsettled() bool { return g.rescanDue || len(g.stale) > 0 }

func (s *space) readPage(addr arch.Addr) []byte {
	contents := make([]byte, arch.PageSize)
	_, _ = s.read(addr, contents) // what cannot be read counts as zero
	return contents
}

// refresh keeps a write of the client's from being taken for the program's.
func (g *guardSet) refresh(s *space, written arch.Range) {
	for _, page := range g.within(written) {
		if page.copy != nil {
			part := written.Intersect(arch.Span(page.addr, uint64(arch.PageSize)))
			_, _ = s.read(part.Start, page.copy[part.Start-page.addr:part.End-page.addr])
		}
	}
}

// guardUse is a thread's part in page protection.
type guardUse struct {
	touches []arch.Range // what its present step may write, beyond its claims
	// suspendedCall is the call that a restart_syscall would go on with.
	suspendedCall syscalls.Call
	unblocked     ptrace.SignalSet // what has been taken out of its mask while it runs
	rseq          arch.Addr
}

// takeFault reports whether a signal is a write to a closed page. The thread then tries again with it open.
func (g *guardSet) takeFault(t *thread, info *ptrace.Siginfo) bool {
	addr := info.Addr()
	if info.Signal() != unix.SIGSEGV || info.Code() != ptrace.CodeAccessDenied || !g.anyClosed(arch.Span(addr, 1)) {
		return false
	}
	g.claim(t, arch.Span(addr, 1))
	return true
}
