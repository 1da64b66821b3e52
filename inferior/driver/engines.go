package driver

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/inferior/native"
	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/ptrace"
)

// Constructor makes an engine for a process that has none. If it fails it leaves the process as it
// was handed over, or else returns an *inferior.Refusal.
type Constructor func(*ptrace.Tracer, inferior.Handover) (inferior.Process, error)

func nativeEngine(tracer *ptrace.Tracer, handover inferior.Handover) (inferior.Process, error) {
	return native.Adopt(tracer, handover)
}

// ChangeEngine gives a process to another engine, with its Points. If that refuses it, the native
// engine takes it. Threads that were running go on at the next Collect.
func (d *Driver) ChangeEngine(p *Process, construct Constructor) error {
	// The present engine may have the last descriptor that can be had for the memory.
	if _, err := procfs.Executable(p.AnyThread()); errors.Is(err, os.ErrPermission) {
		return errors.New("the program is not dumpable, or is another user's, which needs backstep to have CAP_SYS_PTRACE")
	}
	return d.changeEngine(p, construct)
}

// RunNatively gives a process to the native engine, with its Points.
func (d *Driver) RunNatively(p *Process) error { return d.changeEngine(p, nativeEngine) }

// Strip is RunNatively with no Points, for a process that is to run as if it had been detached.
// Signals are as for Detach.
func (d *Driver) Strip(p *Process, drop []unix.Signal) error {
	p.Points.forget()
	p.Points.settings = inferior.Settings{}
	return d.changeEngine(p, func(tracer *ptrace.Tracer, handover inferior.Handover) (inferior.Process, error) {
		handover.PassReported(drop)
		return nativeEngine(tracer, handover)
	})
}

func (d *Driver) changeEngine(p *Process, construct Constructor) error {
	if err := p.Suspend(); err != nil {
		return err
	}
	handover, err := d.release(p)
	if err != nil {
		return err
	}
	engine, failure := construct(d.tracer, handover)
	if refusal, ok := errors.AsType[*inferior.Refusal](failure); ok {
		handover = refusal.Process
	}
	if failure != nil {
		engine, err = nativeEngine(d.tracer, handover)
	}
	if err != nil {
		return errors.Join(failure, err, d.letGo(p, handover))
	}
	d.install(p, engine)
	return failure
}

// Wrap puts an engine over the process's own, which goes on running the present. The process must be stopped.
func (d *Driver) Wrap(p *Process, wrapper inferior.Process) (err error) {
	for w := range p.Points.watchpoints { // the wrapper will set them again
		err = errors.Join(err, p.Engine.ClearWatchpoint(w))
	}
	d.install(p, wrapper)
	return err
}

func (d *Driver) install(p *Process, engine inferior.Process) {
	p.Engine = engine
	p.Points.moveTo(engine, func(text string) { d.Warn(p, text) })
}
