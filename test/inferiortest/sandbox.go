package inferiortest

import (
	"time"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/inferior/native"
	"github.com/backstep-dev/backstep/linux/privilege"
	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/ptrace"
)

func (s *session) awaitSleep() {
	for !s.asleep() {
		time.Sleep(moment)
	}
}

// sandboxedSleepsGoOn attaches to each of the program's waits, which began unseen.
func sandboxedSleepsGoOn(s *session) {
	s.runTo("mark")
	s.detach()
	for wait := range 4 {
		for _, runs := range []bool{false, true} {
			s.awaitSleep()
			handover, err := native.Attach(s.Tracer, s.PID())
			s.Must(err)
			if runs {
				s.Process, err = native.Adopt(s.Tracer, handover)
				s.Must(err)
				s.passChildSignals()
				s.runFor(moment)
				s.Must(unix.Kill(int(s.PID()), unix.SIGCHLD))
				s.runFor(moment)
				handover = s.release()
			}
			s.Must(native.Detach(s.Tracer, handover))
		}
		s.awaitSleep()
		s.endWait(wait == 0)
	}
	s.awaitUntraced()
}

// endWait returns once the program has woken.
func (s *session) endWait(byInput bool) {
	before, err := procfs.ReadStatus(s.PID())
	s.Must(err)
	if byInput {
		_, err = s.input.WriteString("x")
	} else {
		err = unix.Kill(int(s.PID()), unix.SIGUSR1)
	}
	for now := before; err == nil && now.State == 'S' && now.Sleeps == before.Sleeps; time.Sleep(moment) {
		now, err = procfs.ReadStatus(s.PID())
	}
	s.Must(err)
}

func sandboxedHandover(s *session) {
	s.enterGetppid()
	if _, isNative := s.Process.(*native.Process); isNative {
		skipping := *s.regs(s.PID())
		skipping.UndoSyscallEntry()
		s.Require(s.SetRegisters(s.PID(), skipping) != nil, "the call could be cancelled")
	}
	s.detach()
	s.awaitUntraced()
}

// trapInSandbox needs the right to read the program's filter.
func trapInSandbox(s *session) {
	own, err := procfs.ReadStatus(ptrace.TID(unix.Getpid()))
	s.Must(err)
	if !privilege.Has(unix.CAP_SYS_ADMIN) || own.Seccomp {
		s.T.Skip("reading a seccomp filter takes CAP_SYS_ADMIN, and no filter of our own")
	}
	s.runTo("mark")
	s.runToExit()
}

func watchInSandbox(s *session) {
	s.runTo("mark")
	watchpoint := s.watch(s.at("buffer"), 100, inferior.Write)
	s.expectHit(watchpoint)
	s.expectHit(watchpoint)
	s.Must(s.ClearWatchpoint(watchpoint))
	s.runToExit()
}
