package ptdump

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/backstep-dev/backstep/test/pttest"
	"github.com/backstep-dev/backstep/test/testenv"
)

func record(t *testing.T, command ...string) Options {
	path := filepath.Join(t.TempDir(), "run.rec")
	if output, err := exec.Command(testenv.Backstep(t), append([]string{"record", "-o", path, "--"}, command...)...).CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	testenv.Verify(t, path)
	return Options{Path: path, History: 1 << 30}
}

func showAs(view View, options Options) string {
	options.View = view
	return pttest.Must(show(options))
}

func shortenSlices(t *testing.T) {
	before := ticksAtOnce
	ticksAtOnce = 331
	t.Cleanup(func() { ticksAtOnce = before })
}

func TestRecordingDecodesAsItWasStepped(t *testing.T) {
	program := pttest.Branches(t)
	run, recording := pttest.Step(t, 0, program), record(t, program)
	testenv.Must(t, os.Remove(program))
	want := run.Addrs[:len(run.Addrs)-1] // a recording ends before the last system call
	pttest.SameAddrs(t, "whole", addresses(showAs(Instructions, recording)), want)
	calls := tree(showAs(Calls, recording))
	wantText(t, calls, "_start\n  choose\n", "  enter_kernel\n    system_call\n  descend\n")

	shortenSlices(t)
	pttest.SameAddrs(t, "in slices", addresses(showAs(Instructions, recording)), want)
	if sliced := tree(showAs(Calls, recording)); sliced != calls {
		t.Errorf("in slices the calls are:\n%s", sliced)
	}
	if timeline := showAs(Perfetto, recording); !json.Valid([]byte(timeline)) || strings.Count(timeline, `"choose"`) != 2*200 {
		t.Errorf("in slices the timeline is:\n%s", timeline)
	}
	wantText(t, showAs(Packets, recording), " PSB\n", " TNT ")
}

func TestPartsOfARecording(t *testing.T) {
	first, second := testenv.Compile(t, "testdata/library_calls.c", "-pthread"), pttest.Branches(t)
	recording := record(t, first, second)
	for part, want := range map[string]string{"1": "execv@plt\n", "branches": "choose\n"} {
		wantText(t, string(pttest.Must(exec.Command(testenv.Backstep(t), "decode", "--calls", "--part", part, recording.Path).Output())), want)
	}
	whole := pttest.Must(os.ReadFile(recording.Path))
	damaged := bytes.Clone(whole)
	damaged[len(damaged)/2] ^= 1
	for want, options := range map[string]Options{
		`no part "3"`:      {Path: recording.Path, Part: "3"},
		"--part is for a ": {Path: first, Part: "1"},
		"damaged":          {Path: pttest.WriteFile(t, damaged), History: recording.History},
	} {
		_, err := show(options)
		wantText(t, fmt.Sprint(err), want)
	}
	piped := exec.Command(testenv.Backstep(t), "decode", "--calls", "-")
	piped.Stdin = bytes.NewReader(whole)
	output, _ := piped.CombinedOutput()
	wantText(t, string(output), "name its file")
}

func TestThreadsAndStubsOfARecording(t *testing.T) {
	calls := showAs(Calls, record(t, testenv.Compile(t, "testdata/library_calls.c", "-pthread")))
	for _, pattern := range []string{`\n +puts@plt\n +\.plt\n`, `\n +strlen@plt\n`, `\n +worker\n( +leaf\n){300}`} {
		if !regexp.MustCompile(pattern).MatchString(tree(calls)) {
			t.Errorf("nothing matches %s", pattern)
		}
	}
	threadOf := func(name string) string {
		return regexp.MustCompile(`(\d+) +-1 +` + name + `\n`).FindStringSubmatch(calls)[1]
	}
	if threadOf("main") == threadOf("worker") {
		t.Error("main and worker are in one thread")
	}
}
