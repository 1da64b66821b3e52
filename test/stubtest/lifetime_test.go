package stubtest

import (
	"fmt"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/test/testenv"
)

func (f fixture) service(args ...string) (string, *testenv.Process) {
	f.Helper()
	program := f.compile(serviceSource)
	service := testenv.Start(f, program, args...)
	service.Expect("ready")
	return program, service
}

// endings are the ways in which a session is cut short.
var endings = map[string]func(*testenv.Stub, *testenv.Client) error{
	"client vanishes": func(_ *testenv.Stub, client *testenv.Client) error { return client.Close() },
	"SIGTERM":         func(stub *testenv.Stub, _ *testenv.Client) error { return stub.Signal(unix.SIGTERM) },
	"SIGQUIT":         func(stub *testenv.Stub, _ *testenv.Client) error { return stub.Signal(unix.SIGQUIT) },
	"SIGABRT":         func(stub *testenv.Stub, _ *testenv.Client) error { return stub.Signal(unix.SIGABRT) },
}

// cutShort plants a breakpoint and a watchpoint, perhaps resumes, and ends the session in each way.
func cutShort(t *testing.T, start func(fixture) (program string, stub *testenv.Stub, check func())) {
	for name, end := range endings {
		for _, running := range []bool{false, true} {
			t.Run(fmt.Sprint(name, ", running ", running), func(t *testing.T) {
				f := plain(t)
				program, stub, check := start(f)
				client := f.dial(stub, "swbreak+")
				client.OK("Z0," + f.address(program, "serve") + ",1")
				client.OK("Z2," + f.address(program, "served") + ",4")
				if running {
					client.Send("vCont;c")
					client.Expect("g", "E.*") // out of place, which shows that it runs
				}
				f.must(end(stub, client))
				stub.ExpectExit(0)
				check()
			})
		}
	}
}

func TestAttachedProcessRunsOnUnharmed(t *testing.T) {
	cutShort(t, func(f fixture) (string, *testenv.Stub, func()) {
		program, service := f.service("3")
		return program, f.stub("--once --attach", fmt.Sprint(service.Pid)), func() {
			service.Send("")
			service.Expect("served 1")
			f.must(service.Stdin.Close())
			service.ExpectExit(0)
		}
	})
}

func TestLaunchedProcessIsNotOrphaned(t *testing.T) {
	cutShort(t, func(f fixture) (string, *testenv.Stub, func()) {
		program := f.compile(serviceSource)
		stub := f.stub("--once", program, "3")
		return program, stub, func() {
			if status, err := procfs.ReadStatus(f.launched(stub)); err == nil {
				f.Errorf("the program is still there, in state %c", status.State)
			}
		}
	})
}

// A thread whose creator is killed inside clone is never announced, and must still be let die.
func TestKillWhileThreadsAreBeingMade(t *testing.T) {
	f := plain(t)
	stub := f.stub("--once --multi --no-startup-with-shell")
	client := f.dial(stub, "")
	for round := range 40 {
		pid := client.Expect(fmt.Sprintf("vRun;%x;%x", f.compile(serviceSource), "500"), ".*thread:(.*);")[1]
		client.Send("c")
		time.Sleep(time.Duration(round) * 100 * time.Microsecond)
		client.OK("vKill;" + pid)
	}
}

func TestAProgramThatCannotBeRecordedEndsNoOther(t *testing.T) {
	f := plain(t)
	stub := f.stub("--record=full --once --no-startup-with-shell", f.compile(serviceSource))
	client := f.dial(stub, "multiprocess+")
	client.OK("!")
	client.Expect(fmt.Sprintf("vRun;%x", f.compile(serviceSource, "-m32")), "E.*")
	client.OK(fmt.Sprintf("Tp%x.%[1]x", int(f.launched(stub))))
}

