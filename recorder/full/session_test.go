package full_test

import (
	"debug/elf"
	"encoding/binary"
	"fmt"
	"hash/maphash"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/internal/inferior"
	"github.com/backstep-dev/backstep/internal/native"
	"github.com/backstep-dev/backstep/internal/procfs"
	"github.com/backstep-dev/backstep/internal/testenv"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder"
	"github.com/backstep-dev/backstep/recorder/full"
	"github.com/backstep-dev/backstep/recorder/full/internal/pages"
)

// session is an all-stop client of one recorded process. Its methods end the test on any error.
type session struct {
	*full.Process
	t       testing.TB
	tracer  *ptrace.Tracer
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
	err := ptrace.Run(func(tracer *ptrace.Tracer) error {
		s := &session{t: t, tracer: tracer, output: filepath.Join(t.TempDir(), "output"), patience: 3 * time.Minute}
		s.config = full.Config{History: 2 << 30, StopAtExit: true, Notify: func(text string) { s.notices = append(s.notices, text) }}
		defer func() {
			if s.Process != nil && !s.ended {
				s.must(s.Kill())
			}
		}()
		body(s)
		return nil
	})
	if err != nil && !t.Failed() {
		t.Fatal(err)
	}
	if t.Failed() {
		t.FailNow()
	}
}

// fixture builds a program at fixed addresses.
func fixture(t testing.TB, source string, flags ...string) string {
	return testenv.Compile(t, filepath.Join("testdata", source), append([]string{"-no-pie", "-fno-pie", "-pthread", "-lm"}, flags...)...)
}

func (s *session) require(holds bool, format string, args ...any) {
	s.t.Helper()
	if !holds {
		s.t.Errorf(format, args...)
		runtime.Goexit() // FailNow belongs to the test's own goroutine
	}
}

func (s *session) must(err error) {
	s.t.Helper()
	s.require(err == nil, "%v", err)
}

// spawn starts a program, stopped, with its input from s.input and its output in s.output.
func (s *session) spawn(argv ...string) inferior.Handover {
	s.t.Helper()
	stdin, input, err := os.Pipe()
	s.must(err)
	stdout, err := os.Create(s.output)
	s.must(err)
	handover, err := native.Launch(s.tracer, ptrace.Command{Path: argv[0], Args: argv[1:], Stdin: stdin, Stdout: stdout})
	s.must(err)
	s.must(stdin.Close())
	s.must(stdout.Close())
	watchdog := time.AfterFunc(s.patience, func() { _ = unix.Kill(int(handover.PID), unix.SIGKILL) })
	s.t.Cleanup(func() { watchdog.Stop(); _ = input.Close() })
	s.input = input
	s.loadSymbols(argv[0])
	return handover
}

func (s *session) launch(argv ...string) {
	s.t.Helper()
	s.record(s.spawn(argv...))
}

func (s *session) record(handover inferior.Handover) {
	s.t.Helper()
	process, err := full.Start(s.tracer, handover, s.config)
	s.must(err)
	s.Process, s.ended = process, false
	s.Configure(inferior.Settings{PassSignals: ^ptrace.SignalSet(0)})
}

func (s *session) loadSymbols(path string) {
	s.symbols = map[string]arch.Range{}
	file, err := elf.Open(path)
	if err != nil {
		return
	}
	defer func() { _ = file.Close() }()
	symbols, _ := file.Symbols()
	for _, symbol := range symbols {
		s.symbols[symbol.Name] = arch.Span(arch.Addr(symbol.Value), symbol.Size)
	}
}

func (s *session) symbol(name string) arch.Range {
	s.t.Helper()
	r, found := s.symbols[name]
	s.require(found, "the program has no %s", name)
	return r
}

func (s *session) regs(tid ptrace.TID) *arch.Registers {
	s.t.Helper()
	regs, err := s.Registers(tid)
	s.must(err)
	return &regs
}

func (s *session) pc() arch.Addr { return s.regs(s.Current()).PC() }

func (s *session) read(r arch.Range) []byte {
	s.t.Helper()
	data := make([]byte, r.Len())
	_, err := s.ReadMemory(r.Start, data)
	s.must(err)
	return data
}

func (s *session) variable(name string) uint64 {
	s.t.Helper()
	return binary.LittleEndian.Uint64(append(s.read(s.symbol(name)), make([]byte, 8)...))
}

func (s *session) printed() string {
	data, err := os.ReadFile(s.output)
	s.must(err)
	return string(data)
}

