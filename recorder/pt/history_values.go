//go:build amd64

package pt

import (
	"bytes"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/arch/amd64"
	"github.com/backstep-dev/backstep/recorder/pt/internal/effect"
	"github.com/backstep-dev/backstep/recorder/pt/internal/infer"
)

// Values are worked out for windowSize instructions at a time, from this many before and after them.
const windowSize, lookBack, lookAhead = 1024, 1024, 4096

// window is a solved path around some instructions of a thread.
type window struct {
	*history
	thread      *thread
	index, from int64
	path        *infer.Path // nil if it contradicts itself
	reachesEnd  bool
}

var (
	pauseOps = [...][]effect.Op{
		memoryPause: effect.Forget(),
		totalPause:  effect.Forget(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, effect.FSBase),
	}
	// A rep instruction can be interrupted after some of its work.
	unfinishedRepeat = effect.Forget(effect.RAX, effect.RCX, effect.RSI, effect.RDI)
)

func knownRegisters(regs *arch.Registers) (known infer.Registers) {
	if regs.Is32Bit() {
		return known
	}
	for reg := range effect.FSBase {
		known.Set(reg, *regs.General(int(reg)))
	}
	known.Set(effect.FSBase, regs.FsBase)
	return known
}

// framePointers returns rsp and rbp, as far as the frames tell.
func (t *thread) framePointers(s *step) (known infer.Registers) {
	if t.ending != nil && t.ending.Registers.Is32Bit() || t.first != nil && t.first.Is32Bit() {
		return known
	}
	if sp, ok := t.frames.SP(&s.view); ok {
		known.Set(effect.RSP, sp)
	}
	if fp, ok := t.frames.FP(&s.view); ok {
		known.Set(effect.RBP, fp)
	}
	return known
}

// windowAt returns the window for the moment at which a thread has run n instructions.
func (h *history) windowAt(t *thread, n int64) *window {
	index := n / windowSize
	if h.window != nil && h.window.thread == t && h.window.index == index {
		return h.window
	}
	w := &window{history: h, thread: t, index: index, from: max(index*windowSize-lookBack, 0)}
	last := min((index+1)*windowSize+lookAhead, t.count)
	w.reachesEnd = last == t.count && t.ending != nil
	path := infer.NewPath(w)
	for i := w.from; i <= last; i++ {
		s := h.step(t, i)
		path.Run(pauseOps[s.pause])
		if s.pause != noPause && s.repeats {
			path.Run(unfinishedRepeat)
		}
		given := t.framePointers(s)
		if i == t.count && w.reachesEnd {
			given = knownRegisters(&t.ending.Registers)
		}
		path.Mark(&given)
		path.Run(s.ops)
	}
	if path.Solve() {
		w.path = path
	}
	h.window = w
	return w
}

// Private implements infer.Memory. Before the last system call, only the stack is sure to have been mapped as it is now.
func (w *window) Private(addr, sp arch.Addr, last bool) bool {
	m := mappingAt(w.present.maps, addr)
	return !w.parallel() && m != nil && !m.Shared && m.Path != "[vvar]" && m.Path != "[vvar_vclock]" &&
		(m.Contains(sp) || last && w.reachesEnd && w.snapshot.Frozen == 0)
}

// Final implements infer.Memory.
func (w *window) Final(addr arch.Addr) (byte, bool) {
	if !w.reachesEnd || !w.Private(addr, w.thread.ending.Registers.SP(), true) {
		return 0, false
	}
	word, ok := w.thread.ending.Word(addr &^ 7)
	return byte(word >> (addr & 7 * 8)), ok
}

// moment is what is known of the process at a position.
type moment struct {
	*history
	at     position
	run    *run
	slots  map[arch.Addr]slotByte // of every thread's frames
	proved memory                 // along the running thread's path
	pages  map[arch.Addr][]byte   // of code and constants
}

func (h *history) momentAt(at position) *moment {
	return &moment{history: h, at: at, run: h.runAt(at), pages: map[arch.Addr][]byte{}}
}

