//go:build amd64

package codecache

import (
	"cmp"
	"math"
	"slices"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/decode/x86"
)

// node is a guest address in a trace. An inlined function has nodes of its own for each call.
type node struct {
	pc arch.Addr
	// returnTo is nil but in an inlined function. It is only expected, and so is compared with the guest's stack.
	returnTo *node
}

// traceWriter adds to the traces. It emits each node once, and after it the likeliest successor that is still to come.
type traceWriter struct {
	translator
	traces  *Traces
	inliner inliner
	// queues have the nodes that branches wait for, by heat.
	queues  [hot + 1][]node
	waiting map[node][]offset
	// afterwards emit what is seldom run, and data, after all the traces.
	afterwards []func()
	reserved   int // bytes, for shadows
	// fallenInto are the places that hot code reaches without a branch. Each is emitted after that code, as the compiler had it.
	fallenInto map[arch.Addr]bool
	// known is what the instructions since the last label tell of the registers.
	known registerFacts
}

func newTraceWriter(c *Cache) *traceWriter {
	w := &traceWriter{translator: c.translator, traces: &c.Traces, waiting: map[node][]offset{}, fallenInto: map[arch.Addr]bool{}}
	w.assembler, w.pcs, w.table, w.instructions, w.successors = c.Traces.assembler, c.Traces.pcs, traceTableAt, nil, nil
	w.inliner = inliner{w, map[arch.Addr]int{}}
	return w
}

func (w *traceWriter) write(heads []arch.Addr) {
	w.chooseNearBase(heads)
	for _, pc := range heads {
		w.noteFallingFrom(pc)
	}
	for _, pc := range heads {
		w.trace(node{pc: pc})
		w.drain(w.heat(pc))
		if label, ok := w.traces.labels[node{pc: pc}]; ok {
			w.traces.redirect(pc, label)
		}
	}
	w.drain(warm)
	for n := 0; n < len(w.afterwards); n++ {
		w.afterwards[n]()
	}
	for to, sites := range w.waiting {
		for _, site := range sites {
			w.traces.link(site, to.pc)
		}
	}
	for _, s := range w.traces.shadows {
		s.fill(w.traces)
	}
}

func (w *traceWriter) noteFallingFrom(pc arch.Addr) {
	for w.heat(pc) == hot {
		pc = w.scanRun(pc)
		if len(w.instructions) == 0 {
			return
		}
		if flow := w.instructions[len(w.instructions)-1].Flow; flow != x86.Next && flow != x86.Branch {
			return
		}
		if w.entry(pc).block != 0 {
			w.fallenInto[pc] = true
			return
		}
	}
}

// drain emits the waited-for nodes that have at least some heat, in the guest's order.
func (w *traceWriter) drain(least heat) {
	for level := hot; level >= max(least, warm); {
		queue := w.queues[level]
		if len(queue) == 0 {
			level--
			continue
		}
		first := slices.MinFunc(queue, func(a, b node) int { return cmp.Compare(a.pc, b.pc) })
		w.queues[level], level = slices.DeleteFunc(queue, func(n node) bool { return n == first }), hot
		w.trace(first)
	}
}

func (w *traceWriter) heat(pc arch.Addr) heat { return w.traces.profile.heatAt(pc) }

func (w *traceWriter) has(n node) bool {
	_, ok := w.traces.labels[n]
	return ok
}

// hasRoom leaves enough for what is to come afterwards.
func (w *traceWriter) hasRoom() bool {
	const mostPerStub = 64
	entries := len(w.blocks.entries) + len(w.waiting) + len(w.afterwards) + 2*maxTableEntries
	return int(w.here())+mostPerStub*len(w.afterwards)+w.reserved+maxBlockSize < int(missesAt) && entries+2*maxBlockInstructions < maxEntries
}

// fetch decodes an instruction, and reports whether a trace can have it.
func (w *traceWriter) fetch(i *Instruction, pc arch.Addr) bool {
	code, kind := w.guest.codeAt(pc, x86.MaxLen)
	if kind != fixedCode {
		return false
	}
	*i = Instruction{}
	w.guest.decode(i, pc, code, w.guest.pageAt(pc))
	i.namesR11 = i.MayName(x86.R11)
	return i.Class == Ordinary && i.Flow != x86.Loop && !i.IsX87() && i.Opcode != x86.OpPopf && !i.usesGS() && w.breakpoints.at[pc] == nil
}

// canStart reports whether a node is still to be emitted, and can be.
func (w *traceWriter) canStart(n node) bool {
	return w.heat(n.pc) != cold && !w.has(n) && w.hasRoom() && w.fetch(new(Instruction), n.pc)
}

