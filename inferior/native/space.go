package native

import (
	"bytes"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/arch/hostarch"
	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/ptrace"
)

// image is what an exec replaces: the address space, and all that the engine has set in it.
type image struct {
	space    *space
	watch    watchSet
	guards   guardSet
	actions  forcedActions
	budget   followBudget
	requests requestWatch
	parent   *Process // whose memory this child of a vfork runs in
	// vforked marks such a child, even if another engine has the parent.
	vforked bool
}

func (m *image) openSpace(tid ptrace.TID) error {
	memory, err := ptrace.OpenMemory(tid)
	if errors.Is(err, unix.EACCES) { // it can still be run, and let go
		memory, err = ptrace.NoMemory(fmt.Errorf("%w: it is not dumpable, or is another user's, so this needs CAP_SYS_PTRACE", err)), nil
	}
	if err == nil {
		m.space = newSpace(memory, tid)
	}
	return err
}

// space is an address space and the engine's changes to its contents. The program may
// overwrite or unmap any of those, so each is looked for before it is hidden or undone.
type space struct {
	memory *ptrace.Memory
	trap   []byte
	users  int // a vfork's child shares it

	sites map[arch.Addr]*site
	// moribund sites may live on in the child of a fork that is still to be reported.
	moribund map[arch.Addr][]byte
	lent     bool // no site is inserted, for an untraced child runs here

	copies    map[arch.Addr]*displacedCopy // by slot
	copyOf    map[arch.Addr]*displacedCopy // by the instruction's address
	cavesFull bool
}

// site is a place that needs a trap.
type site struct {
	addr      arch.Addr
	original  []byte
	inserted  bool
	client    *inferior.Breakpoint
	exitUsers int  // threads for which it is an exit of a range
	noCopy    bool // the search for one failed
}

func newSpace(memory *ptrace.Memory, tid ptrace.TID) *space {
	regs, _ := tid.Registers() // fails only for a thread that will not be given a breakpoint
	return &space{
		memory: memory, users: 1, trap: hostarch.Of(&regs).Trap.Bytes,
		sites: map[arch.Addr]*site{}, moribund: map[arch.Addr][]byte{},
		copies: map[arch.Addr]*displacedCopy{}, copyOf: map[arch.Addr]*displacedCopy{},
	}
}

func (s *space) share(pid ptrace.TID) *space {
	s.users++
	s.memory.Share(pid)
	return s
}

func (s *space) close(pid ptrace.TID) {
	s.users--
	s.memory.Unshare(pid)
	if s.users == 0 {
		s.memory.Close()
	}
}

func (s *space) breakpoint(addr arch.Addr) *inferior.Breakpoint {
	if site := s.sites[addr]; site != nil {
		return site.client
	}
	return nil
}

func holds(memory *ptrace.Memory, addr arch.Addr, want []byte) bool {
	var buffer [arch.MaxDisplacedLen]byte
	got := buffer[:len(want)]
	_, err := memory.Read(addr, got)
	return err == nil && bytes.Equal(got, want)
}

// acquire returns the inserted site at addr. The caller makes itself a user of it.
func (s *space) acquire(addr arch.Addr) (*site, error) {
	found := s.sites[addr]
	if found == nil {
		found = &site{addr: addr, original: make([]byte, len(s.trap))}
	}
	if err := s.insert(found); err != nil {
		return nil, err
	}
	s.sites[addr] = found
	return found, nil
}

// release removes a site unless it still has a user.
func (s *space) release(site *site) {
	if site.client == nil && site.exitUsers == 0 {
		s.uninsert(site)
		delete(s.sites, site.addr)
		s.moribund[site.addr] = site.original
	}
}

// insert is idempotent, and inserts the trap again if the program has overwritten it.
func (s *space) insert(site *site) error {
	var buffer [arch.MaxTrapLen]byte
	current := buffer[:len(s.trap)]
	if _, err := s.memory.Read(site.addr, current); err != nil || s.lent || site.inserted && bytes.Equal(current, s.trap) {
		return err
	}
	copy(site.original, current)
	err := s.memory.Write(site.addr, s.trap)
	site.inserted = err == nil
	return err
}

func (s *space) uninsert(site *site) {
	if site.inserted {
		s.restoreCode(s.memory, site.addr, site.original)
	}
	site.inserted = false
}

