package trace_test

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/test/testenv"
)

func TestBadInputIsRefusedBeforeTheProgramRuns(t *testing.T) {
	program := testenv.Compile(t, example(t, "write.c"))
	script := func(text string) string { return "--script=" + writeFile(t, "bad.star", text) }
	for _, c := range []struct {
		args, want string
		kernel     bool
	}{
		{args: "-b|mian", want: "did you mean main"},
		{args: "-b|wirte", want: "did you mean write"},
		{args: "-b|main+2", want: "the nearest start at main+1 and main+4"},
		{args: "-b|main+5000", want: "main has only"},
		{args: "-b|write.c:900", want: "no code at line 900"},
		{args: "-b|wrote.c:5", want: "did you mean write.c"},
		{args: "-b|0x10", want: "not in the program's code"},
		{args: "-b|main/0", want: "1 to 4096 instructions"},
		{args: "-b|main|--print|argx", want: "did you mean argc, argv"},
		{args: "-b|main|--print|argc +", want: "ends too soon"},
		{args: "-b|main|--print|argc.x", want: "not a struct"},
		{args: "-b|main|--print|$rxa", want: "did you mean $rax"},
		{args: "-b|main|--if|argc = 1", want: "compare with =="},
		{args: "-b|main|--engine=hwbp|--print|argv[0]", want: "only by stopping the program"},
		{args: "-b|main/5|--engine=hwbp", want: "more than the 4 debug registers"},
		{args: "-b|main|--engine=warp", want: "choose auto, hwbp, uprobe or ptrace"},
		{args: "-b|main|--format=xml", want: "choose text, json, perfetto or folded"},
		{args: "-b|main|-o|/no/such/place", want: "is given twice"},
		{args: "-b|usdt:no:probe", want: "there is no USDT probe no:probe"},
		{args: "-b|write.c:5|--slower-than=1ms", want: "the location must be a function"},
		{args: "-b|main|--slower-than=5", want: "a duration with a unit"},
		{args: "-w|3", want: "not an object in memory"},
		{args: "--stack", want: "nothing to trace"},
		{args: "-b|main|" + script("x = 1\ny = (\n"), want: "bad.star:3:"},
		{args: "-b|main|" + script("x = 1\nx.y()\n"), want: "bad.star:2:"},
		{args: "-b|main|" + script("def on_hti(e): pass\n"), want: "did you mean on_hit"},
		{args: "-b|main|" + script("on_hit = 3\n"), want: "on_hit must be a function"},
		{args: "-k|sched:sched_swich", want: "did you mean sched:sched_switch", kernel: true},
		{args: "-k|sys_enter_write if size > 1", want: "field not found; the fields are", kernel: true},
	} {
		t.Run(c.want, func(t *testing.T) {
			if c.kernel {
				need(t, "tracefs")
			}
			cmd := traceCommand(t, strings.Split("-o|old|"+c.args+"|--|"+program, "|")...)
			if r := run(t, cmd); r.status != 1 || !strings.Contains(r.stderr, c.want) {
				t.Errorf("status %d: %s", r.status, r.stderr)
			}
			if files, _ := os.ReadDir(cmd.Dir); len(files) > 0 {
				t.Errorf("%s was written", files[0].Name())
			}
		})
	}
}

func TestExitStatusIsTheProgramsOwn(t *testing.T) {
	for script, want := range map[string]int{"exit 9": 9, "kill -SEGV $$": 128 + 11} {
		if r := run(t, traceCommand(t, "-b", "malloc", "--", "sh", "-c", script)); r.status != want {
			t.Errorf("%s: status %d: %s", script, r.status, r.stderr)
		}
	}
}

func TestScripts(t *testing.T) {
	program := testenv.Compile(t, example(t, "write.c"))
	for name, want := range map[string]string{
		"latency.star":     `nanoseconds in write:\n +\d+ \.\. \d+ +1 #{40}\n$`,
		"allocations.star": `^\d+ bytes in `,
		"failures.star":    `ret=-2\n(.*#\d.*\n)+failures by errno: \{2: 1\}`,
	} {
		t.Run(name, func(t *testing.T) {
			args := []string{"--script", example(t, name), "--", program, "/no/such/place"}
			switch name {
			case "allocations.star":
				args = append(args[:3], "sh", "-c", "true")
			case "failures.star":
				need(t, "tracefs", "hwbp")
			}
			if r := run(t, traceCommand(t, args...)); !regexp.MustCompile(want).MatchString(r.stdout) {
				t.Errorf("got %s%s", r.stdout, r.stderr)
			}
		})
	}
}

