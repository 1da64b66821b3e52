//go:build amd64

package full_test

import (
	"encoding/binary"
	"fmt"
	"hash/maphash"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/arch/amd64"
	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/inferior/native"
	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder"
	"github.com/backstep-dev/backstep/recorder/full"
	"github.com/backstep-dev/backstep/recorder/full/internal/pages"
	"github.com/backstep-dev/backstep/test/inferiortest"
	"github.com/backstep-dev/backstep/test/testenv"
)

// session is an all-stop client of one recorded process. Its methods end the test on any error.
type session struct {
	*full.Process
	*inferiortest.Driver
	config  full.Config
	symbols map[string]arch.Range
	output  string // the path of the program's standard output
	input   *os.File
	notices []string
	ended   bool
	// patience ends a test that hangs, by killing its program.
	patience time.Duration
}

// withSession runs body on a tracer's thread, with no process yet.
func withSession(t testing.TB, body func(*session)) {
	t.Helper()
	inferiortest.Drive(t, func(driver *inferiortest.Driver) {
		s := &session{Driver: driver, output: filepath.Join(t.TempDir(), "output"), patience: 3 * time.Minute}
		s.config = full.Config{History: 2 << 30, StopAtExit: true, Notify: func(text string) { s.notices = append(s.notices, text) }}
		defer func() {
			if s.Process != nil && !s.ended {
				s.Must(s.Kill())
			}
		}()
		body(s)
	})
}

// fixture builds a program at fixed addresses.
func fixture(t testing.TB, source string, flags ...string) string {
	return testenv.Compile(t, filepath.Join("testdata", source), append([]string{"-no-pie", "-fno-pie", "-pthread", "-lm"}, flags...)...)
}

// spawn starts a program, stopped, with its input from s.input and its output in s.output.
func (s *session) spawn(argv ...string) inferior.Handover {
	s.T.Helper()
	stdin, input, err := os.Pipe()
	s.Must(err)
	stdout, err := os.Create(s.output)
	s.Must(err)
	handover, err := native.Launch(s.Tracer, ptrace.Command{Path: argv[0], Args: argv[1:], Stdin: stdin, Stdout: stdout})
	s.Must(err)
	s.Must(stdin.Close())
	s.Must(stdout.Close())
	s.KillAfter(s.patience, handover.PID)
	s.T.Cleanup(func() { _ = input.Close() })
	s.input = input
	s.loadSymbols(argv[0])
	return handover
}

func (s *session) launch(argv ...string) {
	s.T.Helper()
	s.record(s.spawn(argv...))
}

func (s *session) record(handover inferior.Handover) {
	s.T.Helper()
	process, err := full.Start(s.Tracer, handover, s.config)
	s.Must(err)
	s.Process, s.ended = process, false
	s.Configure(inferior.Settings{PassSignals: ^ptrace.SignalSet(0)})
}

func (s *session) loadSymbols(path string) {
	s.symbols, _ = testenv.Symbols(path) // a stock program has none
}

func (s *session) symbol(name string) arch.Range {
	s.T.Helper()
	r, found := s.symbols[name]
	s.Require(found, "the program has no %s", name)
	return r
}

func (s *session) regs(tid ptrace.TID) *arch.Registers {
	s.T.Helper()
	regs, err := s.Registers(tid)
	s.Must(err)
	return &regs
}

func (s *session) pc() arch.Addr { return s.regs(s.Current()).PC() }

func (s *session) read(r arch.Range) []byte {
	s.T.Helper()
	data := make([]byte, r.Len())
	_, err := s.ReadMemory(r.Start, data)
	s.Must(err)
	return data
}

func (s *session) variable(name string) uint64 {
	s.T.Helper()
	return binary.LittleEndian.Uint64(append(s.read(s.symbol(name)), make([]byte, 8)...))
}

func (s *session) printed() string {
	data, err := os.ReadFile(s.output)
	s.Must(err)
	return string(data)
}

