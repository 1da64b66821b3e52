package full

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder/full/internal/codecache"
	"github.com/backstep-dev/backstep/recorder/full/internal/eventlog"
	"github.com/backstep-dev/backstep/recorder/full/internal/history"
	"github.com/backstep-dev/backstep/recorder/full/internal/space"
	"github.com/backstep-dev/backstep/recorder/full/internal/tracefile"
)

// playback is a Process that is all past. The ids of its process and threads are those of
// another time and machine, and must never reach the kernel.
type playback struct {
	*source
	closed bool
	// announced says that the user has been told of the end, and has not moved since.
	announced bool
}

// Replay returns a process that stands at the run's beginning. Config.History is that of OpenRecording.
func (r *Run) Replay(tracer *ptrace.Tracer, config Config) (*Process, error) {
	if _, err := os.Stat("/proc/self/exe"); err != nil {
		return nil, fmt.Errorf("replay needs the proc file system: mount /proc (%w)", err)
	}
	h, err := r.newHistory(tracer)
	if err != nil {
		return nil, err
	}
	l := &live{config: config, tracer: tracer, pid: r.PID, history: h.History, halted: true, scale: r.Scale, vdsoReturn: r.Beginning.VDSOReturn}
	l.stoppedAt, l.Cache = r.Scale[len(r.Scale)-1].TSC, h.Clones.Arena.Cache
	// All that is known of the last registers is their checksum, to which r15 is added last.
	l.Guest = codecache.Guest{Regs: arch.Registers{Rip: uint64(r.End.PC), R15: r.End.Check}, Tick: r.End.Tick, Repeats: r.End.Repeats}
	p := &Process{live: l, playback: &playback{source: h}, past: past{history: h}, inPast: true}
	if err := p.guarded(func() error { return p.past.Seek(h.Begin()) }); err != nil {
		p.close()
		return nil, fmt.Errorf("build the recorded process: %w", err)
	}
	return p, nil
}

func (r *Run) newHistory(tracer *ptrace.Tracer) (*source, error) {
	b := &r.Beginning
	var occupied []procfs.Mapping
	for _, m := range r.Occupied.All() {
		occupied = append(occupied, procfs.Mapping{Range: m.Range})
	}
	arena, err := history.NewArena(history.PlaceArena(occupied), codecache.VDSO{Functions: b.VDSOFunctions, Return: b.VDSOReturn})
	if err != nil {
		return nil, err
	}
	h := &source{history.New(tracer, r.PID, arena, r.bound), r.stored}
	h.Log = eventlog.Stored(r.LogSize, func(cursor eventlog.Cursor) []byte {
		records, err := r.Records(cursor)
		if err != nil {
			panic(breakdown{err}) // guarded takes it
		}
		return records
	})
	for id, file := range r.Files {
		h.Files.AddStored(id, file.Name, fedReader{file, &r.watchdog}, file.Size)
	}
	first := &history.Checkpoint{Image: true, Mappings: new(space.Space)}
	first.Current, first.TSC = b.Current, b.Clock.TSC
	for _, t := range b.Threads {
		first.Threads = append(first.Threads, &history.Thread{ID: t.ID, Regs: t.Regs, Repeats: t.Repeats, Vectors: &history.Vectors{XState: h.ownXState(r.Vectors[t.ID])}})
		if t.ID == b.Current {
			first.Guest = codecache.Guest{Regs: t.Regs, Tick: b.Tick, Repeats: t.Repeats}
		}
	}
	for _, m := range b.Mappings {
		first.Mappings.Apply(space.Change{Op: space.Map, Mapping: m}, space.Version(b.Tick))
	}
	h.Checkpoints.Add(first)
	return h, nil
}

// load confines an empty clone, and then gives it the memory of a recording's beginning.
func (m mapper) load(first *history.Checkpoint) error {
	if err := m.confine(); err != nil {
		return err
	}
	m.stored.watchdog.group.Store(int32(m.clone.TID))
	if err := m.create(first.Mappings.All()...); err != nil {
		return err
	}
	return m.stored.Pages(func(addr arch.Addr, contents []byte) error {
		m.stored.watchdog.feed()
		return m.memory.Write(addr, contents)
	})
}

