package transparencytest

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/test/testenv"
)

// mode is a way to run a program. It either launches it and returns its status, or attaches.
type mode struct {
	name            string
	launch          func(r *run) int
	attach          attacher
	writesRecording bool
}

// attacher returns when the process runs under backstep.
type attacher func(r *run, pid int) (detach func())

var native = mode{launch: func(r *run) int { return r.wait(r.start(r.executable)) }}

var modes = []mode{
	{name: "record", launch: launchBy("record", "-o", "../recording"), writesRecording: true},
	{name: "trace", launch: launchBy("trace", "-o", "../trace", "--engine=ptrace", "-b", "main")},
	{name: "sample", launch: sample},
	{name: "stub", launch: launchByStub("--record=off")},
	{name: "stub-recording", launch: launchByStub("--record=auto")},
	{name: "attach-record", attach: attachRecorder, writesRecording: true},
	{name: "attach-trace", attach: attachTracer},
	{name: "attach-stub", attach: attachStub("--record=off")},
	{name: "attach-stub-recording", attach: attachStub("--record=full")},
}

func launchBy(args ...string) func(*run) int {
	return func(r *run) int {
		return r.wait(r.start(slices.Concat([]string{r.backstep}, args, []string{"--", r.executable})...))
	}
}

func sample(r *run) int {
	status := launchBy("trace", "-o", "../trace", "--engine=hwbp", "-b", "main")(r)
	if said := r.read("messages"); !strings.Contains(said, "backstep: engine hwbp") {
		testenv.Unavailable(r, "%s", said)
	}
	return status
}

func attachRecorder(r *run, pid int) func() {
	_ = os.Remove(r.path("recording")) // that of an earlier visit
	backstep := r.attachBy("record", "-o", r.path("recording"), "-p", strconv.Itoa(pid))
	testenv.Eventually(r, "the recorder's memory is mapped", func() bool {
		maps, err := os.ReadFile(fmt.Sprintf("/proc/%d/maps", pid))
		return err != nil || strings.Contains(string(maps), "memfd:")
	})
	return func() { r.interrupt(backstep) }
}

func attachTracer(r *run, pid int) func() {
	backstep := r.attachBy("trace", "-o", r.path("trace"), "--engine=ptrace", "-b", "main", "-p", strconv.Itoa(pid))
	backstep.Expect("engine ptrace")
	return func() { r.interrupt(backstep) }
}

func (r *run) attachBy(args ...string) *testenv.Process {
	return testenv.Start(r, r.backstep, args...)
}

func (r *run) interrupt(backstep *testenv.Process) {
	testenv.Must(r, backstep.Signal(unix.SIGINT))
	backstep.ExpectExit(0)
}

// replay runs each part of the recording to its end.
func (r *run) replay() {
	list, err := exec.Command(r.backstep, "replay", "--list", r.path("recording")).CombinedOutput()
	if err != nil {
		r.Fatalf("replay --list: %v\n%s", err, list)
	}
	for part := range strings.Count(string(list), "(process ") {
		stub := testenv.StartStub(r, []string{"replay", "--once", fmt.Sprint("--part=", part+1)}, r.path("recording"))
		client := testenv.Dial(r, "tcp", stub.Address, "")
		if reply := resume(client); !strings.Contains(reply, "replaylog:end") {
			r.Errorf("part %d replays until %.60s: %s\n%s", part+1, reply, client.Console, list)
		}
		testenv.Must(r, client.Close())
	}
}