// entry returns the blocks' entry at a warm pc, or else one that is empty. Like any search for an entry, it counts as a use of the page.
func (w *traceWriter) entry(pc arch.Addr) *entry {
	if w.heat(pc) == cold {
		return &w.blocks.entries[0]
	}
	return &w.blocks.entries[w.blocks.find(pc)]
}

// trace emits nodes from n on, for as long as each can follow the last.
func (w *traceWriter) trace(n node) {
	if !w.canStart(n) {
		return
	}
	w.state = 0
	w.align(16)
	if w.isLookedUp(n) {
		w.emitLookup(n.pc)
	}
	w.label(n)
	for goesOn := true; goesOn; {
		n, goesOn = w.run(n)
	}
}

func (w *traceWriter) isLookedUp(n node) bool { return n.returnTo == nil && w.entry(n.pc).lookup != 0 }

// emitLookup falls through, and is the first of its chain.
func (w *traceWriter) emitLookup(pc arch.Addr) {
	next, chained := w.traces.lookups[uint16(pc)]
	if !chained {
		next = w.traces.redispatch
	}
	start, _ := w.lookup(pc, next)
	w.traces.lookups[uint16(pc)] = start
	w.setAddress(traceTableAt+8*offset(uint16(pc)), start)
}

// label lets branches come here.
func (w *traceWriter) label(n node) {
	w.counterInR11()
	w.traces.labels[n], w.known = w.here(), registerFacts{}
	w.landAll(w.waiting[n])
	delete(w.waiting, n)
	if n.returnTo == nil {
		w.landAll(w.traces.links[n.pc])
		delete(w.traces.links, n.pc)
	}
}

// run emits a basic block, or the part of it before a label. It returns the node that is to be emitted next, if any.
func (w *traceWriter) run(n node) (node, bool) {
	end := w.scanRun(n.pc)
	if len(w.instructions) == 0 {
		w.leaveFor(n.pc)
		return n, false
	}
	last := &w.instructions[len(w.instructions)-1]
	if last.Ticks() {
		w.assignTickRole()
	}
	jump, check := w.planTableJump(), w.planReturnCheck(n)
	if jump != nil {
		check = jump.check
	}
	for k := range w.instructions {
		i := &w.instructions[k]
		w.pc = i.PC
		w.traces.pages[i.PC.PageDown()], w.traces.pages[(i.End()-1).PageDown()] = true, true
		w.blocks.use(i.PC)
		w.mapPC(boundary)
		jump.before(w, i)
		switch {
		case check != nil && check.at == i:
			check.emit(w)
		case i.Flow == x86.Next && !i.isPadding():
			w.instruction(i)
		}
		w.known.follow(i)
	}
	switch {
	case last.Flow == x86.Next:
		return w.fallTo(node{end, n.returnTo})
	case last.Flow == x86.Branch:
		return w.branch(last, n)
	case last.Flow.Direct():
		return w.arrive(last, n, last.Target(last.PC))
	case jump != nil:
		jump.finish(w)
		return n, false
	case check != nil:
		return w.arrive(last, n, n.returnTo.pc)
	}
	target, expected := w.expectedTarget(last, n)
	if !expected {
		w.instruction(last)
		return n, false
	}
	w.checkTarget(last, target)
	return w.arrive(last, n, target)
}

// scanRun decodes up to a branch, a place that others branch to, or what a trace cannot have. It returns where that ends.
func (w *traceWriter) scanRun(pc arch.Addr) arch.Addr {
	w.instructions = w.instructions[:0]
	for len(w.instructions) < maxBlockInstructions {
		var i Instruction
		if !w.fetch(&i, pc) {
			break
		}
		w.instructions, pc = append(w.instructions, i), i.End()
		if i.Flow != x86.Next || w.entry(pc).block != 0 {
			break
		}
	}
	return pc
}

// isPadding recognises nop and endbr64.
func (i *Instruction) isPadding() bool {
	const opLongNop, endbr64 = 0x11f, "\xf3\x0f\x1e\xfa"
	isNop := i.Encoding == x86.Legacy && (i.Opcode == opLongNop || i.Opcode == opNop && i.Rex == 0) && i.Repeat == 0
	return isNop && !i.mayBeLocked() || string(i.Code[:i.Len]) == endbr64
}

// fallTo goes on with the instruction that comes next in the guest too.
func (w *traceWriter) fallTo(next node) (node, bool) {
	if w.entry(next.pc).block == 0 && !w.has(next) && w.hasRoom() {
		return next, true
	}
	return w.goTo(next)
}

