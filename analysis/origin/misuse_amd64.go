package origin

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/decode/x86"
	"github.com/backstep-dev/backstep/decode/x86/dataflow"
)

// use is what an access does.
type use string

const (
	reads  use = "read"
	writes use = "wrote"
	frees  use = "freed"
)

// access is a chain's use of memory that may be the heap's.
type access struct {
	use   use
	at    place
	pc    arch.Addr
	bytes arch.Range
	// pointer is the register that led to it.
	pointer dataflow.Span
	// suspect says that a block which held the bytes has been freed before.
	suspect bool
}

// maxAccesses bounds those that are checked at each end of a chain.
const maxAccesses = 8

// noteAccess needs a cursor at the instruction.
func (w *walker) noteAccess(bytes arch.Range, how use) {
	const stackReach = 1 << 20
	at := w.at
	mapping := at.mappingAt(bytes.Start)
	onStack := mapping.Contains(at.regs.SP()) && uint64(bytes.Start-at.regs.SP()+128) < stackReach
	if mapping.Path != "" || mapping.Shared || onStack || w.inAllocator && how != frees {
		return
	}
	noted := access{use: how, at: at.place(), pc: at.regs.PC(), bytes: bytes, pointer: dataflow.InGeneral(x86.RDI, 8)}
	if how != frees {
		noted.pointer = at.pointerTo(bytes)
	}
	if noted.pointer.Len > 0 && noted.pointer != stackPointer {
		w.accesses = append(w.accesses, noted)
	}
}

// noteFault notes the access that has faulted, as one to a block that was unmapped when it was freed does.
func (w *walker) noteFault(inst instruction, faulted arch.Addr) {
	const lowest = 1 << 20
	how, bytes := reads, arch.Span(faulted, 1)
	if _, stores := inst.writeOf(dataflow.InMemory(bytes)); stores {
		how = writes
	}
	ranOffEnd := w.at.mappingAt(faulted-1).Len() > 0
	if faulted > lowest && (ranOffEnd || !w.at.isPointer(w.at.pointerTo(bytes))) {
		w.noteAccess(bytes, how)
	}
}

// findMisuse checks a chain's accesses, newest first, against the blocks that they meant.
func (c *cursor) findMisuse(e *Explanation, accesses []access) {
	if len(accesses) > 2*maxAccesses {
		accesses = slices.Delete(accesses, maxAccesses, len(accesses)-maxAccesses)
	}
	if len(accesses) == 0 || c.visit(accesses[0].at) != nil || len(c.program().heap().entries) == 0 || c.markSuspects(accesses) != nil {
		return
	}
	// Following each pointer may cost a pass over the history, so together they get one. The oldest write is the likeliest culprit.
	const leastTicks = 1 << 28
	budget := int64(max(c.history.Extent().Present.Tick, leastTicks))
	slices.Reverse(accesses)
	slices.SortStableFunc(accesses, func(a, b access) int { return cmp.Compare(a.rank(), b.rank()) })
	var judged []place
	for _, a := range accesses {
		if !a.suspect && (a.use != writes || budget < 0) {
			continue
		}
		meant, direct, err := c.allocationOf(a)
		if c.Part.Part == a.at.Part {
			budget -= int64(a.at.Tick - c.history.Position().Tick)
		}
		if errors.Is(err, errInterrupted) {
			return
		}
		if meant == nil || slices.Contains(judged, meant.at) || !direct && !meant.block.Contains(a.bytes.Start) {
			continue
		}
		if c.judge(e, a, meant) {
			judged = append(judged, meant.at)
		}
	}
}

func (a *access) rank() int {
	switch {
	case a.use == frees:
		return 0
	case a.suspect:
		return 1
	}
	return 2
}

// markSuspects looks for the frees of all the addresses in a part at once, since mostly there is none to end the search.
func (c *cursor) markSuspects(accesses []access) error {
	foreign := slices.ContainsFunc(c.program().heap().entries, func(e *entryPoint) bool { return !e.glibc })
	var pending []*access
	for i := range accesses {
		accesses[i].suspect = foreign || accesses[i].use == frees
		if !accesses[i].suspect {
			pending = append(pending, &accesses[i])
		}
	}
	for len(pending) > 0 {
		slices.SortStableFunc(pending, func(a, b *access) int { return cmp.Or(b.at.Part-a.at.Part, b.at.Compare(a.at.Position)) })
		var err error
		if pending, err = c.markSuspectsBefore(pending); err != nil {
			return err
		}
	}
	return nil
}

// markSuspectsBefore searches back from the first of some accesses, which is the latest. It returns those that need another search.
func (c *cursor) markSuspectsBefore(pending []*access) (later []*access, _ error) {
	var batch []*access
	for _, a := range pending {
		if a.at.Part == pending[0].at.Part {
			batch = append(batch, a)
		} else {
			later = append(later, a)
		}
	}
	if err := c.visit(batch[0].at); err != nil {
		return nil, err
	}
	for len(batch) > 0 {
		var addrs []arch.Addr
		for _, a := range batch {
			addrs = append(addrs, a.bytes.Start)
		}
		found, err := c.lastCall(addrs, true)
		if errors.Is(err, errInterrupted) {
			return nil, err
		} else if err != nil {
			break
		}
		batch = slices.DeleteFunc(batch, func(a *access) bool {
			switch {
			case !c.mayHold(found.entryPoint, arch.Addr(c.regs.Rdi), a.bytes.Start):
				return false
			case found.at.Part == a.at.Part && a.at.Before(found.at.Position):
				later = append(later, a)
			default:
				a.suspect = true
			}
			return true
		})
	}
	return later, nil
}

