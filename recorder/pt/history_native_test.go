//go:build amd64

package pt_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	ptcodec "github.com/backstep-dev/backstep/decode/pt"
	"github.com/backstep-dev/backstep/decode/x86"
	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/inferior/native"
	"github.com/backstep-dev/backstep/linux/clock"
	"github.com/backstep-dev/backstep/linux/perf"
	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder/pt"
	"github.com/backstep-dev/backstep/test/inferiortest"
	"github.com/backstep-dev/backstep/test/testenv"
)

// steppedSource has the packets that a processor would write while a native thread is single-stepped.
type steppedSource struct {
	ptcodec.Encoder
	pid     ptrace.TID
	packets []byte
	scale   clock.Scale
}

func (s *steppedSource) Follow(ptrace.TID) error { return nil }
func (s *steppedSource) Freeze(clock.Time) error { return nil }
func (s *steppedSource) Close() error            { return nil }

func (s *steppedSource) Snapshot() (*pt.Snapshot, error) {
	s.packets = append(s.packets, s.Take()...)
	s.scale.Add(clock.ReadPair())
	snapshot := &pt.Snapshot{PID: s.pid, Timing: pt.Timing{Scale: s.scale}, Threads: []pt.ThreadTrace{{TID: s.pid, Pieces: [][]byte{s.packets}}}}
	maps, err := procfs.Maps(s.pid)
	for _, m := range maps {
		if m.Prot&unix.PROT_EXEC != 0 {
			snapshot.Mappings = append(snapshot.Mappings, pt.Mapping{Range: m.Range, Offset: m.Offset, Path: m.Path})
		}
	}
	return snapshot, err
}

// stepNatively runs one instruction, or enters a handler, and returns whether an instruction was finished.
func (h *twoHistories) stepNatively(source *steppedSource, before *arch.Registers, signal *unix.Signal) bool {
	code := make([]byte, x86.MaxLen)
	_, err := h.traced.ReadMemory(before.PC(), code)
	h.Must(err)
	inst, err := x86.Decode(code, x86.Mode64)
	h.Must(err)
	entersHandler := *signal != 0
	h.Must(h.traced.Resume(map[ptrace.TID]inferior.Action{source.pid: {Step: true, Signal: *signal}}))
	stop, _ := h.Await(h.traced, time.Time{})
	*signal = stop.Signal
	after, err := h.traced.Registers(source.pid)
	h.Must(err)
	if entersHandler || *signal != 0 && after.PC() == before.PC() {
		return false
	}
	source.Time(uint64(clock.ReadTSC()))
	source.Enable(before.PC())
	switch inst.Flow {
	case x86.Syscall:
		source.Disable()
		return true
	case x86.Interrupt:
		source.Interrupt(before.PC())
		*signal = 0 // as gdb has it
		return true
	}
	source.Executed(&inst, before.PC(), after.PC())
	source.Interrupt(after.PC())
	return after.PC() != before.PC()
}

func TestValuesBesideNativeExecution(t *testing.T) {
	t.Parallel()
	program := compilePast(t, "-O1")
	t.Run("signals", func(t *testing.T) { compareWithSteps(t, []string{program, "signals"}, 50) })
	t.Run("its own int3", func(t *testing.T) { compareWithSteps(t, []string{program, "traps"}, 100) })
}

// compareWithSteps needs rsp to be known at some percentage of the steps.
func compareWithSteps(t *testing.T, argv []string, least int) {
	inferiortest.Drive(t, func(driver *inferiortest.Driver) {
		h := &twoHistories{Driver: driver, argv: argv}
		handover, err := native.Launch(h.Tracer, ptrace.Command{Path: h.argv[0], Args: h.argv[1:]})
		h.Must(err)
		engine, err := native.Adopt(h.Tracer, handover)
		h.Must(err)
		h.KillAfter(testenv.Patience, handover.PID)
		defer func() { h.Must(engine.Kill()) }()
		h.Must(engine.SetBreakpoint(inferior.Breakpoint{Addr: h.symbol("main")}))
		h.resume(engine, time.Time{})
		h.Must(engine.ClearBreakpoint(h.symbol("main"), false))

		source := &steppedSource{pid: handover.PID, scale: clock.Scale{clock.ReadPair()}}
		h.traced, err = pt.Start(engine, pt.Config{Resuming: func() {}, Notify: h.hear, Open: func() (pt.Source, error) { return source, nil }})
		h.Must(err)
		var truth []arch.Registers
		for signal, end := unix.Signal(0), h.symbol("finished"); ; {
			regs, err := engine.Registers(source.pid)
			if h.Must(err); regs.PC() == end {
				break
			}
			if h.stepNatively(source, &regs, &signal) {
				truth = append(truth, regs)
			}
		}
		withSP := 0
		for i := len(truth) - 1; i >= 0; i-- {
			stop := h.reverse(h.traced, source.pid, true)
			values, known, err := h.traced.PastRegisters(source.pid)
			h.Require(err == nil && stop.Reason == inferior.Stepped && values.Rip == truth[i].Rip, "step %d: %+v at %#x, not %#x (%v)", i, stop, values.Rip, truth[i].Rip, err)
			for n := range 16 {
				h.Require(*truth[i].General(n)&*known.General(n) == *values.General(n), "step %d: register %d is wrong", i, n)
			}
			withSP += int(known.Rsp & 1)
		}
		h.Require(100*withSP >= least*len(truth), "rsp is known at %d of %d steps", withSP, len(truth))
		h.Require(h.reverse(h.traced, source.pid, true).Reason == inferior.HistoryBegin, "there is more history than steps")
	})
}

// choosySource cannot trace any thread but the leader.
type choosySource struct{ steppedSource }

func (s *choosySource) Follow(tid ptrace.TID) error {
	if tid != s.pid {
		return perf.ErrLocked
	}
	return nil
}

func TestThreadsThatCannotBeTracedLeaveTheOthersAHistory(t *testing.T) {
	t.Parallel()
	h := &twoHistories{argv: []string{compilePast(t), "threads"}}
	h.run(t, func() {
		h.runTo("worker")
		var notice string
		source := &choosySource{steppedSource{pid: h.truth.PID()}}
		config := pt.Config{Notify: func(text string) { notice = text }, Open: func() (pt.Source, error) { return source, nil }}
		_, err := pt.Start(h.truth, config)
		h.Require(err == nil && strings.Contains(notice, "threads will have no history: not enough locked memory"), "%v, with the notice %q", err, notice)
		source.pid = 0
		_, err = pt.Start(h.truth, config)
		h.Require(errors.Is(err, perf.ErrLocked), "with no thread traced, the error is %v", err)
	})
}
