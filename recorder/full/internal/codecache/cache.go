//go:build amd64

package codecache

import (
	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/decode/x86"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder"
	"github.com/backstep-dev/backstep/recorder/full/internal/space"
)

// Cache holds the translations of one program. It decides what to translate and when to drop it,
// and moves a thread's state between guest and host.
type Cache struct {
	*routines
	*pcMap
	*arena
	Breakpoints Breakpoints
	Branches    BranchList
	Calls       Calls
	Checks      Checks
	Loads       Loads
	Samples     Samples
	Scratch     Scratch
	Slots       Slots
	Stores      Stores
	Traces      Traces

	tables     *tables
	guest      guestCode
	blocks     blockTable
	translator translator
	mailbox    mailboxServer
	reuse      reuse
	spread     spread
	x87        keptX87
	queue      []wanted // kept for its memory
	unlimited  bool     // the last run was
}

// New makes a cache in the memfd that the target has mapped, or will map, at base.
func New(fd int, base arch.Addr, vdso VDSO) (*Cache, error) { return newAt(fd, 0, base, vdso) }

// Spare makes the nth further cache in c's memfd, for a process that runs at the same time.
// None with a higher n may be open.
func (c *Cache) Spare(fd, n int) (*Cache, error) {
	return newAt(fd, int64(n)*ArenaSize, c.base, c.guest.vdso)
}

func newAt(fd int, inFile int64, base arch.Addr, vdso VDSO) (*Cache, error) {
	a, err := mapArena(fd, inFile, base)
	if err != nil {
		return nil, err
	}
	room, err := mapTables()
	if err != nil {
		a.Close()
		return nil, err
	}
	code := &assembler{a, a.memory[:0:tracesAt]}
	fixed := &routines{assembler: code}
	pcs := &pcMap{assembler: code, entries: room.pcs[:0]}
	c := &Cache{
		arena: a, tables: room, routines: fixed, pcMap: pcs, guest: guestCode{vdso: vdso, pages: map[arch.Addr]*page{}}, mailbox: mailboxServer{mailbox: &a.shared.Mailbox},
		Calls: Calls{a, fixed}, Checks: Checks{arena: a}, Samples: Samples{a, pcs}, Scratch: Scratch{arena: a}, Slots: Slots{arena: a},
	}
	traceCode := &assembler{a, a.memory[:tracesAt:missesAt]}
	pcs.traces = &pcMap{assembler: traceCode}
	c.Traces = Traces{assembler: traceCode, profile: profile{arena: a}, blocks: &c.blocks, pcs: pcs.traces, blockPCs: pcs}
	c.blocks = newBlockTable(fixed, &c.guest, room, c.wake, &c.Traces)
	c.Branches = BranchList{arena: a, scratch: &c.Scratch}
	c.Breakpoints = Breakpoints{blocks: &c.blocks, pcs: pcs, at: map[arch.Addr]*breakpoint{}}
	c.Loads = Loads{arena: a, blocks: &c.blocks, sites: map[arch.Addr]bool{}}
	c.Stores = Stores{arena: a, blocks: &c.blocks, learnt: map[arch.Addr]bool{}}
	c.translator = translator{
		assembler: code, routines: fixed, guest: &c.guest, pcs: pcs, blocks: &c.blocks,
		breakpoints: &c.Breakpoints, loads: &c.Loads, stores: &c.Stores, reuse: &c.reuse, table: tableAt,
	}
	fixed.emit()
	c.translator.code, c.translator.mode = c.translator.code[:blocksAt], noMode
	c.Samples.drop()
	return c, nil
}

// Close unmaps the stub's view, and frees its tables.
func (c *Cache) Close() {
	c.arena.Close()
	c.tables.free()
}

// CloseSpare is Close, and also frees the arena's memory.
func (c *Cache) CloseSpare(fd int) {
	_ = unix.Fallocate(fd, unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, c.inFile, ArenaSize) // a memfd always can
	c.Close()
}

