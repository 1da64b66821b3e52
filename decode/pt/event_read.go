package pt

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/decode/x86"
)

// EventReader turns a trace's packets into events. It needs no code.
type EventReader struct {
	packets PacketReader
	config  Config
	timer   timer
	tsc     uint64 // the highest estimate so far
	enabled bool
	mode    x86.Mode
	newMode bool // a MODE.Exec waits for its address
	aborted bool // the last FUP was a transaction's abort, so it also begins a branch
	abortAt arch.Addr
}

// NewEventReader returns a reader at the first PSB of data.
func NewEventReader(data []byte, config Config) *EventReader {
	return &EventReader{packets: *NewPacketReader(data, config.CPU), config: config}
}

func (r *EventReader) seek(offset int) {
	data := r.packets.data
	start := findPSB(data, min(max(offset, 0), len(data)))
	*r = EventReader{packets: PacketReader{data: data, pos: start, errata: r.packets.errata}, config: r.config}
}

// Next reads an event, and returns false at the end of the trace.
// Damage gives a Gap, and the next event is then a Synced.
func (r *EventReader) Next(e *Event) bool {
	for {
		*e = Event{}
		err := r.packet(&e.Packet)
		if err == io.EOF {
			return false
		}
		e.Offset = e.Packet.Offset
		if err == nil {
			err = r.complete(e)
		}
		if err == io.EOF {
			err = &Error{e.Offset, ErrCut}
		}
		if err != nil {
			*e = Event{Kind: Gap, Offset: e.Offset, Err: err}
			r.enabled, r.aborted, r.newMode = false, false, false
		}
		if e.Kind != 0 {
			e.TSC, e.Mode = cmp.Or(e.TSC, r.tsc), r.mode
			return true
		}
	}
}

// packet reads the next packet, after any that are padding or that only set the time or the mode.
func (r *EventReader) packet(p *Packet) error {
	for {
		var one [1]Packet
		if r.packets.readCommon(one[:]) == 1 {
			*p = one[0]
		} else if err := r.packets.readAny(p); err != nil {
			return err
		}
		if r.timer.update(p, &r.config) {
			r.tsc = max(r.tsc, r.timer.now)
		} else if p.Kind == ModeExec {
			if err := r.setMode(p); err != nil {
				return err
			}
		} else if p.Kind != PAD {
			return nil
		}
	}
}

// How far to look for a packet: one that is written with another, or one that may come any time later.
const adjacent, anyLater = 256, 1 << 20

// peek returns the next packet that is about control flow, without reading it.
func (r *EventReader) peek(reach int) (p Packet) {
	ahead := r.packets
	for ahead.pos < r.packets.pos+reach && ahead.readAny(&p) == nil {
		if p.Kind.steers() {
			return p
		}
	}
	return Packet{}
}

// misplaced skips to the next PSB, which may be p itself.
func (r *EventReader) misplaced(p *Packet, where string) error {
	r.packets.pos = findPSB(r.packets.data, p.Offset)
	return &Error{p.Offset, fmt.Errorf("unexpected %v %s", p.Kind, where)}
}

func address(p *Packet) (arch.Addr, bool) { return arch.Addr(p.Payload), p.Detail != ipSuppressed }

// complete makes an event of e.Packet and those that belong to it, or leaves e.Kind zero.
func (r *EventReader) complete(e *Event) error {
	switch p := &e.Packet; p.Kind {
	case PSB:
		return r.status(e)
	case OVF:
		return r.overflow(e)
	case TNT, LongTNT, TIP, TIPPGD, TIPPGE:
		return r.branch(e)
	case FUP:
		return r.asynchronous(e)
	case PSBEND:
		return r.misplaced(p, "without a PSB")
	case EVD:
		if !r.hasCFE(p) {
			return r.misplaced(p, "without a CFE that it belongs to")
		}
		return r.note(e)
	default:
		return r.note(e)
	}
}

var errMode16 = errors.New("16-bit code is not decoded")

func (r *EventReader) setMode(p *Packet) error {
	switch {
	case p.Payload&execLong != 0:
		r.mode = x86.Mode64
	case p.Payload&execDefault != 0:
		r.mode = x86.Mode32
	default:
		r.packets.pos = findPSB(r.packets.data, r.packets.pos)
		return &Error{p.Offset, errMode16}
	}
	r.newMode = true
	return nil
}

// branch makes an event of a TNT or of any kind of TIP. e.At is set if a FUP has begun the branch.
func (r *EventReader) branch(e *Event) error {
	p := &e.Packet
	if p.Kind.hasIP() {
		e.To, e.HasTo = address(p)
		r.newMode = false
	}
	if r.aborted {
		e.At, e.HasAt, r.aborted = r.abortAt, true, false
	}
	switch {
	case p.Kind == TIPPGE && e.HasTo:
		e.Kind, r.enabled = Enabled, true
	case p.Kind == TIPPGD && !r.enabled: // APL11: a stray one after OVF
	case !r.enabled:
		return r.misplaced(p, "while tracing is off")
	case p.Kind == TIPPGD && e.HasAt:
		e.Kind, r.enabled = Interrupted, false
	case p.Kind == TIPPGD:
		e.Kind, r.enabled = Disabled, false
	case p.Kind.hasIP() && !e.HasTo:
		return r.misplaced(p, "without an address")
	case p.Kind == TIP && e.HasAt:
		e.Kind = Diverted
	case p.Kind == TIP:
		e.Kind = Indirect
	case e.HasAt:
		return r.misplaced(p, "after an abort")
	case p.Detail > 0:
		e.Kind = Branches
	}
	return nil
}

