package testenv

import (
	"io"
	"os"
	"os/exec"
	"regexp"
	"sync"
	"syscall"
	"testing"
	"time"
)

// Patience is how long a test waits for something that must happen. Only a failing test waits so long.
// A TestMain may raise it.
var Patience = 60 * time.Second

// Eventually waits until a condition holds.
func Eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(Patience); !holds(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

// Process is a program that a test talks to. It is ended with the test, and a failed test logs its output.
// Any recording that it has written is verified then.
type Process struct {
	*os.Process
	// Stdin is the program's standard input.
	Stdin io.WriteCloser

	t     testing.TB
	ended chan struct{}
	state *os.ProcessState

	mu       sync.Mutex
	output   []byte // stdout and stderr
	consumed int
}

// Start starts a program.
func Start(t testing.TB, path string, args ...string) *Process {
	t.Helper()
	return StartCommand(t, exec.Command(path, args...))
}

// StartCommand is Start, for a command that has been prepared but for its input and output.
func StartCommand(t testing.TB, command *exec.Cmd) *Process {
	t.Helper()
	p := &Process{t: t, ended: make(chan struct{})}
	command.Stdout, command.Stderr = transcript{p}, transcript{p}
	command.WaitDelay = time.Second // a child may outlive it, and keep the pipe open
	var err error
	if p.Stdin, err = command.StdinPipe(); err == nil {
		err = command.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	p.Process = command.Process
	go func() {
		_ = command.Wait() // the status says it all
		p.state = command.ProcessState
		close(p.ended)
	}()
	t.Cleanup(func() {
		p.end()
		VerifyMentioned(t, command.Dir, p.Output())
		if t.Failed() {
			t.Logf("%s printed:\n%s", command, p.Output())
		}
	})
	return p
}

// end gives the program a moment to take its children with it.
func (p *Process) end() {
	_ = p.Signal(syscall.SIGTERM) // it may have ended
	select {
	case <-p.ended:
	case <-time.After(2 * time.Second):
		_ = p.Kill()
		<-p.ended
	}
}

type transcript struct{ *Process }

func (w transcript) Write(data []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.output = append(w.output, data...)
	return len(data), nil
}

// Output returns all that the program has printed so far.
func (p *Process) Output() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return string(p.output)
}

// Send types a line.
func (p *Process) Send(line string) {
	p.t.Helper()
	if _, err := io.WriteString(p.Stdin, line+"\n"); err != nil {
		p.t.Fatal(err)
	}
}

// Expect waits for output that matches, after the last match. It returns the submatches.
func (p *Process) Expect(pattern string) (match []string) {
	p.t.Helper()
	expression := regexp.MustCompile(pattern)
	Eventually(p.t, "the output matches "+pattern, func() bool {
		ended := p.Ended()
		fresh := p.Output()[p.consumed:]
		if match = expression.FindStringSubmatch(fresh); match != nil {
			p.consumed += expression.FindStringIndex(fresh)[1]
		} else if ended {
			p.t.Fatalf("the program ended without printing %s", pattern)
		}
		return match != nil
	})
	return match
}

// Ended reports whether the program has ended.
func (p *Process) Ended() bool {
	select {
	case <-p.ended:
		return true
	default:
		return false
	}
}

// ExpectExit waits for the program to end with the given status, which is -1 for a signal.
func (p *Process) ExpectExit(status int) {
	p.t.Helper()
	Eventually(p.t, "the program ends", p.Ended)
	if p.state.ExitCode() != status {
		p.t.Fatalf("it ended with %v, want status %d", p.state, status)
	}
}

// State says how a program that has Ended did so.
func (p *Process) State() *os.ProcessState { return p.state }

// Stub is a running backstep.
type Stub struct {
	*Process
	// Address is where it listens: HOST:PORT.
	Address string
}

// StartStub runs `backstep OPTIONS... 127.0.0.1:0 OPERANDS...` and waits until it listens.
func StartStub(t testing.TB, options []string, operands ...string) *Stub {
	t.Helper()
	args := append(append(append([]string{}, options...), "127.0.0.1:0"), operands...)
	p := Start(t, Backstep(t), args...)
	return &Stub{p, "127.0.0.1:" + p.Expect(`Listening on port (\d+)\n`)[1]}
}
