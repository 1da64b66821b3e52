//go:build amd64

package pt

import (
	"cmp"
	"iter"
	"math"
	"slices"
	"sort"

	"github.com/backstep-dev/backstep/arch"
	ptcodec "github.com/backstep-dev/backstep/decode/pt"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder/pt/internal/frames"
)

// position numbers the instructions of all threads in order of time. It is the moment before one runs.
type position int64

// history is a snapshot with an index: a saved state for each PSB, and the order in which
// the threads ran. Instructions are decoded again whenever they are needed.
type history struct {
	snapshot *Snapshot
	notes    *notes
	present  *present
	threads  []*thread
	runs     []run
	// end is the position of the present, and lastGap why instructions are missing before it, if they are.
	end     position
	lastGap string
	// floor is the earliest position that the user may be at. It is 0 unless the snapshot is an excerpt.
	floor position

	code     *code
	blocks   *blockCache
	decoder  *ptcodec.Decoder
	expanded []*segment // those that have their steps, the latest used last
	window   *window
}

// thread is one thread's part of a history.
type thread struct {
	tid      ptrace.TID
	segments []*segment
	frames   *frames.Thread
	// count is of its instructions, and last is the moment after them. Its pc is 0 if that is not known.
	count int64
	last  step
	// first and ending, unless nil, are its true state at each end of its trace.
	first  *arch.Registers
	ending *frames.Ending
	runs   []*run
}

// segment is a thread's packets from one PSB to the next.
type segment struct {
	data      []byte
	span      ptcodec.Segment
	afterLoss bool
	// resumesAt is not 0 in a last segment with no packets, for an `int N` that the thread stands just after.
	resumesAt arch.Addr
	start     walkState
	first     int64 // the thread's count of instructions before it
	count     int64
	steps     []step
}

// run is instructions of one segment with no other thread's between them.
type run struct {
	thread       *thread
	segment      *segment
	first, count int64 // in the thread
	start        position
	tsc          uint64
	gap          string // before it
}

func (r *run) end() position { return r.start + position(r.count) }

// atTheEnd is a time after every packet.
const atTheEnd = math.MaxUint64

func newHistory(snapshot *Snapshot, notes *notes, present *present, proceed progress) (*history, error) {
	h := &history{snapshot: snapshot, notes: notes, present: present, code: newCode(snapshot)}
	h.blocks = &blockCache{code: h.code, present: present, all: map[blockKey]*block{}, frameSizes: map[blockKey]frameSize{}}
	h.decoder = ptcodec.NewDecoder(nil, h.code, snapshot.decoderConfig())
	h.blocks.image, h.blocks.imageUntil = h.code.imageAt(0)
	traces := slices.Clone(snapshot.Threads)
	for _, tid := range present.Threads() {
		if !slices.ContainsFunc(traces, func(t ThreadTrace) bool { return t.TID == tid }) {
			traces = append(traces, ThreadTrace{TID: tid, Wrapped: true})
		}
	}
	for _, trace := range traces {
		h.threads = append(h.threads, &thread{tid: trace.TID})
	}
	walkers := make([]*walker, len(traces))
	done, total := uint64(0), snapshot.packetBytes()
	for i, t := range h.threads {
		walkers[i] = h.newWalker(t, &traces[i])
		for s := range h.segmentsOf(&traces[i]) {
			if err := proceed("indexing", done, total); err != nil {
				h.code.close()
				return nil, err
			}
			walkers[i].index(s)
			done += uint64(s.span.End - s.span.Start)
		}
		walkers[i].indexLastInterrupt()
	}
	slices.SortStableFunc(h.runs, func(a, b run) int { return cmp.Compare(a.tsc, b.tsc) })
	for i, w := range walkers {
		w.finish(&traces[i])
	}
	h.number()
	h.floor = h.findFloor()
	return h, nil
}

// parallel reports whether threads may have run at the same time.
func (h *history) parallel() bool { return !h.snapshot.Software && len(h.threads) > 1 }

func (h *history) decode(s *segment) iter.Seq[ptcodec.Step] {
	h.decoder.Reset(s.data)
	h.decoder.Seek(s.span)
	return h.decoder.Steps()
}

// newWalker returns one for the first run through a thread's trace.
func (h *history) newWalker(t *thread, trace *ThreadTrace) *walker {
	machine := frames.NewMachine(h.blocks, h.parallel())
	t.frames = machine.Thread
	if h.snapshot.FirstStacks != nil {
		t.frames.Beginning = h.snapshot.firstWord
	}
	w := h.walkerAt(t, walkState{State: machine.State, boundary: boundary{pause: totalPause}})
	if first, ok := h.notes.first[t.tid]; ok && !trace.Wrapped && len(h.snapshot.FilterFiles) == 0 {
		t.first = &first
	} else if trace.Wrapped && !h.snapshot.Software {
		w.gap = "the oldest part of a thread's trace has been overwritten"
	}
	return w
}

func (h *history) segmentsOf(trace *ThreadTrace) iter.Seq[*segment] {
	return func(yield func(*segment) bool) {
		for n, piece := range trace.Pieces {
			for i, span := range ptcodec.Index(piece, h.snapshot.decoderConfig()) {
				if !yield(&segment{data: piece, span: span, afterLoss: n > 0 && i == 0}) {
					return
				}
			}
		}
	}
}

// indexLastInterrupt adds an `int N` that the thread stands just after.
func (w *walker) indexLastInterrupt() {
	if w.snapshot.Frozen != 0 || w.running {
		return
	}
	if regs, err := w.present.Registers(w.thread.tid); err == nil && w.blocks.interrupt(w.machine.Suspended(), regs.PC()) != nil {
		w.index(&segment{resumesAt: regs.PC()})
	}
}

