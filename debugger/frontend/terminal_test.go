package frontend_test

import (
	"fmt"
	"os"
	"os/exec"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/test/testenv"
)

func TestTerminalAsInPlainGDB(t *testing.T) {
	for _, mode := range []string{"--record=auto", "--record=off"} {
		t.Run(mode, func(t *testing.T) {
			// A shell with job control, since a session's leader cannot be stopped by the terminal.
			command := exec.Command("bash", "--norc", "-mc", `"$@"; echo "status $?"`, "-", testenv.Backstep(t), "debug", mode,
				"--gdb", testenv.GDB(t), "--gdb-arg=-nx", "--gdb-arg=-iex=set debuginfod enabled off", "--", testenv.Compile(t, "testdata/prompt.c"))
			command.Env = append(os.Environ(), "TERM=dumb")
			s := testenv.StartOnTerminal(t, command)
			const ctrlC, ctrlD, prompt = "\x03", "\x04", `\(gdb\) `
			s.Expect(prompt)
			s.Type(ctrlC, `(?s)Quit.*`+prompt) // at the prompt it is gdb's alone
			s.Type("continue\n", "ready")
			s.Type("one\n", `(?s)^\s*echo off, got one.*ready`)
			s.Type(ctrlC, `(?s)signal SIGINT.*`+prompt) // blocked in read
			s.Type("print 6*7\n", `(?s)print 6\*7.*= 42.*`+prompt)
			s.Type("shell stty -a\n", `(?s) echo .*`+prompt)
			s.Type("continue\n", `Continuing\.`)
			// gdb has given up the keyboard only once the program has been resumed.
			testenv.Eventually(t, "the program has the terminal", func() bool { return !echoes(s.Terminal) })
			s.Type("spin\n", "echo off, got spin")
			s.Type(ctrlC, `(?s)signal SIGINT.*`+prompt) // running
			s.Type("set var spins = -99\n", prompt)
			s.Type("delete\nprint $_siginfo.si_signo\n", `(?s)= 2.*`+prompt)
			s.Type("kill\n", `\(y or n\)`)
			s.Type("y\n", prompt)
			s.Type(ctrlD, "status 0")
		})
	}
}

// The tracer is then outside the job that the shell knows, and gdb inside it.
func TestTerminalWhenAttached(t *testing.T) {
	testenv.AttachToAny(t)
	program := testenv.Start(t, testenv.Compile(t, "testdata/prompt.c"))
	program.Expect("ready")
	command := exec.Command("bash", "--norc", "-mc", `"$@"; echo "suspended $?"; fg; echo "status $?"`, "-", testenv.Backstep(t), "debug",
		"--gdb", testenv.GDB(t), "--gdb-arg=-nx", "--gdb-arg=-iex=set debuginfod enabled off", "--gdb-arg=-iex=set confirm off", "-p", fmt.Sprint(program.Pid))
	command.Env = append(os.Environ(), "TERM=dumb")
	s := testenv.StartOnTerminal(t, command)
	const ctrlC, ctrlZ, prompt = "\x03", "\x1a", `\(gdb\) `
	s.Expect(prompt)
	s.Type(ctrlZ, "suspended")
	s.Type("continue\n", `Continuing\.`)
	program.Send("one")
	program.Expect("got one")
	s.Type(ctrlC, `(?s)signal SIGINT.*`+prompt)
	s.Type("python gdb.execute('set remote exec-file ' + gdb.current_progspace().filename)\ndetach\n", `(?s)detached.*`+prompt)
	s.Type("run\n", "ready")
	s.Type("two\n", "echo off, got two")
	s.Type(ctrlC, `(?s)signal SIGINT.*`+prompt)
	s.Type("quit 4\n", "status 4")
	program.Send("three")
	program.Expect("got three")
}

// echoes is false for the program's modes, which unlike readline's are canonical too.
func echoes(terminal *os.File) bool {
	modes, err := unix.IoctlGetTermios(int(terminal.Fd()), unix.TCGETS)
	return err != nil || modes.Lflag&(unix.ECHO|unix.ICANON) != unix.ICANON
}
