//go:build amd64

package full_test

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"os/exec"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/inferior/native"
	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/linux/seccomp"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder"
	"github.com/backstep-dev/backstep/recorder/full"
	"github.com/backstep-dev/backstep/recorder/recfile"
	"github.com/backstep-dev/backstep/test/testenv"
)

// needScenario skips unless this machine can run a scenario of unusual.c natively.
func needScenario(t *testing.T, program, name string) {
	t.Helper()
	const cannotRun = 77
	native := exec.Command(program, name)
	output, err := native.CombinedOutput()
	if native.ProcessState.ExitCode() == cannotRun {
		t.Skipf("this machine cannot run %s", name)
	} else if err != nil {
		t.Fatalf("natively: %v\n%s", err, output)
	}
}

// withoutCapability takes one from the tracer's thread until the function that it returns is called.
func (s *session) withoutCapability(capability int) (restore func()) {
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	var had [2]unix.CapUserData
	s.Must(unix.Capget(&header, &had[0]))
	fewer := had
	fewer[0].Effective &^= 1 << capability
	s.Must(unix.Capset(&header, &fewer[0]))
	return func() { s.Must(unix.Capset(&header, &had[0])) }
}

// saveTo has the session's next process recorded to a file. The function that it returns opens that, once the process has ended.
func (s *session) saveTo() (open func() *full.Recording) {
	var file bytes.Buffer
	writer := recfile.NewWriter(&file)
	s.config.Saver = full.NewSaver(writer, recorder.HashSources, func(string) {})
	return func() *full.Recording {
		s.config.Saver.Finish()
		s.config.Saver = nil
		s.Must(writer.Close())
		reader, err := recfile.Open(bytes.NewReader(file.Bytes()), func(int64) {})
		s.Must(err)
		recording, err := full.OpenRecording(reader, s.config.History)
		s.Must(err)
		return recording
	}
}

// replayPart makes a part of a recording the session's process.
func (s *session) replayPart(recording *full.Recording, part int) {
	s.T.Helper()
	run, err := recording.Load(part, func(int64) {})
	s.Must(err)
	s.Process, err = run.Replay(s.Tracer, s.config)
	s.Must(err)
	s.ended = false
	s.Configure(inferior.Settings{PassSignals: ^ptrace.SignalSet(0)})
}

// checkUnbroken runs a scenario twice, and finds each of its marks again: in the live history, and in a file.
func (s *session) checkUnbroken(program, name string) {
	s.patience = 20 * time.Second
	s.launch(program, name)
	shots := s.marks()
	s.Require(len(s.notices) == 0, "the history is not whole: %q", s.notices)
	s.revisit(shots)
	s.replayAll()
	s.finish()

	open := s.saveTo()
	s.config.Paranoid = true
	s.launch(program, name)
	shots = s.marks()
	s.finish()
	recording := open()
	s.replayPart(recording, len(recording.Parts())-1)
	s.revisit(shots)
	s.replayAll()
}

func TestHistoryGoesOn(t *testing.T) {
	program := fixture(t, "unusual.c")
	for _, name := range []string{
		"grows_down", "huge_pages", "huge_reservation", "remaps", "readable_code", "locks", "vfork_maps", "vfork_sleeps", "new_namespaces",
		"i386_calls", "vsyscalls", "gives_pages", "splices_under_timer", "shares_memory", "vfork_needs_thread",
		"vfork_hides", "vfork_discards", "sharer_holds_lock",
	} {
		t.Run(name, func(t *testing.T) {
			needScenario(t, program, name)
			withSession(t, func(s *session) { s.checkUnbroken(program, name) })
		})
	}
}

func TestRecordingBeginsAfterMlockall(t *testing.T) {
	program := fixture(t, "unusual.c")
	needScenario(t, program, "locks")
	withSession(t, func(s *session) {
		s.recordFrom(s.spawn(program, "locks"), ptrace.Signalled)
	})
}

// recordFrom runs a process natively to its first event, and checks its history from there.
func (s *session) recordFrom(handover inferior.Handover, kind ptrace.EventKind) {
	s.Must(handover.PID.Continue(0))
	event, err := s.Tracer.WaitFor(handover.PID)
	s.Require(err == nil && event.Kind == kind, "got %v, %v", event, err)
	s.record(handover)
	s.revisit(s.marks())
	s.replayAll()
	s.finish()
}

func TestHugePagesInAGuest(t *testing.T) {
	program := testenv.Compile(t, "testdata/unusual.c", "-static", "-pthread")
	guest := testenv.StartCommand(t, testenv.Guest(t, "testdata/huge-init.sh", "null", program))
	guest.Expect(`(?s)status 0\b.*1 .*exited with status 0: replays exactly\s.*all done`)
}

