//go:build amd64

package full_test

import (
	"errors"
	"fmt"
	"net"
	"os/exec"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/inferior/native"
	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/test/testenv"
)

func (s *session) attach(pid int) {
	s.T.Helper()
	handover, err := native.Attach(s.Tracer, ptrace.TID(pid))
	s.Must(err)
	s.record(handover)
}

// detach checks that nothing of ours is left, in the process or beside it.
func (s *session) detach() {
	s.T.Helper()
	handover, err := s.Release()
	s.Must(err)
	s.ended = true
	s.Must(native.Detach(s.Tracer, handover))
	status, err := procfs.ReadStatus(handover.PID)
	ended := err != nil && errors.Is(unix.Kill(int(handover.PID), 0), unix.ESRCH)
	s.Require(ended || err == nil && status.Tracer == 0, "after detaching: %+v, %v", status, err)
	s.Require(!strings.Contains(procText(handover.PID, "maps"), "memfd:backstep") && len(s.clones()) == 0, "the recorder is still there")
}

// underShell starts a program as the child of a shell, not of ours, and returns its id.
func underShell(t *testing.T, argv ...string) (*testenv.Process, int) {
	testenv.AttachToAny(t)
	shell := testenv.Start(t, "sh", append([]string{"-c", `sh -c 'echo "pid $$"; exec "$@"' - "$@"; exit $?`, "-"}, argv...)...)
	var pid int
	if _, err := fmt.Sscan(shell.Expect(`pid (\d+)\n`)[1], &pid); err != nil {
		t.Fatal(err)
	}
	return shell, pid
}

func TestAttachedCheckpointsAreInvisible(t *testing.T) {
	program := historyProgram(t)
	shell, pid := underShell(t, program, "invisible", dataFile(t))
	testenv.Eventually(t, "the program reads", func() bool { return strings.HasPrefix(procText(pid, "syscall"), "0 0x0 ") })
	withSession(t, func(s *session) {
		s.loadSymbols(program)
		s.attach(pid)
		shell.Send("")
		s.runTo("done")
		s.Require(len(s.clones()) > 0, "no checkpoint was taken")
		s.expect(s.runBack(), inferior.HistoryBegin)
		s.runTo("done")
		s.detach()
	})
	shell.ExpectExit(0)
}

type redis struct {
	t    testing.TB
	port string
}

func newRedis(t testing.TB) redis {
	probe, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = probe.Close() }()
	testenv.Tool(t, "redis-benchmark", "redis-tools")
	return redis{t, fmt.Sprint(probe.Addr().(*net.TCPAddr).Port)}
}

func (r redis) server() []string {
	return []string{testenv.Tool(r.t, "redis-server", "redis-server"), "--bind", "127.0.0.1", "--port", r.port, "--save", "", "--dir", r.t.TempDir()}
}

func (r redis) ask(words ...string) string {
	output, _ := exec.Command("redis-cli", append([]string{"-h", "127.0.0.1", "-p", r.port}, words...)...).Output()
	return strings.TrimSpace(string(output))
}

func (r redis) awaitStart() {
	for began := time.Now(); r.ask("ping") != "PONG" && time.Since(began) < testenv.Patience; {
		time.Sleep(10 * time.Millisecond)
	}
}

const redisRequests = 20_000

// load increments one counter redisRequests times, among other work, and returns its value.
func (r redis) load() string {
	if output, err := exec.Command("redis-benchmark", "-h", "127.0.0.1", "-p", r.port, "-q", "-c", "10",
		"-n", fmt.Sprint(redisRequests), "-t", "set,incr,lpush,sadd").CombinedOutput(); err != nil {
		return fmt.Sprint(err, string(output))
	}
	return r.ask("get", "counter:__rand_int__")
}

// serve records while clients run, with a snapshot now and then, and returns their result.
func (s *session) serve(clients func() string) ([]snapshot, string) {
	result := make(chan string, 1)
	go func() { result <- clients() }()
	var shots []snapshot
	for interval := 20 * time.Millisecond; len(result) == 0; interval = min(2*interval, time.Second) {
		s.runFor(interval)
		shots = append(shots, s.snapshot())
	}
	s.Require(len(s.notices) == 0, "the history is not whole: %q", s.notices)
	return shots, <-result
}

func TestRedis(t *testing.T) {
	t.Run("launched", func(t *testing.T) {
		r := newRedis(t)
		withSession(t, func(s *session) {
			s.launch(r.server()...)
			shots, count := s.serve(func() string { r.awaitStart(); return r.load() })
			s.Require(count == fmt.Sprint(redisRequests), "the counter is %s", count)
			s.revisit(shots)
			s.expect(s.runBack(), inferior.HistoryBegin) // a search runs all that it passes
		})
	})
	t.Run("attached", func(t *testing.T) {
		r := newRedis(t)
		shell, pid := underShell(t, r.server()...)
		t.Cleanup(func() { r.ask("shutdown", "nosave") })
		r.awaitStart()
		withSession(t, func(s *session) {
			s.attach(pid)
			shots, count := s.serve(r.load)
			s.Require(count == fmt.Sprint(redisRequests), "the counter is %s", count)
			s.expect(s.runBack(), inferior.HistoryBegin)
			s.revisit(shots)
			s.detach()
		})
		if count := r.load(); count != fmt.Sprint(2*redisRequests) {
			t.Errorf("after detaching, the counter is %s", count)
		}
		r.ask("shutdown", "nosave")
		shell.ExpectExit(0)
	})
}

// BenchmarkRedis reports how much longer redis-benchmark takes against a recorded server.
func BenchmarkRedis(b *testing.B) {
	timed := func(r redis) time.Duration {
		r.awaitStart()
		began := time.Now()
		r.load()
		defer r.ask("shutdown", "nosave")
		return time.Since(began)
	}
	var native, recorded time.Duration
	for b.Loop() {
		r := newRedis(b)
		server := testenv.Start(b, r.server()[0], r.server()[1:]...)
		native += timed(r)
		server.ExpectExit(0)
		withSession(b, func(s *session) {
			s.launch(r.server()...)
			took := make(chan time.Duration)
			go func() { took <- timed(r) }()
			s.finish()
			recorded += <-took
		})
	}
	b.ReportMetric(float64(recorded)/float64(native), "x-native")
	b.ReportMetric(native.Seconds()*1000/float64(b.N), "native-ms")
}
