//go:build amd64

package codecache

import (
	"encoding/binary"
	"slices"
	"time"

	"golang.org/x/sys/cpu"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/arch/amd64"
)

// Traces are a second translation of the hot code of an Unlimited run. They have no cold code among them, have small
// functions inlined, and replace most indirect branches by a comparison or a shadow jump table.
//
// They lie over the blocks, which know nothing of them: a block's first mark becomes a jump to its trace, and traces
// leave by links of their own. They are never kept for another process, and whatever makes one of them wrong drops them all.
type Traces struct {
	*assembler
	profile       profile
	blocks        *blockTable
	pcs, blockPCs *pcMap
	allowed       bool
	pace          tracePace
	traceTables
}

// traceTables say what the traces are made of.
type traceTables struct {
	// labels are the places at which the guest's state is all in place but for r11.
	labels map[node]offset
	// links are the branches to blocks.
	links map[arch.Addr][]offset
	// lookups are the heads of their chains; redispatch ends each, and tries those of the blocks.
	lookups    map[uint16]offset
	redispatch offset
	// redirects are the marks that have become jumps.
	redirects map[offset]arch.Addr
	pages     map[arch.Addr]bool
	shadows   map[jumpTable]*shadow
}

// tracePace keeps looking for hot code, and translating it, to a small share of the run.
type tracePace struct {
	lookAt time.Time
	// idle counts the looks in a row that have led to no trace.
	idle int
	due  bool
	// paidAt is when the run will have earned what traces have cost so far.
	paidAt time.Time
}

const (
	lookInterval = 5 * time.Millisecond
	maxIdleLooks = 4
	// Translating traces takes one part in traceShare of the run, after an advance.
	traceShare, traceAdvance = 40, 12 * time.Millisecond
)

// canTrace is false without rorx, which compares without the flags.
var canTrace = cpu.X86.HasBMI2

// Allow says whether the next Unlimited runs may use traces. A watchpoint would see their additional reads.
func (t *Traces) Allow(allowed bool) {
	t.allowed = allowed
	if !t.allowed && t.labels != nil {
		t.drop()
	}
}

// NextLook returns when Look is next worth calling.
func (t *Traces) NextLook() time.Time { return t.pace.lookAt }

// Look watches an Unlimited run for a moment, if that is due. It reports whether the thread should exit, to be entered with new traces.
func (t *Traces) Look() bool {
	p := &t.pace
	if time.Now().Before(p.lookAt) {
		return false
	}
	p.due = t.allowed && t.profile.look()
	p.lookAt = time.Now().Add(lookInterval << p.idle)
	p.idle = min(p.idle+1, maxIdleLooks)
	return p.due
}

// extendIfDue adds traces for what has become hot.
func (t *Traces) extendIfDue(c *Cache) {
	if !t.pace.due || !t.allowed || !c.translator.profiles() {
		return
	}
	began := time.Now()
	if t.here() > tracesAt+(missesAt-tracesAt)/2 {
		t.drop()
	}
	if t.labels == nil {
		t.begin()
	}
	before := t.here()
	newTraceWriter(c).write(t.heads(&c.reuse))
	t.profile.settle()
	t.pace.spend(time.Since(began), t.here() > before)
}

func (p *tracePace) spend(cost time.Duration, added bool) {
	p.due, p.paidAt = false, laterOf(p.paidAt, time.Now()).Add(traceShare*cost)
	if added {
		p.idle, p.lookAt = 0, time.Now().Add(lookInterval)
	}
	p.lookAt = laterOf(p.lookAt, p.paidAt.Add(-traceShare*traceAdvance))
}

