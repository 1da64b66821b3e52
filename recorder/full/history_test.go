//go:build amd64

package full_test

import (
	"bytes"
	"os"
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
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder"
)

var historyBinary []byte

// historyProgram returns a copy of history.c, which is compiled only once.
func historyProgram(t testing.TB) string {
	var err error
	if historyBinary == nil {
		historyBinary, err = os.ReadFile(fixture(t, "history.c", "-w"))
	}
	path := filepath.Join(t.TempDir(), "history")
	if err != nil || os.WriteFile(path, historyBinary, 0o700) != nil {
		t.Fatal("cannot copy the program", err)
	}
	return path
}

// scenario records one function of history.c.
func scenario(t *testing.T, name string, check func(*session), args ...string) {
	t.Helper()
	program := historyProgram(t)
	withSession(t, func(s *session) {
		s.launch(append([]string{program, name}, args...)...)
		check(s)
	})
}

// marks runs to the program's end, with a snapshot at each call of mark.
func (s *session) marks() (shots []snapshot) {
	s.T.Helper()
	mark := s.symbol("mark").Start
	for clearBreakpoint := s.breakAt(mark); ; clearBreakpoint = s.breakAt(mark) {
		stop := s.run()
		clearBreakpoint()
		switch stop.Reason {
		case inferior.Execed:
			shots = nil
		case inferior.HitBreakpoint:
			const signalFrame = 512
			shot, sp := s.snapshot(), s.regs(stop.TID).SP()
			s.stepAlone(stop.TID)
			if s.regs(stop.TID).SP()+signalFrame > sp { // or else a handler came first, and the hit comes again
				shots = append(shots, shot)
			}
		default:
			s.Require(strings.Contains(stop.Message, "status 0") && len(shots) > 0, "got %+v after %d marks", stop, len(shots))
			return shots
		}
	}
}

// stepAlone moves a thread off a breakpoint as gdb does.
func (s *session) stepAlone(tid ptrace.TID) {
	s.T.Helper()
	for action := (inferior.Action{Step: true}); ; {
		pc := s.regs(tid).PC()
		s.Must(s.Resume(map[ptrace.TID]inferior.Action{tid: action}))
		stop, _ := s.Await(s.Process, time.Time{})
		if action.Signal = 0; s.regs(tid).PC() != pc {
			return
		}
		if stop.Reason == inferior.Signalled {
			s.Configure(inferior.Settings{PassSignals: ^ptrace.SignalSet(0)})
			action.Signal = stop.Signal
		}
	}
}

// Going back by a breakpoint finds each mark once, in order, with everything as it was.
func TestMarksComeBack(t *testing.T) {
	for _, name := range []string{
		"inputs", "execs", "shared", "unknown", "contexts", "jit", "faults", "restarts", "traps", "children", "mappings", "spins",
		"timeouts", "fast_timer", "written_elsewhere",
	} {
		t.Run(name, func(t *testing.T) {
			scenario(t, name, func(s *session) {
				shots := s.marks()
				s.Require(len(s.notices) == 0, "the history is not whole: %q", s.notices)
				for _, shot := range slices.Backward(shots) {
					// A stop logs what has happened meanwhile, so the arrival can be a few events earlier.
					s.runBackTo("mark")
					s.Require(shot.at.Tick-s.Position().Tick < 8, "went back to %v, not to %v", s.Position(), shot.at)
					s.Must(s.GoTo(shot.at))
					s.same(shot)
				}
				s.expect(s.runBack(), inferior.HistoryBegin)
				s.replayAll()
				s.finish()
			}, dataFile(t))
		})
	}
}

func TestStepsComeBack(t *testing.T) {
	scenario(t, "library", func(s *session) {
		s.runTo("mark")
		memory := []arch.Range{arch.Span(s.regs(s.Current()).SP().PageDown()-amd64.PageSize, 2*amd64.PageSize), arch.Span(s.symbol("target").Start.PageUp(), amd64.PageSize)}
		var shots []snapshot
		for s.pc() != s.symbol("done").Start {
			shots = append(shots, s.snapshotOf(memory))
			s.expect(s.step(s.Current()), inferior.Stepped)
		}
		s.Require(len(shots) > 3000, "lazy binding, printf and sin took only %d steps", len(shots))
		for _, shot := range slices.Backward(shots) {
			s.expect(s.stepBack(), inferior.Stepped)
			s.same(shot)
		}
		for _, shot := range shots {
			s.same(shot)
			s.expect(s.step(s.Current()), inferior.Stepped)
		}
		s.finish()
		s.Require(s.printed() == "4999 0.841471\n", "printed %q", s.printed())
	})
}

