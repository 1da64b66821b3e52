package ptrace

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

func trace(t *testing.T, body func(*Tracer) error) {
	t.Helper()
	if err := Run(body); err != nil {
		t.Fatal(err)
	}
}

func TestLaunchStopsAtTheProgramAndPassesArguments(t *testing.T) {
	t.Setenv("SHELL", "/bin/sh")
	const awkward = `a b'$HOME"*;`
	for name, c := range map[string]struct {
		Command
		want string
	}{
		"plain":             {Command{ShellArgs: "$((1+1))"}, awkward + " $((1+1))\n"},
		"shell":             {Command{Shell: true, ShellArgs: "$(echo 2)"}, awkward + " 2\n"},
		"wrapper":           {Command{Wrapper: []string{"env", "A=1"}}, awkward + "\n"},
		"shell and wrapper": {Command{Shell: true, Wrapper: []string{"env A=1"}}, awkward + "\n"},
	} {
		t.Run(name, func(t *testing.T) {
			output, err := os.Create(filepath.Join(t.TempDir(), "output"))
			if err != nil {
				t.Fatal(err)
			}
			c.Path, c.Args, c.Stdout = "echo", []string{awkward}, output
			trace(t, func(tracer *Tracer) error {
				pid, err := tracer.Launch(c.Command)
				if err != nil {
					return err
				}
				if name, _ := os.ReadFile(fmt.Sprintf("/proc/%d/comm", pid)); string(name) != "echo\n" {
					t.Errorf("stopped in %q", name)
				}
				before, _ := pid.Registers()
				if err := errors.Join(pid.Step(0), tracer.runUntil(pid, Signalled, unix.SIGTRAP)); err != nil {
					return err
				}
				if after, _ := pid.Registers(); after.PC() == before.PC() {
					t.Error("the first step ran no instruction")
				}
				if err := pid.Continue(0); err != nil {
					return err
				}
				event, err := tracer.WaitFor(pid)
				if event.Kind != Exited {
					t.Errorf("got %v, want an exit", event)
				}
				return err
			})
			if got, _ := os.ReadFile(output.Name()); string(got) != c.want {
				t.Errorf("the program printed %q, want %q", got, c.want)
			}
		})
	}
}

func TestLaunchNamesWhatIsWrong(t *testing.T) {
	dir := t.TempDir()
	for name, mode := range map[string]fs.FileMode{"data": 0o644, "script": 0o755} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte("#!/no/such/shell\n"), mode); err != nil {
			t.Fatal(err)
		}
	}
	for want, command := range map[string]Command{
		"no-such-program: no such file": {Path: "no-such-program", Shell: true},
		"not executable":                {Path: "./data", Dir: dir},
		"is a directory":                {Path: dir},
		"interpreter":                   {Path: "script", Dir: dir},
		"working directory":             {Path: "true", Dir: dir + "/none"},
		"the wrapper none":              {Path: "true", Wrapper: []string{"none"}},
		"exited with code 1":            {Path: "true", Wrapper: []string{"false"}},
	} {
		err := Run(func(tracer *Tracer) error { _, err := tracer.Launch(command); return err })
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}

func TestLaunchRandomizesOnlyWhenAsked(t *testing.T) {
	trace(t, func(tracer *Tracer) error {
		for _, randomize := range []bool{false, true} {
			pid, err := tracer.Launch(Command{Path: "true", Randomize: randomize})
			if err != nil {
				return err
			}
			personality, _ := os.ReadFile(fmt.Sprintf("/proc/%d/personality", pid))
			if fixed := string(personality) == "00040000\n"; fixed == randomize {
				t.Errorf("Randomize %v gave personality %q", randomize, personality)
			}
			if err := tracer.Kill(pid); err != nil {
				return err
			}
		}
		return nil
	})
}
