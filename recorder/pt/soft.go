//go:build amd64

package pt

import (
	"errors"
	"maps"
	"slices"

	"github.com/backstep-dev/backstep/arch"
	ptcodec "github.com/backstep-dev/backstep/decode/pt"
	"github.com/backstep-dev/backstep/decode/x86"
	"github.com/backstep-dev/backstep/linux/clock"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder"
	"github.com/backstep-dev/backstep/recorder/full"
)

// Software is the Source that needs no PT in the processor. When it is asked for packets,
// it makes them by replaying the full recorder's history, so it costs nothing before that.
type Software struct {
	recorded *full.Process
	reach    recorder.Tick
	// The packets run from begin to done. Once frozen is set, they go no further than end.
	begin, done, end recorder.Position
	frozen           clock.Time
	wrapped          bool
	packets          *softPackets
}

// NewSoftware returns a source of the packets from a position on. It covers at least the last
// reach ticks, and at most twice as many. A tick makes one or two bytes.
func NewSoftware(recorded *full.Process, from recorder.Position, reach recorder.Tick) *Software {
	return &Software{recorded: recorded, reach: reach, begin: from, done: from}
}

// SoftwareBetween returns all the packets from one position of a history to another.
func SoftwareBetween(recorded *full.Process, from, to recorder.Position) (*Snapshot, error) {
	s := NewSoftware(recorded, from, to.Tick-from.Tick)
	s.end = to
	return s.Snapshot()
}

// Follow implements Source. The recorder has every thread already.
func (s *Software) Follow(ptrace.TID) error { return nil }

// Freeze implements Source. The history ends at the recorder's first event since then, if that is before the present.
func (s *Software) Freeze(at clock.Time) error {
	if s.frozen == 0 {
		s.frozen, s.end = at, s.recorded.FirstEventSince(at)
	}
	return nil
}

// Close implements Source.
func (s *Software) Close() error {
	s.packets = nil
	return nil
}

// Snapshot implements Source.
func (s *Software) Snapshot() (*Snapshot, error) { return s.snapshot(ignoreProgress) }

// excerpt makes only the newest packets, and does not keep them, unless the history has few more.
func (s *Software) excerpt(reach uint64, proceed progress) (*Snapshot, error) {
	from, goal := max(s.begin.Tick, s.recorded.Extent().Begin.Tick), s.goal().Tick
	if uint64(min(goal-min(from, goal), s.reach)) <= goodPart*reach {
		return s.snapshot(proceed)
	}
	start := recorder.Position{Tick: goal - recorder.Tick(reach)}
	newest := &Software{recorded: s.recorded, reach: recorder.Tick(reach), begin: start, done: start, end: s.end, frozen: s.frozen, wrapped: true}
	snapshot, err := newest.snapshot(proceed)
	if err == nil {
		snapshot.partial = true
	}
	return snapshot, err
}

func (s *Software) snapshot(proceed progress) (*Snapshot, error) {
	if err := s.recorded.CanRetrace(); err != nil {
		return nil, err
	}
	if err := s.catchUp(proceed); err != nil {
		s.packets, s.done = nil, s.begin
		return nil, err
	}
	snapshot := &Snapshot{PID: s.recorded.PID(), Timing: Timing{Scale: s.recorded.Scale()}, Frozen: s.frozen, Software: true, FirstStacks: s.packets.stacks}
	for _, tid := range slices.Sorted(maps.Keys(s.packets.threads)) {
		t := s.packets.threads[tid]
		t.packets = append(t.packets, t.Take()...)
		trace := ThreadTrace{TID: tid, Pieces: [][]byte{t.packets}, Wrapped: s.wrapped}
		if s.frozen != 0 {
			trace.Last = t.last
		}
		snapshot.Threads = append(snapshot.Threads, trace)
	}
	for _, m := range s.packets.mappings {
		if m.at != 0 {
			m.Time, _ = snapshot.Timing.Scale.Time(m.at)
		}
		snapshot.Mappings = append(snapshot.Mappings, m.Mapping)
	}
	return snapshot, nil
}

// goal returns where the packets are to end.
func (s *Software) goal() recorder.Position {
	if s.frozen != 0 || s.end != (recorder.Position{}) {
		return s.end
	}
	return s.recorded.Extent().Present
}