func TestBreakpointOnEveryInstruction(t *testing.T) {
	scenario(t, "stores", func(s *session) {
		s.runTo("mark")
		function := s.symbol("stores")
		var visited []arch.Addr
		for ; s.pc() != s.symbol("done").Start; s.step(s.Current()) {
			if function.Contains(s.pc()) {
				visited = append(visited, s.pc())
			}
		}
		for _, pc := range visited {
			s.breakAt(pc)
		}
		for _, pc := range slices.Backward(visited) {
			s.expect(s.runBack(), inferior.HitBreakpoint)
			s.Require(s.pc() == pc, "went back to %v, not to %v", s.pc(), pc)
		}
		for _, pc := range visited[1:] {
			s.expect(s.run(), inferior.HitBreakpoint)
			s.Require(s.pc() == pc, "went on to %v, not to %v", s.pc(), pc)
		}
	})
}

func TestWatchInsideRepeat(t *testing.T) {
	for name, others := range map[string]int{"debug registers": 0, "address checks": 6} {
		t.Run(name, func(t *testing.T) {
			scenario(t, "repeats", func(s *session) {
				s.runTo("done")
				watched := arch.Span(s.symbol("target").Start+3000, 1)
				s.watch(watched)
				for i := range others {
					s.watch(arch.Span(s.symbol("cells").Start+arch.Addr(8*i), 8))
				}
				s.expect(s.runBack(), inferior.HitWatchpoint)
				s.Require(s.pc() == s.symbol("copying").Start && s.read(watched)[0] == 0, "going back: at %v with %v", s.pc(), s.read(watched))
				s.expect(s.run(), inferior.HitWatchpoint)
				s.Require(s.symbol("copy").Contains(s.pc()) && s.read(watched)[0] == 7, "going on: at %v with %v", s.pc(), s.read(watched))
				for s.stepBack().Reason != inferior.HitWatchpoint {
					s.Require(s.read(watched)[0] == 7, "a step back over the store was not reported")
				}
				s.Require(s.Position().Repeats == 3000 && s.read(watched)[0] == 0, "stepping back: at %v with %v", s.Position(), s.read(watched))
			})
		})
	}
}

func TestManyWatchpointsBackwards(t *testing.T) {
	scenario(t, "stores", func(s *session) {
		s.runTo("done")
		cell := func(i int) arch.Range { return arch.Span(s.symbol("cells").Start+arch.Addr(8*i), 8) }
		for i := range 8 {
			s.watch(cell(i))
		}
		stop := s.expect(s.runBack(), inferior.HitWatchpoint)
		code := s.read(arch.Span(s.pc(), 2))
		s.Require(stop.Watchpoint.Range == cell(0) && s.read(cell(0))[0] == 1 && string(code) == "\x0f\x05", "the write by read(): %+v at % x", stop, code)
		for i := 7; i >= 0; i-- {
			stop := s.expect(s.runBack(), inferior.HitWatchpoint)
			s.Require(stop.Watchpoint.Range == cell(i) && s.read(cell(i))[0] == 0, "cell %d: %+v", i, stop)
		}
		s.expect(s.run(), inferior.HitWatchpoint)
		s.expect(s.stepBack(), inferior.HitWatchpoint)
	})
}

// Three million hits lie behind: only a search that starts near the end can finish.
func TestHotBreakpointAndConditions(t *testing.T) {
	scenario(t, "counts", func(s *session) {
		s.runTo("done")
		s.runBackTo("mark")
		s.Require(s.variable("counter") == 2_999_999, "the last call has counter %d", s.variable("counter"))
		s.Must(s.SetBreakpoint(inferior.Breakpoint{Addr: s.symbol("mark").Start, Hit: func(_ ptrace.TID, replaying bool) bool {
			return replaying && s.variable("counter")%700 == 0
		}}))
		for _, want := range []uint64{2_999_500, 2_998_800} {
			s.expect(s.runBack(), inferior.HitBreakpoint)
			s.Require(s.variable("counter") == want, "going back found %d, not %d", s.variable("counter"), want)
		}
		s.expect(s.run(), inferior.HitBreakpoint)
		s.Require(s.variable("counter") == 2_999_500, "going on found %d", s.variable("counter"))
	})
}

