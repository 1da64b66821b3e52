package inferiortest

import (
	"encoding/binary"
	"os"
	"runtime"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/internal/inferior"
	"github.com/backstep-dev/backstep/internal/native"
	"github.com/backstep-dev/backstep/ptrace"
)

// patience ends a scenario that hangs, by killing its program.
const patience = 30 * time.Second

// The program's constants.
const (
	threadCount = 4
	rounds      = 200
)

// session is an all-stop client of one process. Its methods end the scenario on any error.
type session struct {
	inferior.Process
	t       *testing.T
	tracer  *ptrace.Tracer
	engine  Engine
	program program

	input    *os.File // the program's standard input
	watchdog *time.Timer
	peer     *session // another process of the same tracer
	events   int      // handled so far
	ended    bool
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

func (s *session) launch(argument string) {
	stdin, input, err := os.Pipe()
	s.must(err)
	handover, err := native.Launch(s.tracer, ptrace.Command{Path: s.program.path, Args: []string{argument}, Stdin: stdin})
	s.must(err)
	s.must(stdin.Close())
	s.input = input
	s.watchdog = time.AfterFunc(patience, func() { _ = unix.Kill(int(handover.PID), unix.SIGKILL) })
	s.adopt(handover)
}

func (s *session) adopt(handover inferior.Handover) {
	s.t.Helper()
	process, err := s.engine.Adopt(s.tracer, handover)
	s.must(err)
	s.Process = process
}

func (s *session) end() {
	if s.Process != nil {
		s.watchdog.Stop()
		_ = s.input.Close()
		if !s.ended {
			s.must(s.Kill())
		}
	}
}

func (s *session) at(symbol string) arch.Addr {
	s.t.Helper()
	r, found := s.program.symbols[symbol]
	s.require(found, "the program has no %s", symbol)
	return r.Start
}

func (s *session) regs(tid ptrace.TID) *arch.Registers {
	s.t.Helper()
	regs, err := s.Registers(tid)
	s.must(err)
	return &regs
}

func (s *session) read(addr arch.Addr, size uint64) []byte {
	s.t.Helper()
	data := make([]byte, size)
	_, err := s.ReadMemory(addr, data)
	s.must(err)
	return data
}

func (s *session) variable(name string) uint64 {
	s.t.Helper()
	value := s.read(s.at(name), s.program.symbols[name].Len())
	return binary.LittleEndian.Uint64(append(value, make([]byte, 8)...))
}

func (s *session) breakAt(symbol string) {
	s.t.Helper()
	s.must(s.SetBreakpoint(inferior.Breakpoint{Addr: s.at(symbol)}))
}

// countHits inserts a breakpoint whose condition is always false.
func (s *session) countHits(addr arch.Addr, count *int) {
	s.t.Helper()
	s.must(s.SetBreakpoint(inferior.Breakpoint{Addr: addr, Hit: func(ptrace.TID, bool) bool { *count++; return false }}))
}

// resume continues every thread but those with an action of their own.
func (s *session) resume(special map[ptrace.TID]inferior.Action) {
	s.t.Helper()
	actions := map[ptrace.TID]inferior.Action{}
	for _, tid := range s.Threads() {
		actions[tid] = special[tid]
	}
	s.must(s.Resume(actions))
}

// turn waits for one event, or until the limit if that is not zero.
func (s *session) turn(limit time.Time) {
	s.t.Helper()
	sessions := []*session{s}
	if s.peer != nil {
		sessions = append(sessions, s.peer)
	}
	for _, each := range sessions {
		if due := each.Deadline(); !due.IsZero() && (limit.IsZero() || due.Before(limit)) {
			limit = due
		}
	}
	event, err := s.tracer.Wait(limit)
	s.must(err)
	for _, each := range sessions {
		if event.Kind != ptrace.Woken && each.Owns(event.TID) {
			each.events++
			s.must(each.Handle(event))
		} else if due := each.Deadline(); !due.IsZero() && time.Until(due) <= 0 {
			s.must(each.Handle(ptrace.Event{}))
		}
	}
}

// await returns the next stop, with the other threads still running.
func (s *session) await() inferior.Stop {
	s.t.Helper()
	for {
		if stop, ok := s.NextStop(); ok {
			s.ended = stop.Reason == inferior.Exited || stop.Reason == inferior.Killed
			return stop
		}
		s.turn(time.Time{})
	}
}

// runFor lets the program run for a while, in which it must not stop.
func (s *session) runFor(duration time.Duration) {
	s.t.Helper()
	s.resume(nil)
	for limit := time.Now().Add(duration); time.Now().Before(limit); {
		s.turn(limit)
		stop, ok := s.NextStop()
		s.require(!ok, "unexpected stop %+v", stop)
	}
	s.must(s.Pause())
}

func (s *session) wait() inferior.Stop {
	s.t.Helper()
	stop := s.await()
	if !s.ended {
		s.must(s.Pause())
	}
	return stop
}

func (s *session) next() inferior.Stop {
	s.t.Helper()
	s.resume(nil)
	return s.wait()
}

func (s *session) expect(stop inferior.Stop, reason inferior.Reason) inferior.Stop {
	s.t.Helper()
	s.require(stop.Reason == reason, "got %+v, want reason %d", stop, reason)
	return stop
}

func (s *session) expectAt(stop inferior.Stop, reason inferior.Reason, symbol string) {
	s.t.Helper()
	pc := s.regs(s.expect(stop, reason).TID).PC()
	s.require(pc == s.at(symbol), "stopped at %v, want %s at %v", pc, symbol, s.at(symbol))
}

func (s *session) runTo(symbol string) ptrace.TID {
	s.t.Helper()
	s.breakAt(symbol)
	stop := s.next()
	s.expectAt(stop, inferior.HitBreakpoint, symbol)
	s.must(s.ClearBreakpoint(s.at(symbol), false))
	return stop.TID
}

// alone runs one thread, with the others stopped.
func (s *session) alone(tid ptrace.TID, action inferior.Action) inferior.Stop {
	s.t.Helper()
	s.must(s.Resume(map[ptrace.TID]inferior.Action{tid: action}))
	return s.wait()
}

// stepOver moves a thread off a breakpoint as gdb does.
func (s *session) stepOver(tid ptrace.TID, symbol string) inferior.Stop {
	s.t.Helper()
	s.must(s.ClearBreakpoint(s.at(symbol), false))
	stop := s.alone(tid, inferior.Action{Step: true})
	s.breakAt(symbol)
	return stop
}

func (s *session) expectExit(stop inferior.Stop, code int) {
	s.t.Helper()
	s.require(stop.Reason == inferior.Exited && stop.Code == code, "got %+v, want an exit with %d", stop, code)
}

func (s *session) runToExit() {
	s.t.Helper()
	s.expectExit(s.next(), 0)
}

func (s *session) release() inferior.Handover {
	s.t.Helper()
	handover, err := s.Release()
	s.must(err)
	return handover
}

func (s *session) detach() {
	s.t.Helper()
	s.must(native.Detach(s.tracer, s.release()))
}

// awaitUntraced waits for a detached program, which is still our child, to succeed.
func (s *session) awaitUntraced() {
	s.t.Helper()
	event, err := s.tracer.WaitFor(s.PID())
	s.must(err)
	s.ended = event.Gone()
	s.require(event.Kind == ptrace.Exited && event.Code == 0, "after detaching: %v", event)
}