// Use makes the cache that of another process, or of the same one at another time.
// What was translated from code that differs there is dropped.
func (c *Cache) Use(memory *ptrace.Memory, mappings *space.Space) {
	c.Traces.drop()
	c.guest.use(memory, mappings, c.blocks.unlinkPage)
}

// Uses reports whether the cache is that of the process with these mappings.
func (c *Cache) Uses(mappings *space.Space) bool { return c.guest.mappings == mappings }

// Invalidate drops what was translated from r, after its contents or its mapping changed.
func (c *Cache) Invalidate(r arch.Range) { c.guest.changed(r, c.blocks.unlinkPage) }

// Fetch decodes the guest instruction at pc.
func (c *Cache) Fetch(pc arch.Addr) (i Instruction) {
	c.blocks.use(pc)
	code, _ := c.guest.codeAt(pc, x86.MaxLen)
	c.guest.decode(&i, pc, code, c.guest.pageAt(pc))
	return i
}

// Enter returns the host registers that continue guest, which is not inside a rep
// instruction. The tick will not pass limit. after is the exit that guest has just come from, if any.
func (c *Cache) Enter(guest *Guest, limit recorder.Tick, after Exit) arch.Registers {
	c.unlimited = limit == Unlimited
	if c.unlimited {
		c.spread.note(&c.guest, guest.Regs.PC(), after)
	}
	if after.IsMiss() {
		c.mailbox.noteExit()
	}
	ahead := afterExit
	if c.mailbox.open(c.addr(c.giveUp)) {
		ahead = onRequest
	}
	host := guest.Regs
	c.shared.Template = host
	c.shared.Template.OrigRax = arch.NoSyscall
	host.Rip = uint64(c.addr(c.prepare(host.PC(), after == MissIndirect, ahead).body))
	if c.unlimited {
		c.Traces.extendIfDue(c)
	}
	c.borrowsGS = c.Traces.pcs.nearBase != 0
	if c.borrowsGS {
		host.GsBase = uint64(c.Traces.pcs.nearBase)
	}
	host.R11 = uint64(limit-guest.Tick) + 1
	c.shared.Regs[x86.R11], c.shared.FsBase, c.shared.TickBase = guest.Regs.R11, host.FsBase, uint64(limit)+1
	return host
}

// Leave returns the guest's state for a thread that is about to run the host instruction at
// host.PC(), or has faulted there.
func (c *Cache) Leave(host *arch.Registers, faulted bool) (Guest, Exit) {
	regs := *host
	m, ok := c.blocks.missAt(&regs)
	if !ok {
		m, ok = c.resolve(&regs, faulted)
	}
	if !ok {
		return Guest{}, NotMapped
	}
	if m.kind == exitStale {
		c.blocks.unlink(c.blocks.blockAt(m.pc))
	}
	c.blocks.use(m.pc)
	c.restoreGS(&regs)
	guest := m.guest(c.shared, regs)
	c.Stores.unsampled = m.state&afterStore != 0
	c.Samples.forgetAt(guest.Position(), c.Stores.unsampled)
	return guest, exits[m.kind]
}

// Translated reports whether the block at pc is there to be entered.
func (c *Cache) Translated(pc arch.Addr) bool { return c.blocks.blockAt(pc) != 0 && !c.mustFlush() }

// TranslateMiss translates for a miss that was an exit, where the thread will not be entered.
func (c *Cache) TranslateMiss(pc arch.Addr, miss Exit) {
	if !c.mustFlush() && c.guest.predictable(pc) {
		c.prepare(pc, miss == MissIndirect, onRequest)
	}
}

// ServeMisses answers the misses of the thread that has just been set running, while they are
// frequent, and until it is told that something else needs the stub.
func (c *Cache) ServeMisses(needed func() bool) { c.mailbox.serve(c.answer, needed) }

