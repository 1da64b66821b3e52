package dap_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-dap"

	"github.com/backstep-dev/backstep/test/testenv"
)

const ledger, talker = "../../editors/testdata/ledger.c", "testdata/talker.c"

func build(t *testing.T, relative string) (source, program string) {
	t.Helper()
	source, err := filepath.Abs(relative)
	if err != nil {
		t.Fatal(err)
	}
	return source, testenv.Compile(t, source, "-pthread")
}

func TestStepBackAndDataBreakpoint(t *testing.T) {
	c := newIDE(t)
	source, program := build(t, ledger)
	c.do("launch", object{"program": program})
	c.breakAt(source, 20)
	c.do("configurationDone", nil)
	c.stops("breakpoint", 20, "total=12", "flags.high=5")
	c.moves("stepBack", "step", 19, "flags.high=0", "flags.low=3")
	c.moves("stepBack", "step", 18, "flags.low=0")

	id := c.watch(c.container("total"), "total")
	if stop := c.moves("reverseContinue", "data breakpoint", 12, "total=6", "amount=3", "doubled=6"); !slices.Equal(stop.HitBreakpointIds, []int{id}) {
		t.Errorf("the stop is %+v, want a hit of %d", stop, id)
	}
	c.moves("reverseContinue", "data breakpoint", 12, "total=2", "amount=2", "doubled=4")
	c.moves("continue", "data breakpoint", 13, "total=6", "amount=2")
	c.do("setDataBreakpoints", object{"breakpoints": []object{}})
	c.moves("stepBackOut", "step", 17, "total=2", "i=2")
	await[*dap.ContinuedEvent](c)

	if stop := c.moves("reverseContinue", "entry", 0); !strings.Contains(stop.Description, "beginning") {
		t.Errorf("the stop is %+v", stop)
	}
	c.moves("stepBack", "entry", 0)
	c.moves("continue", "breakpoint", 20, "total=12")
	_, flags := c.find("flags")
	c.child(flags.VariablesReference, "low")
	c.watch(flags.VariablesReference, "low")
	c.moves("reverseContinue", "data breakpoint", 18, "flags.low=0")
	c.do("setDataBreakpoints", object{"breakpoints": []object{}})
	c.breakAt(source)
	if stop := c.moves("continue", "pause", 25); !strings.Contains(stop.Description, "end") || c.output["stdout"] != "total 12\n" {
		t.Errorf("the stop is %+v, after the output %q", stop, c.output["stdout"])
	}
	c.do("continue", object{"threadId": c.thread})
	if code := await[*dap.ExitedEvent](c).Body.ExitCode; code != 7 {
		t.Errorf("the exit code is %d", code)
	}
	await[*dap.TerminatedEvent](c)
	c.do("disconnect", nil)
}

// The breakpoints come first here, as from a client that waits for nothing but `initialized`.
func TestJumpsAreStops(t *testing.T) {
	c := newIDE(t)
	source, program := build(t, ledger)
	c.breakAt(source, 22)
	c.do("configurationDone", nil)
	c.do("launch", object{"program": program, "stopAtBeginningOfMainSubprogram": true, "env": object{"LEDGER_SIGNAL": "1"}})
	c.stops("entry", 16, "total=0")
	c.types("bookmark")
	if stop := c.moves("continue", "signal", 0); stop.Text != "SIGUSR1" {
		t.Errorf("the stop is %+v", stop)
	}
	c.moves("continue", "breakpoint", 22, "total=12")
	if text := c.types("last total"); !strings.Contains(text, "from 6 to 12") {
		t.Errorf("last printed %q", text)
	}
	c.stops("goto", 12, "total=6", "amount=3")
	c.do("previousChange", object{"variablesReference": c.container("amount"), "name": "amount"})
	c.stops("goto", 10, "total=6", "amount=2")
	c.types("undo")
	c.stops("goto", 12, "amount=3")
	c.types("goto-bookmark 1")
	c.stops("goto", 16, "total=0")
	c.types("next")
	c.stops("step", 17)
	c.moves("stepIn", "step", 11, "amount=1")
	c.moves("stepOut", "step", 16, "total=2")
	c.moves("stepBackIn", "step", 13, "amount=1")
	if info := ask[*dap.DataBreakpointInfoResponse](c, "dataBreakpointInfo", object{"name": "1 + 1"}).Body; info.DataId != nil {
		t.Errorf("a sum can be watched as %+v", info)
	}
}

