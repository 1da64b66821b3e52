package target

import (
	"errors"
	"fmt"
	"slices"

	"github.com/backstep-dev/backstep/gdbstub"
	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder"
	"github.com/backstep-dev/backstep/recorder/full"
	"github.com/backstep-dev/backstep/recorder/pt"
)

// branchTracer keeps the packets that gdb's `record btrace pt` asks for.
type branchTracer struct{ recording *recording }

// branchTrace is those of one process.
type branchTrace struct {
	threads map[ptrace.TID]bool
	// source is nil if the process's own history has the processor's PT, which cannot be shared.
	source pt.Source
	// recorded, unless nil, is what a software source replays.
	recorded *full.Process
}

func (b *branchTrace) Close() error {
	if b.source == nil {
		return nil
	}
	return b.source.Close()
}

// StartBranchTrace begins to keep a thread's packets.
func (b branchTracer) StartBranchTrace(thread gdbstub.Thread, size int) error {
	return b.recording.table.with(thread.PID, func(p *process) (err error) {
		if err := p.Suspend(); err != nil {
			return err
		}
		trace, open := p.branches.(*branchTrace)
		if !open {
			trace, err = b.open(p, size)
			if err != nil {
				return err
			}
			p.branches = trace
		}
		if trace.source != nil {
			if err := trace.source.Follow(ptrace.TID(thread.TID)); err != nil {
				return err
			}
		}
		trace.threads[ptrace.TID(thread.TID)] = true
		return nil
	})
}

func (b branchTracer) open(p *process, size int) (_ *branchTrace, err error) {
	if p.history() == nil && pt.Probe() != nil {
		if _, err := b.recording.startOnRequest(p, nil); err != nil {
			return nil, fmt.Errorf("without Intel PT the packets come from the full recorder, but %w", err)
		}
	}
	recorded, isFull := p.underlying().(*full.Process)
	flow := p.controlFlow()
	if flow != nil && flow.InPast() || isFull && recorded.Position() != recorded.Extent().Present {
		return nil, errors.New("tracing can begin only at the present: `monitor goto end` goes there")
	}
	trace := &branchTrace{threads: map[ptrace.TID]bool{}, recorded: recorded}
	if isFull {
		// Nearly every tick leaves a bit or more. The least reach is for threads that have been idle.
		const ticksInByte, leastReach = 8, 1 << 20
		trace.source = pt.NewSoftware(recorded, recorded.Position(), recorder.Tick(max(ticksInByte*size, leastReach)))
	} else if flow == nil {
		trace.source, err = b.recording.openHardware(p, uint64(size))
		p.Points.Configure(func(s *inferior.Settings) { s.InPlace = err == nil })
	}
	return trace, err
}

// StopBranchTrace undoes StartBranchTrace.
func (b branchTracer) StopBranchTrace(thread gdbstub.Thread) error {
	p, err := b.recording.table.find(thread.PID)
	if err != nil || p.branches == nil {
		return nil
	}
	trace := p.branches.(*branchTrace)
	delete(trace.threads, ptrace.TID(thread.TID))
	if slices.ContainsFunc(p.Engine.Threads(), func(tid ptrace.TID) bool { return trace.threads[tid] }) {
		return nil
	}
	p.branches = nil
	p.Points.Configure(func(s *inferior.Settings) { s.InPlace = false })
	return trace.Close()
}

// BranchTrace returns a thread's packets since the last loss.
func (b branchTracer) BranchTrace(thread gdbstub.Thread) (gdbstub.BranchTrace, error) {
	return ask(b.recording.table, thread.PID, func(p *process) (trace gdbstub.BranchTrace, err error) {
		snapshot, err := branchSnapshot(p)
		if err != nil {
			return trace, err
		}
		trace.Family, trace.Model, trace.Stepping = snapshot.CPU.Family, snapshot.CPU.Model, snapshot.CPU.Stepping
		for _, own := range snapshot.Threads {
			if own.TID == ptrace.TID(thread.TID) && len(own.Pieces) > 0 && !own.Truncated {
				trace.Packets = own.Pieces[len(own.Pieces)-1]
			}
		}
		return trace, nil
	})
}

func branchSnapshot(p *process) (*pt.Snapshot, error) {
	if err := p.Suspend(); err != nil {
		return nil, err
	}
	trace, _ := p.branches.(*branchTrace)
	traced, _ := p.Engine.(*pt.Process)
	switch {
	case trace == nil, trace.source == nil && traced == nil, trace.recorded != nil && p.underlying() != trace.recorded:
		return nil, errors.New("the packets ended when recording did: type `record stop`")
	case trace.source == nil:
		return traced.Snapshot()
	}
	return trace.source.Snapshot()
}