func TestScriptFromWindows(t *testing.T) {
	script := writeFile(t, "sum.star", "\ufeffseen = []\r\ndef on_hit(hit):\r\n    seen.append(hit.values['i'] + \\\r\n 1)\r\ndef on_end():\r\n    print(seen)\r\n")
	if r := run(t, traceCommand(t, "--script", script, "-b", "hit", "--print", "i", "--", build(t, "calls.c"), "3")); r.stdout != "[1, 2, 3]\n" {
		t.Errorf("got %+v", r)
	}
}

func TestProgramOutlivesAFailingScript(t *testing.T) {
	script := writeFile(t, "late.star", "def on_hit(hit):\n    hit.values['absent']\n")
	r := run(t, traceCommand(t, "--engine=ptrace", "--script", script, "-b", "hit", "--", build(t, "calls.c"), "100", "3000"))
	if r.status != 1 || !strings.Contains(r.stderr, "late.star:2:") || !strings.Contains(r.stderr, "elapsed") {
		t.Errorf("got %+v", r)
	}
}

// startTrace returns once the trace has written its first line.
func startTrace(t *testing.T, args ...string) (*exec.Cmd, *bufio.Reader) {
	cmd := traceCommand(t, append([]string{"--format=json"}, args...)...)
	pipe, err := cmd.StdoutPipe()
	must(t, err)
	must(t, cmd.Start())
	t.Cleanup(func() { _, _ = cmd.Process.Kill(), cmd.Wait() })
	output := bufio.NewReader(pipe)
	_, err = output.Peek(1)
	must(t, err)
	return cmd, output
}

func TestAttachAndDetach(t *testing.T) {
	testenv.AttachToAny(t)
	program := build(t, "calls.c", "-O2")
	eachEngine(t, func(t *testing.T, engine string) {
		target := testenv.Start(t, program, "1000000", "1000")
		cmd, output := startTrace(t, "--engine", engine, "-b", "hit", "--print", "i", "-p", fmt.Sprint(target.Pid))
		must(t, cmd.Process.Signal(os.Interrupt))
		text, _ := io.ReadAll(output)
		must(t, cmd.Wait())
		time.Sleep(100 * time.Millisecond) // for it to meet whatever was left in it
		if target.Ended() {
			t.Fatalf("the program ended with %v", target.State())
		}
		var first int
		for i, r := range parse(t, string(text)) {
			if i == 0 {
				_, _ = fmt.Sscan(string(r.Values["i"]), &first)
			}
			expect(t, summary([]record{r}, "i"), fmt.Sprint("hit ", first+i))
		}
	})
}

func TestProgramOutlivesAClosedPipe(t *testing.T) {
	const program = `until grep -q "TracerPid:.0" /proc/$$/status; do read line </dev/null; done; echo finished >&2`
	r := run(t, command(t, "sh", "-c", `"$0" trace -b read -- sh -c "$1" | head -1`, testenv.Backstep(t), program))
	if !strings.Contains(r.stderr, "broken pipe") || !strings.Contains(r.stderr, "finished") {
		t.Errorf("got %+v", r)
	}
}

func TestChildOutlivesAParentKilledInFork(t *testing.T) {
	// After so many calls the engine no longer stops at each, and the parent's next stop is its fork.
	const manyCalls = "i=0; while [ $i -lt 3000 ]; do : </dev/null; i=$((i + 1)); done"
	tracer := testenv.Start(t, testenv.Backstep(t), "trace", "--engine=ptrace", "-o", os.DevNull, "-b", "write", "--",
		"sh", "-c", "echo parent $$; "+manyCalls+"; read line; (echo child); :")
	parent, err := strconv.Atoi(tracer.Expect(`parent (\d+)\n`)[1])
	must(t, err)
	await := func(pid int, state byte) {
		testenv.Eventually(t, fmt.Sprintf("process %d is in state %c", pid, state), func() bool {
			status, _ := procfs.ReadStatus(ptrace.TID(pid))
			return status.State == state
		})
	}
	await(parent, 'S')
	must(t, syscall.Kill(tracer.Pid, syscall.SIGSTOP))
	await(tracer.Pid, 'T')
	tracer.Send("fork")
	await(parent, 't')
	must(t, syscall.Kill(parent, syscall.SIGKILL))
	must(t, syscall.Kill(tracer.Pid, syscall.SIGCONT))
	tracer.Expect("child")
}

