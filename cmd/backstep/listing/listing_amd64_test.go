package listing_test

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/backstep-dev/backstep/test/testenv"
)

// run returns the standard output of a command that must succeed.
func run(t *testing.T, args ...string) string {
	t.Helper()
	var messages strings.Builder
	command := exec.Command(args[0], args[1:]...)
	command.Stderr = &messages
	out, err := command.Output()
	if err != nil {
		t.Fatalf("%q: %v\n%s", args, err, &messages)
	}
	return string(out)
}

func expect(t *testing.T, text string, patterns ...string) {
	t.Helper()
	for _, pattern := range patterns {
		if !regexp.MustCompile("(?s)" + pattern).MatchString(text) {
			t.Errorf("nothing matches %s in\n%s", pattern, text)
		}
	}
}

type object struct {
	Moment, Text, Name, Match string
	PID, FD                   int
	Time                      int64 `json:"time_ns"`
}

func objects(t *testing.T, args ...string) (all []object) {
	t.Helper()
	for line := range strings.Lines(run(t, slices.Concat([]string{testenv.Backstep(t)}, args, []string{"--format=json"})...)) {
		var o object
		testenv.Must(t, json.Unmarshal([]byte(line), &o))
		all = append(all, o)
	}
	return all
}

var straceLine = regexp.MustCompile(`(?m)^(\d+) +(\w+)\((.*)\) += (-1 \w+|\S+)`)

// namesAndResults leaves out what differs from run to run: addresses and the process's id.
// rseq is refused while recording, and the C library does without.
func namesAndResults(listing string) (calls []string) {
	for _, found := range straceLine.FindAllStringSubmatch(listing, -1) {
		pid, name, result := found[1], found[2], found[4]
		if result == pid || len(result) > 10 && strings.HasPrefix(result, "0x") || name == "rseq" || name == "getppid" {
			result = "*"
		}
		if name != "brk" { // the heap starts elsewhere, and so grows at other times
			calls = append(calls, name+" = "+result)
		}
	}
	return calls
}

func TestAgreesWithStrace(t *testing.T) {
	strace, repository := testenv.Tool(t, "strace", "strace"), t.TempDir()
	git := testenv.Tool(t, "git", "git")
	setarch := testenv.Tool(t, "setarch", "util-linux") // when Python maps more memory depends on its addresses
	run(t, git, "init", "-q", repository)
	testenv.Must(t, os.WriteFile(filepath.Join(repository, "new"), nil, 0o600))
	python := strings.TrimSpace(run(t, testenv.Tool(t, "python3", "python3"), "-c", "import sys; print(sys.executable)"))
	for _, command := range [][]string{
		{testenv.Tool(t, "ls", "coreutils"), "-lR", repository},
		{git, "-C", repository, "--no-optional-locks", "status"},
		{python, "-IB", "-c", "import json, os; print(json.dumps(os.listdir('/usr')))"},
	} {
		t.Run(filepath.Base(command[0]), func(t *testing.T) {
			t.Parallel()
			path, theirs := filepath.Join(t.TempDir(), "run.rec"), filepath.Join(t.TempDir(), "strace")
			printed := run(t, append([]string{testenv.Backstep(t), "record", "-o", path, "--"}, command...)...)
			run(t, append([]string{setarch, "-R", strace, "-f", "-o", theirs}, command...)...)
			text, err := os.ReadFile(theirs)
			testenv.Must(t, err)
			got, want := namesAndResults(run(t, testenv.Backstep(t), "syscalls", path)), namesAndResults(string(text))
			for i := range max(len(got), len(want), 50) {
				if i >= len(got) || i >= len(want) || got[i] != want[i] {
					t.Fatalf("from call %d on, got %.300s\nwant %.300s", i, fmt.Sprintf("%q", strings.Join(got[i:], "; ")), strings.Join(want[i:], "; "))
				}
			}
			listed := ""
			for _, line := range objects(t, "output", path) {
				listed += line.Text + "\n"
			}
			if listed != printed {
				t.Errorf("it printed %q, and output lists %q", printed, listed)
			}
		})
	}
}

func TestWorkers(t *testing.T) {
	t.Parallel()
	backstep, path := testenv.Backstep(t), filepath.Join(t.TempDir(), "run.rec")
	testenv.Start(t, backstep, "record", "--children=all", "-o", path, "--", testenv.Compile(t, "testdata/workers.c", "-w", "-static")).ExpectExit(143)

	lines := objects(t, "output", path)
	if len(lines) != 4 || lines[1].Text != fmt.Sprint("worker 1 is ", lines[1].PID) || lines[3].Text != "no newline ÿ" || lines[3].FD != 2 {
		t.Fatalf("got %+v", lines)
	}
	expect(t, run(t, backstep, "output", "--match", "newline|worker 2", path), `^4@\S+ +\| worker 2 is \d+\n1@\S+ +! no newline \\xff\n$`)
	expect(t, run(t, backstep, "output", "--part", fmt.Sprint(lines[0].PID), path), `^2@\S+ +\| worker 0 is \d+\n$`)

	matches := objects(t, "syscalls", "--match", "GET /n[a-z]{5}", path)
	if len(matches) != 2 || matches[0].Name != "writev" || matches[1].Name != "read" || matches[1].PID != lines[1].PID || matches[1].Match != "GET /needle" {
		t.Errorf("got %+v", matches)
	}
	all := objects(t, "syscalls", path)
	if !slices.IsSortedFunc(all, func(a, b object) int { return int(a.Time - b.Time) }) {
		t.Errorf("the parts are not merged by time: %+v", all)
	}
	expect(t, run(t, backstep, "syscalls", "--part=1", "-s", "3", path),
		`^\d+ +execve\("[^"]*workers"`, `writev\(4, \[\{iov_base="\.\.\."\.\.\., iov_len=100\}, .*\], 2\) = 5000  <1@\d+:0x\w+>\n`,
		`pause\(\) = -1 EINTR [^\n]*\n\d+ +--- SIGALRM \{si_signo=SIGALRM, si_code=SI_KERNEL\} ---[^\n]*\n\d+ +rt_sigreturn`,
		`\+\+\+ killed by SIGTERM \+\+\+[^\n]*\n$`)
}

// What another process goes on to print is listed once, where it reaches the run's own output.
func TestOutputFollowsRedirections(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "run.rec")
	run(t, testenv.Backstep(t), "record", "--children=all", "-o", path, "--",
		"sh", "-c", "echo piped | tr a-z A-Z; echo error >&2; echo lost >/dev/null; echo named >/dev/stdout; a=$(echo kept)")
	expect(t, run(t, testenv.Backstep(t), "output", path), `^\S+ +\| PIPED\n\S+ +! error\n\S+ +\| named\n$`)
}

func TestKeptFormats(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"format-1.rec", "format-2.rec"} {
		expect(t, run(t, testenv.Backstep(t), "syscalls", "../record/testdata/"+name), `execve\(`, `getpid\(\) = \d+`, `\+\+\+`)
	}
}
