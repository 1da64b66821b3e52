package dap

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"time"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"
	"golang.org/x/term"
)

// TerminalFlag is the option of `backstep dap` that makes it LendTerminal.
const TerminalFlag = "terminal"

// terminalTimeout is for a shell that never runs the command. A slow one takes seconds.
const terminalTimeout = time.Minute

// terminalKinds gives runInTerminal's word for each "console" that is a terminal.
var terminalKinds = map[string]string{"integratedTerminal": "integrated", "externalTerminal": "external"}

// terminal is a pseudo-terminal for the program. The IDE's own belongs to a shell's session, so
// LendTerminal runs there, and relays between the two for as long as it is connected.
type terminal struct {
	device *os.File
	lender net.Conn
}

// openTerminal has the IDE run LendTerminal. Requests that come meanwhile are postponed.
func openTerminal(ctx context.Context, client *client, requests *inbox, kind string, c *configuration) (*terminal, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", "backstep-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir) //nolint:errcheck // nothing more can be done
	socket := filepath.Join(dir, "terminal")
	listener, err := net.Listen("unix", socket)
	if err != nil {
		return nil, err
	}
	defer listener.Close() //nolint:errcheck // nothing was written
	cwd, err := filepath.Abs(c.Cwd)
	if err != nil {
		return nil, err
	}
	client.send(message{Type: "request", Command: "runInTerminal", Arguments: encode(object{
		"kind": kind, "title": filepath.Base(c.Program), "cwd": cwd, "args": []string{self, "dap", "--" + TerminalFlag, socket},
	})})
	lender, err := awaitLender(ctx, listener, requests)
	if err != nil {
		return nil, err
	}
	t := &terminal{lender: lender}
	_ = lender.SetDeadline(time.Now().Add(terminalTimeout)) // the read shows any failure
	name, err := bufio.NewReader(lender).ReadString('\n')
	if err == nil {
		t.device, err = os.OpenFile(strings.TrimSpace(name), os.O_RDWR|unix.O_NOCTTY, 0)
	}
	if err != nil {
		return nil, errors.Join(err, lender.Close())
	}
	return t, nil
}

func awaitLender(ctx context.Context, listener net.Listener, requests *inbox) (net.Conn, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, terminalTimeout, fmt.Errorf("it has not run its command within %v", terminalTimeout))
	defer cancel()
	accepted := make(chan net.Conn)
	go func() {
		lender, err := listener.Accept()
		if err != nil {
			return
		}
		select {
		case accepted <- lender:
		case <-ctx.Done():
			_ = lender.Close() // which ends it
		}
	}()
	for {
		select {
		case lender := <-accepted:
			return lender, nil
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		case m, open := <-requests.messages:
			switch {
			case !open:
				return nil, errors.New("the client has gone")
			case m.Type == "response" && (m.Success == nil || !*m.Success):
				return nil, errors.New(m.Message)
			}
			if err := requests.postpone(m); err != nil {
				return nil, err
			}
			if m.Command == "disconnect" || m.Command == "terminate" {
				return nil, errors.New("the session has been stopped")
			}
		}
	}
}

// Close gives the IDE's terminal back to its shell.
func (t *terminal) Close() error { return errors.Join(t.device.Close(), t.lender.Close()) }

// LendTerminal makes a pseudo-terminal for the adapter that listens at socket. It passes keys, output
// and the window's size between that and its own terminal, until the adapter hangs up.
func LendTerminal(socket string) error {
	adapter, err := net.Dial("unix", socket)
	if err != nil {
		return fmt.Errorf("the debug session that asked for this terminal has ended: %w", err)
	}
	master, slave, err := pty.Open()
	if err != nil {
		return err
	}
	if modes, err := term.MakeRaw(unix.Stdin); err == nil {
		defer term.Restore(unix.Stdin, modes) //nolint:errcheck // it may have hung up
	}
	followSize(master)
	if _, err := fmt.Fprintln(adapter, slave.Name()); err != nil {
		return err
	}
	drained := make(chan struct{})
	go io.Copy(master, os.Stdin) //nolint:errcheck // either may hang up
	go func() {
		_, _ = io.Copy(os.Stdout, master) // it ends in an error, once nobody has the slave open
		close(drained)
	}()
	_, _ = io.Copy(io.Discard, adapter) // any end will do
	err = slave.Close()
	select {
	case <-drained:
	case <-time.After(exitTimeout): // a child of the program lives on
	}
	return err
}

func followSize(master *os.File) {
	resized := make(chan os.Signal, 1)
	signal.Notify(resized, unix.SIGWINCH)
	inherit := func() { _ = pty.InheritSize(os.Stdin, master) } // our input may not be a terminal
	inherit()
	go func() {
		for range resized {
			inherit()
		}
	}()
}
