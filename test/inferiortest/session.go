package inferiortest

import (
	"cmp"
	"encoding/binary"
	"os"
	"time"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/inferior/native"
	"github.com/backstep-dev/backstep/ptrace"
)

// patience ends a scenario that hangs, by killing its program.
const patience = 30 * time.Second

// threadCount is the program's THREADS.
const threadCount = 4

// session is an all-stop client of one process. Its methods end the scenario on any error.
type session struct {
	inferior.Process
	*Driver
	engine  Engine
	program program

	input *os.File // the program's standard input
	peer  *session // another process of the same tracer
	ended bool
}

func (s *session) launch(argument string) {
	stdin, input, err := os.Pipe()
	s.Must(err)
	handover, err := native.Launch(s.Tracer, ptrace.Command{Path: s.program.path, Args: []string{argument}, Stdin: stdin})
	s.Must(err)
	s.Must(stdin.Close())
	s.input = input
	s.KillAfter(cmp.Or(s.engine.Patience, patience), handover.PID)
	s.adopt(handover)
}

func (s *session) adopt(handover inferior.Handover) {
	s.T.Helper()
	process, err := s.engine.Adopt(s.Tracer, handover)
	s.Must(err)
	s.Process = process
}

func (s *session) end() {
	if s.Process != nil {
		_ = s.input.Close()
		if !s.ended {
			s.Must(s.Kill())
		}
	}
}

func (s *session) at(symbol string) arch.Addr {
	s.T.Helper()
	r, found := s.program.symbols[symbol]
	s.Require(found, "the program has no %s", symbol)
	return r.Start
}

func (s *session) regs(tid ptrace.TID) *arch.Registers {
	s.T.Helper()
	regs, err := s.Registers(tid)
	s.Must(err)
	return &regs
}

func (s *session) read(addr arch.Addr, size uint64) []byte {
	s.T.Helper()
	data := make([]byte, size)
	_, err := s.ReadMemory(addr, data)
	s.Must(err)
	return data
}

func (s *session) variable(name string) uint64 {
	s.T.Helper()
	value := s.read(s.at(name), s.program.symbols[name].Len())
	return binary.LittleEndian.Uint64(append(value, make([]byte, 8)...))
}

// rounds is how often the program's loops repeat.
func (s *session) rounds() int { return int(s.variable("rounds")) }

func (s *session) breakAt(symbol string) {
	s.T.Helper()
	s.Must(s.SetBreakpoint(inferior.Breakpoint{Addr: s.at(symbol)}))
}

// countHits inserts a breakpoint whose condition is always false.
func (s *session) countHits(addr arch.Addr, count *int) {
	s.T.Helper()
	s.Must(s.SetBreakpoint(inferior.Breakpoint{Addr: addr, Hit: func(ptrace.TID, bool) bool { *count++; return false }}))
}

// turn waits for one event, or until the limit if that is not zero.
func (s *session) turn(limit time.Time) {
	s.T.Helper()
	if s.peer == nil {
		s.Turn(limit, s.Process)
	} else {
		s.Turn(limit, s.Process, s.peer.Process)
	}
}

// await returns the next stop, with the other threads still running.
func (s *session) await() inferior.Stop {
	s.T.Helper()
	for {
		if stop, ok := s.NextStop(); ok {
			s.ended = Gone(stop)
			return stop
		}
		s.turn(time.Time{})
	}
}

// runFor lets the program run for a while, in which it must not stop.
func (s *session) runFor(duration time.Duration) {
	s.T.Helper()
	s.Continue(s.Process, nil)
	for limit := time.Now().Add(duration); time.Now().Before(limit); {
		s.turn(limit)
		stop, ok := s.NextStop()
		s.Require(!ok, "unexpected stop %+v", stop)
	}
	s.Must(s.Pause())
}

func (s *session) wait() inferior.Stop {
	s.T.Helper()
	stop := s.await()
	if !s.ended {
		s.Must(s.Pause())
	}
	return stop
}

func (s *session) next() inferior.Stop {
	s.T.Helper()
	s.Continue(s.Process, nil)
	return s.wait()
}

func (s *session) expect(stop inferior.Stop, reason inferior.Reason) inferior.Stop {
	s.T.Helper()
	s.Require(stop.Reason == reason, "got %+v, want reason %d", stop, reason)
	return stop
}

func (s *session) expectAt(stop inferior.Stop, reason inferior.Reason, symbol string) {
	s.T.Helper()
	pc := s.regs(s.expect(stop, reason).TID).PC()
	s.Require(pc == s.at(symbol), "stopped at %v, want %s at %v", pc, symbol, s.at(symbol))
}

func (s *session) runTo(symbol string) ptrace.TID {
	s.T.Helper()
	s.breakAt(symbol)
	stop := s.next()
	s.expectAt(stop, inferior.HitBreakpoint, symbol)
	s.Must(s.ClearBreakpoint(s.at(symbol), false))
	return stop.TID
}

// alone runs one thread, with the others stopped.
func (s *session) alone(tid ptrace.TID, action inferior.Action) inferior.Stop {
	s.T.Helper()
	s.Must(s.Resume(map[ptrace.TID]inferior.Action{tid: action}))
	return s.wait()
}

// stepOver moves a thread off a breakpoint as gdb does.
func (s *session) stepOver(tid ptrace.TID, symbol string) inferior.Stop {
	s.T.Helper()
	s.Must(s.ClearBreakpoint(s.at(symbol), false))
	stop := s.alone(tid, inferior.Action{Step: true})
	s.breakAt(symbol)
	return stop
}

func (s *session) expectExit(stop inferior.Stop, code int) {
	s.T.Helper()
	s.Require(stop.Reason == inferior.Exited && stop.Code == code, "got %+v, want an exit with %d", stop, code)
}

func (s *session) runToExit() {
	s.T.Helper()
	s.expectExit(s.next(), 0)
}

func (s *session) release() inferior.Handover {
	s.T.Helper()
	handover, err := s.Release()
	s.Must(err)
	return handover
}

func (s *session) detach() {
	s.T.Helper()
	s.Must(native.Detach(s.Tracer, s.release()))
}

// awaitUntraced waits for a detached program, which is still our child, to succeed.
func (s *session) awaitUntraced() {
	s.T.Helper()
	event, err := s.Tracer.WaitFor(s.PID())
	s.Must(err)
	s.ended = event.Gone()
	s.Require(event.Kind == ptrace.Exited && event.Code == 0, "after detaching: %v", event)
}

// SetBreakpoint takes a breakpoint in the program's own file to be of its instruction set.
func (s *session) SetBreakpoint(b inferior.Breakpoint) error {
	b.Thumb = s.program.thumb && b.Addr < s.at("_end")
	return s.Process.SetBreakpoint(b)
}