func (s *Software) catchUp(proceed progress) error {
	extent, goal := s.recorded.Extent(), s.goal()
	if s.packets != nil && !s.done.Before(goal) {
		return nil
	}
	if goal.Before(extent.Begin) {
		return errors.New("the history up to the freeze was dropped before it could be kept: raise --history")
	}
	if s.done.Before(extent.Begin) || goal.Tick > s.done.Tick+s.reach || goal.Tick > s.begin.Tick+2*s.reach {
		s.begin = recorder.Position{Tick: goal.Tick - min(goal.Tick, s.reach)}
		s.packets, s.done, s.wrapped = nil, s.begin, true
	}
	if s.packets == nil {
		s.packets = &softPackets{threads: map[ptrace.TID]*softThread{}, stacks: map[arch.Addr][]byte{}}
	}
	from := s.done
	s.packets.current, s.done = nil, goal
	s.packets.proceed = func(at recorder.Position) error {
		return proceed("making packets", uint64(at.Tick-from.Tick), uint64(goal.Tick-from.Tick))
	}
	return s.recorded.Retrace(from, goal, s.packets)
}

// softPackets encodes control flow. It implements full.Flow.
type softPackets struct {
	threads  map[ptrace.TID]*softThread
	current  *softThread
	mappings []softMapping
	stacks   map[arch.Addr][]byte
	proceed  func(recorder.Position) error
}

type softThread struct {
	ptcodec.Encoder
	packets []byte
	last    *ThreadState
}

type softMapping struct {
	Mapping
	at clock.TSC
}

func (p *softPackets) Code(r arch.Range, path string, offset uint64, code []byte, at clock.TSC) {
	if p.current == nil { // a replay starts by showing all that is mapped
		if len(p.threads) > 0 {
			return
		}
		at = 0
	}
	p.mappings = append(p.mappings, softMapping{Mapping{Range: r, Path: path, Offset: offset, Code: code, Unstable: code == nil}, at})
}

func (p *softPackets) Stack(sp arch.Addr, contents []byte) {
	if len(p.threads) == 0 { // or else this replay only adds to the packets
		p.stacks[sp] = contents
	}
}

func (p *softPackets) Enter(tid ptrace.TID, pc arch.Addr, at clock.TSC) {
	const shortestPSBPeriod = 2048 // of a processor; it suits gdb's small buffers
	if p.threads[tid] == nil {
		p.threads[tid] = &softThread{Encoder: ptcodec.Encoder{PSBPeriod: shortestPSBPeriod}}
		p.threads[tid].Sync(pc)
	}
	p.current = p.threads[tid]
	p.current.Time(uint64(at))
	p.current.Enable(pc)
}

func (p *softPackets) Branches(branches []full.Branch) {
	e := &p.current.Encoder
	for _, b := range branches {
		switch {
		case b.Flow == x86.Branch && b.Taken:
			e.Branch(true, b.Target)
		case b.Flow == x86.Branch:
			e.Branch(false, b.Next)
		case b.Flow == x86.Return:
			e.Return(b.Target)
		case b.Flow == x86.IndirectJump:
			e.Indirect(b.Target)
		case b.Flow == x86.IndirectCall:
			e.Call(b.Next)
			e.Indirect(b.Target)
		case b.Target != b.Next:
			e.Call(b.Next)
		}
	}
}

func (p *softPackets) Skip(from, to arch.Addr, at clock.TSC) {
	p.current.Divert(from, to)
	p.current.Time(uint64(at))
}

func (p *softPackets) Syscall() { p.current.Disable() }

func (p *softPackets) Interrupt(pc arch.Addr) { p.current.Interrupt(pc) }

func (p *softPackets) End(registers map[ptrace.TID]arch.Registers, read func(arch.Addr, []byte) (int, error)) {
	const stackKept = 64 << 10 // as much as a perf sample can hold
	for tid, t := range p.threads {
		t.last = nil
		if regs, alive := registers[tid]; alive {
			stack := make([]byte, stackKept)
			n, _ := read(regs.SP(), stack) // the stack may well be shorter
			t.last = &ThreadState{regs, stack[:n]}
		}
	}
}

func (p *softPackets) Proceed(at recorder.Position) error { return p.proceed(at) }
