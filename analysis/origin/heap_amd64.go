package origin

import (
	"errors"
	"fmt"
	"slices"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/arch/hostarch"
	"github.com/backstep-dev/backstep/decode/agent"
	"github.com/backstep-dev/backstep/decode/x86"
	"github.com/backstep-dev/backstep/decode/x86/dataflow"
	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/recorder"
)

const (
	// foreignReach is how far into a block an address is looked for, if the allocator is not glibc's.
	foreignReach = 1024
	// glibc's size counts its own word, and has flags in its low bits.
	sizeWord, sizeFlags = 8, 7
	// maxCalls bounds a history's list.
	maxCalls = 100
)

// mayHold reports whether a block that is live, and begins at start, can hold an address.
func (c *cursor) mayHold(e *entryPoint, start, addr arch.Addr) bool {
	reach := arch.Addr(foreignReach)
	if e.glibc {
		reach = max(c.word(start-sizeWord)&^sizeFlags, sizeWord) - sizeWord
	}
	return start != 0 && (start == addr || addr-start < reach)
}

// holding returns a breakpoint for when a register has a block that may hold any of some addresses.
func (c *cursor) holding(e *entryPoint, pc arch.Addr, r x86.Reg, addrs []arch.Addr) inferior.Breakpoint {
	b := c.stopsIf(pc, func(regs *arch.Registers) bool {
		start := arch.Addr(*regs.General(int(r)))
		return slices.ContainsFunc(addrs, func(addr arch.Addr) bool { return c.mayHold(e, start, addr) })
	})
	register := hostarch.Arch(false).Describe().Number(dataflow.InGeneral(r, 8).String())
	code, given := agent.Expression(nil).Register(register).JumpIf()
	code = code.Const(0).Then(agent.End).Land(given).Const(0)
	for _, addr := range addrs {
		code = code.Const(uint64(addr)).Register(register).Then(agent.Sub)
		if e.glibc {
			code = code.Register(register).Const(sizeWord).Then(agent.Sub).Load(8).Const(sizeWord + sizeFlags).Then(agent.Sub)
		} else {
			code = code.Const(foreignReach)
		}
		code = code.Then(agent.LessUnsigned, agent.Add)
	}
	b.Probe = &agent.Probe{Conditions: []agent.Expression{code.Then(agent.End)}}
	return b
}

// heapPoints returns breakpoints in the calls that may be about some addresses.
func (c *cursor) heapPoints(addrs []arch.Addr, onlyFrees bool) (points []inferior.Breakpoint) {
	program := c.program()
	for _, e := range program.heap().entries {
		if e.frees {
			points = append(points, c.holding(e, e.addr, x86.RDI, addrs))
		}
		switch {
		case e.size == nil || onlyFrees:
		case e.stores:
			for _, pc := range program.aligned(e) {
				points = append(points, c.holding(e, pc, x86.RAX, addrs))
			}
		default:
			for pc, r := range e.exits {
				points = append(points, c.holding(e, pc, r, addrs))
			}
		}
	}
	return points
}

// lastCall goes back to the start of the last call of the allocator that may be about any of some addresses, past a fork too.
func (c *cursor) lastCall(addrs []arch.Addr, onlyFrees bool) (*call, error) {
	for {
		err := c.runTo(c.backInAny, c.heapPoints(addrs, onlyFrees))
		if errors.Is(err, errBeginning) && c.Origin.Kind == recorder.Forked {
			if err := c.visitFork(); err != nil {
				return nil, err
			}
			continue
		}
		if err != nil {
			return nil, err
		}
		hit := c.place()
		if err := c.backToEntry(c.regs.SP()); err != nil {
			return nil, err
		}
		found, err := c.describeCall()
		if err != nil || !found.returned.Before(hit.Position) {
			return found, err
		}
		if err := c.visit(hit); err != nil { // it was reached by no entry point that is known
			return nil, err
		}
	}
}

// event is what a call did to a block.
type event struct {
	*call
	kind  Kind
	start arch.Addr
}

// events are newest first.
func (c *call) events() (events []event) {
	if c.block.Start != 0 {
		events = append(events, event{c, Allocated, c.block.Start})
	}
	if c.freed != 0 {
		events = append(events, event{c, Freed, c.freed})
	}
	return events
}

func (e event) step() Step {
	detail := fmt.Sprintf("%v, by %s", e.start, e.name)
	if e.kind == Allocated {
		detail = fmt.Sprintf("%d bytes at %s", e.block.Len(), detail)
	}
	return Step{Kind: e.kind, Site: e.site, Detail: detail}
}

// repeats reports whether two events in a row are one, which a layer of the allocator has passed on to the next.
func (e event) repeats(other event) bool {
	return e.kind == other.kind && e.start == other.start && e.site.sameLine(&other.site) &&
		(e.language != other.language || e.entryPoint != other.entryPoint && e.language != inC)
}

// blockEvents lists what happened to the blocks that have held an address, back from the cursor to a call
// for which last holds. It reports whether it has come to that, or to the beginning, within limit calls.
func (c *cursor) blockEvents(addr arch.Addr, limit int, last func(*call) bool) (events []event, complete bool, err error) {
	for range limit {
		found, err := c.lastCall([]arch.Addr{addr}, false)
		if errors.Is(err, errBeginning) {
			return ofAddress(events, addr), true, nil
		}
		if err != nil {
			return ofAddress(events, addr), false, err
		}
		for _, e := range found.events() {
			if e.kind == Allocated || c.mayHold(e.entryPoint, e.start, addr) {
				events = append(events, e)
			}
		}
		if last(found) {
			return ofAddress(events, addr), true, nil
		}
	}
	return ofAddress(events, addr), false, nil
}

// ofAddress drops the events of blocks that were only near an address.
func ofAddress(events []event, addr arch.Addr) (kept []event) {
	held := map[arch.Addr]bool{}
	for _, e := range slices.Backward(events) {
		if e.kind == Allocated {
			held[e.start] = e.block.Contains(addr) || e.start == addr
		}
		if holds, known := held[e.start]; holds || !known && (e.glibc || e.start == addr) {
			kept = append(kept, e)
		}
	}
	slices.Reverse(kept)
	return slices.CompactFunc(kept, event.repeats)
}

func (c *cursor) listBlocks(e *Explanation, addr arch.Addr) error {
	if len(c.program().heap().entries) == 0 {
		return errors.New("the program has no symbol for malloc, operator new or Rust's allocator")
	}
	events, complete, err := c.blockEvents(addr, maxCalls, func(*call) bool { return false })
	for _, each := range events {
		e.Heap = append(e.Heap, each.step())
	}
	switch {
	case len(events) == 0 && !complete:
		e.Subject = fmt.Sprintf("No block that holds %v has been found yet", addr)
	case len(events) == 0:
		e.Subject = fmt.Sprintf("No block that was allocated in this history has held %v", addr)
	case events[0].kind == Freed:
		e.Subject = fmt.Sprintf("%v is in a block that has been freed", addr)
	default:
		e.Subject = fmt.Sprintf("%v is at offset %d of a live block", addr, uint64(addr-events[0].start))
	}
	if err != nil {
		e.Subject += fmt.Sprintf(" (the list ends early: %v)", err)
	} else if !complete {
		e.Subject += fmt.Sprintf(" (the list ends after %d calls: ask again from the oldest one's moment)", maxCalls)
	}
	return nil
}
