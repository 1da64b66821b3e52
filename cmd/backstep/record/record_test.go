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

func TestUntilFailureGivesUp(t *testing.T) {
	for _, jobs := range []string{"1", "3"} {
		path, tally := newPath(t), newPath(t)
		finish(t, start(t, "record", "--until-failure", "--max-runs=4", "--jobs", jobs, "-o", path, "--", "sh", "-c", `echo >>"$0"`, tally), 75, "4 runs, none of which failed")
		if lines, _ := os.ReadFile(tally); len(lines) != 4 || len(entries(t, filepath.Dir(path))) != 0 {
			t.Errorf("%d runs left %v", len(lines), entries(t, filepath.Dir(path)))
		}
	}
}

func TestJobsKeepAndShowOnlyTheFailingRun(t *testing.T) {
	path, turns := newPath(t), t.TempDir()
	const script = `mkdir "$0/1" && { echo hangs; exec sleep 1000; }; mkdir "$0/2" && { echo passes; exit 0; }; echo fails; exit 9`
	output := finish(t, start(t, "record", "--until-failure", "--jobs=2", "-o", path, "--", "sh", "-c", script, turns), 9, "fails\n.*run 3 exited with status 9")
	if regexp.MustCompile("hangs|passes").MatchString(output) || len(entries(t, filepath.Dir(path))) != 1 {
		t.Errorf("left %v, and said %s", entries(t, filepath.Dir(path)), output)
	}
	finish(t, start(t, "replay", "--list", path), 0, "exited with status 9")
}

func TestARunThatTimesOutIsKeptToItsLastMoment(t *testing.T) {
	path := newPath(t)
	recorder := start(t, "record", "--until-failure", "--run-timeout=2s", "-o", path, "--", story(t), "lines")
	recorder.Send("")
	finish(t, recorder, 124, "run 1 was killed after 2s")
	if values, _ := marks(t, path); strings.Contains(recorder.Output(), "line 1") && !countsUp(values) {
		t.Errorf("the recording has %v", values)
	}
}

func TestAKilledRunTakesItsOrphansWithIt(t *testing.T) {
	// The second run fails once the first has made an orphan, which runs untraced and holds a lock.
	const script = `cd "$0"; mkdir first && { (exec 3>lock; flock 3; sleep 1000 & echo $! >pid); touch ready; exec sleep 1000; }
		until [ -e ready ] && grep -q sleep /proc/$(cat pid)/comm; do sleep 0.05; done; exit 9`
	dir := t.TempDir()
	finish(t, start(t, "record", "--until-failure", "--jobs=2", "-o", newPath(t), "--", "sh", "-c", script, dir), 9)
	testenv.Eventually(t, "the orphan has ended", func() bool {
		return exec.Command("flock", "--nonblock", filepath.Join(dir, "lock"), "true").Run() == nil
	})
}

func TestAnInterruptedRunHasNotFailed(t *testing.T) {
	for signal, status := range map[os.Signal]int{syscall.SIGINT: 75, syscall.SIGTERM: 143} {
		path := newPath(t)
		recorder := start(t, "record", "--until-failure", "-o", path, "--", story(t), "lines")
		recorder.Send("")
		recorder.Expect("line 1")
		must(t, recorder.Signal(signal))
		finish(t, recorder, status)
		if kept := len(entries(t, filepath.Dir(path))) > 0; kept != (signal == syscall.SIGTERM) { // which is how `timeout` catches a hang
			t.Errorf("after %v, kept is %v", signal, kept)
		}
	}
}

func TestUntilFailureRandomizesAddresses(t *testing.T) {
	if setting, _ := os.ReadFile("/proc/sys/kernel/randomize_va_space"); string(setting) == "0\n" {
		testenv.Unavailable(t, "this machine randomizes no address")
	}
	for option, want := range map[string]int{"--max-runs=2": 2, "--disable-randomization": 1} {
		output := finish(t, start(t, "record", "--until-failure", "--max-runs=2", option, "-o", newPath(t), "--", "grep", "stack", "/proc/self/maps"), 75)
		if stacks := slices.Compact(regexp.MustCompile(`\w+-\w+ rw`).FindAllString(output, -1)); len(stacks) != want {
			t.Errorf("with %s the stacks were %v", option, stacks)
		}
	}
}

func TestKeepFailedAndNamesOfFiles(t *testing.T) {
	dir := t.TempDir()
	for _, status := range []int{0, 3} {
		output := finish(t, start(t, "record", "--keep=failed", "-o", dir+"/%n.%p.%t.%%.%x", "--", "/bin/sh", "-c", fmt.Sprint("echo $$; exit ", status)), status)
		pid, said, _ := strings.Cut(output, "\n")
		names := strings.Join(entries(t, dir), " ")
		if status == 0 && names+said != "" || status != 0 && !regexp.MustCompile(`^sh\.`+pid+`\.\d{8}-\d{6}\.%\.%x$`).MatchString(names) {
			t.Errorf("status %d left %q, and said %q", status, names, said)
		}
	}
}

func TestChaosFindsRaces(t *testing.T) {
	program := testenv.Compile(t, "testdata/races.c", "-O1", "-pthread")
	for _, race := range []string{"update", "check", "sleep"} {
		t.Run(race, func(t *testing.T) {
			t.Parallel()
			finish(t, start(t, "record", "--until-failure", "--chaos=1", "--max-runs=500", "-o", newPath(t), "--", program, race), 3)
		})
	}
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