// await returns the next stop of a process, or false at limit. Either way the process is paused.
func (s *session) await(process inferior.Process, limit time.Time) (inferior.Stop, bool) {
	s.t.Helper()
	for {
		stop, ok := process.NextStop()
		if ok || !limit.IsZero() && time.Now().After(limit) {
			if gone := ok && (stop.Reason == inferior.Exited || stop.Reason == inferior.Killed); !gone {
				s.must(process.Pause())
			}
			return stop, ok
		}
		due := process.Deadline()
		if !due.IsZero() && time.Until(due) <= 0 {
			s.must(process.Handle(ptrace.Event{}))
			continue
		}
		if due.IsZero() || !limit.IsZero() && limit.Before(due) {
			due = limit
		}
		event, err := s.tracer.Wait(due)
		if s.must(err); event.Kind != ptrace.Woken && process.Owns(event.TID) {
			s.must(process.Handle(event))
		}
	}
}

func (s *session) resume(process inferior.Process, special map[ptrace.TID]inferior.Action) {
	s.t.Helper()
	actions := map[ptrace.TID]inferior.Action{}
	for _, tid := range process.Threads() {
		actions[tid] = special[tid]
	}
	s.must(process.Resume(actions))
}

// runUntil continues to the next stop that a user would see, or to limit. Children run free.
func (s *session) runUntil(limit time.Time, special map[ptrace.TID]inferior.Action) (inferior.Stop, bool) {
	s.t.Helper()
	for ; ; special = nil {
		s.resume(s.Process, special)
		stop, ok := s.await(s.Process, limit)
		s.ended = ok && (stop.Reason == inferior.Exited || stop.Reason == inferior.Killed)
		switch {
		case ok && stop.Child != nil:
			s.must(native.Detach(s.tracer, *stop.Child))
		case !ok || stop.Reason != inferior.VforkDone:
			return stop, ok
		}
	}
}

func (s *session) run() inferior.Stop {
	s.t.Helper()
	stop, _ := s.runUntil(time.Time{}, nil)
	return stop
}

func (s *session) step(tid ptrace.TID) inferior.Stop {
	s.t.Helper()
	stop, _ := s.runUntil(time.Time{}, map[ptrace.TID]inferior.Action{tid: {Step: true}})
	return stop
}

func (s *session) reverse(tid ptrace.TID, step bool) inferior.Stop {
	s.t.Helper()
	s.must(s.Reverse(tid, step, false))
	stop, _ := s.await(s.Process, time.Time{})
	s.require(stop.Message == "", "going back: %s", stop.Message)
	return stop
}

func (s *session) stepBack() inferior.Stop { s.t.Helper(); return s.reverse(s.Current(), true) }

func (s *session) runBack() inferior.Stop { s.t.Helper(); return s.reverse(s.Current(), false) }

func (s *session) expect(stop inferior.Stop, reason inferior.Reason) inferior.Stop {
	s.t.Helper()
	s.require(stop.Reason == reason, "got %+v, want reason %d; notices: %q", stop, reason, s.notices)
	return stop
}

// breakAt sets a breakpoint, and returns what clears it.
func (s *session) breakAt(addr arch.Addr) func() {
	s.t.Helper()
	s.must(s.SetBreakpoint(inferior.Breakpoint{Addr: addr}))
	return func() { s.must(s.ClearBreakpoint(addr, false)) }
}

func (s *session) runTo(function string) {
	s.t.Helper()
	defer s.breakAt(s.symbol(function).Start)()
	s.expect(s.run(), inferior.HitBreakpoint)
}

func (s *session) runBackTo(function string) {
	s.t.Helper()
	defer s.breakAt(s.symbol(function).Start)()
	s.expect(s.runBack(), inferior.HitBreakpoint)
	s.require(s.pc() == s.symbol(function).Start, "went back to %v, not to %s", s.pc(), function)
}

func (s *session) watch(r arch.Range) func() {
	s.t.Helper()
	w := inferior.Watchpoint{Range: r, Access: inferior.Write}
	s.must(s.SetWatchpoint(w))
	return func() { s.must(s.ClearWatchpoint(w)) }
}

// runToEnd runs to just before the program exits.
func (s *session) runToEnd() {
	s.t.Helper()
	stop := s.expect(s.run(), inferior.HistoryEnd)
	s.require(strings.Contains(stop.Message, "exit with status 0"), "%s", stop.Message)
}

