//go:build amd64

package record

import (
	"github.com/backstep-dev/backstep/recorder/full/internal/history"
	"github.com/backstep-dev/backstep/recorder/full/internal/space"
)

// Pool shares one bound among the histories of a tree. Each may take what the others leave, and
// is trimmed back to an equal share when they need theirs. A nil Pool bounds nothing.
type Pool struct {
	bound uint64
	// members has, for each history, what must precede its being trimmed.
	members map[*history.History]func()
	copies  space.SharedCopies
}

// NewPool returns one with no history in it.
func NewPool(bound uint64) *Pool {
	return &Pool{bound: max(bound, history.MinBound), members: map[*history.History]func(){}}
}

// join also shares the copies of mapped files.
func (p *Pool) join(h *history.History, dropReplay func()) {
	if p == nil {
		return
	}
	p.members[h] = dropReplay
	h.Files.Shared, p.copies.Histories = &p.copies, len(p.members)
}

// leave follows the closing of a history.
func (p *Pool) leave(h *history.History) {
	if p == nil {
		return
	}
	delete(p.members, h)
	p.copies.Histories = len(p.members)
	if len(p.members) == 0 {
		p.copies.DropUnused()
	}
}

// share returns what any member is sure of, or room if that is less.
func (p *Pool) share(room uint64) uint64 {
	const least = 1 << 20 // below this, checkpoints would take all the time
	if p == nil || len(p.members) == 0 {
		return room
	}
	return min(room, max(least, p.bound/uint64(len(p.members))))
}

// claim returns how much of room h may take, and trims the others if that needs it.
func (p *Pool) claim(h *history.History, room uint64) uint64 {
	if p == nil {
		return room
	}
	share, others := p.share(p.bound), uint64(0)
	for other := range p.members {
		if other != h {
			others += other.Size()
		}
	}
	for other, dropReplay := range p.members {
		if size := other.Size(); other != h && size > share && others+min(share, h.Size()) > history.Kept(p.bound) {
			dropReplay()
			other.Trim(history.Kept(share))
			others -= size - min(size, other.Size())
		}
	}
	return min(room, max(share, p.bound-min(p.bound, others+others/3)))
}