// goTo goes on at a node that other branches may lead to.
func (w *traceWriter) goTo(next node) (node, bool) {
	if !w.canStart(next) {
		return w.copyOrJumpTo(next)
	}
	w.label(next)
	if label := w.here(); w.isLookedUp(next) {
		w.afterwards = append(w.afterwards, func() {
			w.emitLookup(next.pc)
			w.jump(label)
		})
	}
	return next, true
}

// copyOrJumpTo copies a short way to an indirect branch, which saves the jump and is predicted better.
func (w *traceWriter) copyOrJumpTo(next node) (node, bool) {
	const longestTail = 12
	var i Instruction
	for n, pc := 0, next.pc; n < longestTail && w.fetch(&i, pc) && !i.Flow.Direct(); n, pc = n+1, i.End() {
		_, expected := w.expectedTarget(&i, node{})
		if i.Flow != x86.Next && !expected && w.heat(next.pc) == hot && w.hasRoom() {
			return next, true
		}
		if i.Flow != x86.Next {
			break
		}
	}
	w.jumpToNode(next)
	return next, false
}

func (w *traceWriter) jumpToNode(to node) {
	w.counterInR11()
	if !w.shortBranch(opJmpShort, to) {
		w.await(w.jump(0), to)
	}
}

// leaveFor jumps to a block.
func (w *traceWriter) leaveFor(pc arch.Addr) {
	w.counterInR11()
	w.traces.link(w.jump(0), pc)
}

func (w *traceWriter) branchToNode(condition byte, to node) {
	const opShortBranch, opBranch = 0x70, 0x80
	if !w.shortBranch(opShortBranch|condition, to) {
		w.await(w.assembler.branch(opBranch|condition, 0), to)
	}
}

// shortBranch emits one if the node is near enough behind.
func (w *traceWriter) shortBranch(op byte, to node) bool {
	label, ok := w.traces.labels[to]
	distance := int(label) - int(w.here()+2)
	if !ok || distance < math.MinInt8 {
		return false
	}
	w.bytes(op, byte(distance))
	return true
}

// await has a branch lead to a node, now or later. One that is never emitted is left to the blocks.
func (w *traceWriter) await(site offset, to node) {
	if label, ok := w.traces.labels[to]; ok {
		w.retarget(site, label)
		return
	}
	if heat := w.heat(to.pc); heat != cold && len(w.waiting[to]) == 0 && (to.returnTo != nil || heat == hot) {
		w.queues[heat] = append(w.queues[heat], to)
	}
	w.waiting[to] = append(w.waiting[to], site)
}

// finishTick ends a branch's work on the counter.
func (w *traceWriter) finishTick(i *Instruction) {
	w.counterInR11()
	if i.Ticks() {
		w.tick()
	}
	w.state = 0
}

// branch lets the hotter way fall through.
func (w *traceWriter) branch(i *Instruction, from node) (node, bool) {
	const negated = 1
	taken, next := node{i.Target(i.PC), from.returnTo}, node{i.End(), from.returnTo}
	w.finishTick(i)
	if w.heat(taken.pc) > w.heat(next.pc) && w.canStart(taken) && !w.fallenInto[taken.pc] {
		w.branchToNode(i.Condition()^negated, next)
		return w.goTo(taken)
	}
	w.branchToNode(i.Condition(), taken)
	if w.heat(next.pc) < w.heat(from.pc) {
		w.jumpToNode(next)
		return next, false
	}
	return w.fallTo(next)
}

// arrive emits the rest of a jump, call or return whose target is known.
func (w *traceWriter) arrive(i *Instruction, from node, target arch.Addr) (node, bool) {
	w.counterInR11()
	next := node{target, from.returnTo}
	switch i.Flow {
	case x86.Call, x86.IndirectCall:
		literal := w.pushReturn(i)
		w.afterwards = append(w.afterwards, w.literalWriter(literal, i.End()))
		next.returnTo = nil
		if w.inliner.wants(from, target) {
			next.returnTo = &node{i.End(), from.returnTo}
		}
	case x86.Return:
		w.operand(qword, opLea, x86.RSP, at(x86.RSP, 8+int32(uint16(i.Imm))))
		next.returnTo = nil
		if from.returnTo != nil {
			next = *from.returnTo
		}
	}
	w.finishTick(i)
	w.known = registerFacts{}
	if i.Flow == x86.Jump && w.fallenInto[next.pc] {
		return w.copyOrJumpTo(next)
	}
	return w.goTo(next)
}

// literalWriter returns what emits a value for the instruction that ends with site, if there is one.
func (w *traceWriter) literalWriter(site offset, value arch.Addr) func() {
	return func() {
		if site != 0 {
			w.align(8) // or it could fault, under the alignment check
			w.retarget(site, w.here())
			w.u64(uint64(value))
		}
	}
}
