package inferiortest

import (
	"math/bits"
	"time"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/inferior/native"
	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/ptrace"
)

const (
	moment       = 5 * time.Millisecond
	realTimeBase = unix.Signal(34) // glibc's SIGRTMIN
)

func (s *session) passChildSignals() {
	s.Configure(inferior.Settings{PassSignals: ptrace.SignalSet(0).With(unix.SIGCHLD)})
}

func pauseIsUnseen(s *session) {
	s.runTo("done")
	for s.variable("counter") == 0 {
		s.runFor(moment)
	}
	s.Must(s.WriteMemory(s.at("finish"), []byte{1}))
	s.runToExit()
}

// asleep reports whether the program waits in the kernel.
func (s *session) asleep() bool {
	stat, err := procfs.ReadStat(s.PID())
	s.Must(err)
	s.Require(stat.State != 'Z', "the program has exited")
	return stat.State == 'S'
}

func epollGoesOnWaiting(s *session) {
	s.detach()
	for !s.asleep() {
		time.Sleep(moment)
	}
	handover, err := native.Attach(s.Tracer, s.PID())
	s.Must(err)
	s.adopt(handover)
	s.passChildSignals()
	s.runFor(moment)
	s.Must(unix.Kill(int(s.PID()), unix.SIGCHLD)) // ignored, but it wakes a tracee
	s.runFor(moment)
	s.Configure(inferior.Settings{PassSignals: ptrace.SignalSet(0).With(unix.SIGCHLD), CatchSyscall: func(int) bool { return false }})
	s.runFor(moment)
	s.detach()
	for !s.asleep() {
		time.Sleep(moment)
	}
	_, err = s.input.WriteString("x")
	s.Must(err)
	s.awaitUntraced()
}

func epollStillTimesOut(s *session) {
	s.passChildSignals()
	s.Continue(s.Process, nil)
	for nudge := time.Now(); ; s.turn(nudge) {
		if stop, ok := s.NextStop(); ok {
			s.expectExit(stop, 0)
			return
		}
		if time.Now().After(nudge) {
			s.Must(unix.Kill(int(s.PID()), unix.SIGCHLD))
			nudge = time.Now().Add(moment)
		}
	}
}

func signalDuringStep(s *session) {
	const valueAt = 16 + bits.UintSize/8
	tid := s.runTo("mark")
	s.Must(unix.Kill(int(s.PID()), realTimeBase))
	stop := s.alone(tid, inferior.Action{Step: true})
	s.Require(stop.Reason == inferior.Signalled && stop.Signal == realTimeBase, "got %+v", stop)
	info, err := s.Siginfo(tid)
	s.Must(err)
	copy(info[8:], []byte{0xff, 0xff, 0xff, 0xff}) // SI_QUEUE, which carries a value
	info[valueAt] = 42
	s.Must(s.SetSiginfo(tid, info))
	s.expectAt(s.alone(tid, inferior.Action{Step: true, Signal: realTimeBase}), inferior.Stepped, "handler")
	s.runToExit()
}

func detachKeepsSignals(s *session) {
	stop := s.next()
	for range s.rounds() / 2 {
		s.Continue(s.Process, map[ptrace.TID]inferior.Action{s.expect(stop, inferior.Signalled).TID: {Signal: stop.Signal}})
		stop = s.wait()
	}
	handover := s.release()
	for i := range handover.Threads {
		if held := &handover.Threads[i]; held.Reported != nil {
			held.Pending = append(held.Pending, *held.Reported)
		}
	}
	s.Must(native.Detach(s.Tracer, handover))
	s.awaitUntraced()
}

// handoverAtEveryStop checks that no signal is lost or doubled. The program counts them.
func handoverAtEveryStop(s *session) {
	stop := s.next()
	for range s.rounds() / 4 {
		s.adopt(s.release())
		s.Continue(s.Process, map[ptrace.TID]inferior.Action{s.expect(stop, inferior.Signalled).TID: {Signal: stop.Signal}})
		stop = s.wait()
	}
	s.Configure(inferior.Settings{PassSignals: ptrace.SignalSet(0).With(unix.SIGUSR1)})
	for !s.ended {
		s.Continue(s.Process, map[ptrace.TID]inferior.Action{s.expect(stop, inferior.Signalled).TID: {Signal: stop.Signal}})
		stop = s.wait()
	}
	s.expectExit(stop, 0)
}

func signalsEndCalls(watched bool) func(*session) {
	return func(s *session) {
		s.Configure(inferior.Settings{PassSignals: ptrace.SignalSet(0).With(unix.SIGALRM)})
		s.runTo("mark")
		if watched {
			watchBuffer(s)
		}
		s.runToExit()
	}
}

// writeGoesOn stops a write that has done a part, and detaches from it twice.
func writeGoesOn(s *session) {
	s.breakAt("mark")
	s.expectAt(s.pastForks(nil), inferior.HitBreakpoint, "mark")
	s.Must(s.ClearBreakpoint(s.at("mark"), false))
	for range 2 {
		for range 3 {
			s.runFor(moment)
		}
		s.detach()
		for !s.asleep() {
			time.Sleep(moment)
		}
		handover, err := native.Attach(s.Tracer, s.PID())
		s.Must(err)
		s.adopt(handover)
	}
	s.detach()
	_, err := s.input.WriteString("x")
	s.Must(err)
	s.awaitUntraced()
}
