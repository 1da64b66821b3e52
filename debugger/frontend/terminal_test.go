package frontend_test

import (
	"os"
	"os/exec"
	"regexp"
	"testing"
	"time"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/test/testenv"
)

// screen is a terminal with a person at it.
type screen struct {
	*testing.T
	terminal *os.File
	chunks   chan string
	unread   string
}

func (s *screen) expect(pattern string) {
	s.Helper()
	for timeout := time.After(testenv.Patience); ; {
		if found := regexp.MustCompile(pattern).FindStringIndex(s.unread); found != nil {
			s.unread = s.unread[found[1]:]
			return
		}
		select {
		case chunk := <-s.chunks:
			s.unread += chunk
		case <-timeout:
			s.Fatalf("no %q in %q", pattern, s.unread)
		}
	}
}

func (s *screen) typeIn(keys, pattern string) {
	s.Helper()
	if _, err := s.terminal.WriteString(keys); err != nil {
		s.Fatal(err)
	}
	s.expect(pattern)
}

func TestTerminalAsInPlainGDB(t *testing.T) {
	for _, mode := range []string{"--record=auto", "--record=off"} {
		t.Run(mode, func(t *testing.T) {
			// A shell with job control, since a session's leader cannot be stopped by the terminal.
			command := exec.Command("bash", "--norc", "-mc", `"$@"; echo "status $?"`, "-", testenv.Backstep(t), "debug", mode,
				"--gdb", testenv.GDB(t), "--gdb-arg=-nx", "--gdb-arg=-iex=set debuginfod enabled off", "--", testenv.Compile(t, "testdata/prompt.c"))
			command.Env = append(os.Environ(), "TERM=dumb")
			terminal, err := pty.Start(command)
			if err != nil {
				t.Fatal(err)
			}
			go func() { _ = command.Wait() }()
			defer func() { _ = terminal.Close() }() // which hangs up on whatever is left
			s := &screen{T: t, terminal: terminal, chunks: make(chan string, 1000)}
			go func() {
				for buffer := make([]byte, 4096); ; {
					n, err := terminal.Read(buffer)
					if s.chunks <- string(buffer[:n]); err != nil {
						return
					}
				}
			}()
			const ctrlC, ctrlD, prompt = "\x03", "\x04", `\(gdb\) `
			s.expect(prompt)
			s.typeIn(ctrlC, `(?s)Quit.*`+prompt) // at the prompt it is gdb's alone
			s.typeIn("continue\n", "ready")
			s.typeIn("one\n", `(?s)^\s*echo off, got one.*ready`)
			s.typeIn(ctrlC, `(?s)signal SIGINT.*`+prompt) // blocked in read
			s.typeIn("print 6*7\n", `(?s)print 6\*7.*= 42.*`+prompt)
			s.typeIn("shell stty -a\n", `(?s) echo .*`+prompt)
			s.typeIn("continue\n", `Continuing\.`)
			// gdb has given up the keyboard only once the program has been resumed.
			testenv.Eventually(t, "the program has the terminal", func() bool { return !echoes(terminal) })
			s.typeIn("spin\n", "echo off, got spin")
			s.typeIn(ctrlC, `(?s)signal SIGINT.*`+prompt) // running
			s.typeIn("set var spins = -99\n", prompt)
			s.typeIn("delete\nprint $_siginfo.si_signo\n", `(?s)= 2.*`+prompt)
			s.typeIn("kill\n", `\(y or n\)`)
			s.typeIn("y\n", prompt)
			s.typeIn(ctrlD, "status 0")
		})
	}
}

// echoes is false for the program's modes, which unlike readline's are canonical too.
func echoes(terminal *os.File) bool {
	modes, err := unix.IoctlGetTermios(int(terminal.Fd()), unix.TCGETS)
	return err != nil || modes.Lflag&(unix.ECHO|unix.ICANON) != unix.ICANON
}
