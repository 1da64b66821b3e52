//go:build amd64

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
	// SpinLimit is how many times the thread looks for an answer.
	SpinLimit uint64
	_         [64]byte
	// These two are the thread's own.
	Rcx, Spins uint64
}

const (
	missSize   = 16
	maxEntries = int(ExecutableSize-missesAt) / missSize

	spinLimit = 5000 // some 100 µs
	// The stub listens for this long after a miss.
	pollWindow = 400 * time.Microsecond
	// Listening has paid if it has answered this many misses between two that were exits.
	worthwhile = 4
	maxBackoff = 255
)

// mailboxServer decides when the stub listens, which is wasted if the two share a core, and does so.
type mailboxServer struct {
	*mailbox
	lastMiss      time.Time
	answered      int // since the last miss that was an exit
	backoff, skip int // misses to leave to exits
}

func (id entryID) miss() offset { return missesAt + offset(id)*missSize }

// emitAsking emits the routines that every miss leads to.
func (r *routines) emitAsking() {
	m := &r.shared.Mailbox
	answer, spins, rcx := field(r.arena, &m.Answer), field(r.arena, &m.Spins), field(r.arena, &m.Rcx)
	r.indirectMiss = r.here()
	r.local(qword, opStore, x86.R10, field(r.arena, &m.AskedPC))
	r.storeLocal(dword, field(r.arena, &m.Asked), 0)
	r.ask = r.here()
	r.local(qword, opStore, x86.RCX, rcx)
	r.storeLocal(qword, answer, 0)
	r.local(qword, opLoad, x86.RCX, field(r.arena, &m.SpinLimit))
	spin := r.here()
	exhausted := r.forward(opJrcxz)
	r.operand(qword, opLea, x86.RCX, at(x86.RCX, -1))
	r.local(qword, opStore, x86.RCX, spins)
	r.local(qword, opLoad, x86.RCX, answer)
	unanswered := r.forward(opJrcxz)
	r.local(qword, opLoad, x86.RCX, rcx)
	r.local(dword, opGroup5, digitJump, answer)
	r.land(unanswered)
	r.bytes(0xf3, opNop) // pause
	r.local(qword, opLoad, x86.RCX, spins)
	r.jump(spin)
	r.land(exhausted)
	r.giveUp = r.here()
	r.bytes(opInt3)
}

// noteExit follows a miss that was an exit.
func (s *mailboxServer) noteExit() {
	switch {
	case runtime.NumCPU() == 1:
		return
	case s.skip > 0:
		s.skip--
	case s.answered >= worthwhile:
		s.backoff = 0
	default:
		s.skip, s.backoff = s.backoff, min(2*s.backoff+1, maxBackoff)
	}
	s.answered, s.lastMiss = 0, (time.Time{})
	if s.skip == 0 {
		s.lastMiss = time.Now()
	}
}

// open prepares for a run, and reports whether the stub will listen. No request is waiting
// while Answer is not 0, so it starts as giveUp, which is where an unanswered thread goes.
func (s *mailboxServer) open(giveUp arch.Addr) bool {
	s.Answer, s.SpinLimit = uint64(giveUp), 0
	if time.Since(s.lastMiss) <= pollWindow {
		s.SpinLimit = spinLimit
	}
	return s.SpinLimit != 0
}

// serve answers misses while they are frequent, and until something else needs the stub.
func (s *mailboxServer) serve(answer func(entryID, arch.Addr) arch.Addr, needed func() bool) {
	const looksPerPoll = 1 << 12
	for s.SpinLimit != 0 {
		before := s.answered
		for range looksPerPoll {
			if atomic.LoadUint64(&s.Answer) == 0 {
				atomic.StoreUint64(&s.Answer, uint64(answer(s.Asked, s.AskedPC)))
				s.answered++
			}
		}
		now := time.Now()
		if s.answered != before {
			s.lastMiss = now
		}
		if now.Sub(s.lastMiss) > pollWindow || needed() {
			atomic.StoreUint64(&s.SpinLimit, 0)
		}
	}
}