// runUntil continues to the next stop that a user would see, or to limit. Children run free.
func (s *session) runUntil(limit time.Time, special map[ptrace.TID]inferior.Action) (inferior.Stop, bool) {
	s.T.Helper()
	for ; ; special = nil {
		s.Continue(s.Process, special)
		stop, ok := s.Await(s.Process, limit)
		s.ended = inferiortest.Gone(stop)
		switch {
		case ok && stop.Child != nil:
			s.Must(native.Detach(s.Tracer, *stop.Child))
		case !ok || stop.Reason != inferior.VforkDone:
			return stop, ok
		}
	}
}

func (s *session) run() inferior.Stop {
	s.T.Helper()
	stop, _ := s.runUntil(time.Time{}, nil)
	return stop
}

func (s *session) step(tid ptrace.TID) inferior.Stop {
	s.T.Helper()
	stop, _ := s.runUntil(time.Time{}, map[ptrace.TID]inferior.Action{tid: {Step: true}})
	return stop
}

func (s *session) reverse(tid ptrace.TID, step bool) inferior.Stop {
	s.T.Helper()
	s.Must(s.Reverse(tid, step, false))
	stop, _ := s.Await(s.Process, time.Time{})
	s.Require(stop.Message == "", "going back: %s", stop.Message)
	return stop
}

func (s *session) stepBack() inferior.Stop { s.T.Helper(); return s.reverse(s.Current(), true) }

func (s *session) runBack() inferior.Stop { s.T.Helper(); return s.reverse(s.Current(), false) }

func (s *session) expect(stop inferior.Stop, reason inferior.Reason) inferior.Stop {
	s.T.Helper()
	s.Require(stop.Reason == reason, "got %+v, want reason %d; notices: %q", stop, reason, s.notices)
	return stop
}

// breakAt sets a breakpoint, and returns what clears it.
func (s *session) breakAt(addr arch.Addr) func() {
	s.T.Helper()
	s.Must(s.SetBreakpoint(inferior.Breakpoint{Addr: addr}))
	return func() { s.Must(s.ClearBreakpoint(addr, false)) }
}

func (s *session) runTo(function string) {
	s.T.Helper()
	defer s.breakAt(s.symbol(function).Start)()
	s.expect(s.run(), inferior.HitBreakpoint)
}

func (s *session) runBackTo(function string) {
	s.T.Helper()
	defer s.breakAt(s.symbol(function).Start)()
	s.expect(s.runBack(), inferior.HitBreakpoint)
	s.Require(s.pc() == s.symbol(function).Start, "went back to %v, not to %s", s.pc(), function)
}

func (s *session) watch(r arch.Range) func() {
	s.T.Helper()
	w := inferior.Watchpoint{Range: r, Access: inferior.Write}
	s.Must(s.SetWatchpoint(w))
	return func() { s.Must(s.ClearWatchpoint(w)) }
}

// runToEnd runs to just before the program exits.
func (s *session) runToEnd() {
	s.T.Helper()
	stop := s.expect(s.run(), inferior.HistoryEnd)
	s.Require(strings.Contains(stop.Message, "with status 0"), "%s", stop.Message)
}

// finish lets a program at its end exit.
func (s *session) finish() {
	s.T.Helper()
	stop := s.run()
	if stop.Reason == inferior.HistoryEnd {
		stop = s.run()
	}
	s.Require(stop.Reason == inferior.Exited && stop.Code == 0, "got %+v, want an exit with 0", stop)
}

// replayAll runs the whole history again, which checks the registers at every event, and on to the end.
func (s *session) replayAll() {
	s.T.Helper()
	extent := s.Extent()
	s.Must(s.GoTo(extent.Begin))
	s.runToEnd()
	s.Require(!s.Position().Before(extent.Present), "replay ended at %v, before %v", s.Position(), extent.Present)
}

// snapshot is the program's whole state at a position.
type snapshot struct {
	at      recorder.Position
	threads []ptrace.TID
	regs    []arch.Registers
	vectors [][]byte
	pages   map[arch.Addr]uint64
}

var hashSeed = maphash.MakeSeed()

// writtenPages returns the private pages that the live process has written.
func (s *session) writtenPages(tid ptrace.TID) []arch.Range {
	s.T.Helper()
	maps, err := procfs.Maps(tid)
	s.Must(err)
	var ranges []arch.Range
	for _, m := range maps {
		if !m.Shared && m.Prot&unix.PROT_WRITE != 0 {
			ranges = append(ranges, m.Range)
		}
	}
	written, err := pages.Find(tid, ranges, pages.Anonymous)
	s.Must(err)
	return written
}

