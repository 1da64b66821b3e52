//go:build amd64

package pt_test

import (
	"os"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/inferior/native"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder"
	"github.com/backstep-dev/backstep/recorder/full"
	"github.com/backstep-dev/backstep/recorder/pt"
	"github.com/backstep-dev/backstep/test/inferiortest"
	"github.com/backstep-dev/backstep/test/testenv"
)

// twoHistories is one run with both kinds of history. Its methods end the test on any error.
type twoHistories struct {
	*inferiortest.Driver
	truth  *full.Process
	traced *pt.Process
	argv   []string
	reach  recorder.Tick
	// alter, unless nil, changes each snapshot.
	alter func(*pt.Snapshot)
	// beforeLaunch, unless nil, is called on the tracer's thread.
	beforeLaunch func()
	// straysBack says that the program changes a word of a frame through a pointer, and changes it back.
	straysBack bool
	// progress has what moves have told of theirs.
	progress []string
}

func (h *twoHistories) hear(text string) {
	if text == pt.NotProved {
		return
	}
	h.Require(strings.HasSuffix(text, "%"), "the user is told: %s", text)
	h.progress = append(h.progress, text)
}

type alteredSource struct {
	pt.Source
	h *twoHistories
}

func (s alteredSource) Snapshot() (*pt.Snapshot, error) {
	snapshot, err := s.Source.Snapshot()
	if err == nil {
		snapshot.FirstStacks = nil // as in the processor's
		s.h.alter(snapshot)
	}
	return snapshot, err
}

func compilePast(t testing.TB, flags ...string) string {
	return testenv.Compile(t, "testdata/past.c", append(flags, "-no-pie", "-fno-pie", "-pthread", "-fno-stack-protector", "-Wl,-z,now")...)
}

// run launches the program, and calls body on the tracer's thread.
func (h *twoHistories) run(t testing.TB, body func()) {
	inferiortest.Drive(t, func(driver *inferiortest.Driver) {
		h.Driver = driver
		if h.beforeLaunch != nil {
			h.beforeLaunch()
		}
		null, err := os.OpenFile(os.DevNull, os.O_RDWR, 0)
		h.Must(err)
		defer func() { _ = null.Close() }()
		handover, err := native.Launch(h.Tracer, ptrace.Command{Path: h.argv[0], Args: h.argv[1:], Stdin: null, Stdout: null})
		h.Must(err)
		h.truth, err = full.Start(h.Tracer, handover, full.Config{History: 1 << 30, StopAtExit: true, Notify: func(string) {}})
		h.Must(err)
		h.KillAfter(testenv.Patience, handover.PID)
		defer func() { h.Must(h.traced.Kill()) }()
		h.traced, err = pt.Start(h.truth, pt.Config{Resuming: func() {}, Notify: h.hear, Open: func() (pt.Source, error) {
			if h.reach == 0 {
				h.reach = 1 << 25
			}
			source := pt.NewSoftware(h.truth, h.truth.Extent().Begin, h.reach)
			if h.alter == nil {
				return source, nil
			}
			return alteredSource{source, h}, nil
		}})
		h.Must(err)
		h.traced.Configure(inferior.Settings{PassSignals: ^ptrace.SignalSet(0).With(unix.SIGSEGV)})
		body()
	})
}

func (h *twoHistories) symbol(name string) arch.Addr {
	symbols, err := testenv.Symbols(h.argv[0])
	h.Must(err)
	symbol, found := symbols[name]
	h.Require(found, "the program has no %s", name)
	return symbol.Start
}

// resume returns the next stop, or none at the limit if that is not zero.
func (h *twoHistories) resume(process inferior.Process, limit time.Time) inferior.Stop {
	h.Continue(process, nil)
	stop, _ := h.Await(process, limit)
	return stop
}

func (h *twoHistories) reverse(process inferior.Recorded, tid ptrace.TID, step bool) inferior.Stop {
	h.Must(process.Reverse(tid, step, false))
	stop, _ := h.Await(process, time.Time{})
	return stop
}

// withBreakpoint has a breakpoint in both histories during body.
func (h *twoHistories) withBreakpoint(addr arch.Addr, body func()) {
	h.Must(h.traced.SetBreakpoint(inferior.Breakpoint{Addr: addr}))
	body()
	h.Must(h.traced.ClearBreakpoint(addr, false))
}

func (h *twoHistories) runTo(function string) {
	h.withBreakpoint(h.symbol(function), func() { h.resume(h.traced, time.Time{}) })
}