func TestLaunchedProcessDiesWithAKilledStub(t *testing.T) {
	f := plain(t)
	stub := f.stub("", f.compile(serviceSource))
	f.must(stub.Kill())
	f.awaitStatus(f.launched(stub), "is dead", procfs.Status.Dead)
}

// A thread that has hit an int3 is a byte into the instruction, until the stub moves it back.
func TestAttachedProcessOutlivesAStubKilledAtAStop(t *testing.T) {
	f := plain(t)
	program, service := f.service()
	stub := f.stub("--attach", fmt.Sprint(service.Pid))
	client := f.dial(stub, "swbreak+")
	point := "0," + f.address(program, "serve") + ",1"
	client.OK("Z" + point)
	service.Send("")
	client.Expect("c", "T05swbreak.*")
	client.OK("z" + point)
	f.must(stub.Kill())
	service.Expect("served 1")
	f.must(service.Stdin.Close())
	service.ExpectExit(0)
}

func TestRecordedProcessDiesWithAKilledTracer(t *testing.T) {
	f := plain(t)
	_, service := f.service("3")
	f.stub("--record=full --attach", fmt.Sprint(service.Pid))
	status, err := procfs.ReadStatus(ptrace.TID(service.Pid))
	if err != nil || status.Tracer == 0 {
		t.Fatalf("it is not traced: %v", err)
	}
	f.must(unix.Kill(int(status.Tracer), unix.SIGKILL))
	service.ExpectExit(-1)
	if signal := service.State().Sys().(syscall.WaitStatus).Signal(); signal != unix.SIGKILL {
		t.Errorf("it ran on until %v", signal)
	}
}

func TestProcessKilledAtAStopIsLetGo(t *testing.T) {
	record := func(verb string) string { return fmt.Sprintf("qRcmd,%x", "record "+verb) }
	for name, packets := range map[string][2]string{
		"detach": {record("stop"), "D"}, "detach recorded": {record("start"), "D"},
		"start recording": {record("stop"), record("start")}, "stop recording": {record("start"), record("stop")},
	} {
		t.Run(name, func(t *testing.T) {
			f := plain(t)
			_, service := f.service("3")
			stub := f.stub("--record=full --once --attach", fmt.Sprint(service.Pid))
			client := f.dial(stub, "")
			client.OK(packets[0])
			f.must(service.Kill())
			if reply := client.Ask(packets[1]); packets[1] != "D" {
				client.Expect("vCont;c", "X09")
			} else if reply != "OK" {
				t.Errorf("detaching gave %s", reply)
			}
			f.must(client.Close())
			stub.ExpectExit(0)
			service.ExpectExit(-1)
		})
	}
}

func TestStubWaitsForALaunchedProcessAfterDetaching(t *testing.T) {
	f := plain(t)
	stub := f.stub("", f.compile(serviceSource))
	f.dial(stub, "").OK("D")
	stub.Send("")
	stub.Expect("served 1")
	if stub.Ended() {
		t.Fatal("the stub has left its child")
	}
	f.must(stub.Stdin.Close())
	stub.ExpectExit(0)
}

func TestAttachedProcessRunsBetweenClients(t *testing.T) {
	f := plain(t)
	program, service := f.service()
	stub := f.stub("--attach", fmt.Sprint(service.Pid))
	for served := range 2 {
		gdb := f.connect(stub, program, "set breakpoint always-inserted on")
		gdb.Script(fmt.Sprintf("print served => = %d\nbreak serve", served))
		f.must(gdb.Kill())
		f.awaitStatus(ptrace.TID(service.Pid), "is untraced", untraced)
		service.Send("")
		service.Expect(fmt.Sprint("served ", served+1))
	}
}

func TestReconnectionFindsALaunchedProcessWhereItWas(t *testing.T) {
	inEachSetup(t, func(f fixture) {
		program := f.compile(valuesSource)
		stub := f.stub("", program)
		f.connect(stub, program).Script("break add if n == 9\ncontinue => n=9\ndisconnect")
		f.connect(stub, program).Script("frame => n=9\ncontinue => exited with code 03\nmonitor exit")
		stub.ExpectExit(0)
	})
}

