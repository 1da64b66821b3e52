package pt

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/decode/x86"
)

// maxQuietBlocks bounds the blocks between two packets. Only a loop of direct jumps has more.
const maxQuietBlocks = 1 << 16

// reachEvent runs up to the pending event, yields it and applies it.
func (d *Decoder) reachEvent() {
	e := &d.pending
	if d.following {
		before := len(d.ready)
		if err := d.runTo(e); err != nil {
			d.ready = d.ready[:before]
			if d.wrongTargetBeforeAbort(e) {
				d.ip = e.At
			} else {
				d.reportGap(err)
			}
		}
	}
	if (e.Kind == Synced || e.Kind == Gap) && e.Offset >= d.end {
		d.done = true
		return
	}
	switch e.Kind {
	case Disabled, Interrupted, Synced:
		d.following = false
	case Overflow, Gap:
		d.following, d.calls.depth = false, 0
	}
	if e.Kind == Synced && e.HasAt {
		d.goTo(e.At, e.Mode)
	} else if e.Kind == Enabled || e.Kind == Diverted || e.Kind == Overflow && e.HasTo {
		d.goTo(e.To, e.Mode)
	}
	if e.Kind != Indirect && e.Kind != Branches {
		d.emitEvent(*e)
	}
	e.Kind = 0
}

func (d *Decoder) wrongTargetBeforeAbort(e *Event) bool {
	return d.events.packets.errata&bdm64 != 0 && e.Packet.Kind == ModeTSX && e.Packet.Payload&tsxAbort != 0
}

// runTo runs the instructions between the last packet and an event.
func (d *Decoder) runTo(e *Event) error {
	switch {
	case e.Kind == Disabled:
		return d.runOut(e)
	case e.Kind == Enabled:
		return mismatch(d.ip, "a TIP.PGE while tracing is on")
	case e.Kind == Synced && !e.HasAt:
		return mismatch(d.ip, "tracing ends without a TIP.PGD")
	case e.Kind == Synced && e.Mode != d.cache.mode:
		return mismatch(e.At, "a PSB+ with another execution mode")
	case e.Kind == Noted && e.Packet.Kind == PIP && d.reachesCR3():
		d.runThroughCR3()
		return nil
	case !e.HasAt:
		return nil
	}
	if err := d.runUntil(e.At); err != nil {
		return err
	}
	if e.Kind == Interrupted && d.events.packets.errata&skd022 != 0 && d.entersVM() {
		e.Kind, e.HasAt = Disabled, false
		return d.runOut(e)
	}
	return nil
}

func (d *Decoder) entersVM() bool {
	code, _ := d.cache.read(d.ip)
	inst, err := x86.Decode(code, d.cache.mode)
	return err == nil && inst.Opcode == opcodeGroup7 && (inst.ModRM == vmlaunch || inst.ModRM == vmresume)
}

// runUntil runs up to an address that is reached without a packet.
func (d *Decoder) runUntil(addr arch.Addr) error {
	for count := 0; d.ip != addr; count++ {
		b, err := d.cache.block(d.ip)
		if err != nil {
			return err
		}
		if part := b.before(addr); part != nil {
			b = part
		}
		if b.exit > exitCall || count == maxQuietBlocks {
			return mismatch(addr, "no way to the FUP")
		}
		d.retire(b)
		d.ip = b.target
	}
	return nil
}

// reachesCR3 reports whether a MOV CR3 comes before the next branch that needs a packet.
// If not, a PIP belongs to that branch.
func (d *Decoder) reachesCR3() bool {
	ip := d.ip
	for range maxQuietBlocks {
		b, err := d.cache.block(ip)
		if err != nil || b.exit > exitCall {
			return false
		}
		if b.writesCR3 {
			return true
		}
		ip = b.target
	}
	return false
}

// runThroughCR3 binds a PIP to its MOV CR3, so that a later TIP.PGD is not. It needs reachesCR3.
func (d *Decoder) runThroughCR3() {
	for done := false; !done; {
		b := d.cache.known(d.ip)
		d.retire(b)
		d.ip, done = b.target, b.writesCR3
	}
}

// ErrFilters means that a trace was made with address filters, and cannot be followed without them.
var ErrFilters = errors.New("the address filters are needed to tell where tracing ended")

// runOut runs up to and including the instruction that turned tracing off.
//
// A TIP.PGD with an address is a branch out of the filters. One without is a far branch or a
// MOV CR3; but by SKL014 it can also be a direct branch out of the filters, which only they tell.
// If they are not known, the way past such a branch counts only if tracing begins again at its end.
func (d *Decoder) runOut(e *Event) error {
	config := &d.events.config
	unsure := !e.HasTo && !config.knowsFilters()
	var doubt error
	for range maxQuietBlocks {
		b, err := d.cache.block(d.ip)
		if err != nil {
			return cmp.Or(doubt, err)
		}
		if part := b.before(e.To); e.HasTo && part != nil { // it ran off the end of a filter
			b = part
		}
		if unsure && b.exit > exitCall && b.Flow < x86.Syscall {
			return fmt.Errorf("%w, or else %w", mismatch(b.Last, "a TIP.PGD without an address for the near branch"), ErrFilters)
		}
		mayLeave := unsure && doubt == nil && b.exit <= exitCall && b.Flow != x86.Next
		if mayLeave && (config.UnknownFilters || b.exit == exitCall && d.resumesAt(b.End)) {
			doubt = fmt.Errorf("%w: it may be at the branch at %#x", ErrFilters, uint64(b.Last))
		}
		d.ip = b.target
		if b.exit > exitCall || e.HasTo && d.ip == e.To || !e.HasTo && d.endsTracing(b) {
			if doubt != nil && !d.resumesAt(b.End) {
				return doubt
			}
			d.emit(b) // if it is a call or a return, its other half is not traced
			return nil
		}
		d.retire(b)
	}
	return mismatch(d.ip, "an endless loop")
}

// endsTracing reports whether a block that needs no packet can be the cause of a TIP.PGD without an address.
func (d *Decoder) endsTracing(b *Block) bool {
	return b.writesCR3 || b.Flow != x86.Next && d.events.config.excludes(b.Image, b.target)
}

// resumesAt reports whether tracing, which has just ended, next begins at an address.
func (d *Decoder) resumesAt(addr arch.Addr) bool {
	ahead := d.events
	for e := (Event{}); ahead.packets.pos < d.Offset()+anyLater && ahead.Next(&e); {
		if e.Kind != Noted && (e.Kind != Synced || e.HasAt) {
			return e.Kind == Enabled && e.To == addr
		}
	}
	return false
}