func TestChildThatSharesMemoryOutlivesTheRecording(t *testing.T) {
	program := fixture(t, "unusual.c")
	for name, end := range map[string]func(*session){"exit": (*session).finish, "detach": (*session).detachAndAwait} {
		t.Run(name, func(t *testing.T) {
			withSession(t, func(s *session) {
				s.launch(program, "leaves_sharer")
				s.revisit(s.marks())
				s.replayAll()
				end(s)
				testenv.Eventually(t, "the child has run on", func() bool { return s.printed() == "outlived" })
			})
		})
	}
}

func TestHistoryGoesOnUnderSeccomp(t *testing.T) {
	program := fixture(t, "unusual.c")
	for _, name := range []string{"filters", "filters_and_execs", "notifies"} {
		t.Run(name, func(t *testing.T) {
			needScenario(t, program, name)
			withSession(t, func(s *session) { s.checkUnbroken(program, name) })
			withSession(t, func(s *session) {
				defer s.withoutCapability(unix.CAP_SYS_ADMIN)()
				s.checkUnbroken(program, name)
			})
		})
	}
	t.Run("killed", func(t *testing.T) {
		withSession(t, func(s *session) {
			s.launch(program, "killed_by_filter")
			stop := s.expect(s.run(), inferior.HistoryEnd)
			s.Require(strings.Contains(stop.Message, "ended by SIGSYS"), "%s", stop.Message)
			s.runBackTo("main")
			s.expect(s.run(), inferior.HistoryEnd)
			s.Require(s.expect(s.run(), inferior.Killed).Signal == unix.SIGSYS, "it was not killed by SIGSYS")
		})
	})
}

// The filter goes on honouring the key, so the program must not be left with that.
func TestDetachLeavesASandboxWhole(t *testing.T) {
	program := fixture(t, "unusual.c")
	needScenario(t, program, "filters")
	var args [6]uint64
	seccomp.AddKey(unix.SYS_READ, &args)
	key := args[5]
	withSession(t, func(s *session) {
		defer s.withoutCapability(unix.CAP_SYS_ADMIN)()
		s.launch(program, "waits_in_sandbox")
		pid, told := s.PID(), s.symbol("counter").Start
		for range 2 {
			s.runTo("mark")
			s.stepAlone(pid)
		}
		for waited := false; !waited; waited = s.regs(pid).Rax == unix.SYS_READ {
			s.runUntil(time.Now().Add(50*time.Millisecond), nil)
		}
		memory, err := ptrace.OpenMemory(pid)
		s.Must(err)
		defer memory.Close()
		handover, err := s.Release()
		s.Must(err)
		s.ended = true
		s.Must(native.Detach(s.Tracer, handover))

		testenv.Eventually(t, "it reads again", func() bool { return strings.HasPrefix(procText(pid, "syscall"), "0 ") })
		s.Require(!strings.Contains(procText(pid, "syscall"), fmt.Sprintf("%x", key)), "its registers have the key")
		maps, err := procfs.Maps(pid)
		s.Must(err)
		for _, m := range maps {
			contents := make([]byte, m.Len())
			n, _ := memory.Read(m.Start, contents) // the program cannot read the rest either
			s.Require(!bytes.Contains(contents[:n], binary.LittleEndian.AppendUint64(nil, key)), "%+v has the key", m)
		}
		s.Must(memory.Write(told, []byte{1}))
		event, err := s.Tracer.WaitFor(pid)
		s.Require(err == nil && event.Kind == ptrace.Exited && event.Code == 0, "after detaching: %v, %v", event, err)
	})
}

// needSuspension skips unless a tracer here may suspend seccomp.
func (s *session) needSuspension(tid ptrace.TID) {
	if err := tid.SetOptions(ptrace.Options | unix.PTRACE_O_SUSPEND_SECCOMP); err != nil {
		s.Must(s.Tracer.Kill(tid))
		testenv.Unavailable(s.T, "suspending seccomp needs CAP_SYS_ADMIN, and no filter on the test: %v", err)
	}
	s.Must(tid.SetOptions(ptrace.Options))
}

func TestPoliciesThatMustBeSuspended(t *testing.T) {
	program := fixture(t, "unusual.c")
	t.Run("strict", func(t *testing.T) {
		needScenario(t, program, "strict")
		withSession(t, func(s *session) {
			probe := s.spawn(program, "strict")
			s.needSuspension(probe.PID)
			s.Must(s.Tracer.Kill(probe.PID))
			s.checkUnbroken(program, "strict")
		})
	})
	t.Run("older than the recording", func(t *testing.T) {
		withSession(t, func(s *session) {
			handover := s.spawn(program, "filters_and_execs")
			s.needSuspension(handover.PID)
			s.recordFrom(handover, ptrace.Execed)
		})
	})
}
