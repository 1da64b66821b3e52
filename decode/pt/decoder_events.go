package pt

import (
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

// runOut runs up to and including the instruction that turned tracing off.
func (d *Decoder) runOut(e *Event) error {
	for range maxQuietBlocks {
		b, err := d.cache.block(d.ip)
		if err != nil {
			return err
		}
		if part := b.before(e.To); e.HasTo && part != nil { // it ran off the end of a filter
			b = part
		}
		d.ip = b.target
		// SKL014: a direct branch out of a filter may have no address in its TIP.PGD.
		if b.exit > exitCall || e.HasTo && d.ip == e.To || !e.HasTo && d.events.config.filtersOut(d.ip) {
			d.emit(b) // if it is a call or a return, its other half is not traced
			return nil
		}
		d.retire(b)
	}
	return mismatch(d.ip, "an endless loop")
}
