// Package dap is a debug adapter that can go backwards: gdb's own DAP server, with a stub behind it.
//
// Messages are relayed between the IDE and gdb, in which the Python package backstep_dap serves most
// requests. On their way, launch and attach start the stub, and the program's output joins in.
package dap

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/backstep-dev/backstep/debugger/frontend"
	"github.com/backstep-dev/backstep/debugger/gdbserver"
)

// exitTimeout is how long a peer is waited for, when the session is over.
const exitTimeout = 3 * time.Second

// remoteChatter is what gdb says of its link to the stub. A user who has started none can do nothing about it.
var remoteChatter = regexp.MustCompile(`^(Reading .* from remote target\.\.\.|warning: File transfers from remote targets .*|warning: Can not parse XML target description.*)\n$`)

// Adapter says how to run gdb and the stub.
type Adapter struct {
	GDB frontend.GDB
	// Stub returns the stub's configuration, given further command-line options.
	Stub func(options []string) (gdbserver.Config, error)
}

// session is one IDE's connection. Its state belongs to the goroutine that relays.
type session struct {
	Adapter
	dir      string
	client   *client
	requests *inbox
	gdb      *debugger
	// pending are the requests that gdb has yet to answer, by number.
	pending map[int]message
	// held are events that wait for the next response. Before version 17, gdb may report a stop before it answers the step.
	held                       []message
	ready, asked, disconnected bool
	// hasTerminals says that the IDE serves runInTerminal.
	hasTerminals bool
	debuggee     *debuggee
}

// Serve serves one IDE until it leaves or ctx ends. Then it kills what it launched, and detaches from the rest.
func (a Adapter) Serve(ctx context.Context, in io.Reader, out io.Writer) (err error) {
	s := &session{Adapter: a, client: &client{out: out}, requests: receive(bufio.NewReader(in)), pending: map[int]message{}}
	s.dir, err = os.MkdirTemp("", "backstep-")
	if err == nil {
		defer os.RemoveAll(s.dir) //nolint:errcheck // nothing more can be done
		s.gdb, err = startGDB(ctx, a.GDB, s.dir)
	}
	if err == nil {
		err = errors.Join(s.relay(ctx), s.debuggee.Close())
	}
	if err != nil && !s.disconnected {
		s.explain(err)
	}
	return err
}

func (s *session) relay(ctx context.Context) (err error) {
	replies := receive(s.gdb.out)
	cancelled := ctx.Done()
	leave := func(cause error) {
		if !s.disconnected {
			err, s.disconnected = cause, true
			cancelled = nil
			s.cancelEvaluations()
			// A running program must be stopped first, which gdb's `quit` would not do.
			_ = writeMessage(s.gdb.in, message{Type: "request", Command: "disconnect"})
			time.AfterFunc(exitTimeout, s.gdb.kill)
		}
	}
	for {
		var fromIDE <-chan message
		if s.ready && !s.disconnected {
			fromIDE = s.requests.next()
		}
		select {
		case <-cancelled:
			leave(nil)
		case request, open := <-fromIDE:
			if !open {
				leave(s.requests.err)
			} else if request.Type == "request" {
				s.toGDB(ctx, request)
			}
		case reply, open := <-replies.messages:
			if !open {
				if cause := s.gdb.wait(); !s.disconnected {
					return cmp.Or(replies.err, cause)
				}
				return err
			}
			s.fromGDB(reply)
			if reply.Command == "disconnect" {
				leave(nil)
			}
		}
	}
}

func (s *session) toGDB(ctx context.Context, request message) {
	s.asked = true
	if request.Command == "initialize" {
		var can struct{ SupportsRunInTerminalRequest bool }
		_ = json.Unmarshal(request.Arguments, &can) // what is missing stays false
		s.hasTerminals = can.SupportsRunInTerminalRequest
	}
	if connects(request) {
		to, err := s.start(ctx, request)
		if err != nil {
			s.client.send(refusal(request, err))
			return
		}
		request.Arguments = encode(to)
	}
	if len(request.Arguments) == 0 || string(request.Arguments) == "null" {
		request.Arguments = encode(object{})
	}
	if slices.Contains([]string{"pause", "terminate", "disconnect"}, request.Command) {
		s.cancelEvaluations()
	}
	s.pending[request.Seq] = request
	_ = writeMessage(s.gdb.in, request) // a gdb that has gone is noticed by reading
}

