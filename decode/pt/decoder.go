package pt

import (
	"errors"
	"fmt"
	"iter"
	"math"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/decode/x86"
)

// Step is either a block that ran or an event between blocks.
type Step struct {
	Block *Block
	Event *Event
	// TSC is the time of the next packet about control flow. See Event.TSC.
	TSC uint64
}

// Decoder follows a trace through the code. It yields only instructions that a later packet
// vouches for. Where it cannot follow it yields a Gap, and goes on at the next certain address.
//
// The slow path, advance, handles any packet and links each block to its successors.
// The fast path, runLinked, only follows those links.
type Decoder struct {
	events EventReader
	end    int // decoding stops at the first PSB from here on

	caches cacheSet
	cache  *cache // of the code at ip

	following bool // ip is known
	ip        arch.Addr
	calls     returnStack[*Block]
	branches  branchQueue
	pending   Event  // read but not yet reached, unless its Kind is 0
	ready     []Step // decoded by the slow path, and not yet handed out
	taken     int    // of ready
	done      bool
}

// A branchQueue holds TNT bits, the oldest highest, and then a 1.
type branchQueue uint64

const noBranches branchQueue = 1 << 63

func queueOf(bits uint64, count uint8) branchQueue { return branchQueue(bits<<1|1) << (63 - count) }

// NewDecoder returns a decoder at the first PSB of data.
func NewDecoder(data []byte, code Code, config Config) *Decoder {
	d := &Decoder{events: *NewEventReader(nil, config), caches: cacheSet{code: code, byKey: map[cacheKey]*cache{}}}
	d.Reset(data)
	return d
}

// Reset begins another trace of the same code. The decoder keeps the blocks that it knows.
func (d *Decoder) Reset(data []byte) {
	d.events.packets.data = data
	d.Seek(Segment{End: math.MaxInt})
}

// Seek makes the decoder yield one segment, or several neighbours joined into one.
func (d *Decoder) Seek(segment Segment) {
	d.events.seek(segment.Start)
	*d = Decoder{events: d.events, end: segment.End, caches: d.caches, branches: noBranches, ready: d.ready[:0]}
}

// Offset returns how far the trace has been read.
func (d *Decoder) Offset() int { return d.events.packets.pos }

// Read fills steps and returns how many it filled, which is 0 only at the end.
func (d *Decoder) Read(steps []Step) int {
	n := 0
	for n < len(steps) {
		if d.taken < len(d.ready) {
			copied := copy(steps[n:], d.ready[d.taken:])
			n, d.taken = n+copied, d.taken+copied
			continue
		}
		d.ready, d.taken = d.ready[:0], 0
		if d.done {
			break
		}
		n += d.runLinked(steps[n:])
		if n < len(steps) {
			d.advance()
		}
	}
	return n
}

// Steps yields the remaining steps. It reads ahead, so Seek after leaving the loop early.
func (d *Decoder) Steps() iter.Seq[Step] {
	return func(yield func(Step) bool) {
		steps := make([]Step, 256)
		for n := d.Read(steps); n > 0; n = d.Read(steps) {
			for _, step := range steps[:n] {
				if !yield(step) {
					return
				}
			}
		}
	}
}

// advance is the slow path. It makes some progress in any state.
func (d *Decoder) advance() {
	var err error
	switch {
	case d.branches != noBranches, d.pending.Kind == Indirect && d.following:
		err = d.runBlock()
	case d.pending.Kind != 0:
		d.reachEvent()
	default:
		d.fetch()
	}
	if err != nil {
		d.reportGap(err)
	}
}

// fetch reads the next event. TNT bits join the queue, and anything else becomes pending.
func (d *Decoder) fetch() {
	d.done = !d.events.Next(&d.pending)
	if d.pending.Kind == Branches {
		d.pending.Kind = 0
		if d.following {
			d.branches = queueOf(d.pending.Packet.Payload, d.pending.Packet.Detail)
		}
	}
	if d.following && d.events.tsc >= d.caches.until {
		d.selectCache(d.cache.mode)
	}
}

func (d *Decoder) selectCache(mode x86.Mode) {
	selected := d.caches.at(d.events.tsc, mode, d.cache)
	if selected == d.cache {
		return
	}
	d.cache = selected
	for i, call := range d.calls.calls { // their links lead into the other cache
		if call != nil {
			d.calls.calls[i] = &Block{End: call.End}
		}
	}
}

