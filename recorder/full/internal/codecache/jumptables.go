//go:build amd64

package codecache

import (
	"encoding/binary"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/decode/x86"
	"github.com/backstep-dev/backstep/recorder/full/internal/space"
)

// A switch or a computed goto loads its target from a table. If that is read-only, and the code bounds the index,
// a trace uses the same index in a *shadow* table of host addresses, and needs no lookup.

const maxTableEntries = 1024

// jumpTable is one of the guest's.
type jumpTable struct {
	start arch.Addr
	count uint64
	// Its entries are addresses, or else 32-bit distances from base.
	relative bool
	base     arch.Addr
}

func (t jumpTable) span() arch.Range {
	if t.relative {
		return arch.Span(t.start, 4*t.count)
	}
	return arch.Span(t.start, 8*t.count)
}

// shadow is the host's side of a jumpTable.
type shadow struct {
	at      offset // or 0, until it is emitted
	targets []arch.Addr
	// jumps lead to the targets that have no trace.
	jumps map[arch.Addr]offset
}

func (s *shadow) fill(t *Traces) {
	for n, pc := range s.targets {
		to, ok := t.labels[node{pc: pc}]
		if !ok {
			to = s.jumps[pc]
		}
		t.setAddress(s.at+8*offset(n), to)
	}
}

// findTableLoad returns the index of the instruction that loads the last one's target from a table, or -1.
func findTableLoad(run []Instruction) (load int, relative bool) {
	const opLoadSigned = 0x63
	last := len(run) - 1
	jump := &run[last]
	switch {
	case jump.Class != Ordinary || jump.Flow != x86.IndirectJump || jump.namesR11:
		return -1, false
	case jump.HasMemory() && jump.indexes(8):
		return last, false
	case jump.HasMemory():
		return -1, false
	}
	target := jump.RM()
	k := lastWriter(run[:last], target)
	if k < 0 || run[k].Rex&x86.RexW == 0 {
		return -1, false
	}
	if run[k].Opcode == opLoad && run[k].indexes(8) {
		return k, false
	}
	if run[k].Opcode != opAdd || run[k].HasMemory() || run[k].Reg() == target {
		return -1, false
	}
	base := run[k].Reg()
	load = lastWriter(run[:k], target)
	if load < 0 || run[load].Opcode != opLoadSigned || run[load].Rex&x86.RexW == 0 || !run[load].indexes(4) ||
		run[load].Base != base || !allKeep(run[load:k], base) {
		return -1, false
	}
	return load, true
}

func (i *Instruction) indexes(scale uint8) bool {
	return i.HasMemory() && i.Index != x86.NoReg && i.Scale == scale && i.Segment == 0 && !i.AddressSize && !i.namesR11
}

func (i *Instruction) keeps(reg x86.Reg) bool {
	written, known := i.Destination()
	return known && written != reg
}

func allKeep(run []Instruction, reg x86.Reg) bool {
	return !slices.ContainsFunc(run, func(i Instruction) bool { return !i.keeps(reg) })
}

// lastWriter returns -1 if there is none, or if it is not known.
func lastWriter(run []Instruction, reg x86.Reg) int {
	for k := len(run) - 1; k >= 0; k-- {
		if written, known := run[k].Destination(); !known {
			break
		} else if written == reg {
			return k
		}
	}
	return -1
}

// tableJump is the plan for a run that ends in a jump through a shadow.
type tableJump struct {
	load   *Instruction
	shadow *shadow
	// check, unless nil, makes sure that the load's base register has the table.
	check *earlyCheck
}

// planTableJump returns nil if the run has none.
func (w *traceWriter) planTableJump() *tableJump {
	k, relative := findTableLoad(w.instructions)
	if k < 0 {
		return nil
	}
	known, jump := w.known, &tableJump{load: &w.instructions[k]}
	for n := range k {
		known.follow(&w.instructions[n])
	}
	table := jumpTable{count: known.of[jump.load.Index].count(), relative: relative}
	if base := jump.load.Base; base != x86.NoReg {
		table.base = known.of[base].constant
		if table.base == 0 {
			table.base, jump.check = w.planBaseCheck(k)
		}
		if table.base == 0 {
			return nil
		}
	}
	table.start = table.base + arch.Addr(jump.load.Disp)
	jump.shadow = w.shadowOf(table)
	if jump.shadow == nil {
		return nil
	}
	return jump
}

// planBaseCheck returns the usual base of the kth instruction, or 0 if that has none or it cannot be checked.
func (w *traceWriter) planBaseCheck(k int) (arch.Addr, *earlyCheck) {
	reg := w.instructions[k].Base
	base, usual := w.traces.profile.usualValue(w.instructions[k].PC+1, 1)
	for n := range w.instructions {
		if i := &w.instructions[n]; usual && i.freesFlags() && allKeep(w.instructions[min(n, k):max(n, k)], reg) {
			return base, &earlyCheck{i, func() { w.compareWith(reg, base) }}
		}
	}
	return 0, nil
}

// shadowOf returns nil for a table that is unbounded, or that can change unseen where the code cannot, as a data file does.
func (w *traceWriter) shadowOf(table jumpTable) *shadow {
	if s := w.traces.shadows[table]; s != nil || table.count == 0 || table.count > maxTableEntries {
		return s
	}
	span, mappings := table.span(), w.guest.mappings
	code, _ := mappings.At(w.instructions[0].PC)
	isUnfit := func(m space.Mapping) bool {
		return m.Prot&unix.PROT_READ == 0 || m.Writable() || m.Has(space.ExternallyWritable) || m.File != code.File
	}
	data := make([]byte, span.Len())
	if mappings.MappedPrefix(span) != span || mappings.Any(span, isUnfit) {
		return nil
	}
	if _, err := w.guest.memory.Read(span.Start, data); err != nil {
		return nil
	}
	s := &shadow{jumps: map[arch.Addr]offset{}}
	for entry := range slices.Chunk(data, len(data)/int(table.count)) {
		target := table.base + arch.Addr(int32(binary.LittleEndian.Uint32(entry)))
		if !table.relative {
			target = arch.Addr(binary.LittleEndian.Uint64(entry))
		}
		s.targets = append(s.targets, target)
		w.blocks.entryAt(target)
	}
	w.traces.shadows[table] = s
	w.afterwards = append(w.afterwards, func() { w.emitShadow(s) })
	w.reserved += 16 * len(s.targets)
	return s
}

func (w *traceWriter) emitShadow(s *shadow) {
	for _, pc := range s.targets {
		if s.jumps[pc] == 0 {
			s.jumps[pc] = w.here()
			w.traces.link(w.jump(0), pc)
		}
	}
	w.align(8)
	s.at = w.here()
	w.bytes(make([]byte, 8*len(s.targets))...)
}

// before fetches the host's target while the index is still there.
func (j *tableJump) before(w *traceWriter, i *Instruction) {
	if j == nil || i != j.load {
		return
	}
	temporary := x86.R10
	if i.Index == temporary {
		temporary = x86.RCX
	}
	w.spill(temporary)
	w.local(qword, opLea, temporary, 0)
	site := w.here() - 4
	w.afterwards = append(w.afterwards, func() { w.retarget(site, j.shadow.at) })
	w.operand(qword, opLoad, temporary, operand{temporary, i.Index, 8, 0})
	w.local(qword, opStore, temporary, field(w.arena, &w.shared.HostTarget))
	w.reload(temporary)
}

func (j *tableJump) finish(w *traceWriter) {
	w.finishTick(&w.instructions[len(w.instructions)-1])
	w.local(dword, opGroup5, digitJump, field(w.arena, &w.shared.HostTarget))
}