func (b *playback) close() {
	if b.closed {
		return
	}
	b.stored.watchdog.group.Store(0)
	b.Close()
	b.closed = true
}

// standAtEnd is enterPresent for a recording, whose end is as much past as the rest.
func (p *Process) standAtEnd() {
	p.inPast, p.past.breathe = true, nil
	if err := p.past.Seek(p.live.Position()); err != nil {
		panic(breakdown{err})
	}
}

// stopAtEnd returns the stop for a journey that has come to the end of the recording.
func (p *Process) stopAtEnd(j *journey) *inferior.Stop {
	r, fate := j.replay, p.playback.stored.Fate
	if pc, number := r.Guest.Regs.PC(), r.Guest.Regs.Rax; j.origin != r.Position() && j.stops(r.Current) && r.Guest.Repeats == 0 {
		if stop := p.points.Hit(r.Current, pc, true); stop != nil && !p.points.Ignores(pc) {
			return stop
		}
		if (fate == tracefile.Exited || fate == tracefile.Execed) && j.catches(number) {
			return &inferior.Stop{Reason: inferior.SyscallEntry, TID: r.Current, Syscall: int(number)}
		}
	}
	stop := j.stop(inferior.HistoryEnd)
	stop.Message = "the recording ends here: the program " + describeEnding(p.playback.stored.Ending)
	if p.playback.announced = fate == tracefile.Exited || fate == tracefile.Killed; p.playback.announced {
		stop.Message += "; go back from here, or continue to let it end"
	}
	if p.playback.announced && !p.live.config.StopAtExit {
		return p.playback.death(p.live.pid)
	}
	return stop
}

func (b *playback) death(pid ptrace.TID) *inferior.Stop {
	if b.stored.Fate == tracefile.Killed {
		return &inferior.Stop{Reason: inferior.Killed, TID: pid, Signal: unix.Signal(b.stored.Status)}
	}
	return &inferior.Stop{Reason: inferior.Exited, TID: pid, Code: b.stored.Status}
}

// leavesEnd lets the program end if the user, who knows that it will, resumes it.
func (p *Process) leavesEnd() bool {
	if !p.playback.announced || p.past.diverted() || p.Position() != p.live.Position() {
		return false
	}
	p.stops = append(p.stops, *p.playback.death(p.live.pid))
	return true
}

// recoverPlayback follows a breakdown: it goes to the beginning, or else ends the process.
func (p *Process) recoverPlayback(cause error) {
	p.past.breathe, p.inPast = nil, true
	p.past.dropReplay()
	h := p.past.history
	stop := inferior.Stop{Reason: inferior.HistoryBegin, Message: fmt.Sprintf("%v; back at the beginning", cause)}
	if err := p.guarded(func() error { return p.past.Seek(h.Begin()) }); err != nil {
		p.live.end, p.inPast = gone, false
		stop = inferior.Stop{Reason: inferior.Killed, TID: p.live.pid, Signal: unix.SIGKILL, Message: errors.Join(cause, err).Error()}
	} else {
		stop.TID = p.Current()
	}
	p.stops = append(p.stops, stop)
}

// Mappings returns what the program has mapped where the user is. A file's Inode is for Run.File.
func (p *Process) Mappings() (mappings []procfs.Mapping) {
	for _, m := range p.shown().Space.All() {
		shown := procfs.Mapping{Range: m.Range, Prot: int(m.Prot), Shared: m.Has(space.Shared)}
		switch file := p.live.history.Files.Get(m.File); {
		case file != nil:
			shown.Path, shown.Inode, shown.Offset = file.Name, uint64(file.ID), m.Offset
		case m.Has(space.VDSO):
			shown.Path = "[vdso]"
		case m.Has(space.GrowsDown):
			shown.Path = "[stack]"
		}
		mappings = append(mappings, shown)
	}
	return mappings
}
