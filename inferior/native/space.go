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
	host   *arch.Arch
	users  int // a vfork's child shares it

	sites map[arch.Addr]*site
	// moribund sites may live on in the child of a fork that is still to be reported.
	moribund map[arch.Addr]*site
	lent     bool // no site is inserted, for an untraced child runs here

	copies    map[arch.Addr]*displacedCopy // by slot
	copyOf    map[arch.Addr]*displacedCopy // by the instruction's address
	cavesFull bool
}

// site is a place that needs a trap.
type site struct {
	addr      arch.Addr
	mode      arch.Addr // what makes addr a code address
	trap      []byte
	original  []byte
	inserted  bool
	client    *inferior.Breakpoint
	exitUsers int  // threads for which it is an exit of a range
	noCopy    bool // the search for one failed
}

func newSpace(memory *ptrace.Memory, tid ptrace.TID) *space {
	regs, _ := tid.Registers() // fails only for a thread that will not be given a breakpoint
	return &space{
		memory: memory, users: 1, host: hostarch.Of(&regs),
		sites: map[arch.Addr]*site{}, moribund: map[arch.Addr]*site{},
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

// acquire returns the inserted site at a code address. The caller makes itself a user of it.
func (s *space) acquire(pc arch.Addr) (*site, error) {
	addr := pc &^ s.host.ModeBit
	found := s.sites[addr]
	if found == nil {
		found = &site{addr: addr, mode: pc - addr}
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
		s.moribund[site.addr] = site
	}
}

// insert is idempotent, and inserts the trap again if the program has overwritten it.
func (s *space) insert(site *site) error {
	var buffer [arch.MaxTrapLen]byte
	trap, current, err := s.trapAt(site.addr|site.mode, &buffer)
	if err != nil || s.lent || site.inserted && bytes.Equal(current, site.trap) {
		return err
	}
	site.trap, site.original = trap, append(site.original[:0], current...)
	err = s.memory.Write(site.addr, trap)
	site.inserted = err == nil
	return err
}

// trapAt returns the trap for a code address, and the bytes that it would cover.
func (s *space) trapAt(pc arch.Addr, buffer *[arch.MaxTrapLen]byte) (trap, current []byte, err error) {
	trap = s.host.Trap.Bytes
	n, err := s.memory.Read(pc&^s.host.ModeBit, buffer[:len(trap)])
	if s.host.Trap.For != nil {
		trap = s.host.Trap.For(buffer[:], pc)
	}
	if n < len(trap) {
		return nil, nil, err
	}
	return trap, buffer[:len(trap)], nil
}

// holdsTrap reports whether the instruction at a code address is the one that debuggers insert.
func (s *space) holdsTrap(pc arch.Addr) bool {
	trap, current, err := s.trapAt(pc, new([arch.MaxTrapLen]byte))
	return err == nil && bytes.Equal(current, trap)
}

// coversTrap reports whether the program has a trap of its own beneath a site.
func (s *space) coversTrap(site *site) bool {
	if s.host.Trap.Advance > 0 {
		return bytes.Equal(site.original, site.trap)
	}
	inst, _ := s.host.Decode(site.original, site.addr|site.mode) // it is whole
	return inst.Traps
}

func (s *space) uninsert(site *site) {
	if site.inserted {
		site.restoreCode(s.memory)
	}
	site.inserted = false
}

func (s *site) restoreCode(memory *ptrace.Memory) {
	if holds(memory, s.addr, s.trap) {
		_ = memory.Write(s.addr, s.original) // it was writable, and is still there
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
	for _, site := range s.sites {
		site.restoreCode(child)
	}
	for addr, site := range s.moribund {
		if s.sites[addr] == nil && holds(s.memory, addr, site.original) {
			site.restoreCode(child)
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
		if part, at := overlap(buffer[:n], addr, site.span()); site.inserted && site.shows(part, s.memory) {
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
		copy(part, site.trap[at:])
	}
	return s.memory.Write(addr, data)
}

// overlap returns the part of data, which lies at addr, that is within r, and how far into r that begins.
func overlap(data []byte, addr arch.Addr, r arch.Range) (part []byte, offset arch.Addr) {
	shared := r.Intersect(arch.Span(addr, uint64(len(data))))
	return data[shared.Start-addr : shared.End-addr], shared.Start - r.Start
}

func (s *site) span() arch.Range { return arch.Span(s.addr, uint64(len(s.original))) }

// shows reports whether bytes that were read from the site are its trap's. A part of it does not tell.
func (s *site) shows(part []byte, memory *ptrace.Memory) bool {
	return bytes.Equal(part, s.trap) || len(part) < len(s.trap) && holds(memory, s.addr, s.trap)
}

// eachSite visits those that overlap r.
func (s *space) eachSite(r arch.Range, visit func(*site)) {
	if r.Len() < uint64(len(s.sites)) {
		for addr := r.Start - min(r.Start, arch.Addr(len(s.host.Trap.Bytes)-1)); addr < r.End; addr++ {
			if site := s.sites[addr]; site != nil && site.span().Overlaps(r) {
				visit(site)
			}
		}
		return
	}
	for _, site := range s.sites {
		if site.span().Overlaps(r) {
			visit(site)
		}
	}
}

// instruction decodes the program's instruction at a thread's pc, and returns its bytes. It needs the registers cached.
func (s *space) instruction(t *thread) (arch.Instruction, []byte, error) {
	code := make([]byte, t.arch().MaxLen)
	n, readErr := s.read(t.regs.PC(), code)
	inst, err := t.arch().Decode(code[:n], t.regs.CodePC())
	if err != nil {
		return inst, nil, errors.Join(err, readErr)
	}
	return inst, code[:inst.Len], nil
}
