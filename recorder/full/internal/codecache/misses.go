package codecache

import (
	"runtime"
	"sync/atomic"
	"time"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/decode/x86"
)

// A miss is a branch to code that has no translation. The thread asks for one through shared
// memory and spins, and a stub that listens on another core answers in a few microseconds.
// If none does, the thread exits, which takes ten times as long.

// mailbox is the shared state of that exchange.
type mailbox struct {
	// Asked is the entry, or none for an indirect branch to AskedPC.
	Asked   entryID
	AskedPC arch.Addr
	// Answer is 0 while the thread waits, and then where it goes on.
	Answer uint64
	_      [64]byte
	// Patience is how many times the thread looks for an answer.
	Patience uint64
	_        [64]byte
	// These two are the thread's own.
	Rcx, Spins uint64
}

const (
	missSize   = 16
	maxEntries = int(ExecutableSize-missesAt) / missSize

	patience = 5000 // some 100 µs
	// The stub listens for this long after a miss.
	attention = 400 * time.Microsecond
	// Listening has paid if it has answered this many misses between two that were exits.
	worthwhile = 4
	maxBackoff = 255
)

// listening decides when the stub listens. That is wasted if the two share a core.
type listening struct {
	lastMiss      time.Time
	answered      int // since the last miss that was an exit
	backoff, skip int // misses to leave to exits
}

func (id entryID) miss() offset { return missesAt + offset(id)*missSize }

func (c *Cache) emitMiss(id entryID) {
	e := emitter{c.arena.memory[: id.miss() : id.miss()+missSize]}
	e.storeLocal(dword, field(&c.arena, &c.shared.Mailbox.Asked), uint32(id))
	e.jump(c.ask)
}

// emitAsking emits the routines that every miss leads to.
func (c *Cache) emitAsking() {
	m := &c.shared.Mailbox
	answer, spins, rcx := field(&c.arena, &m.Answer), field(&c.arena, &m.Spins), field(&c.arena, &m.Rcx)
	c.indirectMiss = c.here()
	c.local(qword, opStore, x86.R10, field(&c.arena, &m.AskedPC))
	c.storeLocal(dword, field(&c.arena, &m.Asked), 0)
	c.ask = c.here()
	c.local(qword, opStore, x86.RCX, rcx)
	c.storeLocal(qword, answer, 0)
	c.local(qword, opLoad, x86.RCX, field(&c.arena, &m.Patience))
	spin := c.here()
	impatient := c.forward(opJrcxz)
	c.operand(qword, opLea, x86.RCX, at(x86.RCX, -1))
	c.local(qword, opStore, x86.RCX, spins)
	c.local(qword, opLoad, x86.RCX, answer)
	unanswered := c.forward(opJrcxz)
	c.local(qword, opLoad, x86.RCX, rcx)
	c.local(dword, opGroup5, digitJump, answer)
	c.land(unanswered)
	c.bytes(0xf3, opNop) // pause
	c.local(qword, opLoad, x86.RCX, spins)
	c.jump(spin)
	c.land(impatient)
	c.giveUp = c.here()
	c.bytes(opInt3)
}

// missAt returns the mark that stands for a thread which is in the midst of a miss, and gives it back its rcx.
func (c *Cache) missAt(host *arch.Registers) (mark, bool) {
	var id entryID
	switch pc := host.PC(); {
	case c.addr(entryID(1).miss()) <= pc && pc < c.addr(entryID(len(c.entries)).miss()):
		id = entryID((pc - c.addr(missesAt)) / missSize)
	case pc < c.addr(c.indirectMiss) || pc > c.addr(c.giveUp):
		return mark{}, false
	case pc > c.addr(c.ask):
		host.Rcx = c.shared.Mailbox.Rcx
		fallthrough
	case pc == c.addr(c.ask):
		id = c.shared.Mailbox.Asked
	}
	if id == 0 {
		return mark{pc: arch.Addr(host.R10), kind: exitIndirect, state: rcxSpilled | r10Spilled}, true
	}
	if int(id) >= len(c.entries) {
		return mark{}, false
	}
	return mark{pc: c.entries[id].pc, kind: exitDirect}, true
}

// noteExit follows a miss that was an exit.
func (l *listening) noteExit() {
	switch {
	case runtime.NumCPU() == 1:
		return
	case l.skip > 0:
		l.skip--
	case l.answered >= worthwhile:
		l.backoff = 0
	default:
		l.skip, l.backoff = l.backoff, min(2*l.backoff+1, maxBackoff)
	}
	if l.answered, l.lastMiss = 0, (time.Time{}); l.skip == 0 {
		l.lastMiss = time.Now()
	}
}

// openMailbox prepares for a run, and returns how eagerly to translate for its start.
func (c *Cache) openMailbox(after Exit) eagerness {
	if after == MissDirect || after == MissIndirect {
		c.listening.noteExit()
	}
	m := &c.shared.Mailbox
	if m.Answer, m.Patience = uint64(c.addr(c.giveUp)), 0; time.Since(c.listening.lastMiss) > attention {
		return afterExit
	}
	m.Patience = patience
	return onRequest
}

// TranslateMiss translates for a miss that was an exit, where the thread will not be entered.
func (c *Cache) TranslateMiss(pc arch.Addr, miss Exit) {
	if !c.mustFlush() && c.predictable(pc) {
		c.prepare(pc, miss == MissIndirect, onRequest)
	}
}

// ServeMisses answers the misses of the thread that has just been set running, while they are
// frequent, and until it is told that something else needs the stub.
func (c *Cache) ServeMisses(needed func() bool) {
	const looksPerPoll = 1 << 12
	m, l := &c.shared.Mailbox, &c.listening
	for m.Patience != 0 {
		before := l.answered
		for range looksPerPoll {
			if atomic.LoadUint64(&m.Answer) == 0 {
				atomic.StoreUint64(&m.Answer, uint64(c.addr(c.answer(m.Asked, m.AskedPC))))
				l.answered++
			}
		}
		now := time.Now()
		if l.answered != before {
			l.lastMiss = now
		}
		if now.Sub(l.lastMiss) > attention || needed() {
			atomic.StoreUint64(&m.Patience, 0)
		}
	}
}

func (c *Cache) answer(id entryID, pc arch.Addr) offset {
	if id != 0 && int(id) < len(c.entries) {
		pc = c.entries[id].pc
	}
	if int(id) >= len(c.entries) || c.mustFlush() || !c.predictable(pc) {
		return c.giveUp
	}
	e := c.prepare(pc, id == 0, onRequest)
	if id == 0 {
		return e.check
	}
	return e.body
}