func (s *space) restoreCode(memory *ptrace.Memory, addr arch.Addr, original []byte) {
	if holds(memory, addr, s.trap) {
		_ = memory.Write(addr, original) // it was writable, and is still there
	}
}

// uninsertAll takes out every site until reinsertAll.
func (s *space) uninsertAll() {
	s.lent = true
	for _, site := range s.sites {
		s.uninsert(site)
	}
}

func (s *space) reinsertAll() {
	s.lent = false
	for _, site := range s.sites {
		_ = s.insert(site) // fails only for code that has been unmapped
	}
}

// strip undoes every change. No thread may be in a displaced copy.
func (s *space) strip() {
	s.uninsertAll()
	clear(s.sites)
	s.lent = false
	s.eraseCopies()
}

// stripCopy undoes every change in the copy of the space that a fork has made.
func (s *space) stripCopy(child *ptrace.Memory) {
	for addr, site := range s.sites {
		s.restoreCode(child, addr, site.original)
	}
	for addr, original := range s.moribund {
		if s.sites[addr] == nil && holds(s.memory, addr, original) {
			s.restoreCode(child, addr, original)
		}
	}
	for _, d := range s.copies {
		d.erase(child)
	}
}

// tidy drops what is needed only while threads run.
func (s *space) tidy() {
	if s.users == 1 {
		clear(s.moribund)
		if s.cavesFull {
			s.eraseCopies()
		}
	}
}

// read gives the program's own bytes.
func (s *space) read(addr arch.Addr, buffer []byte) (int, error) {
	n, err := s.memory.Read(addr, buffer)
	got := arch.Span(addr, uint64(n))
	s.eachSite(got, func(site *site) {
		if part, at := overlap(buffer[:n], addr, site.span()); site.inserted && bytes.HasPrefix(s.trap[at:], part) {
			copy(part, site.original[at:])
		}
	})
	for _, d := range s.copies {
		if slot := arch.Span(d.slot, uint64(len(d.Code))); slot.Overlaps(got) && d.intact(s.memory) {
			part, at := overlap(buffer[:n], addr, slot)
			copy(part, d.covered[at:])
		}
	}
	return n, err
}

// Read implements arch.Memory.
func (s *space) Read(addr arch.Addr, buffer []byte) error {
	_, err := s.read(addr, buffer)
	return err
}

// write leaves the traps in place, and changes what is beneath them.
func (s *space) write(addr arch.Addr, data []byte) error {
	var covered []*site
	s.eachSite(arch.Span(addr, uint64(len(data))), func(site *site) {
		if site.inserted {
			covered = append(covered, site)
		}
	})
	if len(covered) > 0 {
		data = slices.Clone(data)
	}
	for _, site := range covered {
		part, at := overlap(data, addr, site.span())
		copy(site.original[at:], part)
		copy(part, s.trap[at:])
	}
	return s.memory.Write(addr, data)
}

// overlap returns the part of data, which lies at addr, that is within r, and how far into r that begins.
func overlap(data []byte, addr arch.Addr, r arch.Range) (part []byte, offset arch.Addr) {
	shared := r.Intersect(arch.Span(addr, uint64(len(data))))
	return data[shared.Start-addr : shared.End-addr], shared.Start - r.Start
}

func (s *site) span() arch.Range { return arch.Span(s.addr, uint64(len(s.original))) }

// eachSite visits those that overlap r.
func (s *space) eachSite(r arch.Range, visit func(*site)) {
	r.Start -= min(r.Start, arch.Addr(len(s.trap)-1))
	if r.Len() < uint64(len(s.sites)) {
		for addr := r.Start; addr < r.End; addr++ {
			if site := s.sites[addr]; site != nil {
				visit(site)
			}
		}
		return
	}
	for addr, site := range s.sites {
		if r.Contains(addr) {
			visit(site)
		}
	}
}

// instruction decodes the program's instruction at a thread's pc, and returns its bytes. It needs the registers cached.
func (s *space) instruction(t *thread) (arch.Instruction, []byte, error) {
	code := make([]byte, t.arch().MaxLen)
	n, readErr := s.read(t.regs.PC(), code)
	inst, err := t.arch().Decode(code[:n], t.regs.PC())
	if err != nil {
		return inst, nil, errors.Join(err, readErr)
	}
	return inst, code[:inst.Len], nil
}
