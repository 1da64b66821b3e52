package native

import (
	"bytes"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/decode/x86"
	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/ptrace"
)

const int3 = 0xcc

// space is an address space and the engine's changes to its contents. The program may
// overwrite or unmap any of those, so each is looked for before it is hidden or undone.
type space struct {
	memory *ptrace.Memory
	users  int // a vfork's child shares it

	sites map[arch.Addr]*site
	// retired sites may live on in the child of a fork that is still to be reported.
	retired map[arch.Addr]byte
	vacated bool // no site is planted, for an untraced child runs here

	detours     map[arch.Addr]*detour // by slot
	detourFor   map[arch.Addr]*detour // by the instruction's address
	detoursFull bool
}

// site is a place that needs an int3.
type site struct {
	addr     arch.Addr
	original byte
	planted  bool
	client   *inferior.Breakpoint
	rangers  int  // threads for which it is an exit of a range
	noDetour bool // the search for one failed
}

func (p *Process) openSpace(tid ptrace.TID) error {
	memory, err := ptrace.OpenMemory(tid)
	if errors.Is(err, unix.EACCES) { // it can still be run, and let go
		memory, err = ptrace.NoMemory(fmt.Errorf("%w: it is not dumpable, or is another user's, so this needs CAP_SYS_PTRACE", err)), nil
	}
	if err == nil {
		p.space = newSpace(memory)
	}
	return err
}

func newSpace(memory *ptrace.Memory) *space {
	return &space{
		memory: memory, users: 1,
		sites: map[arch.Addr]*site{}, retired: map[arch.Addr]byte{},
		detours: map[arch.Addr]*detour{}, detourFor: map[arch.Addr]*detour{},
	}
}

func (s *space) share() *space {
	s.users++
	return s
}

func (s *space) close() {
	if s.users--; s.users == 0 {
		s.memory.Close()
	}
}

func (s *space) breakpoint(addr arch.Addr) *inferior.Breakpoint {
	if site := s.sites[addr]; site != nil {
		return site.client
	}
	return nil
}

func holds(memory *ptrace.Memory, addr arch.Addr, want ...byte) bool {
	var buffer [detourSize]byte
	got := buffer[:len(want)]
	_, err := memory.Read(addr, got)
	return err == nil && bytes.Equal(got, want)
}

// acquire returns the planted site at addr. The caller makes itself a user of it.
func (s *space) acquire(addr arch.Addr) (*site, error) {
	found := s.sites[addr]
	if found == nil {
		found = &site{addr: addr}
	}
	if err := s.plant(found); err != nil {
		return nil, err
	}
	s.sites[addr] = found
	return found, nil
}

// retire removes a site unless it still has a user.
func (s *space) retire(site *site) {
	if site.client == nil && site.rangers == 0 {
		s.lift(site)
		delete(s.sites, site.addr)
		s.retired[site.addr] = site.original
	}
}

func (s *space) plant(site *site) error {
	var current [1]byte
	if _, err := s.memory.Read(site.addr, current[:]); err != nil || s.vacated || site.planted && current[0] == int3 {
		return err
	}
	err := s.memory.Write(site.addr, []byte{int3})
	site.original, site.planted = current[0], err == nil
	return err
}

func (s *space) lift(site *site) {
	if site.planted {
		unplant(s.memory, site.addr, site.original)
	}
	site.planted = false
}

func unplant(memory *ptrace.Memory, addr arch.Addr, original byte) {
	if holds(memory, addr, int3) {
		_ = memory.Write(addr, []byte{original}) // it was writable, and is still there
	}
}

// vacate lifts every site until occupy.
func (s *space) vacate() {
	s.vacated = true
	for _, site := range s.sites {
		s.lift(site)
	}
}

func (s *space) occupy() {
	s.vacated = false
	for _, site := range s.sites {
		_ = s.plant(site) // fails only for code that has been unmapped
	}
}

// strip undoes every change. No thread may be in a detour.
func (s *space) strip() {
	s.vacate()
	clear(s.sites)
	s.vacated = false
	s.eraseDetours()
}

// stripCopy undoes every change in the copy of the space that a fork has made.
func (s *space) stripCopy(child *ptrace.Memory) {
	for addr, site := range s.sites {
		unplant(child, addr, site.original)
	}
	for addr, original := range s.retired {
		if s.sites[addr] == nil && holds(s.memory, addr, original) {
			unplant(child, addr, original)
		}
	}
	for _, d := range s.detours {
		d.erase(child)
	}
}

// tidy drops what is needed only while threads run.
func (s *space) tidy() {
	if s.users == 1 {
		clear(s.retired)
		if s.detoursFull {
			s.eraseDetours()
		}
	}
}

func (s *space) read(addr arch.Addr, buffer []byte) (int, error) {
	n, err := s.memory.Read(addr, buffer)
	got := arch.Span(addr, uint64(n))
	s.eachSite(got, func(site *site) {
		if b := &buffer[site.addr-addr]; site.planted && *b == int3 {
			*b = site.original
		}
	})
	for _, d := range s.detours {
		if slot := arch.Span(d.slot, uint64(len(d.code))); slot.Overlaps(got) && d.intact(s.memory) {
			part := slot.Intersect(got)
			copy(buffer[part.Start-addr:part.End-addr], d.displaced[part.Start-d.slot:])
		}
	}
	return n, err
}

func (s *space) write(addr arch.Addr, data []byte) error {
	var covered []*site
	s.eachSite(arch.Span(addr, uint64(len(data))), func(site *site) {
		if site.planted {
			covered = append(covered, site)
		}
	})
	if len(covered) > 0 {
		data = slices.Clone(data)
	}
	for _, site := range covered {
		site.original, data[site.addr-addr] = data[site.addr-addr], int3
	}
	return s.memory.Write(addr, data)
}

func (s *space) eachSite(r arch.Range, visit func(*site)) {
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

// instruction decodes the program's instruction at addr, and returns its bytes.
func (s *space) instruction(addr arch.Addr, mode x86.Mode) (x86.Inst, []byte, error) {
	code := make([]byte, x86.MaxLen)
	n, readErr := s.read(addr, code)
	inst, err := x86.Decode(code[:n], mode)
	if err != nil {
		return inst, nil, errors.Join(err, readErr)
	}
	return inst, code[:inst.Len], nil
}

func isSyscall(inst *x86.Inst) bool {
	const intN, sysenter = 0xcd, 0x134
	return inst.Flow == x86.Syscall || inst.Opcode == sysenter || inst.Opcode == intN && byte(inst.Imm) == 0x80
}
