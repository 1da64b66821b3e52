//go:build amd64

package full_test

import (
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/inferior/native"
	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/ptrace"
)

// checkUpToDone runs to the function done, and expects the same state there from a replay of the whole run.
func (s *session) checkUpToDone() {
	s.T.Helper()
	s.runTo("done")
	s.Require(len(s.notices) == 0, "the history is not whole: %q", s.notices)
	end := s.snapshot()
	s.Must(s.GoTo(s.Extent().Begin))
	s.runTo("done")
	s.same(end)
}

func TestSlowCallKeepsTheHistory(t *testing.T) {
	scenario(t, "populates", (*session).checkUpToDone)
}

// The user stops the program while a vfork child has its memory, and goes on with the other thread.
func TestStopDuringVfork(t *testing.T) {
	scenario(t, "vforks", func(s *session) {
		s.runTo("mark")
		other := s.Current()
		for _, round := range []struct {
			pause  time.Duration
			action inferior.Action
		}{{0, inferior.Action{Step: true}}, {0, inferior.Action{}}, {300 * time.Millisecond, inferior.Action{}}} {
			stop := inferior.Stop{Reason: inferior.VforkDone}
			for stop.Reason == inferior.VforkDone {
				s.Continue(s.Process, nil)
				stop, _ = s.Await(s.Process, time.Time{})
			}
			s.expect(stop, inferior.Vforked)
			s.Must(native.Detach(s.Tracer, *stop.Child))
			s.runUntil(time.Now().Add(time.Millisecond), nil)
			time.Sleep(round.pause)
			_, err := s.input.WriteString("x")
			s.Must(err)
			if round.action.Step {
				s.Await(s.Process, time.Now().Add(50*time.Millisecond))
			}
			for range 30 {
				s.Must(s.Resume(map[ptrace.TID]inferior.Action{other: round.action}))
				s.Await(s.Process, time.Now().Add(time.Millisecond))
			}
		}
		s.checkUpToDone()
	})
}

// A fork that finds a signal pending begins again, and meanwhile other threads may change the mappings.
func TestRestartedVforkKeepsTheHistory(t *testing.T) {
	scenario(t, "vforks", func(s *session) {
		s.runTo("mark")
		other := s.Current()
		_, err := s.input.WriteString("xxx")
		s.Must(err)
		s.Configure(inferior.Settings{CatchSyscall: func(number int) bool { return number == unix.SYS_VFORK }})
		s.expect(s.run(), inferior.SyscallEntry)
		s.Must(unix.Tgkill(int(s.PID()), int(s.PID()), unix.SIGWINCH))
		s.expect(s.run(), inferior.Signalled)
		s.Configure(inferior.Settings{PassSignals: ^ptrace.SignalSet(0)})
		for before, _ := procfs.Maps(other); ; {
			s.Must(s.Resume(map[ptrace.TID]inferior.Action{other: {}}))
			s.Await(s.Process, time.Now().Add(time.Millisecond))
			if now, _ := procfs.Maps(other); len(now) > len(before) {
				break
			}
		}
		s.checkUpToDone()
	})
}

// A call triggers a watchpoint by what it writes, even one set while it waits, and not by what others do meanwhile.
func TestWatchpointsAndWaitingCalls(t *testing.T) {
	scenario(t, "waits", func(s *session) {
		s.watch(s.symbol("counter"))
		s.expect(s.run(), inferior.HitWatchpoint)
		s.runTo("mark")
		s.runUntil(time.Now().Add(50*time.Millisecond), nil)
		s.watch(s.symbol("flag"))
		_, err := s.input.WriteString("x")
		s.Must(err)
		s.expect(s.run(), inferior.HitWatchpoint)
	})
}

// A thread that a handler takes from a breakpoint, and brings back to it, has hit it once.
func TestSignalsAddNoHits(t *testing.T) {
	// Translated code counts the many, and the stub is asked about the few.
	for calls, hit := range map[string]func(ptrace.TID, bool) bool{"1000000": nil, "1000": func(ptrace.TID, bool) bool { return true }} {
		t.Run(calls, func(t *testing.T) {
			scenario(t, "pestered", func(s *session) {
				const plenty = 1 << 40
				left := new(inferior.Count)
				count := func(move func() inferior.Stop) uint64 {
					left.Left = plenty
					s.Must(s.SetBreakpoint(inferior.Breakpoint{Addr: s.symbol("mark").Start, Ignore: left, Hit: hit}))
					move()
					return plenty - left.Left
				}
				s.breakAt(s.symbol("done").Start)
				live, calls := count(s.run), s.variable("seen")
				back, again := count(s.runBack), count(s.run)
				s.Require(live == calls && back == calls && again == calls, "%d calls gave %d hits, %d backwards and %d in replay", calls, live, back, again)
			}, calls)
		})
	}
}

// Whether the processor still has the address after an exit depends on what else its core has run.
func TestAStoredX87PointerIsTheProgramsOwn(t *testing.T) {
	program := fixture(t, "x87pointer.c")
	withSession(t, func(s *session) {
		s.launch(program)
		s.checkWhole()
	})
}

func TestASignalSetThatAnotherProcessWritesCostsNoHandler(t *testing.T) {
	program := fixture(t, "sharedmask.c")
	withSession(t, func(s *session) {
		s.launch(program)
		s.checkWhole()
	})
}

// Most of these calls are made inside the program, while the stub's interrupts and the timer come at any instruction.
func TestTheSignalMaskIsAlwaysTheProgramsOwn(t *testing.T) {
	program := fixture(t, "masks.c")
	withSession(t, func(s *session) {
		s.launch(program)
		s.checkWhole()
	})
	withSession(t, func(s *session) {
		s.launch(program)
		stop, stopped := s.runUntil(time.Now(), nil)
		for !stopped {
			stop, stopped = s.runUntil(time.Now().Add(200*time.Microsecond), nil)
		}
		s.Require(strings.Contains(stop.Message, "with status 0"), "got %+v", stop)
		s.replayAll()
	})
}