// asynchronous reads the branch that a FUP begins.
func (r *EventReader) asynchronous(e *Event) error {
	if r.newMode || !r.enabled { // it only places a change of mode or of power
		r.newMode = false
		return nil
	}
	e.At, e.HasAt = address(&e.Packet)
	if !e.HasAt {
		return r.misplaced(&e.Packet, "without an address")
	}
	e.TSC = r.tsc
	for p := &e.Packet; ; {
		if err := r.packet(p); err != nil {
			return err
		}
		switch p.Kind {
		case TIP, TIPPGD:
			return r.branch(e)
		case OVF:
			e.HasAt = false
			return r.overflow(e)
		case TNT, LongTNT, TIPPGE, FUP, PSB, PSBEND, EVD:
			return r.misplaced(p, "after a FUP")
		}
	}
}

// status reads the packets from a PSB to its PSBEND.
func (r *EventReader) status(e *Event) error {
	e.Kind = Synced
	for {
		var p Packet
		if err := r.packet(&p); err != nil {
			return err
		}
		switch p.Kind {
		case FUP:
			e.At, e.HasAt = address(&p)
		case OVF, PSBEND:
			if p.Kind == OVF {
				r.packets.pos = p.Offset
			}
			// BDM70: the FUP can come although tracing is yet to begin.
			e.HasAt = e.HasAt && r.peek(anyLater).Kind != TIPPGE
			r.enabled, r.newMode, r.aborted = e.HasAt, false, false
			return nil
		case TNT, LongTNT, TIP, TIPPGE, TIPPGD, PSB, EVD:
			return r.misplaced(&p, "between PSB and PSBEND")
		}
	}
}

// overflow finds where tracing goes on after an OVF.
func (r *EventReader) overflow(e *Event) error {
	e.Kind, r.enabled, r.aborted = Overflow, false, false
	for {
		next := r.peek(anyLater)
		if next.Kind != FUP && next.Kind != TIP && next.Kind != TNT && next.Kind != LongTNT {
			return nil
		}
		if err := r.skipTo(next.Offset); err != nil {
			return err
		}
		// SKD010: the FUP can be missing, and then the first TIP is the first known address.
		if next.Kind.hasIP() {
			e.To, e.HasTo = address(&next)
			// APL12: the FUP can come although the address is filtered out.
			e.HasTo = e.HasTo && !r.config.filtersOut(e.To) && !r.provesOff()
			r.enabled, r.newMode = e.HasTo, false
			return nil
		}
	}
}

// provesOff reports whether what comes next shows that tracing is off: a TIP.PGE, or a PSB+ without an address.
func (r *EventReader) provesOff() bool {
	next := r.peek(anyLater)
	if next.Kind != PSB {
		return next.Kind == TIPPGE
	}
	ahead := *r
	ahead.seek(next.Offset)
	var status Event
	return ahead.Next(&status) && status.Kind == Synced && !status.HasAt
}

// skipTo reads up to and including the packet at an offset, keeping only time and mode.
func (r *EventReader) skipTo(offset int) error {
	for r.packets.pos <= offset {
		var p Packet
		if err := r.packet(&p); err != nil {
			return err
		}
	}
	return nil
}

// note reads a packet that does not steer the flow, with the FUP that places it.
func (r *EventReader) note(e *Event) error {
	e.Kind = Noted
	p := &e.Packet
	placed := p.Kind == ModeTSX && r.enabled ||
		p.Kind.flagsFUP() && p.Detail&fupFollows != 0 ||
		(p.Kind == CFE || p.Kind == TRIG) && p.Payload&fupFollows != 0
	if !placed {
		return nil
	}
	next := r.peek(adjacent)
	if next.Kind != FUP {
		return nil
	}
	e.At, e.HasAt = address(&next)
	r.aborted, r.abortAt = p.Kind == ModeTSX && p.Payload&tsxAbort != 0, e.At
	err := r.skipTo(next.Offset)
	r.newMode = false
	return err
}

// cfeTypes lists, for each type of EVD, the types of CFE that it can give data for: a page
// fault's address goes with an interrupt, and a qualification or a reason with a VM exit.
var cfeTypes = map[uint8][]uint64{0: {cfeInterrupt, cfeExitByInterrupt}, 1: {cfeExit, cfeExitByInterrupt}, 2: {cfeExit, cfeExitByInterrupt}}

const cfeInterrupt, cfeExit, cfeExitByInterrupt = 1, 8, 9

// hasCFE reports whether an EVD's CFE comes next, or may have been lost. Types yet to be defined pass.
func (r *EventReader) hasCFE(evd *Packet) bool {
	types, defined := cfeTypes[evd.Detail]
	ahead := *r
	for p := (Packet{}); defined && ahead.packets.pos < r.packets.pos+adjacent && ahead.packet(&p) == nil; {
		switch {
		case p.Kind == CFE:
			return slices.Contains(types, p.Payload&0x1f)
		case p.Kind == EVD && p.Detail == evd.Detail:
			return false
		case p.Kind.steers():
			return p.Kind == OVF
		}
	}
	return true
}