// finish lets a program at its end exit.
func (s *session) finish() {
	s.t.Helper()
	stop := s.run()
	if stop.Reason == inferior.HistoryEnd {
		stop = s.run()
	}
	s.require(stop.Reason == inferior.Exited && stop.Code == 0, "got %+v, want an exit with 0", stop)
}

// replayAll runs the whole history again, which checks the registers at every event, and on to the end.
func (s *session) replayAll() {
	s.t.Helper()
	extent := s.Extent()
	s.must(s.GoTo(extent.Begin))
	s.runToEnd()
	s.require(!s.Position().Before(extent.Present), "replay ended at %v, before %v", s.Position(), extent.Present)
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
	s.t.Helper()
	maps, err := procfs.Maps(tid)
	s.must(err)
	var ranges []arch.Range
	for _, m := range maps {
		if !m.Shared && m.Prot&unix.PROT_WRITE != 0 {
			ranges = append(ranges, m.Range)
		}
	}
	written, err := pages.Find(tid, ranges, pages.Anonymous)
	s.must(err)
	return written
}

func (s *session) vectors(state inferior.State, tid ptrace.TID) []byte {
	s.t.Helper()
	vectors, err := state.XState(tid)
	s.must(err)
	clear(vectors[512:576]) // says only which parts are in use
	return vectors
}

func (s *session) snapshotOf(memory []arch.Range) snapshot {
	s.t.Helper()
	shot := snapshot{at: s.Position(), threads: s.Threads(), pages: map[arch.Addr]uint64{}}
	for _, tid := range shot.threads {
		shot.regs, shot.vectors = append(shot.regs, *s.regs(tid)), append(shot.vectors, s.vectors(s.Process, tid))
	}
	for _, r := range memory {
		addr := r.Start
		for page := range slices.Chunk(s.read(r), arch.PageSize) {
			shot.pages[addr], addr = maphash.Bytes(hashSeed, page), addr+arch.PageSize
		}
	}
	return shot
}

// snapshot notes the present.
func (s *session) snapshot() snapshot { s.t.Helper(); return s.snapshotOf(s.writtenPages(s.Current())) }

// same checks the current state against a snapshot.
func (s *session) same(want snapshot) {
	s.t.Helper()
	var memory []arch.Range
	for addr := range want.pages {
		memory = append(memory, arch.Span(addr, arch.PageSize))
	}
	got := s.snapshotOf(memory)
	s.require(slices.Equal(got.threads, want.threads), "at %v the threads are %v, and were %v", got.at, got.threads, want.threads)
	for i, tid := range want.threads {
		s.require(got.regs[i] == want.regs[i], "at %v thread %d has\n%+x\nand at %v it had\n%+x", got.at, tid, got.regs[i], want.at, want.regs[i])
		s.require(slices.Equal(got.vectors[i], want.vectors[i]), "at %v thread %d: %s", got.at, tid, difference(got.vectors[i], want.vectors[i]))
	}
	for addr, sum := range want.pages {
		s.require(got.pages[addr] == sum, "at %v the page at %v is not as it was", got.at, addr)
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
	s.t.Helper()
	for _, shot := range slices.Backward(shots) {
		s.must(s.GoTo(shot.at))
		s.require(s.Position() == shot.at, "went to %v, not to %v", s.Position(), shot.at)
		s.same(shot)
	}
}

// sample runs to the program's end, with a snapshot after ever longer stretches.
func (s *session) sample() []snapshot {
	s.t.Helper()
	var shots []snapshot
	for stretch := time.Millisecond; ; stretch += stretch / 2 {
		stop, stopped := s.runUntil(time.Now().Add(stretch), nil)
		if stopped && stop.Reason == inferior.Execed {
			shots = nil
			continue
		}
		if stopped {
			s.require(stop.Reason == inferior.HistoryEnd && strings.Contains(stop.Message, "status 0"), "got %+v; notices: %q", stop, s.notices)
			return shots
		}
		if s.Reverse(s.Current(), true, true) == nil { // not while a vfork child has the memory
			s.await(s.Process, time.Time{})
			s.must(s.GoTo(s.Extent().Present))
			shots = append(shots, s.snapshot())
		}
	}
}

// checkWhole records a launched program to its end, and checks its history and then its exit.
func (s *session) checkWhole() {
	s.t.Helper()
	shots := s.sample()
	s.require(len(s.notices) == 0, "the history is not whole: %q", s.notices)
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