// cancelEvaluations interrupts a typed `continue` or the like, behind which gdb would queue any other request.
func (s *session) cancelEvaluations() {
	for seq, request := range s.pending {
		if request.Command == "evaluate" {
			_ = writeMessage(s.gdb.in, message{Type: "request", Command: "cancel", Arguments: encode(object{"requestId": seq})})
		}
	}
}

func (s *session) start(ctx context.Context, request message) (connection, error) {
	if s.debuggee != nil {
		return connection{}, errors.New("this session already has a program: start another session")
	}
	c, err := parseConfiguration(request)
	if err != nil {
		return connection{}, err
	}
	d := &debuggee{}
	var to connection
	if c.Target == "" {
		err = d.start(ctx, s, &c)
	}
	if err == nil {
		to, err = c.connection(d.stub)
	}
	if err != nil {
		return to, errors.Join(err, d.Close())
	}
	s.debuggee = d
	return to, nil
}

func (s *session) fromGDB(m message) {
	if m.Type == "response" && m.RequestSeq != nil {
		s.answer(m)
		return
	}
	var body struct {
		Category, Output string
		Breakpoint       struct{ ID int }
	}
	_ = json.Unmarshal(m.Body, &body) // what is missing stays empty
	stop := m.Event == "stopped" || m.Event == "exited" || m.Event == "terminated"
	if stop {
		s.debuggee.flush()
	}
	switch {
	case !s.ready && strings.TrimSpace(body.Output) == "":
	case !s.ready && strings.TrimSpace(body.Output) == loaded:
		s.ready = true
	case m.Event == "output" && s.debuggee.isLocal() && remoteChatter.MatchString(body.Output):
	case m.Event == "output" && body.Category == "stdout": // the program's does not pass through gdb
		s.client.show("console", body.Output)
	case m.Event == "breakpoint" && body.Breakpoint.ID < 0: // an internal one
	case len(s.held) > 0, stop && len(s.pending) > 0:
		s.held = append(s.held, m)
	default:
		s.client.send(m)
	}
}

func (s *session) answer(response message) {
	request, asked := s.pending[*response.RequestSeq]
	if !asked {
		return
	}
	delete(s.pending, request.Seq)
	switch failed := response.Success == nil || !*response.Success; {
	case request.Command == "initialize" && !failed:
		var can struct{ SupportsStepBack bool }
		if json.Unmarshal(response.Body, &can) != nil || !can.SupportsStepBack {
			response = refusal(request, fmt.Errorf("this gdb's DAP server is not one that backstep can extend; gdb 14 to 18 are. %s", alternatives))
		}
	case connects(request) && failed:
		response = refusal(request, errors.Join(errors.New(response.Message), s.debuggee.Close()))
		s.debuggee = nil
	}
	s.client.send(response)
	for _, m := range s.held {
		s.client.send(m)
	}
	s.held = nil
}

func connects(request message) bool {
	return request.Command == "launch" || request.Command == "attach"
}

// explain tells the IDE why the session cannot go on. It may have yet to send its first request.
func (s *session) explain(cause error) {
	if !s.asked {
		select {
		case request, open := <-s.requests.messages:
			if !open {
				return
			}
			s.pending[request.Seq] = request
		case <-time.After(exitTimeout):
			return
		}
	}
	for _, seq := range slices.Sorted(maps.Keys(s.pending)) {
		s.client.send(refusal(s.pending[seq], cause))
	}
	s.client.show("important", cause.Error()+"\n")
	s.client.send(event("terminated", object{}))
}