func (d *Decoder) goTo(addr arch.Addr, mode x86.Mode) {
	d.ip, d.following = addr, true
	d.selectCache(mode)
}

// ahead returns the offset and the time of the packet that is being run towards.
func (d *Decoder) ahead() (offset int, tsc uint64) {
	if d.pending.Kind != 0 {
		return d.pending.Offset, d.pending.TSC
	}
	return d.Offset(), d.events.tsc
}

func (d *Decoder) emit(b *Block) {
	_, tsc := d.ahead()
	d.ready = append(d.ready, Step{Block: b, TSC: tsc})
}

func (d *Decoder) emitEvent(e Event) {
	d.ready = append(d.ready, Step{Event: &e, TSC: e.TSC})
}

// reportGap stops following. A TIP does not end the gap: it may have been deferred past branches that were dropped.
func (d *Decoder) reportGap(err error) {
	offset, tsc := d.ahead()
	d.emitEvent(Event{Kind: Gap, At: d.ip, HasAt: true, TSC: tsc, Offset: offset, Err: &Error{offset, err}})
	d.following, d.branches, d.calls.depth = false, noBranches, 0
}

// ErrMismatch means that the code given is not the code that ran, or that the trace is damaged.
var ErrMismatch = errors.New("the trace does not fit the code")

func mismatch(addr arch.Addr, what string) error {
	return fmt.Errorf("%w: %s at %#x", ErrMismatch, what, uint64(addr))
}

// runBlock runs the block at ip, given that branches or an Indirect are waiting.
func (d *Decoder) runBlock() error {
	b, err := d.cache.block(d.ip)
	if err != nil {
		return err
	}
	hasBranch, taken := d.branches != noBranches, d.branches>>63
	switch {
	case b.exit <= exitCall:
		if !d.linkDirect(b) {
			return mismatch(b.Last, "an endless loop")
		}
		d.ip = b.target
	case b.exit == exitConditional && !hasBranch:
		return mismatch(b.Last, "a TIP for the conditional branch")
	case b.exit == exitConditional:
		d.ip, d.branches = [2]arch.Addr{b.End, b.target}[taken], d.branches<<1
		b.next[taken], _ = d.cache.block(d.ip) // the next turn reports a failure
	case b.exit == exitReturn && hasBranch:
		if taken == 0 {
			return mismatch(b.Last, "a branch not taken for the return")
		}
		if d.calls.depth == 0 {
			return fmt.Errorf("the return at %#x is to a call that was not decoded", uint64(b.Last))
		}
		call := d.calls.newest()
		d.ip, d.branches = call.End, d.branches<<1
		call.next[0], _ = d.cache.block(d.ip)
	default:
		return d.runIndirect(b)
	}
	d.retire(b)
	return nil
}

// runIndirect runs a block that ends in a branch whose target is in a TIP.
func (d *Decoder) runIndirect(b *Block) error {
	for d.pending.Kind == 0 { // a deferred TIP comes after the TNT of later branches
		if !d.events.Next(&d.pending) {
			d.done = true
			return nil
		}
		if d.pending.Kind == Noted {
			d.emitEvent(d.pending)
			d.pending.Kind = 0
		}
	}
	if d.pending.Lost() {
		d.branches = noBranches
		return nil
	}
	if d.pending.Kind != Indirect {
		return mismatch(b.Last, "no TIP for the indirect branch")
	}
	d.pending.Kind = 0
	d.retire(b)
	d.goTo(d.pending.To, d.pending.Mode)
	return nil
}

// retire yields a block and applies it to the return stack.
func (d *Decoder) retire(b *Block) {
	d.emit(b)
	switch b.exit {
	case exitCall, exitIndirectCall:
		d.calls.push(b)
	case exitReturn:
		d.calls.pop()
	}
}

// linkDirect links a block to its only successor, unless that would close a loop that needs no packet.
func (d *Decoder) linkDirect(b *Block) bool {
	next, _ := d.cache.block(b.target)
	for ahead := next; b.next[1] == nil && ahead != nil && ahead.exit <= exitCall; ahead = ahead.next[1] {
		if ahead == b {
			return false
		}
	}
	b.next[1] = next
	return true
}