// The condition is slow, and has three million hits to refuse, so the search outlasts the test however fast replay is.
func TestInterruptedSearch(t *testing.T) {
	scenario(t, "counts", func(s *session) {
		s.runTo("done")
		present, asked := s.snapshot(), 0
		s.Must(s.SetBreakpoint(inferior.Breakpoint{Addr: s.symbol("mark").Start, Hit: func(ptrace.TID, bool) bool {
			asked++
			time.Sleep(time.Millisecond)
			return false
		}}))
		s.Must(s.Reverse(s.Current(), false, false))
		for asked < 100 && !s.Deadline().IsZero() {
			s.Turn(time.Time{}, s.Process)
		}
		s.Must(s.Pause())
		stop, stopped := s.NextStop()
		s.Require(!stopped && s.Deadline().IsZero(), "the search ended by itself with %+v, or goes on", stop)
		s.Require(!present.at.Before(s.Position()), "the search ended at %v, after the present", s.Position())
		s.Must(s.ClearBreakpoint(s.symbol("mark").Start, false))
		s.Must(s.GoTo(recorder.Position{Tick: s.Position().Tick - 1}))
		s.runTo("done")
		s.same(present)
	})
}

func TestInterruptedContinueKeepsItsHit(t *testing.T) {
	scenario(t, "stores", func(s *session) {
		s.runTo("done")
		s.runBackTo("mark")
		s.watch(arch.Span(s.symbol("cells").Start, 8))
		s.expect(s.run(), inferior.HitWatchpoint)
		s.expect(s.stepBack(), inferior.HitWatchpoint)
		store, asked := s.pc(), false
		s.runBackTo("mark")
		s.Must(s.SetBreakpoint(inferior.Breakpoint{Addr: store, Hit: func(ptrace.TID, bool) bool {
			asked = true
			time.Sleep(30 * time.Millisecond) // so that the replay yields at the store
			return false
		}}))
		s.Continue(s.Process, nil)
		for !asked {
			s.Turn(time.Time{}, s.Process)
		}
		s.Must(s.Pause())
		s.expect(s.run(), inferior.HitWatchpoint)
		s.Require(s.variable("cells") == 1, "the first hit was at the store of %d", s.variable("cells"))
	})
}

func TestBackBeforeLibrary(t *testing.T) {
	scenario(t, "loads", func(s *session) {
		s.runTo("done")
		function := arch.Addr(s.variable("mapped"))
		s.runBackTo("mark")
		_, err := s.ReadMemory(function, make([]byte, 1))
		s.Require(err != nil, "the library is there before it was loaded")
		s.breakAt(function)
		s.expect(s.run(), inferior.HitBreakpoint)
	})
}