func (s *session) vectors(state inferior.State, tid ptrace.TID) []byte {
	s.T.Helper()
	vectors, err := state.ExtraRegisters(tid)
	s.Must(err)
	clear(vectors[464:576]) // says only which parts there are, and which are in use
	return vectors
}

func (s *session) snapshotOf(memory []arch.Range) snapshot {
	s.T.Helper()
	shot := snapshot{at: s.Position(), threads: s.Threads(), pages: map[arch.Addr]uint64{}}
	for _, tid := range shot.threads {
		shot.regs, shot.vectors = append(shot.regs, *s.regs(tid)), append(shot.vectors, s.vectors(s.Process, tid))
	}
	for _, r := range memory {
		addr := r.Start
		for page := range slices.Chunk(s.read(r), amd64.PageSize) {
			shot.pages[addr], addr = maphash.Bytes(hashSeed, page), addr+amd64.PageSize
		}
	}
	return shot
}

// snapshot notes the present.
func (s *session) snapshot() snapshot { s.T.Helper(); return s.snapshotOf(s.writtenPages(s.Current())) }

// same checks the current state against a snapshot.
func (s *session) same(want snapshot) {
	s.T.Helper()
	var memory []arch.Range
	for addr := range want.pages {
		memory = append(memory, arch.Span(addr, amd64.PageSize))
	}
	got := s.snapshotOf(memory)
	s.Require(slices.Equal(got.threads, want.threads), "at %v the threads are %v, and were %v", got.at, got.threads, want.threads)
	for i, tid := range want.threads {
		s.Require(got.regs[i] == want.regs[i], "at %v thread %d has\n%+x\nand at %v it had\n%+x", got.at, tid, got.regs[i], want.at, want.regs[i])
		s.Require(slices.Equal(got.vectors[i], want.vectors[i]), "at %v thread %d: %s", got.at, tid, difference(got.vectors[i], want.vectors[i]))
	}
	for addr, sum := range want.pages {
		s.Require(got.pages[addr] == sum, "at %v the page at %v is not as it was", got.at, addr)
	}
}

func difference(got, want []byte) string {
	i := 0
	for i < len(got) && got[i] == want[i] {
		i++
	}
	return fmt.Sprintf("vector state differs at byte %d: % x, want % x", i, got[i:min(i+16, len(got))], want[i:min(i+16, len(want))])
}

// revisit goes back through snapshots, and checks each.
func (s *session) revisit(shots []snapshot) {
	s.T.Helper()
	for _, shot := range slices.Backward(shots) {
		s.Must(s.GoTo(shot.at))
		s.Require(s.Position() == shot.at, "went to %v, not to %v", s.Position(), shot.at)
		s.same(shot)
	}
}

// sample runs to the program's end, with a snapshot after ever longer intervals.
func (s *session) sample() []snapshot {
	s.T.Helper()
	var shots []snapshot
	for interval := time.Millisecond; ; interval += interval / 2 {
		stop, stopped := s.runUntil(time.Now().Add(interval), nil)
		if stopped && stop.Reason == inferior.Execed {
			shots = nil
			continue
		}
		if stopped {
			s.Require(stop.Reason == inferior.HistoryEnd && strings.Contains(stop.Message, "status 0"), "got %+v; notices: %q", stop, s.notices)
			return shots
		}
		if s.Reverse(s.Current(), true, true) == nil { // not while a vfork child has the memory
			s.Await(s.Process, time.Time{})
			s.Must(s.GoTo(s.Extent().Present))
			shots = append(shots, s.snapshot())
		}
	}
}

// checkWhole records a launched program to its end, and checks its history and then its exit.
func (s *session) checkWhole() {
	s.T.Helper()
	shots := s.sample()
	s.Require(len(s.notices) == 0, "the history is not whole: %q", s.notices)
	s.revisit(shots)
	s.replayAll()
	s.finish()
}

func nativeOutput(t testing.TB, argv ...string) string {
	t.Helper()
	output, err := exec.Command(argv[0], argv[1:]...).Output()
	if err != nil {
		t.Fatalf("%v: %v", argv, err)
	}
	return string(output)
}
