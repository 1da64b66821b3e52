//go:build amd64

package delvetest

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/backstep-dev/backstep/test/testenv"
)

// setup is a directory with the program, and with links to backstep.
type setup struct {
	*testing.T
	dir, delve, program string
}

func prepare(t *testing.T) setup {
	t.Parallel()
	delve, err := exec.LookPath(os.Getenv("BACKSTEP_TEST_DELVE"))
	if err != nil {
		testenv.Unavailable(t, "set BACKSTEP_TEST_DELVE to the path of dlv: go install github.com/go-delve/delve/cmd/dlv@latest")
	}
	s := setup{t, t.TempDir(), delve, buildWorkers(t)}
	for _, name := range []string{"rr", "lldb-server"} {
		testenv.Must(t, os.Symlink(testenv.Backstep(t), filepath.Join(s.dir, name)))
	}
	return s
}

// start shows Delve the perf_event_paranoid that it demands for rr, in a mount namespace of its own.
func (s setup) start(args ...string) *testenv.Process {
	const script = `echo 1 >"$0/paranoid"; mount --bind "$0/paranoid" /proc/sys/kernel/perf_event_paranoid
		mkdir "$0/tmp"; PATH=$0:$PATH HOME=$0 XDG_CONFIG_HOME=$0 TMPDIR=$0/tmp TERM=dumb exec "$@"`
	unshare := testenv.Tool(s, "unshare", "util-linux")
	if output, err := exec.Command(unshare, "--map-root-user", "--mount", "true").CombinedOutput(); err != nil {
		testenv.Unavailable(s, "cannot make a mount namespace: %s", output)
	}
	return testenv.Start(s, unshare, append([]string{"--map-root-user", "--mount", "sh", "-ec", script, s.dir, s.delve, "--allow-non-terminal-interactive"}, args...)...)
}

// run takes lines of "COMMAND => PATTERN".
func run(delve *testenv.Process, script string) {
	for line := range strings.Lines(strings.TrimSpace(script)) {
		command, pattern, _ := strings.Cut(strings.TrimSpace(line), " => ")
		delve.Send(command)
		delve.Expect("(?s)" + pattern)
	}
	delve.Send("quit")
}

func TestDelveRewinds(t *testing.T) {
	s := prepare(t)
	delve := s.start("exec", "--backend=rr", s.program)
	run(delve, `
		break main.report => Breakpoint 1 set
		continue => main.report\(\).*position \d+
		print total => 112
		break main.go:11 => Breakpoint 2 set
		condition 2 n == 9
		rewind => main.square\(\) \S+main.go:11
		print product => 81
		goroutines => Goroutine 1 - .*\* Goroutine \d+ - User: \S+main.go:11
		goroutine 1 bt => in main.main
		clear 2 => cleared
		rev next => main.square\(\) \S+main.go:10
		rev stepout => main.work\(\) \S+main.go:17
		checkpoint => Checkpoint c1 created
		rev next => main.work\(\) \S+main.go:16
		print id => 3
		restart c1 => main.work\(\) \S+main.go:17
		print first => 9
		checkpoints => c1 +\d+:0x
		clear-checkpoint c1
		rewind => rt0_amd64_linux
		continue => main.report\(\)
		continue => has exited
		rewind => main.report\(\)
		rev stepout => main.main\(\) \S+main.go:34
		watch -w total => Watchpoint total set
		rewind => watchpoint on \[total\] main.main\(\) \S+main.go:33`)
	delve.ExpectExit(0)
	if left, _ := os.ReadDir(filepath.Join(s.dir, "tmp")); len(left) > 0 {
		t.Errorf("%v is left", left)
	}
}

func TestDelveReplaysARecordingWhoseProgramIsGone(t *testing.T) {
	s := prepare(t)
	recording := filepath.Join(s.dir, "run.rec")
	testenv.Start(t, testenv.Backstep(t), "record", "-o", recording, "--", s.program).ExpectExit(0)
	testenv.Must(t, os.Remove(s.program))
	delve := s.start("replay", recording)
	run(delve, `
		break main.report => Breakpoint 1 set
		continue => main.report\(\)
		rev stepout => main.main\(\)
		print total => 112`)
	delve.ExpectExit(0)
}

func TestDelveDebugsALiveProgram(t *testing.T) {
	s := prepare(t)
	delve := s.start("exec", "--backend=lldb", s.program)
	run(delve, `
		break main.report => Breakpoint 1 set
		continue => main.report\(\)
		call square(7) => ~r0: 49
		next => main.go:22
		continue => has exited with status 0`)
	delve.ExpectExit(0)
}

func TestDelveAttaches(t *testing.T) {
	testenv.AttachToAny(t)
	s := prepare(t)
	program := testenv.Start(t, s.program, "wait")
	program.Expect("waiting")
	delve := testenv.Start(t, "env", "PATH="+s.dir+":"+os.Getenv("PATH"), "HOME="+s.dir, "XDG_CONFIG_HOME="+s.dir,
		s.delve, "--allow-non-terminal-interactive", "attach", "--backend=lldb", fmt.Sprint(program.Pid))
	delve.Expect("help")
	program.Send("")
	run(delve, `
		break main.report => Breakpoint 1 set
		continue => main.report\(\)
		print total => 112`)
	delve.Send("n") // it is not to be killed
	delve.ExpectExit(0)
	program.Expect("total 112")
	program.ExpectExit(0)
}