// index adds a segment to the walker's thread, and its runs to the history.
func (w *walker) index(s *segment) {
	// Threads that ran in parallel are interleaved no more finely than this many instructions.
	const shortestRun = 256
	t := w.thread
	s.start, s.first = w.save(), t.count
	t.segments = append(t.segments, s)
	var r *run
	w.walk(s, func(b *block, before boundary, tsc uint64) {
		if r == nil || before.gap != "" || tsc != r.tsc && (before.pause != noPause || r.count >= shortestRun) {
			w.runs = append(w.runs, run{thread: t, segment: s, first: t.count, tsc: tsc, gap: before.gap})
			r = &w.runs[len(w.runs)-1]
		}
		w.machine.Run(b.moves)
		r.count += int64(len(b.instructions))
		t.count += int64(len(b.instructions))
	})
	s.count = t.count - s.first
}

// finish joins a thread's trace to what is known of its end.
func (w *walker) finish(trace *ThreadTrace) {
	t, frozen := w.thread, w.snapshot.Frozen != 0
	if trace.Truncated || w.running && !frozen {
		w.lose("the newest part of a thread's trace was lost")
	}
	switch {
	case !frozen:
		t.ending = w.present.ending(t.tid, w.blocks)
	case trace.Last != nil:
		t.ending, w.edits = w.present.frozenEnding(trace.Last, w.blocks), len(w.notes.edits)
	}
	pc := w.machine.Suspended()
	if t.ending != nil {
		pc = t.ending.Registers.PC()
		w.resume(pc, atTheEnd)
	} else if w.running { // the packets end in the midst of its code
		pc = 0
		w.machine.Lose()
	}
	if len(w.runs) > 0 && w.runs[len(w.runs)-1].thread != t {
		w.pause = max(w.pause, memoryPause)
		w.machine.Clobber()
	}
	if w.gap != "" && (t.ending != nil || frozen) {
		w.lastGap = w.gap
	}
	t.last = step{&instruction{pc: pc, repeats: w.blocks.image.repeatsAt(pc)}, w.machine.View(), w.pause, w.left}
	w.machine.Finish(t.ending)
}

// number gives the runs their positions.
func (h *history) number() {
	if h.snapshot.Frozen != 0 {
		h.lastGap = "the trace was frozen, and the program ran on"
		if n := len(h.runs); n > 0 && h.runs[n-1].thread.last.pc != 0 { // the moment of the freeze is a position too
			last := h.runs[n-1]
			h.runs = append(h.runs, run{thread: last.thread, segment: last.segment, first: last.thread.count, count: 1, tsc: last.tsc})
		}
	}
	for i := range h.runs {
		r := &h.runs[i]
		r.start, r.thread.runs = h.end, append(r.thread.runs, r)
		h.end = r.end()
	}
}

// runAt returns the run that holds a position before the end.
func (h *history) runAt(at position) *run {
	return &h.runs[sort.Search(len(h.runs), func(i int) bool { return h.runs[i].end() > at })]
}

// thread returns the latest thread of an id, or nil.
func (h *history) thread(tid ptrace.TID) *thread {
	for _, t := range slices.Backward(h.threads) {
		if t.tid == tid {
			return t
		}
	}
	return nil
}

// done returns how many instructions a thread has run before a position.
func (t *thread) done(at position) int64 {
	i := sort.Search(len(t.runs), func(i int) bool { return t.runs[i].end() > at })
	if i == len(t.runs) {
		return t.count
	}
	return t.runs[i].first + int64(max(at-t.runs[i].start, 0))
}

// living lists the threads that exist at a position.
func (h *history) living(at position) (tids []ptrace.TID) {
	now, alive := h.runAt(at), h.present.Threads()
	for _, t := range h.threads {
		done := t.done(at)
		born := done > 0 || h.notes.born[t.tid] <= now.tsc
		if t == now.thread || born && (done < t.count || t.ending != nil || slices.Contains(alive, t.tid)) {
			tids = append(tids, t.tid)
		}
	}
	return tids
}

// step is the moment before one instruction of a thread, after any pause.
type step struct {
	*instruction
	view  frames.View
	pause pause
	left  arch.Addr
}

// step returns the moment at which a thread has run n instructions.
func (h *history) step(t *thread, n int64) *step {
	if n == t.count {
		return &t.last
	}
	s := t.segments[sort.Search(len(t.segments), func(i int) bool { return t.segments[i].first > n })-1]
	h.expand(t, s)
	if n-s.first >= int64(len(s.steps)) { // a file of code has changed under us
		return &step{instruction: &instruction{}, pause: totalPause}
	}
	return &s.steps[n-s.first]
}

func (h *history) expand(t *thread, s *segment) {
	const kept = 8
	if s.steps != nil && h.expanded[len(h.expanded)-1] == s {
		return
	}
	h.expanded = append(slices.DeleteFunc(h.expanded, func(other *segment) bool { return other == s }), s)
	if s.steps != nil {
		return
	}
	if len(h.expanded) > kept {
		s.steps, h.expanded[0].steps = h.expanded[0].steps[:0], nil
		h.expanded = h.expanded[1:]
	}
	s.steps = slices.Grow(s.steps, int(s.count))
	w := h.walkerAt(t, s.start)
	w.walk(s, func(b *block, before boundary, _ uint64) {
		for i := range b.instructions {
			s.steps = append(s.steps, step{&b.instructions[i], w.machine.View(), before.pause, before.left})
			w.machine.Run(b.instructions[i].moves)
			before = boundary{}
		}
	})
}
