package target

import (
	"errors"
	"fmt"
	"slices"

	"github.com/backstep-dev/backstep/gdbstub"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder"
	"github.com/backstep-dev/backstep/recorder/full"
	"github.com/backstep-dev/backstep/recorder/pt"
)

// branchTrace is the packets that gdb's `record btrace pt` has asked for.
type branchTrace struct {
	threads map[ptrace.TID]bool
	// source is nil if the process's own history has the processor's PT, which cannot be shared.
	source pt.Source
	// recorded, unless nil, is what a software source replays.
	recorded *full.Process
}

// StartBranchTrace begins to keep a thread's packets.
func (t *Target) StartBranchTrace(thread gdbstub.Thread, size int) error {
	return t.with(thread.PID, func(p *process) error {
		if err := p.suspend(); err != nil {
			return err
		}
		if p.branches == nil {
			if err := t.openBranchTrace(p, size); err != nil {
				return err
			}
		}
		if source := p.branches.source; source != nil {
			if err := source.Follow(ptrace.TID(thread.TID)); err != nil {
				return err
			}
		}
		p.branches.threads[ptrace.TID(thread.TID)] = true
		return nil
	})
}

func (t *Target) openBranchTrace(p *process, size int) (err error) {
	if p.recorded() == nil && pt.Probe() != nil {
		if _, err := t.monitorRecordStart(p, nil); err != nil {
			return fmt.Errorf("without Intel PT the packets come from the full recorder, but %w", err)
		}
	}
	recorded, isFull := p.underlying().(*full.Process)
	if traced := p.traced(); traced != nil && traced.InPast() || isFull && recorded.Position() != recorded.Extent().Present {
		return errors.New("tracing can begin only at the present: `monitor goto end` goes there")
	}
	trace := &branchTrace{threads: map[ptrace.TID]bool{}, recorded: recorded}
	if isFull {
		// Nearly every tick leaves a bit or more. The least reach is for threads that have been idle.
		const ticksInByte, leastReach = 8, 1 << 20
		trace.source = pt.NewSoftware(recorded, recorded.Position(), recorder.Tick(max(ticksInByte*size, leastReach)))
	} else if p.traced() == nil {
		if trace.source, err = t.openHardware(p, uint64(size)); err != nil {
			return err
		}
		p.settings.InPlace = true
		p.engine.Configure(p.settings)
	}
	p.branches = trace
	return nil
}

// StopBranchTrace undoes StartBranchTrace.
func (t *Target) StopBranchTrace(thread gdbstub.Thread) error {
	p, err := t.process(thread.PID)
	if err != nil || p.branches == nil {
		return nil
	}
	if delete(p.branches.threads, ptrace.TID(thread.TID)); slices.ContainsFunc(p.engine.Threads(), func(tid ptrace.TID) bool { return p.branches.threads[tid] }) {
		return nil
	}
	return p.closeBranchTrace()
}

func (p *process) closeBranchTrace() (err error) {
	if p.branches != nil && p.branches.source != nil {
		err = p.branches.source.Close()
	}
	p.branches, p.settings.InPlace = nil, false
	return err
}

// BranchTrace returns a thread's packets since the last loss.
func (t *Target) BranchTrace(thread gdbstub.Thread) (gdbstub.BranchTrace, error) {
	return ask(t, thread.PID, func(p *process) (trace gdbstub.BranchTrace, err error) {
		snapshot, err := p.branchSnapshot()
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

func (p *process) branchSnapshot() (*pt.Snapshot, error) {
	if err := p.suspend(); err != nil {
		return nil, err
	}
	switch trace := p.branches; {
	case trace == nil, trace.source == nil && p.traced() == nil, trace.recorded != nil && p.underlying() != trace.recorded:
		return nil, errors.New("the packets ended when recording did: type `record stop`")
	case trace.source == nil:
		return p.traced().Snapshot()
	}
	return p.branches.source.Snapshot()
}