func laterOf(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

// heads returns where blocks have lately been seen to be entered, the hottest first.
func (t *Traces) heads(r *reuse) []arch.Addr {
	var byHeat [hot + 1][]arch.Addr
	add := func(pc arch.Addr) {
		if heat := t.profile.counts[markSlot(pc)].recentHeat(); heat != cold && !r.isDormant(pc.PageDown()) {
			byHeat[heat] = append(byHeat[heat], pc)
		}
	}
	for _, e := range t.blocks.entries {
		if e.block != 0 {
			add(e.pc)
		}
	}
	for pc := range t.links {
		add(pc)
	}
	slices.Sort(byHeat[hot])
	slices.Sort(byHeat[warm])
	return append(byHeat[hot], byHeat[warm]...)
}

func (t *Traces) begin() {
	t.traceTables = traceTables{
		labels: map[node]offset{}, links: map[arch.Addr][]offset{}, lookups: map[uint16]offset{}, redispatch: t.here(),
		redirects: map[offset]arch.Addr{}, pages: map[arch.Addr]bool{}, shadows: map[jumpTable]*shadow{},
	}
	t.dispatch(tableAt)
	t.populate(traceTableAt, tableSize)
	for low := range 1 << 16 {
		t.setAddress(traceTableAt+8*offset(low), t.redispatch)
	}
}

func (a *arena) setAddress(at, to offset) {
	binary.LittleEndian.PutUint64(a.memory[at:], uint64(a.addr(to)))
}

// drop removes every trace. No thread may be in one.
func (t *Traces) drop() {
	for site, pc := range t.redirects {
		t.overwriting(site).mark(pc)
	}
	t.traceTables, t.code, t.pcs.entries = traceTables{}, t.code[:tracesAt], t.pcs.entries[:0]
	t.pcs.nearBase, t.pace.idle = 0, 0
}

func (t *Traces) overwriting(mark offset) *assembler {
	return &assembler{t.arena, t.memory[: mark : mark+markSize]}
}

// redirect makes the block at pc, if there is one, lead to the trace there.
func (t *Traces) redirect(pc arch.Addr, label offset) {
	e := &t.blocks.entries[t.blocks.find(pc)]
	if e.block != 0 && !t.blocks.blocks[e.block].special {
		t.overwriting(e.body).jump(label)
		t.redirects[e.body] = pc
	}
}

// link makes a branch lead to the trace at pc, or else to its block.
func (t *Traces) link(site offset, pc arch.Addr) {
	if label, ok := t.labels[node{pc: pc}]; ok {
		t.retarget(site, label)
		return
	}
	t.retarget(site, t.blockCodeAt(pc))
	t.links[pc] = append(t.links[pc], site)
}

// blockCodeAt enters a block in its midst, if pc starts none, so that nothing has to be translated for it.
func (t *Traces) blockCodeAt(pc arch.Addr) (host offset) {
	if t.blocks.blockAt(pc) == 0 && t.pages[pc.PageDown()] {
		t.blocks.eachBlockAt(pc, func(id blockID) {
			b := t.blocks.blocks[id]
			if b.special || b.guest.End > pc.PageDown()+amd64.PageSize {
				return
			}
			for _, m := range t.blockPCs.of(b) {
				if m.pc == pc && m.kind == boundary && m.state == 0 {
					host = m.host
				}
			}
		})
	}
	if host == 0 {
		host = t.blocks.entries[t.blocks.entryAt(pc)].body
	}
	return host
}

// relink follows the change of an entry's body.
func (t *Traces) relink(pc arch.Addr, body offset) {
	for _, site := range t.links[pc] {
		t.retarget(site, body)
	}
}

// forgetPage follows a change of code.
func (t *Traces) forgetPage(addr arch.Addr) {
	if t.pages[addr] {
		t.drop()
	}
}

// ForgetData follows a change of the mappings in r, or of read-only memory there.
func (t *Traces) ForgetData(r arch.Range) {
	for table := range t.shadows {
		if table.span().Overlaps(r) {
			t.drop()
			return
		}
	}
}

// makeWayFor precedes the arming of a breakpoint. A probe unlinks blocks, into whose midst traces may lead.
func (t *Traces) makeWayFor(addr arch.Addr, isProbe bool) {
	isAt := func(m pcMapEntry) bool { return m.pc == addr }
	if t.pages[addr.PageDown()] && (isProbe || slices.ContainsFunc(t.pcs.entries, isAt)) {
		t.drop()
	}
}
