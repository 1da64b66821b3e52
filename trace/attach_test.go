package trace_test

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/test/testenv"
)

// server is testdata/server.c, running with a child.
type server struct {
	*testenv.Process
	child int
}

func startServer(t *testing.T, program string) server {
	testenv.AttachToAny(t)
	s := server{Process: testenv.Start(t, program, "child")}
	s.Expect("ready")
	s.child = int(procfs.Children(ptrace.TID(s.Pid))[0])
	return s
}

func (s server) obey(lines ...string) {
	for _, line := range lines {
		s.Send(line)
		s.Expect("done " + line)
	}
}

func tracerOf(t *testing.T, pid int) ptrace.TID {
	status, err := procfs.ReadStatus(ptrace.TID(pid))
	must(t, err)
	return status.Tracer
}

// endTrace returns all that a trace has written.
func endTrace(t *testing.T, cmd *exec.Cmd, output *bufio.Reader) []record {
	must(t, cmd.Process.Signal(os.Interrupt))
	text, _ := io.ReadAll(output)
	must(t, cmd.Wait())
	return parse(t, string(text))
}

// without leaves out the records of some processes, and fails unless each has one.
func without(t *testing.T, records []record, pids ...int) []record {
	for _, pid := range pids {
		before := len(records)
		records = slices.DeleteFunc(records, func(r record) bool { return r.PID == pid })
		if len(records) == before {
			t.Errorf("process %d was not traced", pid)
		}
	}
	return records
}

func TestAttachFollowsTheWholeTree(t *testing.T) {
	program, plugin := build(t, "server.c", "-O2", "-pthread"), build(t, "plugin.c", "-shared", "-fPIC")
	eachEngine(t, func(t *testing.T, engine string) {
		first, second := startServer(t, program), startServer(t, program)
		args := []string{"--engine", engine, "-b", "serve", "--print", "n", "-p", fmt.Sprint(first.Pid), "-p", fmt.Sprint(second.Pid)}
		want := []string{"serve 1", "serve 2", "serve 3", "serve 4", "serve 1"}
		if engine != "uprobe" {
			args, want = append(args, "-b", "plugged_in"), append(want, "plugged_in 5")
		}
		cmd, output := startTrace(t, args...)
		var records []record
		for !slices.ContainsFunc(records, func(r record) bool { return r.PID == second.child }) { // which is the last to be armed
			line, err := output.ReadString('\n')
			must(t, err)
			records = append(records, parse(t, line)...)
		}
		if traced := tracerOf(t, first.Pid) != 0; traced != (engine != "uprobe") {
			t.Errorf("traced by ptrace: %v", traced)
		}
		first.obey("call", "thread", "fork", "exec")
		second.obey("call", plugin)
		expect(t, summary(without(t, append(records, endTrace(t, cmd, output)...), first.child, second.child), "n"), want...)
		first.obey("call", plugin)
	})
}

func TestAttachBesideStrace(t *testing.T) {
	need(t, "uprobe", "tracefs")
	s := startServer(t, build(t, "server.c", "-O2", "-pthread"))
	strace := testenv.Start(t, testenv.Tool(t, "strace", "strace"), "-f", "-e", "getpriority", "-p", fmt.Sprint(s.Pid))
	testenv.Eventually(t, "strace has attached", func() bool { return tracerOf(t, s.Pid) != 0 })
	if r := run(t, traceCommand(t, "-b", "serve", "--print", "*stdin", "-p", fmt.Sprint(s.Pid))); r.status != 1 || !strings.Contains(r.stderr, "already traced") {
		t.Errorf("got %+v", r)
	}
	cmd, output := startTrace(t, "-b", "serve", "--print", "n", "-k", "sys_enter_getpriority", "--stack", "-p", fmt.Sprint(s.Pid))
	s.obey("call", "thread", "fork", "exec")
	strace.Expect("5000004")
	var got []string
	for _, r := range without(t, endTrace(t, cmd, output), s.child) {
		got = append(got, string(r.Values["n"])+string(r.Fields["who"])+" "+strings.TrimLeft(r.functions()[0], "_GI")) // with debug information, glibc has its own names
	}
	expect(t, got, "1 serve", "5000001 getpriority", "2 serve", "5000002 getpriority", "3 serve", "5000003 getpriority", "4 serve", "5000004 getpriority")
}

func TestObservedLibrariesAndEnd(t *testing.T) {
	need(t, "uprobe")
	s, plugin := startServer(t, build(t, "server.c", "-O2", "-pthread")), build(t, "plugin.c", "-shared", "-fPIC")
	testenv.Start(t, testenv.Tool(t, "strace", "strace"), "-e", "none", "-p", fmt.Sprint(s.Pid))
	testenv.Eventually(t, "strace has attached", func() bool { return tracerOf(t, s.Pid) != 0 })
	cmd, output := startTrace(t, "-b", "serve", "-b", "plugged_in", "-p", fmt.Sprint(s.Pid))
	for line := ""; !strings.Contains(line, "plugged_in"); {
		s.obey(plugin)
		var err error
		line, err = output.ReadString('\n')
		must(t, err)
	}
	s.Send("quit")
	_, _ = io.Copy(io.Discard, output)
	must(t, cmd.Wait())
}

func TestSemaphoreIsLoweredAgain(t *testing.T) {
	testenv.AttachToAny(t)
	program := buildProbed(t, "-O2")
	for _, engine := range []string{"uprobe", "ptrace"} {
		need(t, engine)
		target := testenv.Start(t, program, "on")
		target.Expect("audited 0")
		cmd, output := startTrace(t, "--engine", engine, "-b", "usdt:audit", "-p", fmt.Sprint(target.Pid))
		target.Expect("audited 1")
		expect(t, summary(endTrace(t, cmd, output)[:1], "$arg1"), "usdt:audit 42")
		target.Expect("audited 0")
	}
}
