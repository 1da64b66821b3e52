package launchtest

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/backstep-dev/backstep/test/testenv"
)

var awkwardWords = []string{"", "a b", "it's", `''`, `\\`, `end\`, "!x", "two\nlines", `"$HOME" *~{a,b}%self`, "\xff"}

// stateAfter runs a command that starts state.c, which is in $PATH as "show", and returns what that wrote.
func stateAfter(t *testing.T, program, shell string, command ...string) string {
	dir, err := os.MkdirTemp("", "launch") // t.TempDir's names are too long for a socket
	testenv.Must(t, err)
	t.Cleanup(func() { testenv.Must(t, os.RemoveAll(dir)) })
	start := exec.Command(testenv.Compile(t, "testdata/odd_start.c"), slices.Concat(command, []string{"show"}, awkwardWords)...)
	start.Dir, start.Env = dir, []string{"PATH=" + filepath.Dir(program) + ":" + os.Getenv("PATH"), "SHELL=" + shell}
	process := testenv.StartCommand(t, start)
	if slices.Contains(command, "unix:socket") {
		socket := filepath.Join(dir, "socket")
		testenv.Eventually(t, "the stub listens", func() bool { return listensIn(dir) })
		client := testenv.Dial(t, "unix", socket, "")
		client.Expect("vCont;c", "W00.*")
		testenv.Must(t, client.Close())
	}
	process.ExpectExit(0)
	state, err := os.ReadFile(filepath.Join(dir, "state"))
	testenv.Must(t, err)
	return string(state)
}

// listensIn reports whether a process that works in dir has a listening Unix socket.
func listensIn(dir string) bool {
	directories, _ := filepath.Glob("/proc/[0-9]*/cwd")
	return slices.ContainsFunc(directories, func(link string) bool {
		target, _ := os.Readlink(link)
		return target == dir && listens(filepath.Dir(link))
	})
}

func listens(process string) bool {
	const acceptsConnections = "00010000"
	sockets, _ := os.ReadFile("/proc/net/unix")
	links, _ := filepath.Glob(process + "/fd/*")
	for line := range strings.Lines(string(sockets)) {
		fields := strings.Fields(line)
		isIt := func(link string) bool {
			target, _ := os.Readlink(link)
			return target == "socket:["+fields[6]+"]"
		}
		if fields[3] == acceptsConnections && slices.ContainsFunc(links, isIt) {
			return true
		}
	}
	return false
}

func showProgram(t *testing.T, flags ...string) string {
	program := filepath.Join(t.TempDir(), "show")
	testenv.Must(t, os.Symlink(testenv.Compile(t, "testdata/state.c", flags...), program))
	return program
}

// nativeState cannot go through env, which would tidy the environment.
func nativeState(t *testing.T, program string) string {
	state := stateAfter(t, program, "/bin/sh", program)
	return strings.NewReplacer("<show>\n", "", "name "+program, "name show").Replace(state)
}

func compare(t *testing.T, got, want string) {
	t.Helper()
	if got != want {
		t.Errorf("the program has:\n%q\nand natively:\n%q", got, want)
	}
}

func TestProgramInherits(t *testing.T) {
	backstep := testenv.Backstep(t)
	for name, args := range map[string][]string{
		"record":     {"record", "-o", "recording", "--"},
		"trace":      {"trace", "-b", "abort", "--"},
		"trace-i386": {"trace", "-b", "abort", "--"},
		"stub":       {"--no-startup-with-shell", "--once", "unix:socket"},
		"debug":      {"debug", "--gdb-arg=-nx", "--gdb-arg=-batch", "--gdb-arg=-ex=continue", "--gdb-arg=-ex=continue", "--"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var flags []string
			switch name {
			case "trace-i386":
				flags = []string{"-m32"}
			case "debug":
				args = slices.Insert(args, 1, "--gdb", testenv.GDB(t))
			}
			program := showProgram(t, flags...)
			got, want := stateAfter(t, program, "/bin/sh", append([]string{backstep}, args...)...), nativeState(t, program)
			compare(t, got, want)
		})
	}
}

func TestAnyShellLeavesStateAndArgumentsWhole(t *testing.T) {
	program := showProgram(t)
	native := nativeState(t, program)
	relay := filepath.Join(t.TempDir(), "relay")
	testenv.Must(t, os.WriteFile(relay, []byte("#!/bin/sh\nuname\nexec sh \"$@\"\n"), 0o755))
	for name, shell := range map[string]string{
		"bash": "bash", "dash": "dash", "zsh": "zsh", "fish": "fish", "tcsh": "tcsh", "relay": relay, "no shell at all": "false",
	} {
		t.Run(name, func(t *testing.T) {
			state := stateAfter(t, program, testenv.Tool(t, shell, name), testenv.Backstep(t), "--record=off", "--once", "unix:socket")
			if wentThrough := strings.Contains(state, "<PWD="); wentThrough == (shell == "false") {
				t.Errorf("went through the shell: %v", wentThrough)
			}
			got, _, _ := strings.Cut(state, "name ")
			want, _, _ := strings.Cut(native, "name ")
			if shell == "tcsh" { // which closes and opens descriptors itself
				_, got, _ = strings.Cut(got, "\n")
				_, want, _ = strings.Cut(want, "\n")
			}
			compare(t, got, want)
		})
	}
}

func TestScriptWithoutInterpreterLine(t *testing.T) {
	script := filepath.Join(t.TempDir(), "script")
	testenv.Must(t, os.WriteFile(script, []byte("exit $1\n"), 0o755))
	testenv.Start(t, testenv.Backstep(t), "record", "-o", script+".rec", "--", script, "5").ExpectExit(5)
}