func dataFile(t *testing.T) string {
	path := filepath.Join(t.TempDir(), "data")
	if err := os.WriteFile(path, bytes.Repeat([]byte("o"), 8192), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func (s *session) mappedByte(offset arch.Addr) byte {
	s.T.Helper()
	return s.read(arch.Span(arch.Addr(s.variable("mapped"))+offset, 1))[0]
}

func TestMappedFileChanges(t *testing.T) {
	path := dataFile(t)
	rewrite := func(s *session, size int) { s.Must(os.WriteFile(path, bytes.Repeat([]byte("n"), size), 0o600)) }
	scenario(t, "file", func(s *session) {
		s.runTo("mark")
		before := s.Position()
		rewrite(s, 9000)
		s.runTo("done")
		s.Require(s.variable("seen") == 'n', "the program does not see the change")
		s.Must(s.GoTo(before))
		rewrite(s, 10)
		s.Require(s.variable("seen") == 'o' && s.mappedByte(0) == 'o' && s.mappedByte(4096) == 'w', "the past has changed with the file")
		s.replayAll()
	}, path)
	scenario(t, "own_file", func(s *session) {
		s.runTo("done")
		s.Require(s.variable("seen") == 'n', "the program does not see its own write")
		s.runBackTo("mark")
		s.Require(s.variable("seen") == 'o' && s.mappedByte(0) == 'o', "the past has changed with the file")
		s.replayAll()
	}, dataFile(t))
}

func TestLibraryOverwrittenAfterwards(t *testing.T) {
	original, err := os.ReadFile(strings.TrimSpace(nativeOutput(t, "gcc", "-print-file-name=libz.so.1")))
	dir := t.TempDir()
	copied := filepath.Join(dir, "libz.so.1")
	if err != nil || os.WriteFile(copied, original, 0o600) != nil {
		t.Fatal("cannot copy libz", err)
	}
	t.Setenv("LD_PRELOAD", copied)
	scenario(t, "counts", func(s *session) {
		s.Must(os.Unsetenv("LD_PRELOAD"))
		shots := s.sample()
		s.Require(s.Extent().Checkpoints > 1 || len(shots) > 0, "nothing to check")
		s.Must(os.WriteFile(copied, nil, 0o600))
		s.revisit(shots)
	})
}

func TestSmashedStackFaultsAtTheReturn(t *testing.T) {
	scenario(t, "smashed", func(s *session) {
		s.Configure(inferior.Settings{})
		s.expect(s.run(), inferior.Signalled)
		slot := arch.Span(s.regs(s.Current()).SP(), 8)
		s.Require(s.pc() == s.symbol("smashing").Start && string(s.read(slot)) == "AAAAAAAA", "the fault is at %v", s.pc())
		s.watch(slot)
		s.expect(s.runBack(), inferior.HitWatchpoint)
		s.Require(s.pc() == s.symbol("smashing").Start-1, "the store is at %v", s.pc())
	})
}

func TestStepOverThreadCreation(t *testing.T) {
	scenario(t, "spins", func(s *session) {
		s.Configure(inferior.Settings{CatchSyscall: func(number int) bool { return number == unix.SYS_CLONE || number == unix.SYS_CLONE3 }})
		parent := s.expect(s.run(), inferior.SyscallEntry).TID
		s.Configure(inferior.Settings{})
		s.expect(s.step(parent), inferior.Stepped)
		threads := s.Threads()
		s.Require(len(threads) == 2 && s.regs(threads[1]).Rip == s.regs(parent).Rip && s.regs(threads[1]).Rax == 0, "the threads are %v", threads)
		s.expect(s.reverse(parent, true), inferior.Stepped)
		s.Require(len(s.Threads()) == 1, "the thread is there before its creation")
		s.finish()
	})
}

// syscall copies the flags to r11, undefined ones too. The stub replays the call that it stands at, and translated code a later one.
func TestReplayWithOtherUndefinedFlags(t *testing.T) {
	scenario(t, "hits", func(s *session) {
		const auxiliaryCarry = 1 << 4
		s.runTo("done")
		end := s.snapshot()
		for steps := 1; steps <= 2; steps++ {
			for range 9 {
				s.runBackTo("returning")
			}
			caller, r11 := s.Current(), s.regs(s.Current()).R11
			for range steps {
				s.stepBack()
			}
			s.FlipFlags(auxiliaryCarry)
			s.runTo("returning")
			for s.Current() != caller { // others can reach the breakpoint while it yields
				s.runTo("returning")
			}
			s.Require(s.regs(s.Current()).R11 == r11, "r11 is %#x, and was %#x", s.regs(s.Current()).R11, r11)
			s.runTo("done")
			s.same(end)
		}
	})
}

func TestPastIsReadOnly(t *testing.T) {
	scenario(t, "stores", func(s *session) {
		s.runTo("mark")
		s.Must(s.WriteMemory(s.symbol("flag").Start, []byte{5}))
		s.runTo("done")
		s.stepBack()
		regs := *s.regs(s.Current())
		regs.Rax++
		s.Require(s.WriteMemory(s.symbol("flag").Start, []byte{6}) != nil && s.SetRegisters(s.Current(), regs) != nil, "the past was changed")
		s.Require(s.variable("flag") == 5, "the user's change is not in the history")
		s.watch(s.symbol("flag"))
		s.expect(s.runBack(), inferior.HitWatchpoint)
		s.Require(s.variable("flag") == 0, "the user's change was not undone")
	})
}

func TestUnrecordableProgramRunsOn(t *testing.T) {
	for name, reason := range map[string]string{"sandboxed": "seccomp", "limited": "limit on memory"} {
		scenario(t, name, func(s *session) {
			defer s.withoutCapability(unix.CAP_SYS_ADMIN)()
			stop := s.expect(s.run(), inferior.Unrecordable)
			s.Require(strings.Contains(stop.Message, reason), "%s", stop.Message)
			s.detachAndAwait()
		})
	}
}

func TestDetachKeepsQueuedSignals(t *testing.T) {
	scenario(t, "queued", func(s *session) {
		s.runTo("check_value")
		regs := s.regs(s.Current())
		s.Configure(inferior.Settings{})
		s.expect(s.run(), inferior.Signalled)
		s.Require(s.regs(s.Current()).Rsp > regs.Rsp, "the second signal came inside the first's handler")
		s.stepBack()
		s.detachAndAwait()
	})
}

// detachAndAwait lets the program, which is still our child, run on to a successful end.
func (s *session) detachAndAwait() {
	s.T.Helper()
	handover, err := s.Release()
	s.Must(err)
	s.ended = true
	s.Must(native.Detach(s.Tracer, handover))
	event, err := s.Tracer.WaitFor(handover.PID)
	s.Require(err == nil && event.Kind == ptrace.Exited && event.Code == 0, "after detaching: %v, %v", event, err)
}
