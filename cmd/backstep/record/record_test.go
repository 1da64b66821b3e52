package record_test

import (
	"fmt"
	"os"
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

func TestStatusAndMode(t *testing.T) {
	for script, status := range map[string]int{"exit 0": 0, "exit 42": 42, "kill -ABRT $$": 128 + 6, "kill -KILL $$": 128 + 9} {
		path := writeFile(t, []byte("older"))
		must(t, os.Chmod(path, 0o666))
		finish(t, start(t, "record", "-o", path, "--", "sh", "-c", "ulimit -c 0; "+script), status, "replays it")
		if info, err := os.Stat(path); err != nil || info.Mode() != 0o600 || len(entries(t, filepath.Dir(path))) != 1 {
			t.Errorf("%s: %v, %v", script, info.Mode(), err)
		}
		finish(t, start(t, "replay", "--list", path), 0, fmt.Sprintf("exited with status %d|ended by SIG(ABRT|KILL)", status))
	}
}

func TestRefusalsLoseNothing(t *testing.T) {
	older, program := writeFile(t, []byte("older")), story(t)
	for want, args := range map[string][]string{
		"name the file":               {"--", program},
		"expected a program":          {"-o", older},
		"no such file|not found":      {"-o", older, "--", "./absent"},
		"cannot be done with -p":      {"-o", older, "--until-failure", "-p", "99999999"},
		"cannot create":               {"-o", older + ".d/file", "--", program},
		"would overwrite the program": {"-o", program, "--", program},
		"cannot record.*32-bit":       {"-o", older, "--", story(t, "-m32")},
	} {
		finish(t, start(t, append([]string{"record"}, args...)...), 1, "(?i)"+want)
	}
	if contents, _ := os.ReadFile(older); string(contents) != "older" || len(entries(t, filepath.Dir(older))) != 1 {
		t.Errorf("the older file has %q", contents)
	}
}

func TestUntilFailureKeepsTheFailingRun(t *testing.T) {
	path := newPath(t)
	output := finish(t, start(t, "record", "--until-failure", "--chaos=1", "-o", path, "--", story(t), "race"), 1, `run \d+ exited with status 1, with --chaos=\d+`)
	totals := regexp.MustCompile(`counter (\d+)`).FindAllStringSubmatch(output, -1)
	values, _ := marks(t, path)
	if last := totals[len(totals)-1][1]; len(values) != 600 || last == "600" || !slices.Contains(values, last) || slices.Contains(values, "600") {
		t.Errorf("the run ended with %s, and the recording has %v", last, values)
	}
	if names := entries(t, filepath.Dir(path)); len(names) != 1 {
		t.Errorf("got %v", names)
	}
}

func TestUntilFailureCountsRuns(t *testing.T) {
	path, tally := newPath(t), newPath(t)
	finish(t, start(t, "record", "--until-failure", "-o", path, "--", "sh", "-c", `echo >>"$0"; [ $(wc -l <"$0") -lt 3 ] || exit 9`, tally), 9, "run 3 exited with status 9")
	finish(t, start(t, "replay", "--list", path), 0, "exited with status 9")
}

func TestAttach(t *testing.T) {
	testenv.AttachToAny(t)
	program := testenv.Start(t, story(t), "lines")
	program.Send("")
	program.Expect("line 1")
	for i, signal := range []os.Signal{syscall.SIGINT, syscall.SIGABRT, syscall.SIGXCPU} {
		path := newPath(t)
		recorder := start(t, "record", "-o", path, "-p", fmt.Sprint(program.Pid))
		testenv.Eventually(t, "it records", func() bool { _, err := os.Stat(path); return err == nil })
		program.Send("")
		program.Expect(fmt.Sprint("line ", i+2))
		must(t, recorder.Signal(signal))
		finish(t, recorder, 0, "the program runs on")
		if status, err := procfs.ReadStatus(ptrace.TID(program.Pid)); err != nil || status.Tracer != 0 {
			t.Fatalf("after %v: %+v, %v", signal, status, err)
		}
		if values, _ := marks(t, path); !slices.Equal(values, []string{fmt.Sprint(i + 2)}) {
			t.Errorf("after %v: %v", signal, values)
		}
	}
	must(t, program.Stdin.Close())
	program.ExpectExit(3)
}

func TestSignalsGoToTheProgram(t *testing.T) {
	recorder := start(t, "record", "-o", newPath(t), "--", story(t), "lines")
	recorder.Send("")
	recorder.Expect("line 1")
	must(t, recorder.Signal(syscall.SIGTERM))
	finish(t, recorder, 128+15, "was ended by SIGTERM")
}

func TestExecsAndChildren(t *testing.T) {
	script := `"$0" noise 2; "$0" noise 3; cat /dev/null; exec true`
	path := record(t, 0, "--", "sh", "-c", script, story(t))
	if list := finish(t, start(t, "replay", "--list", path), 0, `1 .*sh .*execed.*2 .*story.*\*  3 .*story.*status 3.*4 .*true`); strings.Contains(list, "cat") {
		t.Error("a child ran a program of the system, and was recorded")
	}
	for part, want := range map[string]int{"": 3, "2": 2, "story": 3} {
		if values, _ := marks(t, path, "--part", part); len(values) != want || !countsUp(values) {
			t.Errorf("part %q has %v", part, values)
		}
	}
	finish(t, start(t, "replay", "--list", record(t, 0, "--children=all", "--", "sh", "-c", "cat /dev/null; :")), 0, "/cat ")
}

func TestKilledRecorder(t *testing.T) {
	path := newPath(t)
	recorder := start(t, "record", "-o", path, "--", story(t), "lines")
	recorder.Send("\n\n")
	recorder.Expect("line 3")
	testenv.Eventually(t, "the file has caught up", func() bool {
		tracer := start(t, "trace", "--from", path, "-b", "mark", "--print", "n")
		testenv.Eventually(t, "the trace ends", tracer.Ended)
		return strings.Contains(tracer.Output(), "n=3")
	})
	must(t, recorder.Kill())
	recorder.ExpectExit(-1)
	gdb := replayInGDB(t, overPipe(t, path))
	gdb.Script(`
		continue => recording is cut short
		print counter => = 3
		break mark
		reverse-continue => mark \(n=3\)`)
}

func TestFullDisk(t *testing.T) {
	dir, path := t.TempDir(), newPath(t)
	script := `mount -t tmpfs -o size=6m none "$1"; "$2" record -o "$1/rec" -- "$3" noise 400 || echo "status $?"; cp "$1/rec" "$4"; echo >"$1/more"`
	shell := append(withMounts(t), "-c", script, "sh", dir, testenv.Backstep(t), story(t), path)
	finish(t, testenv.Start(t, shell[0], shell[1:]...), 0, "no space left", "finished", "is cut short", "status 3")
	if values, output := marks(t, path); !countsUp(values) || len(values) >= 400 || !strings.Contains(output, "was cut short") {
		t.Errorf("got %v", values)
	}
}
