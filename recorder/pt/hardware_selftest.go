package pt

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	ptcodec "github.com/backstep-dev/backstep/decode/pt"
	"github.com/backstep-dev/backstep/linux/clock"
	"github.com/backstep-dev/backstep/ptrace"
)

// knownProgram has every kind of branch, and makes enough packets for several PSBs.
const knownProgram = "" +
	"\xbb\x00\x08\x00\x00" + //             mov $2048, %ebx
	"\x48\x8d\x2d\x1b\x00\x00\x00" + //     lea leaf(%rip), %rbp
	"\xe8\x16\x00\x00\x00" + //       loop: call leaf
	"\xff\xd5" + //                         call *%rbp
	"\xf6\xc3\x3f" + //                     test $63, %bl
	"\x75\x09" + //                         jnz next
	"\xb8\x27\x00\x00\x00" + //             mov $SYS_getpid, %eax
	"\x0f\x05" + //                         syscall
	"\xeb\x00" + //                         jmp next
	"\xff\xcb" + //                   next: dec %ebx
	"\x75\xe7" + //                         jnz loop
	"\xeb\x02" + //                 jmp end
	"\x90\xc3" + //                   leaf: nop; ret
	"\xcc" //                          end: int3

// A trial is knownProgram, stopped in a process of its own.
type trial struct {
	tracer *ptrace.Tracer
	tid    ptrace.TID
	start  arch.Registers
}

// SelfTest has the processor trace a known program, in both modes of capture, and checks the
// decoded instructions against single-stepping and their times against the clock.
func SelfTest(out io.Writer) error { return thisHost.selfTest(out) }

func (h host) selfTest(out io.Writer) error {
	if err := h.probe(); err != nil {
		return err
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	return ptrace.Run(func(tracer *ptrace.Tracer) error {
		tid, err := tracer.Launch(ptrace.Command{Path: self})
		if err != nil {
			return err
		}
		return errors.Join(h.runTrials(out, &trial{tracer: tracer, tid: tid}), tracer.Kill(tid))
	})
}

func (h host) runTrials(out io.Writer, t *trial) error {
	if err := t.load(); err != nil {
		return err
	}
	stepped, err := t.singleStep()
	if err != nil {
		return err
	}
	for _, mode := range []string{"snapshot", "streaming"} {
		if err := t.check(h, HardwareConfig{BufferBytes: 4 << 20, Streaming: mode == "streaming"}, stepped); err != nil {
			return fmt.Errorf("the self-test of Intel PT failed in %s mode, so do not rely on --record=pt here: %w", mode, err)
		}
		if _, err := fmt.Fprintf(out, "Intel PT, %s: all %d instructions match single-stepping, and their times the clock\n", mode, len(stepped)); err != nil {
			return err
		}
	}
	return nil
}

func (t *trial) load() (err error) {
	t.start, err = t.tid.Registers()
	if err != nil {
		return err
	}
	memory, err := ptrace.OpenMemory(t.tid)
	if err != nil {
		return err
	}
	defer memory.Close()
	return memory.Write(t.start.PC(), []byte(knownProgram))
}

func (t *trial) end() arch.Addr { return t.start.PC() + arch.Addr(len(knownProgram)) - 1 }

func (t *trial) ReadCode(addr arch.Addr, code []byte) (int, error) {
	if addr < t.start.PC() || addr > t.end() {
		return 0, errors.New("it is outside the test's program")
	}
	return copy(code, knownProgram[addr-t.start.PC():]), nil
}

func (t *trial) resume(how func(unix.Signal) error) error {
	if err := how(0); err != nil {
		return err
	}
	event, err := t.tracer.WaitFor(t.tid)
	if err == nil && event.Signal != unix.SIGTRAP {
		err = fmt.Errorf("the test's program ended in %v", event)
	}
	return err
}

func (t *trial) singleStep() (addrs []arch.Addr, err error) {
	for regs := t.start; regs.PC() != t.end(); {
		addrs = append(addrs, regs.PC())
		if err := t.resume(t.tid.Step); err != nil {
			return nil, err
		}
		regs, err = t.tid.Registers()
		if err != nil {
			return nil, err
		}
	}
	return addrs, nil
}

func (t *trial) check(h host, config HardwareConfig, stepped []arch.Addr) (err error) {
	if err := t.tid.SetRegisters(&t.start); err != nil {
		return err
	}
	source, err := h.openHardware(t.tid, config)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, source.Close()) }()
	before := h.readPair().Time
	if err := source.Follow(t.tid); err != nil {
		return err
	}
	if err := t.resume(t.tid.Continue); err != nil {
		return err
	}
	after := h.readPair().Time
	snapshot, err := source.Snapshot()
	if err != nil {
		return err
	}
	return t.compare(snapshot, stepped, before, after)
}

func (t *trial) compare(snapshot *Snapshot, stepped []arch.Addr, before, after clock.Time) error {
	const slack = 20 * time.Microsecond // for reading the two clocks together
	pieces := snapshot.Threads[0].Pieces
	if len(pieces) != 1 {
		return fmt.Errorf("the trace came in %d pieces, not 1", len(pieces))
	}
	var traced []arch.Addr
	for step := range ptcodec.NewDecoder(pieces[0], ptcodec.Unchanging(t), snapshot.decoderConfig()).Steps() {
		if step.Event != nil && step.Event.Lost() {
			return errors.New(step.Event.String())
		}
		if step.Block != nil {
			traced = slices.AppendSeq(traced, step.Block.Addrs())
			if at, _ := snapshot.Timing.Scale.Time(clock.TSC(step.TSC)); at < before.Add(-slack) || at > after.Add(slack) {
				return fmt.Errorf("the trace gives the time %v to a run from %v to %v", at, before, after)
			}
		}
	}
	for i := range min(len(traced), len(stepped)) {
		if traced[i] != stepped[i] {
			return fmt.Errorf("instruction %d is at %#x in the trace, but at %#x when stepped", i, uint64(traced[i]), uint64(stepped[i]))
		}
	}
	if len(traced) != len(stepped) {
		return fmt.Errorf("the trace has %d instructions, but stepping gave %d", len(traced), len(stepped))
	}
	return nil
}
