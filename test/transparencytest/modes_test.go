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
	// checks names the mode of which this one is a slower form, for the programs that run in that.
	checks string
}

// attacher returns when the process runs under backstep.
type attacher func(r *run, pid int) (detach func())

var native = mode{launch: func(r *run) int { return r.wait(r.start(r.executable)) }}

var modes = []mode{
	{name: "record", launch: launchBy("record", "-o", "../recording"), writesRecording: true},
	{name: "record-paranoid", launch: launchBy("record", "--paranoid", "-o", "../recording"), writesRecording: true, checks: "record"},
	{name: "trace", launch: launchBy("trace", "-o", "../trace", "--engine=ptrace", "-b", "main")},
	{name: "sample", launch: sample},
	{name: "stub", launch: launchByStub("--record=off")},
	{name: "stub-recording", launch: launchByStub("--record=auto")},
	{name: "stub-recording-rewound", launch: launchByStub("--stop-at-exit"), checks: "stub-recording"},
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

// verify requires every part of the recording to replay exactly.
func (r *run) verify() {
	if output, err := exec.Command(r.backstep, "verify", r.path("recording")).CombinedOutput(); err != nil {
		r.Errorf("backstep verify: %v\n%s", err, output)
	}
}
