package dap_test

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/creack/pty"
	"github.com/google/go-dap"

	"github.com/backstep-dev/backstep/test/testenv"
)

// window is an IDE's terminal.
type window struct {
	command *exec.Cmd
	keys    *os.File
	mu      sync.Mutex
	text    string
}

func (w *window) run(request dap.RunInTerminalRequestArguments) (err error) {
	w.command = exec.Command(request.Args[0], request.Args[1:]...)
	w.command.Dir = request.Cwd
	w.keys, err = pty.Start(w.command)
	if err == nil {
		go w.keys.WriteTo(w) //nolint:errcheck // it ends in a hang-up
	}
	return err
}

func (w *window) Write(data []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.text += string(data)
	return len(data), nil
}

func (w *window) shows(t *testing.T, text string) {
	t.Helper()
	testenv.Eventually(t, "the terminal shows "+text, func() bool {
		w.mu.Lock()
		defer w.mu.Unlock()
		return strings.Contains(w.text, text)
	})
}

func (w *window) press(t *testing.T, keys string) {
	t.Helper()
	_, err := w.keys.WriteString(keys)
	testenv.Must(t, err)
}

func TestTypedInput(t *testing.T) {
	c := newIDE(t)
	source, program := build(t, "testdata/adder.c")
	launch := object{"program": program, "console": "integratedTerminal"}
	c.runInTerminal = func(dap.RunInTerminalRequestArguments) error { return errors.New("no shell") }
	c.refuses("launch", launch, "no shell")

	// The breakpoints come while the adapter waits for the terminal, as they do from VS Code.
	w := new(window)
	c.runInTerminal = w.run
	c.send("launch", launch)
	c.breakAt(source, 8)
	c.do("configurationDone", nil)
	w.shows(t, "numbers? ")
	w.press(t, "20\r")
	c.stops("breakpoint", 8, "number=20")
	c.moves("stepBack", "step", 7, "number=0")
	c.breakAt(source)
	c.do("continue", object{"threadId": c.thread})

	testenv.Eventually(t, "the program waits for more", func() bool {
		status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", c.pid))
		return strings.Contains(string(status), ") S ")
	})
	w.press(t, "\x03")
	if stop := c.stops("signal", 0); stop.Text != "SIGINT" {
		t.Errorf("Ctrl-C gives %+v", stop)
	}
	frames := ask[*dap.StackTraceResponse](c, "stackTrace", object{"threadId": c.thread}).Body.StackFrames
	if i := slices.IndexFunc(frames, func(frame dap.StackFrame) bool { return frame.Source != nil }); i < 0 || frames[i].Line != 7 {
		t.Errorf("the first line to show is not the user's: %+v", frames)
	}
	w.press(t, "22 0\r")
	c.moves("continue", "pause", 12, "sum=42")
	c.do("continue", object{"threadId": c.thread})
	await[*dap.ExitedEvent](c)
	c.do("disconnect", nil)
	w.shows(t, "22 0\r\nthe sum is 42\r\n")
	testenv.Must(t, errors.Join(w.command.Wait(), w.keys.Close()))
}
