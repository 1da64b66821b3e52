package testenv

import (
	"os"
	"os/exec"
	"regexp"
	"testing"
	"time"

	"github.com/creack/pty"
)

// Screen is a terminal with a person at it.
type Screen struct {
	Terminal *os.File
	t        testing.TB
	chunks   chan string
	unread   string
}

// StartOnTerminal starts a session on a new terminal, which hangs up when the test ends.
func StartOnTerminal(t testing.TB, command *exec.Cmd) *Screen {
	terminal, err := pty.Start(command)
	Must(t, err)
	go func() { _ = command.Wait() }()
	t.Cleanup(func() { _, _ = terminal.Close(), command.Process.Kill() })
	s := &Screen{Terminal: terminal, t: t, chunks: make(chan string, 1000)}
	go func() {
		for buffer := make([]byte, 4096); ; {
			n, err := terminal.Read(buffer)
			s.chunks <- string(buffer[:n])
			if err != nil {
				return
			}
		}
	}()
	return s
}

// Expect reads up to the end of the pattern's next match, and returns what it has read.
func (s *Screen) Expect(pattern string) string {
	s.t.Helper()
	for timeout := time.After(Patience); ; {
		if found := regexp.MustCompile(pattern).FindStringIndex(s.unread); found != nil {
			read := s.unread[:found[1]]
			s.unread = s.unread[found[1]:]
			return read
		}
		select {
		case chunk := <-s.chunks:
			s.unread += chunk
		case <-timeout:
			s.t.Fatalf("no %q in %q", pattern, s.unread)
		}
	}
}

// Type presses keys, and then expects the pattern.
func (s *Screen) Type(keys, pattern string) {
	s.t.Helper()
	_, err := s.Terminal.WriteString(keys)
	Must(s.t, err)
	s.Expect(pattern)
}
