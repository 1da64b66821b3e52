package launchtest

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/creack/pty"

	"github.com/backstep-dev/backstep/test/testenv"
)

func TestJobControlAtATerminal(t *testing.T) {
	program := testenv.Compile(t, "testdata/prompt.c")
	eachLauncher(t, func(t *testing.T, launcher []string) {
		const ctrlC, ctrlD, ctrlZ, prompt = "\x03", "\x04", "\x1a", "shell> "
		shell := exec.Command("bash", "--norc", "--noediting", "-ib")
		shell.Env = append(os.Environ(), "PS1="+prompt, "HISTFILE=", "LC_ALL=C", "run="+strings.Join(launcher, " "), "program="+program)
		s := testenv.StartOnTerminal(t, shell)
		s.Expect(prompt)

		s.Type("$run $program\n", "listening")
		testenv.Must(t, pty.Setsize(s.Terminal, &pty.Winsize{Rows: 30, Cols: 99}))
		s.Type("one\n", "after 1 resizes: one")
		s.Type(ctrlZ, "(?s)Stopped.*"+prompt)
		s.Type("fg\ntwo\n", "resizes: two")
		s.Type(ctrlD, prompt)
		s.Type("echo status $?\n", "status 7")

		s.Type("$run $program &\n", "Stopped")
		s.Type("jobs -l\n", `Stopped \(tty input\)`)
		s.Type("fg\nthree\n", "resizes: three")
		s.Type(ctrlD, prompt)

		s.Type("$run $program in-its-own-group\nfour\n", "resizes: four")
		s.Type(ctrlC, prompt)

		s.Type("PS1='inner> ' $run bash --norc --noediting -i\n", "\ninner> ")
		s.Type("suspend\n", "(?s)Stopped.*"+prompt)
		s.Type("fg\n", "\ninner> ")
		s.Type("echo $PS1$((6*7))\n", "inner> 42")
		s.Type(ctrlD, prompt)

		// The second command stands for a pager.
		s.Type("$run sh -c 'echo go; exec sleep 999' | { read go; $program </dev/tty; }\nfive\n", "resizes: five")
		s.Type(ctrlC, prompt)

		for _, around := range []string{"for i in 1 2; do $run $program; done", "bash -c '$run $program; $program'"} {
			s.Type(around+"\nsix\n", "resizes: six")
			s.Type(ctrlC, prompt)
			s.Type("echo status $?\n", "status 130")
		}
	})
}
