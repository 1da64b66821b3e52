package pt_test

import (
	"debug/elf"
	"os"
	"runtime"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/internal/inferior"
	"github.com/backstep-dev/backstep/internal/native"
	"github.com/backstep-dev/backstep/internal/testenv"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder"
	"github.com/backstep-dev/backstep/recorder/full"
	"github.com/backstep-dev/backstep/recorder/pt"
)

// twoHistories is one run with both kinds of history. Its methods end the test on any error.
type twoHistories struct {
	t      testing.TB
	tracer *ptrace.Tracer
	truth  *full.Process
	traced *pt.Process
	argv   []string
	reach  recorder.Tick
	// alter, unless nil, changes each snapshot.
	alter func(*pt.Snapshot)
}

type alteredSource struct {
	pt.Source
	h *twoHistories
}

func (s alteredSource) Snapshot() (*pt.Snapshot, error) {
	snapshot, err := s.Source.Snapshot()
	if err == nil && s.h.alter != nil {
		s.h.alter(snapshot)
	}
	return snapshot, err
}

func compilePast(t testing.TB, flags ...string) string {
	return testenv.Compile(t, "testdata/past.c", append(flags, "-no-pie", "-fno-pie", "-pthread", "-fno-stack-protector", "-Wl,-z,now")...)
}

// run launches the program, and calls body on the tracer's thread.
func (h *twoHistories) run(t testing.TB, body func()) {
	h.t = t
	err := ptrace.Run(func(tracer *ptrace.Tracer) error {
		null, err := os.OpenFile(os.DevNull, os.O_RDWR, 0)
		h.must(err)
		defer func() { _ = null.Close() }()
		handover, err := native.Launch(tracer, ptrace.Command{Path: h.argv[0], Args: h.argv[1:], Stdin: null, Stdout: null})
		h.must(err)
		h.tracer = tracer
		h.truth, err = full.Start(tracer, handover, full.Config{History: 1 << 30, StopAtExit: true, Notify: func(string) {}})
		h.must(err)
		defer time.AfterFunc(testenv.Patience, func() { _ = unix.Kill(int(handover.PID), unix.SIGKILL) }).Stop()
		defer func() { h.must(h.traced.Kill()) }()
		h.traced, err = pt.Start(h.truth, pt.Config{Resuming: func() {}, Notify: func(text string) { t.Error(text) }, Open: func() (pt.Source, error) {
			if h.reach == 0 {
				h.reach = 1 << 25
			}
			return alteredSource{pt.NewSoftware(h.truth, h.truth.Extent().Begin, h.reach), h}, nil
		}})
		h.must(err)
		h.traced.Configure(inferior.Settings{PassSignals: ^ptrace.SignalSet(0).With(unix.SIGSEGV)})
		body()
		return nil
	})
	if err != nil && !t.Failed() {
		t.Fatal(err)
	}
}

func (h *twoHistories) require(holds bool, format string, args ...any) {
	h.t.Helper()
	if !holds {
		h.t.Errorf(format, args...)
		runtime.Goexit() // FailNow belongs to the test's own goroutine
	}
}

func (h *twoHistories) must(err error) {
	h.t.Helper()
	h.require(err == nil, "%v", err)
}

func (h *twoHistories) symbol(name string) arch.Addr {
	file, err := elf.Open(h.argv[0])
	h.must(err)
	symbols, err := file.Symbols()
	h.must(err)
	h.must(file.Close())
	i := slices.IndexFunc(symbols, func(s elf.Symbol) bool { return s.Name == name })
	h.require(i >= 0, "the program has no %s", name)
	return arch.Addr(symbols[i].Value)
}

// await returns the next stop. At limit, unless that is zero, it pauses the process and returns none.
func (h *twoHistories) await(process inferior.Process, limit time.Time) inferior.Stop {
	for {
		stop, ok := process.NextStop()
		if ok || !limit.IsZero() && time.Now().After(limit) {
			h.must(process.Pause())
			return stop
		}
		due := process.Deadline()
		if !due.IsZero() && time.Until(due) <= 0 {
			h.must(process.Handle(ptrace.Event{}))
			continue
		}
		if due.IsZero() || !limit.IsZero() && limit.Before(due) {
			due = limit
		}
		event, err := h.tracer.Wait(due)
		if h.must(err); event.Kind != ptrace.Woken && process.Owns(event.TID) {
			h.must(process.Handle(event))
		}
	}
}

func (h *twoHistories) resume(process inferior.Process, limit time.Time) inferior.Stop {
	actions := map[ptrace.TID]inferior.Action{}
	for _, tid := range process.Threads() {
		actions[tid] = inferior.Action{}
	}
	h.must(process.Resume(actions))
	return h.await(process, limit)
}

func (h *twoHistories) reverse(process inferior.Recorded, tid ptrace.TID, step bool) inferior.Stop {
	h.must(process.Reverse(tid, step, false))
	return h.await(process, time.Time{})
}

// withBreakpoint has a breakpoint in both histories during body.
func (h *twoHistories) withBreakpoint(addr arch.Addr, body func()) {
	h.must(h.traced.SetBreakpoint(inferior.Breakpoint{Addr: addr}))
	body()
	h.must(h.traced.ClearBreakpoint(addr, false))
}

func (h *twoHistories) runTo(function string) {
	h.withBreakpoint(h.symbol(function), func() { h.resume(h.traced, time.Time{}) })
}