// resting returns where a thread is, and the step whose frames hold there, or nil.
func (m *moment) resting(t *thread) (arch.Addr, *step) {
	s := m.step(t, t.done(m.at))
	if t != m.run.thread && s.pause == totalPause {
		return s.left, nil
	}
	return s.pc, s
}

// registers returns a thread's pc, or 0, and its other registers.
func (m *moment) registers(t *thread) (arch.Addr, infer.Registers) {
	pc, s := m.resting(t)
	if s == nil {
		return pc, infer.Registers{}
	}
	known := t.framePointers(s)
	if t != m.run.thread {
		return pc, known
	}
	if n := t.done(m.at); m.windowAt(t, n).path != nil {
		known = m.window.path.Registers(int(n - m.window.from))
	}
	return pc, known
}

// byteAt returns a byte of memory, if it is known.
func (m *moment) byteAt(addr arch.Addr) (byte, bool) {
	if page := m.constantPage(addr); uint64(len(page)) > uint64(addr%amd64.PageSize) {
		return page[addr%amd64.PageSize], true
	}
	if b := m.frameSlots()[addr]; b.held {
		return b.value, true
	}
	if m.proved == nil {
		m.proved = func(arch.Addr) (byte, bool) { return 0, false }
		if n := m.run.thread.done(m.at); m.windowAt(m.run.thread, n).path != nil {
			m.proved = m.window.path.Memory(int(n - m.window.from))
		}
	}
	return m.proved(addr)
}

// unwoundByteAt is byteAt for an unwinder, which is also told what calls and prologues have pushed.
func (m *moment) unwoundByteAt(addr arch.Addr) (byte, bool) {
	if b, ok := m.frameSlots()[addr]; ok {
		return b.value, true
	}
	return m.byteAt(addr)
}

// constantPage returns the start of a page of code or of constants. A trace does not say when
// code ceased to be, so it counts only while it runs, or if it has stayed to the present.
func (m *moment) constantPage(addr arch.Addr) []byte {
	page, known := m.pages[addr.PageDown()]
	if !known {
		then, _ := m.code.imageAt(m.run.tsc)
		span := arch.Span(addr.PageDown(), amd64.PageSize)
		page = then.bytes(span)
		if len(page) == 0 {
			page = m.present.constantPage(addr, then)
		} else if pc, _ := m.resting(m.run.thread); !span.Contains(pc) && !m.stays(span, then, page) {
			page = nil
		}
		m.pages[addr.PageDown()] = page
	}
	return page
}

func (m *moment) stays(span arch.Range, then *image, code []byte) bool {
	now := mappingAt(m.present.maps, span.Start)
	return now != nil && now.Prot&unix.PROT_WRITE == 0 && bytes.HasPrefix(m.present.page(span.Start), code) &&
		!slices.ContainsFunc(m.snapshot.Mappings[len(then.mappings):], func(later Mapping) bool { return later.Overlaps(span) })
}

// slotByte is a byte of a frames.Slot.
type slotByte struct {
	value byte
	held  bool
}

func (m *moment) frameSlots() map[arch.Addr]slotByte {
	if m.slots != nil {
		return m.slots
	}
	m.slots = map[arch.Addr]slotByte{}
	for _, tid := range m.living(m.at) {
		t := m.thread(tid)
		if _, s := m.resting(t); s != nil && t.framePointers(s).Known != 0 {
			for slot := range t.frames.Slots(&s.view) {
				for i := range arch.Addr(8) {
					m.slots[slot.Addr+i] = slotByte{byte(slot.Word >> (8 * i)), slot.Held}
				}
			}
		}
	}
	if n := m.run.thread.done(m.at); m.windowAt(m.run.thread, n).path != nil {
		// A word that is changed and then changed back passes every check of the frames.
		for addr, b := range m.window.path.Written(int(n - m.window.from)) {
			if b != int(m.slots[addr].value) {
				delete(m.slots, addr)
			}
		}
	}
	return m.slots
}
