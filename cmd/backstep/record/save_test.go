package record_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/test/testenv"
)

// session runs gdb's commands under `backstep debug` in a directory. What it prints must match the patterns, in order.
func session(t *testing.T, dir string, operands []string, commands string, patterns ...string) string {
	t.Helper()
	args := []string{"debug", "--gdb", testenv.GDB(t), "--gdb-arg=-batch", "--gdb-arg=-nx", "--gdb-arg=-iex=set debuginfod enabled off"}
	for command := range strings.SplitSeq(commands, "; ") {
		args = append(args, "--gdb-arg=-ex="+command)
	}
	command := exec.Command(testenv.Backstep(t), append(args, operands...)...)
	command.Dir = dir
	output, _ := command.CombinedOutput()
	if !regexp.MustCompile("(?s)" + strings.Join(patterns, ".*")).Match(output) {
		t.Fatalf("%q do not match:\n%s", patterns, output)
	}
	return string(output)
}

func found(pattern, text string) string {
	return regexp.MustCompile(pattern).FindStringSubmatch(text)[1]
}

func verifies(t *testing.T, path string) {
	t.Helper()
	finish(t, start(t, "verify", path), 0, "replays exactly\n$")
}

func TestSaveFromThePast(t *testing.T) {
	t.Parallel()
	dir, program := t.TempDir(), story(t, "testdata/library.c")
	path := filepath.Join(dir, "a  run.rec")
	live := session(t, dir, []string{"--", program, "crash", "made"},
		"handle SIGUSR1 nostop; break work; continue; bookmark worker; when; print twice(4); delete; continue; record goto worker; record save a  run.rec; "+
			"monitor save "+program+"; record save missing/run.rec; record goto crash; print secret; continue",
		"SIGSEGV", "Saved the history", "would overwrite the program", "cannot create", "// CRASH", `\$2 = \d+`)
	verifies(t, path)
	moment, time := found(`moment (\S+)`, live), found(`time (\S+)`, live)
	session(t, dir, []string{"--from", path, "--at", "crash"},
		"print secret; record goto worker; when; record goto begin; record goto "+moment+"; record goto 2@1; record goto 1.0; record goto "+time+"; record save again.rec",
		"was ended by SIGSEGV", "// CRASH", `\$1 = `+found(`\$2 = (\d+)`, live), " work ", "moment "+moment, "#0  work ", "is in part 2", "outside the history", "#0 ", "copy that file")
	session(t, dir, []string{"--from", path, "--at", "worker"}, "when", "moment "+moment)
	session(t, dir, []string{"--from", path, "--at", "nowhere"}, "when", `--at: expected begin, end, a bookmark.* not "nowhere"`)
}

func TestSaveATrimmedHistory(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	session(t, dir, []string{"--history=16M", "--", story(t), "noise", "600"}, "continue; monitor save run.rec; continue", "Saved the history", "exited with code 03")
	path := filepath.Join(dir, "run.rec")
	verifies(t, path)
	checkLastMarks(t, path, 600)
}

// checkLastMarks expects the end of a long count, without its beginning.
func checkLastMarks(t *testing.T, path string, last int) {
	t.Helper()
	values, output := marks(t, path)
	for i, value := range values {
		if value != fmt.Sprint(last-len(values)+1+i) {
			t.Fatalf("the marks are %v", values)
		}
	}
	if len(values) < 10 || len(values) == last || !strings.Contains(output, "exited with status 3") {
		t.Fatalf("%d marks in:\n%s", len(values), output)
	}
}

func TestSaveAfterAttaching(t *testing.T) {
	t.Parallel()
	testenv.AttachToAny(t)
	dir, program := t.TempDir(), testenv.Start(t, story(t), "lines")
	program.Send("")
	program.Expect("line 1")
	session(t, dir, []string{"-p", fmt.Sprint(program.Pid)},
		fmt.Sprintf("shell echo >/proc/%d/fd/0; break mark; continue; record save run.rec; detach", program.Pid), "Saved the history")
	program.Expect("line 2")
	verifies(t, filepath.Join(dir, "run.rec"))
	session(t, dir, []string{"--from", "run.rec", "--at", "end"}, "record goto crash", `mark \(n=(n@entry=)?2\)`, "does not end in a crash")
}

func TestMomentsOfATrace(t *testing.T) {
	t.Parallel()
	path := record(t, 3, "--", "sh", "-c", `"$0" noise 3; "$0" noise 1`, story(t))
	_, text := marks(t, path, "--part", "2")
	_, json := marks(t, path, "--part", "2", "--format", "json", "--engine", "ptrace")
	moment := found(` n=2 .*\[(2@\S+)\]`, text)
	if !strings.Contains(json, `"moment":"`+moment+`"`) {
		t.Errorf("%s is not in:\n%s", moment, json)
	}
	session(t, "", []string{"--from", path, "--at", moment}, "print $rdi; when", "part 2 of", "mark ", `\$1 = 2\n`, "moment "+moment)
	finish(t, start(t, "replay", "--part", "3", "--at", moment, "-", path), 1, "leave out --part")
}

func TestRing(t *testing.T) {
	t.Parallel()
	path := record(t, 3, "--ring", "--history=16M", "--", story(t), "noise", "600")
	verifies(t, path)
	checkLastMarks(t, path, 600)
}

func TestRingOfAChildThatCrashes(t *testing.T) {
	t.Parallel()
	path := record(t, 0, "--ring", "--", "sh", "-c", `"$0" noise 1; "$0" crash "$1"; exit 0`, story(t, "testdata/library.c"), newPath(t))
	verifies(t, path)
	finish(t, start(t, "replay", "--list", path), 0, `^\*  1 [^\n]*story[^\n]*SIGSEGV\n   2 [^\n]*sh [^\n]*status 0\n$`)
}

func TestRingOfAServer(t *testing.T) {
	t.Parallel()
	testenv.AttachToAny(t)
	program := testenv.Start(t, story(t), "lines")
	program.Send("")
	program.Expect("line 1")
	for i, outcome := range []string{"runs on", "was ended by SIGKILL"} {
		path := newPath(t)
		recorder := start(t, "record", "--ring", "-o", path, "-p", fmt.Sprint(program.Pid))
		testenv.Eventually(t, "it records", func() bool {
			status, _ := procfs.ReadStatus(ptrace.TID(program.Pid))
			return status.Tracer != 0
		})
		for _, line := range []int{2*i + 2, 2*i + 3} { // the first may have been read before recording began
			program.Send("")
			program.Expect(fmt.Sprint("line ", line))
		}
		if _, err := os.Stat(path); err == nil {
			t.Error("the file is there before it is asked for")
		}
		if i == 0 {
			must(t, recorder.Signal(syscall.SIGTERM))
			finish(t, recorder, 0, outcome)
		} else {
			must(t, program.Signal(syscall.SIGKILL))
			finish(t, recorder, 128+9, outcome)
		}
		if values, _ := marks(t, path); !slices.Contains(values, fmt.Sprint(2*i+2+1)) {
			t.Errorf("the program %s, and the marks are %v", outcome, values)
		}
	}
}