// A client evaluates its watch expressions after every stop, so one that stopped would do so for ever.
func TestCallsAreNotMoves(t *testing.T) {
	c := newIDE(t)
	source, program := build(t, ledger)
	c.do("launch", object{"program": program})
	c.breakAt(source, 12)
	c.do("configurationDone", nil)
	c.stops("breakpoint", 12, "amount=1")
	c.moves("continue", "breakpoint", 12, "amount=2")
	watch := func() {
		c.do("evaluate", object{"expression": "add(0)", "context": "watch"})
		c.refuses("evaluate", object{"expression": "((int (*)(void *))printf)(1)", "context": "watch"}, "signal")
		if line := c.frame().Line; line != 12 || slices.ContainsFunc(c.events, isMove) {
			t.Fatalf("the calls led to line %d, with the events %v", line, c.events)
		}
	}
	watch()
	c.moves("reverseContinue", "breakpoint", 12, "amount=1")
	watch()
	c.moves("continue", "breakpoint", 12, "amount=2")
	c.moves("continue", "breakpoint", 12, "amount=3", "total=6")
	c.moves("stepOut", "step", 16)
	c.refuses("stepOut", object{"threadId": c.thread}, `"finish" not meaningful`)
}

func isMove(m dap.EventMessage) bool {
	return m.GetEvent().Event == "stopped" || m.GetEvent().Event == "continued"
}

func awaitEnd(t *testing.T, pid int) {
	t.Helper()
	testenv.Eventually(t, "the program has gone", func() bool { return syscall.Kill(pid, 0) != nil })
}

func TestRunningProgram(t *testing.T) {
	c := newIDE(t)
	source, program := build(t, talker)
	dir := filepath.Dir(program)
	if err := os.WriteFile(filepath.Join(dir, "input"), []byte("typed"), 0o600); err != nil {
		t.Fatal(err)
	}
	c.do("launch", object{
		"program": "./talker", "cwd": dir, "args": []string{"a 'b' $HOME *"}, "env": object{"GREETING": "hello", "HOME": nil},
		"stdin": "input", "options": []string{"--history=64M"},
	})
	c.do("configurationDone", nil)
	c.awaitOutput("stdout", "[a 'b' $HOME *] [hello] [homeless] ["+dir+"] [typed]\n")
	c.awaitOutput("stderr", "bad \ufffd byte, split é, no newline")
	if threads := ask[*dap.ThreadsResponse](c, "threads", nil).Body.Threads; len(threads) == 0 {
		t.Error("a running program has no thread to pause")
	}
	c.refuses("stepBack", object{"threadId": 1}, "notStopped")
	c.breakAt(source, 12)
	c.stops("breakpoint", 12)
	_, before := c.find("ticks")
	c.moves("continue", "breakpoint", 12)
	c.moves("reverseContinue", "breakpoint", 12, "ticks="+before.Value)
	c.moves("stepBack", "step", 11)
	c.breakAt(source)
	c.do("continue", object{"threadId": c.thread})
	c.moves("pause", "pause", 0)
	c.send("evaluate", object{"expression": "`continue", "context": "repl"})
	await[*dap.ContinuedEvent](c)
	c.moves("pause", "pause", 0)
	c.send("evaluate", object{"expression": "((int (*)(int))sleep)(1000)", "context": "repl"})
	c.do("pause", object{"threadId": c.thread})
	if text := c.types("info record"); !strings.Contains(text, "of 64 MiB") {
		t.Errorf("the option has not reached the stub: %s", text)
	}
	c.do("continue", object{"threadId": c.thread})
	c.do("disconnect", nil)
	awaitEnd(t, c.pid)
}

// However a session ends, a program that was attached to runs on untraced.
func TestAttach(t *testing.T) {
	t.Parallel()
	testenv.AttachToAny(t)
	for name, leave := range map[string]func(*ide){
		"disconnect": func(c *ide) { c.do("disconnect", nil) },
		"hang up":    func(c *ide) { _ = c.in.Close() },
		"SIGTERM":    func(c *ide) { _ = c.adapter.Process.Signal(syscall.SIGTERM) },
	} {
		t.Run(name, func(t *testing.T) {
			c := newIDE(t)
			source, path := build(t, talker)
			program := testenv.Start(t, path)
			program.Expect("no newline")
			c.do("attach", object{"pid": fmt.Sprint(program.Pid)})
			c.breakAt(source, 12)
			c.do("configurationDone", nil)
			c.stops("attach", 0)
			c.moves("continue", "breakpoint", 12)
			c.moves("continue", "breakpoint", 12)
			c.moves("stepBack", "step", 11)
			c.breakAt(source)
			c.do("continue", object{"threadId": c.thread})
			leave(c)
			for range c.received {
			}
			testenv.Eventually(t, "the program sleeps, untraced", func() bool {
				status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", program.Pid))
				return strings.Contains(string(status), "TracerPid:\t0\n") && strings.Contains(string(status), "(sleeping)")
			})
		})
	}
}

func TestRemote(t *testing.T) {
	c := newIDE(t)
	source, program := build(t, ledger)
	stub := testenv.StartStub(t, []string{"--once"}, program)
	c.do("attach", object{"target": stub.Address, "program": program, "sysroot": "/", "stopOnEntry": false})
	c.breakAt(source, 19)
	c.do("configurationDone", nil)
	c.stops("breakpoint", 19, "flags.low=3")
	c.moves("stepBack", "step", 18, "flags.low=0")
	c.do("disconnect", object{"terminateDebuggee": true})
	stub.Expect("Killing")
}