// allocationOf follows an access's pointer back to the call that returned it. It returns nil if the pointer comes from elsewhere.
func (c *cursor) allocationOf(a access) (found *call, direct bool, err error) {
	if err := c.visit(a.at); err != nil {
		return nil, false, err
	}
	wasInside := false
	var start arch.Addr
	var entered *frame
	direct, err = c.followPointer(a.pointer, a.bytes.Start, func(s subject, w write) bool {
		if w.onlySaves() {
			return false
		}
		frames := c.stack()
		entry, i := c.program().heap().among(frames)
		isResult := entry != nil && !wasInside && (s.Space == dataflow.General || entry.stores)
		wasInside, start, entered = entry != nil, arch.Addr(arch.Word(s.contents)), frames[i]
		return isResult
	})
	if err == nil {
		found, err = c.callIn(entered)
	}
	if err != nil || found.block.Start != start {
		return nil, false, err
	}
	return found, direct, nil
}

// judge adds a finding if an access lies outside the block that it meant, or outside that block's life. It reports whether it has.
func (c *cursor) judge(e *Explanation, a access, meant *call) bool {
	outside := meant.block.Intersect(a.bytes) != a.bytes
	withinCall := a.at.Part == meant.at.Part && a.at.Before(meant.returned.Position)
	if !a.suspect && !outside || withinCall || c.visit(a.at) != nil {
		return false
	}
	site, block := c.site(), meant.block
	events, freed := c.eventsSince(a, meant)
	if events == nil {
		return false
	}
	if !freed { // it may have been resized in place
		block = events[0].block
	}
	var finding string
	switch offset := int64(a.bytes.Start - block.Start); {
	case freed && a.use == frees:
		finding = fmt.Sprintf("double free: %v freed the block at %v again", &site, block.Start)
		events = slices.Insert(events, 0, event{&call{entryPoint: c.entryAt(a), site: site}, Freed, a.bytes.Start})
	case freed && !outside:
		finding = fmt.Sprintf("use after free: %v %s offset %d of a block of %d bytes that had been freed", &site, a.use, offset, block.Len())
	case !freed && a.use == writes && block.Intersect(a.bytes) != a.bytes:
		finding = fmt.Sprintf("write beyond a block: %v wrote offset %d of a block of %d bytes", &site, offset, block.Len())
	case a.use == frees && offset != 0:
		finding = fmt.Sprintf("invalid free: %v freed offset %d of a block of %d bytes", &site, offset, block.Len())
	default:
		return false
	}
	e.Findings = append(e.Findings, finding)
	for _, each := range events {
		e.Heap = append(e.Heap, each.step())
	}
	return true
}

func (c *cursor) entryAt(a access) *entryPoint {
	return cmp.Or(c.program().heap().at(a.pc), &entryPoint{signature: &signature{name: "free"}})
}

// eventsSince lists those from an access, where the cursor is, back to the allocation that it meant; or returns nil if
// it cannot. Of a long list it has the ends. It reports whether that block was freed.
func (c *cursor) eventsSince(a access, meant *call) (events []event, freed bool) {
	const mostCalls = 12
	addr := meant.block.Start
	if meant.block.Contains(a.bytes.Start) && meant.glibc {
		addr = a.bytes.Start
	}
	events, complete, err := c.blockEvents(addr, mostCalls, func(found *call) bool {
		return found.at.Part == meant.at.Part && !meant.returned.Before(found.at.Position)
	})
	if err != nil {
		return nil, false
	}
	isItsFree := func(e event) bool { return e.kind == Freed && e.start == meant.block.Start }
	if !complete {
		if first := c.firstFree(meant); first != nil && (first.at.Part != a.at.Part || first.at.Before(a.at.Position)) {
			events = append(slices.DeleteFunc(events, func(e event) bool { return e.at == first.at }), event{first, Freed, first.freed})
		}
		events = append(events, event{meant, Allocated, meant.block.Start})
	}
	for len(events) > 0 && events[len(events)-1].kind == Freed { // realloc's, of the block before
		events = events[:len(events)-1]
	}
	if len(events) == 0 {
		return nil, false
	}
	return events, slices.ContainsFunc(events, isItsFree)
}

// firstFree returns the call that ended a block's life in its own part, or nil.
func (c *cursor) firstFree(of *call) *call {
	for err := c.visit(of.returned); err == nil; {
		if c.runTo(c.forwardInAny, c.heapPoints([]arch.Addr{of.block.Start}, true)) != nil {
			break
		}
		var found *call
		if found, err = c.describeCall(); err == nil && found.freed == of.block.Start {
			return found
		}
	}
	return nil
}