// answer returns where a thread goes on after a miss of an entry, or without one of an indirect
// branch to pc. The thread is in host code, so a flush has to wait for its exit.
func (c *Cache) answer(id entryID, pc arch.Addr) arch.Addr {
	known := int(id) < len(c.blocks.entries)
	if id != 0 && known {
		pc = c.blocks.entries[id].pc
	}
	if !known || c.mustFlush() || !c.guest.predictable(pc) {
		return c.addr(c.giveUp)
	}
	e := c.prepare(pc, id == 0, onRequest)
	if id == 0 {
		return c.addr(e.lookup)
	}
	return c.addr(e.body)
}

func (c *Cache) wantedMode() mode {
	profiled := c.unlimited && canTrace && c.spread.profiles()
	return mode{c.Stores.version, c.Checks.level, c.Branches.on, c.Loads.replays && len(c.Loads.sites) > 0, c.unlimited, profiled}
}

// CodeSize returns the bytes of translated code.
func (c *Cache) CodeSize() int { return len(c.translator.code) }

// RanUnlimited reports whether the last run, of any process, was Unlimited.
func (c *Cache) RanUnlimited() bool { return c.unlimited }

func (c *Cache) mustFlush() bool {
	full := c.blocks.here()+2*maxBlockSize > tracesAt || len(c.blocks.entries)+2*maxBlockInstructions > maxEntries
	return full || c.wantedMode() != c.translator.mode
}

// flush drops every translation. No thread may be in one.
func (c *Cache) flush() {
	if c.wantedMode() == c.translator.mode { // it is full, and would be again
		c.reuse = reuse{}
	}
	c.Traces.drop()
	c.Shelve()
	c.restart(c.stock(c.reuse.shelf, c.wantedMode()))
}

// restart makes the cache have only what has been stocked.
func (c *Cache) restart(s stock) {
	c.translator.code, c.translator.mode = c.translator.code[:blocksAt+offset(len(s.kept.code))], s.mode
	c.blocks.lists = s.lists
	clear(c.blocks.ran.detached)
	c.earlier, c.entries = packedPCs{s.kept.pcs, s.kept.blocks}, c.entries[:0]
	c.guest.pages, c.guest.lastPage = make(map[arch.Addr]*page, len(s.kept.pages)), nil
	for _, b := range c.Breakpoints.at {
		b.patches = nil
	}
	for _, site := range s.kept.sites {
		c.Loads.sites[site] = true
	}
	c.reuse = s.reuse
}

// lookahead says how far blocks are translated ahead of need.
type lookahead struct{ blocks, depth int }

var (
	// An exit costs as much as translating some hundred instructions, and a request as a few.
	afterExit = lookahead{blocks: 48, depth: 5}
	onRequest = lookahead{blocks: 2, depth: 1}
)

// wanted is a block to translate.
type wanted struct {
	pc       arch.Addr
	indirect bool
	depth    int
}

// prepare returns the entry at pc with its block, which is translated if need be, with its likely successors.
func (c *Cache) prepare(pc arch.Addr, indirect bool, ahead lookahead) *entry {
	if c.mustFlush() {
		c.flush()
	}
	first := c.blocks.entryAt(pc)
	c.queue = append(c.queue[:0], wanted{pc: pc, indirect: indirect})
	for n := 0; n < len(c.queue) && ahead.blocks > 0 && (n == 0 || !c.mustFlush()); n++ {
		next := c.queue[n]
		id := c.blocks.entryAt(next.pc)
		if c.blocks.entries[id].block != 0 { // a return address, say, that has been jumped to
			c.blocks.admitIndirect(next, id)
			c.reuse.mirror(c.blocks.code)
			continue
		}
		if n > 0 && !c.guest.predictable(next.pc) {
			continue
		}
		ahead.blocks--
		for _, successor := range c.translator.translate(next, id) {
			successor.depth = next.depth + 1
			if successor.depth <= ahead.depth {
				c.queue = append(c.queue, successor)
			}
		}
	}
	return &c.blocks.entries[first]
}
