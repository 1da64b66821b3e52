package pt

import (
	"encoding/binary"

	"github.com/backstep-dev/backstep/arch"
)

// shortTNTs holds the branches of each byte that is a short TNT, and 0 for the other bytes.
var shortTNTs = func() (table [256]branchQueue) {
	for b, h := range headers {
		if h.kind == TNT {
			table[b] = queueOf(uint64(h.inline), h.detail)
		}
	}
	return table
}()

// runLinked is the fast path: it follows TNT and TIP packets through blocks that are already
// linked, and returns before anything else, which it leaves to advance. It is one function,
// with the decoder's state in locals, because a call for each block would cost more than the block.
func (d *Decoder) runLinked(steps []Step) int {
	events, packets := &d.events, &d.events.packets
	if !d.following || d.pending.Kind != 0 || events.newMode || events.aborted || packets.bipSize != 0 {
		return 0
	}
	b := d.cache.known(d.ip)
	if b == nil {
		return 0
	}
	data, pos, branches, tsc := packets.data, packets.pos, d.branches, events.tsc
	n := 0
run:
	for ; n < len(steps); n++ {
		if branches == noBranches {
			for pos < len(data) && data[pos] == 0 {
				pos++
			}
			if pos == len(data) {
				break
			}
			if queue := shortTNTs[data[pos]]; queue != 0 {
				branches = queue
				pos++
			} else if h := &headers[data[pos]]; h.kind != TIP || h.detail == ipSuppressed {
				break
			}
		}
		var next *Block
		switch {
		case b.exit == exitConditional:
			next = b.next[branches>>63]
			if next == nil || branches == noBranches {
				break run
			}
			branches <<= 1
		case b.exit <= exitCall:
			next = b.next[1]
			if next == nil {
				break run
			}
			if b.exit == exitCall {
				d.calls.push(b)
			}
		case b.exit == exitReturn && branches != noBranches:
			if d.calls.depth == 0 || branches>>63 == 0 || d.calls.newest().next[0] == nil {
				break run
			}
			next = d.calls.newest().next[0]
			d.calls.pop()
			branches <<= 1
		default:
			if pos+9 > len(data) {
				break run
			}
			h := &headers[data[pos]]
			if h.kind != TIP || h.detail == ipSuppressed {
				break run
			}
			to := arch.Addr(h.ip(binary.LittleEndian.Uint64(data[pos+1:]), packets.lastIP))
			next = d.cache.known(to)
			if next == nil {
				break run
			}
			packets.lastIP = uint64(to)
			pos += int(h.size)
			switch b.exit {
			case exitIndirectCall:
				d.calls.push(b)
			case exitReturn:
				d.calls.pop()
			}
		}
		steps[n] = Step{Block: b, TSC: tsc}
		b = next
	}
	packets.pos, d.branches, d.ip = pos, branches, b.Start
	return n
}
