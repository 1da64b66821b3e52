package codecache

import (
	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder/full/internal/space"
)

// Cache holds the translations of one program.
type Cache struct {
	arena
	emitter
	routines
	tables
	vdso VDSO

	memory   *ptrace.Memory
	mappings *space.Space
	version  space.Version
	pages    map[arch.Addr]*page
	lastPage *page

	fetched [maxBlockBytes]byte
	work    translator // kept for its buffers
	queue   []wanted

	breakpoints breakpoints
	listening   listening
	guards      guards
	Branches    BranchList
	Scratch     Scratch
	Slots       Slots
	Calls       Calls
	ranX87      bool
}

// New makes a cache in the memfd that the target has mapped, or will map, at base.
func New(fd int, base arch.Addr, vdso VDSO) (*Cache, error) { return newAt(fd, 0, base, vdso) }

// Spare makes the nth further cache in c's memfd, for a process that runs at the same time.
// They must be made in order.
func (c *Cache) Spare(fd, n int) (*Cache, error) {
	return newAt(fd, int64(n)*ArenaSize, c.base, c.vdso)
}

// CloseSpare is Close, and also frees the memory.
func (c *Cache) CloseSpare(fd int) {
	_ = unix.Fallocate(fd, unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, c.inFile, ArenaSize) // a memfd always can
	c.Close()
}

func newAt(fd int, inFile int64, base arch.Addr, vdso VDSO) (*Cache, error) {
	a, err := mapArena(fd, inFile, base)
	if err != nil {
		return nil, err
	}
	c := &Cache{arena: a, vdso: vdso, tables: newTables(), breakpoints: breakpoints{at: map[arch.Addr]*breakpoint{}}}
	c.Scratch.arena, c.Slots.arena, c.Calls.arena = &c.arena, &c.arena, &c.arena
	c.Branches = BranchList{arena: &c.arena, scratch: &c.Scratch}
	c.code = a.memory[:0:missesAt]
	c.emitRoutines()
	c.flush()
	c.dropSamples()
	return c, nil
}

// Close unmaps the stub's view.
func (c *Cache) Close() { _ = unix.Munmap(c.arena.memory) } // cannot fail for a whole mapping

// flush drops every translation.
func (c *Cache) flush() {
	c.code = c.code[:blocksAt]
	c.clearTables()
	c.pages, c.lastPage = map[arch.Addr]*page{}, nil
	for _, b := range c.breakpoints.at {
		b.patches = nil
	}
	for low := range 1 << 16 {
		c.setTable(uint16(low), c.indirectMiss)
	}
}

// eagerness says how far blocks are translated ahead of need.
type eagerness struct{ blocks, depth int }

var (
	// An exit costs as much as translating some hundred instructions, and a request as a few.
	afterExit = eagerness{blocks: 48, depth: 5}
	onRequest = eagerness{blocks: 2, depth: 1}
)

func (c *Cache) mustFlush() bool {
	full := c.here()+2*maxBlockSize > missesAt || len(c.entries)+2*maxBlockInstructions > maxEntries
	return full || c.guards.wanted != c.guards.level || c.Branches.wanted != c.Branches.on
}

// Translated reports whether the block at pc is there to be entered.
func (c *Cache) Translated(pc arch.Addr) bool {
	return c.entries[c.find(pc)].block != 0 && !c.mustFlush()
}

// wanted is a block to translate.
type wanted struct {
	pc       arch.Addr
	indirect bool
	depth    int
}

// prepare returns the entry at pc with its block, which is translated if need be, with its likely successors.
func (c *Cache) prepare(pc arch.Addr, indirect bool, eager eagerness) *entry {
	if c.mustFlush() {
		c.guards.level, c.Branches.on = c.guards.wanted, c.Branches.wanted
		c.flush()
	}
	first := c.entryAt(pc)
	c.queue = append(c.queue[:0], wanted{pc: pc, indirect: indirect})
	for n := 0; n < len(c.queue) && eager.blocks > 0 && (n == 0 || !c.mustFlush()); n++ {
		next := c.queue[n]
		id := c.entryAt(next.pc)
		if c.entries[id].block != 0 { // a return address, say, that has been jumped to
			c.admitIndirect(next, id)
			continue
		}
		if n > 0 && !c.predictable(next.pc) {
			continue
		}
		eager.blocks--
		for _, successor := range c.translate(next, id) {
			if successor.depth = next.depth + 1; successor.depth <= eager.depth {
				c.queue = append(c.queue, successor)
			}
		}
	}
	return &c.entries[first]
}

// admitIndirect lets indirect branches reach a block that was translated for direct ones.
func (c *Cache) admitIndirect(w wanted, id entryID) {
	if e := &c.entries[id]; w.indirect && e.check == 0 {
		c.emitCheck(e)
		c.jump(e.body)
		c.chain(id, w.depth == 0)
	}
}

// predictable reports whether code can be translated before it is about to run.
func (c *Cache) predictable(pc arch.Addr) bool {
	kind := c.pageAt(pc).kind
	return kind != notCode && kind != volatileCode
}