func TestNonStopClientFindsTheOtherThreadsRunning(t *testing.T) {
	f := plain(t)
	program, service := f.service("3")
	gdb := f.connect(f.stub("--once --attach", fmt.Sprint(service.Pid)), program, "set non-stop on")
	gdb.Do("info threads", `(\(running\).*){3}`)
}

func TestNonStopClientHearsOfNewStopsAfterTheOld(t *testing.T) {
	f := plain(t)
	_, service := f.service("1")
	client := f.dial(f.stub("--once --attach", fmt.Sprint(service.Pid)), "")
	client.OK("QNonStop:1")
	threads, err := procfs.Threads(ptrace.TID(service.Pid))
	f.must(err)
	f.awaitStatus(threads[1], "runs", asleep)
	f.must(threads[1].Raise(unix.SIGUSR1))
	f.awaitStatus(threads[1], "has stopped", func(status procfs.Status) bool { return status.State == 't' })
	client.Expect("?", fmt.Sprintf("T00.*thread:%x;", service.Pid))
	client.OK("vStopped")
	if stop := client.Notification(); !strings.HasPrefix(stop, "Stop:T1e") {
		t.Errorf("got %s, want SIGUSR1", stop)
	}
}

func TestNonStopClientThatStoppedADeadProcessIsWoken(t *testing.T) {
	f := plain(t)
	_, service := f.service()
	client := f.dial(f.stub("--once --attach", fmt.Sprint(service.Pid)), "no-resumed+")
	client.OK("QNonStop:1")
	client.OK("QThreadEvents:1")
	f.must(service.Kill())
	for _, step := range [][2]string{{"Stop:X09", "QThreadEvents:0"}, {"Stop:N", "vStopped"}} {
		if stop := client.Notification(); stop != step[0] {
			t.Fatalf("got %s, want %s", stop, step[0])
		}
		client.OK("vStopped")
		client.OK(step[1])
	}
}

func TestAttachToManyThreadsInLittleMemory(t *testing.T) {
	f := plain(t)
	_, service := f.service("999")
	stub := f.stub("--once --attach", fmt.Sprint(service.Pid))
	client := f.dial(stub, "multiprocess+")
	if count := strings.Count(client.Ask("qXfer:threads:read::0,1f000"), "<thread "); count != 1000 {
		t.Errorf("got %d threads, want 1000", count)
	}
	if peak := testenv.PeakMiB(t, stub.Pid); peak > 40 {
		t.Errorf("the stub took %.0f MiB", peak)
	}
}

// BenchmarkAttach reports how many times as fast as gdbserver the stub attaches to 1,000 threads,
// lists them and detaches.
func BenchmarkAttach(b *testing.B) {
	service := testenv.Start(b, testenv.Compile(b, serviceSource, "-pthread"), "999")
	service.Expect("ready")
	var packets string
	for _, packet := range []string{"QStartNoAckMode", "?", "qXfer:threads:read::0,1000", "D"} {
		packets += testenv.Frame(packet) + "+"
	}
	session := func(path string) time.Duration {
		command := exec.Command(path, "--attach", "-", fmt.Sprint(service.Pid))
		command.Stdin = strings.NewReader(packets)
		start := time.Now()
		if output, err := command.Output(); !strings.Contains(string(output), "<thread ") {
			b.Fatalf("%s listed no threads: %v", path, err)
		}
		return time.Since(start)
	}
	backstep, gdbserver := testenv.Backstep(b), testenv.Tool(b, "gdbserver", "gdbserver")
	var ours, theirs time.Duration
	for b.Loop() {
		ours += session(backstep)
		theirs += session(gdbserver)
	}
	b.ReportMetric(float64(theirs)/float64(ours), "x-gdbserver")
	b.ReportMetric(ours.Seconds()*1000/float64(b.N), "ms/attach")
}
