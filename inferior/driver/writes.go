package driver

import (
	"encoding/binary"
	"errors"
	"time"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/ptrace"
)

// passWrite lets a thread of p write to a process that is being recorded, while that stands still, so
// that its history has the write at its own moment. Like intercept, it reports whether the client is not
// to hear of the stop, which it replaces if another comes first.
func (d *Driver) passWrite(p, target *Process, stop *inferior.Stop) (bool, error) {
	const patience = time.Second
	written := remoteRanges(p, stop)
	if err := errors.Join(target.Suspend(), p.Suspend()); err != nil {
		return true, err
	}
	if err := p.Engine.Resume(map[ptrace.TID]inferior.Action{stop.TID: {Step: true}}); err != nil {
		return true, err
	}
	next, stopped := p.Engine.NextStop()
	for deadline := time.Now().Add(patience); !stopped && time.Now().Before(deadline); next, stopped = p.Engine.NextStop() {
		if err := d.Advance(deadline); err != nil {
			return true, err
		}
	}
	if recorder, ok := target.Engine.(inferior.WriteLogger); ok {
		recorder.LogWrites(written)
	}
	switch {
	case !stopped:
		return true, p.Engine.Pause()
	case next.Reason == inferior.Stepped && next.TID == stop.TID:
		return true, nil
	}
	*stop = next
	return d.intercept(p, stop)
}

// remoteRanges returns what a process_vm_writev may write to.
func remoteRanges(p *Process, stop *inferior.Stop) (ranges []arch.Range) {
	const iovecSize, maxIovecs = 16, 1024
	data := make([]byte, min(stop.Request.Count, maxIovecs)*iovecSize)
	n, _ := p.Engine.ReadMemory(arch.Addr(stop.Request.Iovecs), data) // the call fails too
	for data = data[:n]; len(data) >= iovecSize; data = data[iovecSize:] {
		ranges = append(ranges, arch.Span(arch.Addr(binary.NativeEndian.Uint64(data)), binary.NativeEndian.Uint64(data[8:])))
	}
	return ranges
}
