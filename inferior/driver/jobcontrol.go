package driver

import "golang.org/x/sys/unix"

// StoppedBy returns the signal that job control has stopped the process with, or 0, as of the last Collect.
func (p *Process) StoppedBy() unix.Signal { return p.stoppedBy }

// noteJobChanges tells the client of each process that has stopped or continued.
func (d *Driver) noteJobChanges() {
	for _, p := range d.processes {
		signal := d.groupStop(p)
		if signal == p.stoppedBy {
			continue
		}
		p.stoppedBy = signal
		if recorded, ok := p.Engine.(interface{ Flush() }); ok && signal != 0 {
			recorded.Flush()
		}
		if d.JobChanged != nil {
			d.JobChanged(p, signal)
		}
	}
}

// groupStop returns the signal that has stopped every thread of a process, or 0.
func (d *Driver) groupStop(p *Process) (signal unix.Signal) {
	if !d.tracer.AnyStopped() {
		return 0
	}
	for _, tid := range p.Engine.Threads() {
		signal = d.tracer.StoppedBy(tid)
		if signal == 0 {
			break
		}
	}
	return signal
}