func TestRecording(t *testing.T) {
	c := newIDE(t)
	source, built := build(t, ledger)
	dir := t.TempDir()
	program := filepath.Join(dir, "ledger")
	if err := exec.Command("cp", built, program).Run(); err != nil {
		t.Fatal(err)
	}
	testenv.Start(t, testenv.Backstep(t), "record", "-o", filepath.Join(dir, "run.rec"), "--", "env", program).ExpectExit(7)
	if err := os.Remove(program); err != nil {
		t.Fatal(err)
	}
	c.refuses("launch", object{"recording": source}, "not a backstep recording")
	c.refuses("launch", object{"recording": "run.rec", "cwd": dir, "part": 9}, "9")
	c.do("launch", object{"recording": "run.rec", "cwd": dir, "part": "ledger"})
	c.breakAt(source, 19)
	c.do("configurationDone", nil)
	c.stops("entry", 16)
	c.moves("continue", "breakpoint", 19, "total=12", "flags.low=3")
	c.moves("stepBack", "step", 18, "flags.low=0")
	c.watch(c.container("total"), "total")
	c.moves("reverseContinue", "data breakpoint", 12, "total=6", "amount=3")
	c.do("setDataBreakpoints", object{"breakpoints": []object{}})
	c.breakAt(source)
	c.moves("continue", "pause", 0)
	c.types("reverse-continue")
	c.stops("entry", 0)
	c.types("continue")
	c.stops("pause", 0)
	c.awaitOutput("console", "the program exited with status 7")
	c.breakAt(source, 12)
	c.moves("reverseContinue", "breakpoint", 12, "amount=3")
	c.do("disconnect", nil)
	awaitEnd(t, c.pid)
}

func TestBadConfigurations(t *testing.T) {
	c := newIDE(t)
	_, program := build(t, ledger)
	for why, configuration := range map[string]object{
		`needs a "program"`:        {},
		"no such file":             {"program": "./missing"},
		`Correct "cwd"`:            {"program": program, "cwd": "/missing"},
		`"args" cannot be a JSON`:  {"program": program, "args": "one two"},
		`"stdin": open`:            {"program": program, "stdin": "/missing"},
		"unknown flag: --nothing":  {"program": program, "options": []string{"--nothing"}},
		"see backstep dap --help":  {"program": program, "options": []string{"--help"}},
		"is a source file":         {"program": ledger},
		`"console" must be`:        {"program": program, "console": "xterm"},
		"only one of":              {"pid": 1, "target": "a"},
		`only with a "recording"`:  {"program": program, "part": 1},
		"must be a process id":     {"pid": -3},
		"line break":               {"target": "a\nshell true"},
		`Undefined command: "bad"`: {"program": program, "initCommands": []string{"bad"}},
	} {
		c.refuses("launch", configuration, why)
	}
	c.refuses("attach", object{"program": program}, `needs a "pid"`)
	c.do("launch", object{"program": program, "options": []string{"--record=off"}, "stopOnEntry": true})
	c.refuses("launch", object{"program": program}, "already has a program")
	c.do("configurationDone", nil)
	c.stops("entry", 0)
	c.refuses("reverseContinue", object{"threadId": c.thread}, "support")
	c.do("continue", object{"threadId": c.thread})
	await[*dap.ExitedEvent](c)
}

func TestUnfitGDB(t *testing.T) {
	t.Parallel()
	for text, why := range map[string]string{
		"echo 'GNU gdb (Debian 13.1-3) 13.1'":                         "is gdb 13, and the Debug Adapter Protocol needs gdb 14",
		"echo 'GNU gdb (GDB) 12.1'":                                   "the backstep.gdb setting",
		"echo 'GNU gdb (GDB) Red Hat Enterprise Linux 8.2-20.el8'":    "backstep debug -- ./prog",
		"echo 'Interpreter dap unrecognized' >&2; exit 1 # no Python": "It says: Interpreter dap unrecognized",
	} {
		path := filepath.Join(t.TempDir(), "gdb")
		// Written by a child, so that no other test's fork holds it open for writing.
		if err := exec.Command("sh", "-c", `printf '#!/bin/sh\n%s\n' "$1" >"$0" && chmod +x "$0"`, path, text).Run(); err != nil {
			t.Fatal(err)
		}
		startAdapter(t, path).refuses("initialize", object{"adapterID": "backstep"}, why)
	}
	startAdapter(t, "no-such-gdb").refuses("initialize", object{"adapterID": "backstep"}, "apt install gdb")
}

func TestNotTheProtocol(t *testing.T) {
	t.Parallel()
	for input, why := range map[string]string{
		"hello\n":                             "expected the Content-Length header",
		"Content-Length: 99999999999\r\n\r\n": "of at most",
		"Content-Length: 2\r\n\r\n{]":         "invalid character",
	} {
		adapter := testenv.Start(t, testenv.Backstep(t), "dap", "--gdb", gdb(t))
		adapter.Send(input)
		adapter.Expect(why)
		adapter.ExpectExit(1)
	}
}