func TestProgramRunsOnWhileItHasItsTracerStopped(t *testing.T) {
	tracer := testenv.Start(t, testenv.Backstep(t), "trace", "--engine=ptrace", "-o", os.DevNull, "-b", "write", "--",
		"sh", "-c", "kill -STOP $PPID; : </dev/null; kill -CONT $PPID; echo resumed")
	tracer.Expect("resumed")
}

func TestProgramCanBeSuspended(t *testing.T) {
	script := `sh -c 'touch ready; kill -STOP $$; echo resumed' & until [ -e ready ] && grep -qi "^State:.t" /proc/$!/status; do :; done; sleep 0.3; echo first; kill -CONT $!; wait`
	if r := run(t, traceCommand(t, "-o", "out", "-b", "kill", "--", "sh", "-c", script)); r.stdout != "first\nresumed\n" {
		t.Errorf("got %+v", r)
	}
}

func TestTracingStateIsRestored(t *testing.T) {
	need(t, "tracefs", "uprobe")
	program := build(t, "calls.c")
	for _, signal := range []syscall.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGKILL} {
		cmd, output := startTrace(t, "--engine=uprobe", "-b", "hit", "-k", "sched_switch", "--", program, "100000", "1000")
		if len(testenv.InTracefs(t, cmd.Process.Pid)) == 0 {
			t.Fatal("the running trace has nothing in tracefs")
		}
		must(t, cmd.Process.Signal(signal))
		_, _ = io.Copy(io.Discard, output)
		if _ = cmd.Wait(); signal == syscall.SIGKILL {
			trace(t, "-b", "hit", "--", program, "1")
		} else if status := cmd.ProcessState.ExitCode(); status != 128+int(signal) {
			t.Errorf("status %d after %v", status, signal)
		}
		if left := testenv.InTracefs(t, cmd.Process.Pid); left != nil {
			t.Errorf("%v left %v", signal, left)
		}
	}
}

func TestLossIsCounted(t *testing.T) {
	const calls = 200_000
	need(t, "hwbp")
	// Nothing is read until the program has ended, and each sample holds a stack.
	cmd := traceCommand(t, "--format=json", "--engine=hwbp", "--stack", "-b", "hit", "--", build(t, "calls.c"), fmt.Sprint(calls))
	output, err := cmd.StdoutPipe()
	must(t, err)
	messages, err := cmd.StderrPipe()
	must(t, err)
	must(t, cmd.Start())
	for lines := bufio.NewScanner(messages); lines.Scan() && !strings.HasPrefix(lines.Text(), "elapsed"); {
	}
	text, _ := io.ReadAll(output)
	must(t, cmd.Wait())
	hits, lost := 0, 0
	for _, r := range parse(t, string(text)) {
		if lost += r.Count; r.Kind == "breakpoint" {
			hits++
		}
	}
	if lost == 0 || hits+lost != calls {
		t.Errorf("%d hits and %d lost of %d", hits, lost, calls)
	}
}

func TestWithoutRoot(t *testing.T) {
	const nobody = 65534
	if os.Geteuid() != 0 {
		testenv.Unavailable(t, "only root can become another user")
	}
	dir, err := os.MkdirTemp("", "unprivileged")
	must(t, err)
	t.Cleanup(func() { must(t, os.RemoveAll(dir)) })
	must(t, os.Chmod(dir, 0o755))
	must(t, exec.Command("cp", testenv.Backstep(t), build(t, "calls.c"), dir).Run())
	as := func(args ...string) result {
		cmd := command(t, filepath.Join(dir, "backstep"), args...)
		cmd.Dir, cmd.SysProcAttr = dir, &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
		return run(t, cmd)
	}
	report := as("doctor").stdout
	if !regexp.MustCompile(`(?m)^ptrace +yes(?s:.*)^tracefs +no .*\n.*run as root`).MatchString(report) {
		t.Errorf("doctor said: %s", report)
	}
	engine := "ptrace"
	if regexp.MustCompile(`(?m)^perf +yes`).MatchString(report) {
		engine = "hwbp"
	}
	for location, want := range map[string]string{"hit": engine, "hit/5": "ptrace"} {
		if r := as("trace", "--format=json", "-b", location, "./calls", "1"); r.status != 0 || parse(t, r.stdout)[0].Engine != want {
			t.Errorf("%s: %+v", location, r)
		}
	}
	if r := as("trace", "-k", "sched_switch", "./calls", "1"); r.status != 1 || !strings.Contains(r.stderr, "CAP_SYS_ADMIN") {
		t.Errorf("got %+v", r)
	}
}
