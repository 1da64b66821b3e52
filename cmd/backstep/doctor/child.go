package doctor

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/debuginfo/symbols"
	"github.com/backstep-dev/backstep/ftrace"
	"github.com/backstep-dev/backstep/hwbp"
	"github.com/backstep-dev/backstep/linux/perf"
	"github.com/backstep-dev/backstep/ptrace"
)

// child is a copy of this program, stopped before its first instruction, which is all that it ever runs.
type child struct {
	tracer *ptrace.Tracer
	tid    ptrace.TID
	pc     arch.Addr
}

func withChild(body func(child) error) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	return ptrace.Run(func(tracer *ptrace.Tracer) error {
		tid, err := tracer.Launch(ptrace.Command{Path: self})
		if err != nil {
			return err
		}
		regs, err := tid.Registers()
		if err == nil {
			err = body(child{tracer, tid, regs.PC()})
		}
		return errors.Join(err, tracer.Kill(tid))
	})
}

func (c child) step() error {
	if err := c.tid.Step(0); err != nil {
		return err
	}
	event, err := c.tracer.WaitFor(c.tid)
	if err == nil && event.Signal != unix.SIGTRAP {
		err = fmt.Errorf("a single step ended in %v", event)
	}
	return err
}

// Ptrace tries to start and step a program.
func Ptrace() error { return withChild(child.step) }

var errSilent = fmt.Errorf("%w: a breakpoint was accepted but never hit; this virtual machine or sandbox does not emulate it, so use another", errors.ErrUnsupported)

func debugRegisters() error {
	return withChild(func(c child) error {
		var slots, loaded hwbp.Slots
		if err := errors.Join(slots.Add(arch.Span(c.pc, 1), hwbp.Execute), slots.Load(c.tid, &loaded), c.step()); err != nil {
			return err
		}
		hits, err := slots.Hits(c.tid)
		if err == nil && len(hits) == 0 {
			return errSilent
		}
		return err
	})
}

// PerfBreakpoints tries to sample a program at a hardware breakpoint.
func PerfBreakpoints() error {
	return withChild(func(c child) error {
		return c.sample(perf.Breakpoint(hwbp.Slot{Range: arch.Span(c.pc, 1), Kind: hwbp.Execute}))
	})
}

func (c child) sample(trigger perf.Trigger) error {
	sampler, err := perf.NewSampler(1 << 20)
	if err != nil {
		return err
	}
	defer sampler.Close()
	event, err := sampler.Open(trigger, perf.Contents{}, []ptrace.TID{c.tid}, nil)
	if err != nil {
		return err
	}
	defer sampler.Stop(event)
	if err := c.step(); err != nil {
		return err
	}
	err = errSilent
	sampler.Read(func(*perf.Sample) { err = nil })
	return err
}

// Read fails, since the child's files are wanted but not its vDSO.
func (child) Read(arch.Addr, []byte) error { return errors.ErrUnsupported }

// Uprobes tries to sample a program at a uprobe.
func Uprobes() error {
	return withTracefs(func(fs *ftrace.FS) error {
		return withChild(func(c child) error {
			var library symbols.Library
			defer library.Close()
			space, err := library.Read(c.tid, c)
			if err != nil {
				return err
			}
			image, ok := space.ImageAt(c.pc)
			if !ok {
				return errors.New("cannot read backstep's own executable")
			}
			offset, _ := image.Offset(c.pc - image.Bias)
			probe, err := fs.NewUprobe([]ftrace.Point{{File: image.OS, Offset: offset}})
			if err != nil {
				return err
			}
			return errors.Join(c.sample(perf.Tracepoint(probe.ID, "")), probe.Close())
		})
	})
}
