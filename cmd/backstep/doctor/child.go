package doctor

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/arch/hostarch"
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
	err := c.tid.Step(0)
	if errors.Is(err, unix.EIO) { // 32-bit ARM has no single step
		return c.runToTrap()
	} else if err != nil {
		return err
	}
	return c.awaitTrap()
}

// runToTrap relies on the first instruction's not being a jump, as that of a Go program is not.
func (c child) runToTrap() error {
	memory, err := ptrace.OpenMemory(c.tid)
	if err != nil {
		return err
	}
	defer memory.Close()
	if err := memory.Write(c.pc+4, hostarch.Arch(true).Trap.Bytes); err != nil {
		return err
	}
	if err := c.tid.Continue(0); err != nil {
		return err
	}
	return c.awaitTrap()
}

func (c child) awaitTrap() error {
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
		hwbp.Measure(c.tid)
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
	if err := perf.CheckBreakpoints(); err != nil {
		return err
	}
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
