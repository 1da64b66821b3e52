package dap_test

import (
	"bufio"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-dap"

	"github.com/backstep-dev/backstep/test/testenv"
)

type object = map[string]any

var otherGDB = flag.String("gdb", "", "test with the gdb at this path, in place of gdb 18")

func gdb(t *testing.T) string {
	t.Helper()
	if *otherGDB != "" {
		return *otherGDB
	}
	return testenv.GDB18(t)
}

// ide is a client of `backstep dap`. Every standard message has to pass go-dap's decoder.
type ide struct {
	t        *testing.T
	adapter  *exec.Cmd
	in       io.WriteCloser
	received chan dap.Message
	seq      int
	// events have come, and not yet been waited for.
	events []dap.EventMessage
	output map[string]string
	pid    int
	thread int
	// runInTerminal serves that request.
	runInTerminal func(dap.RunInTerminalRequestArguments) error
}

// customResponse answers one of backstep's own requests.
type customResponse struct {
	dap.Response
	Body json.RawMessage `json:"body"`
}

func startAdapter(t *testing.T, path string) *ide {
	t.Helper()
	c := &ide{t: t, received: make(chan dap.Message, 1<<12), output: map[string]string{}}
	c.adapter = exec.Command(testenv.Backstep(t), "dap", "--gdb", path, "--gdb-arg=-nx", "--gdb-arg=-iex=set debuginfod enabled off")
	var log strings.Builder
	c.adapter.Stderr = &log
	in, inErr := c.adapter.StdinPipe()
	out, outErr := c.adapter.StdoutPipe()
	if err := errors.Join(inErr, outErr, c.adapter.Start()); err != nil {
		t.Fatal(err)
	}
	c.in = in
	var transcript []string
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		defer close(c.received)
		for reader, seq := bufio.NewReader(out), 1; ; seq++ {
			data, err := dap.ReadBaseMessage(reader)
			if err != nil {
				return
			}
			transcript = append(transcript, fmt.Sprintf("%.300s", data))
			message, err := dap.DecodeProtocolMessage(data)
			if _, custom := errors.AsType[*dap.DecodeProtocolMessageFieldError](err); custom {
				message = &customResponse{}
				err = json.Unmarshal(data, message)
			}
			if err != nil || message.GetSeq() != seq {
				t.Errorf("message %d is %s: %v", seq, data, err)
				return
			}
			c.received <- message
		}
	}()
	t.Cleanup(func() {
		_ = in.Close()
		defer time.AfterFunc(testenv.Patience, func() { _ = c.adapter.Process.Kill() }).Stop()
		for range c.received {
		}
		<-ended
		if _ = c.adapter.Wait(); t.Failed() {
			t.Logf("the adapter sent:\n%s\n%s", strings.Join(transcript, "\n"), &log)
		}
	})
	return c
}

// newIDE returns a client that has initialized the adapter.
func newIDE(t *testing.T) *ide {
	t.Helper()
	t.Parallel()
	c := startAdapter(t, gdb(t))
	can := ask[*dap.InitializeResponse](c, "initialize", object{
		"adapterID": "backstep", "linesStartAt1": true, "supportsVariablePaging": true, "supportsRunInTerminalRequest": true,
	}).Body
	if !can.SupportsStepBack || !can.SupportsDataBreakpoints {
		t.Fatalf("the capabilities are %+v", can)
	}
	await[*dap.InitializedEvent](c)
	return c
}

// next returns the next response, or nil after noting an event.
func (c *ide) next() dap.ResponseMessage {
	c.t.Helper()
	select {
	case received := <-c.received:
		switch m := received.(type) {
		case dap.ResponseMessage:
			return m
		case *dap.RunInTerminalRequest:
			err := c.runInTerminal(m.Arguments)
			c.write(object{"type": "response", "command": m.Command, "request_seq": m.Seq, "success": err == nil, "message": fmt.Sprint(err)})
		case *dap.OutputEvent:
			c.output[m.Body.Category] += m.Body.Output
		case *dap.ProcessEvent:
			c.pid = m.Body.SystemProcessId
		case dap.EventMessage:
			c.events = append(c.events, m)
		default:
			c.t.Fatalf("the adapter sent %v, or ended", m)
		}
	case <-time.After(testenv.Patience):
		c.t.Fatal("the adapter is silent")
	}
	return nil
}

func (c *ide) send(command string, arguments object) {
	c.t.Helper()
	c.write(object{"type": "request", "command": command, "arguments": arguments})
}

func (c *ide) write(message object) {
	c.t.Helper()
	c.seq++
	message["seq"] = c.seq
	data, err := json.Marshal(message)
	if err := errors.Join(err, dap.WriteBaseMessage(c.in, data)); err != nil {
		c.t.Fatal(err)
	}
}

func (c *ide) request(command string, arguments object) dap.ResponseMessage {
	c.t.Helper()
	c.send(command, arguments)
	return c.response(c.seq)
}

func (c *ide) response(seq int) dap.ResponseMessage {
	c.t.Helper()
	for {
		if response := c.next(); response != nil && response.GetResponse().RequestSeq == seq {
			return response
		}
	}
}

func ask[T dap.ResponseMessage](c *ide, command string, arguments object) T {
	c.t.Helper()
	response := c.request(command, arguments)
	if !response.GetResponse().Success {
		c.t.Fatalf("%s %v failed: %s", command, arguments, response.GetResponse().Message)
	}
	return response.(T)
}

func (c *ide) do(command string, arguments object) {
	c.t.Helper()
	ask[dap.ResponseMessage](c, command, arguments)
}

func (c *ide) refuses(command string, arguments object, why string) {
	c.t.Helper()
	if response := c.request(command, arguments).GetResponse(); response.Success || !strings.Contains(response.Message, why) {
		c.t.Fatalf("%s %v gave %+v, want a refusal with %q", command, arguments, response, why)
	}
}

func await[T dap.EventMessage](c *ide) T {
	c.t.Helper()
	for {
		for i, event := range c.events {
			if wanted, ok := event.(T); ok {
				c.events = slices.Delete(c.events, i, i+1)
				return wanted
			}
		}
		c.next()
	}
}

func (c *ide) awaitOutput(category, text string) {
	c.t.Helper()
	for !strings.Contains(c.output[category], text) {
		c.next()
	}
}

func (c *ide) breakAt(source string, lines ...int) {
	c.t.Helper()
	points := []object{}
	for _, line := range lines {
		points = append(points, object{"line": line})
	}
	c.do("setBreakpoints", object{"source": object{"path": source}, "breakpoints": points})
}

// stops checks the next stop's reason, its line unless that is 0, and variables written NAME=VALUE.
func (c *ide) stops(reason string, line int, variables ...string) dap.StoppedEventBody {
	c.t.Helper()
	stop := await[*dap.StoppedEvent](c).Body
	c.thread = stop.ThreadId
	if frame := c.frame(); stop.Reason != reason || line != 0 && frame.Line != line {
		c.t.Fatalf("stopped with %+v at line %d of %s, want %s at line %d", stop, frame.Line, frame.Name, reason, line)
	}
	for _, want := range variables {
		name, _, _ := strings.Cut(want, "=")
		if _, variable := c.find(name); name+"="+variable.Value != want {
			c.t.Fatalf("%s is %s, want %s", name, variable.Value, want)
		}
	}
	return stop
}

func (c *ide) moves(command, reason string, line int, variables ...string) dap.StoppedEventBody {
	c.t.Helper()
	c.do(command, object{"threadId": c.thread})
	return c.stops(reason, line, variables...)
}

func (c *ide) frame() dap.StackFrame {
	c.t.Helper()
	return ask[*dap.StackTraceResponse](c, "stackTrace", object{"threadId": c.thread, "levels": 1}).Body.StackFrames[0]
}

func (c *ide) child(container int, name string) (dap.Variable, bool) {
	c.t.Helper()
	for _, variable := range ask[*dap.VariablesResponse](c, "variables", object{"variablesReference": container}).Body.Variables {
		if variable.Name == name {
			return variable, true
		}
	}
	return dap.Variable{}, false
}

// find looks for a variable in the scopes of the innermost frame.
func (c *ide) find(name string) (container int, variable dap.Variable) {
	c.t.Helper()
	for _, scope := range ask[*dap.ScopesResponse](c, "scopes", object{"frameId": c.frame().Id}).Body.Scopes {
		if scope.Name == "Registers" {
			continue
		}
		if variable, ok := c.child(scope.VariablesReference, name); ok {
			return scope.VariablesReference, variable
		}
	}
	// Before version 16, gdb has no scope for globals.
	value := ask[*dap.EvaluateResponse](c, "evaluate", object{"expression": name, "frameId": c.frame().Id, "context": "watch"}).Body
	return 0, dap.Variable{Name: name, Value: value.Result, VariablesReference: value.VariablesReference}
}

func (c *ide) container(name string) int {
	c.t.Helper()
	container, _ := c.find(name)
	return container
}

// watch sets the only data breakpoint, and returns its id.
func (c *ide) watch(container int, name string) int {
	c.t.Helper()
	info := ask[*dap.DataBreakpointInfoResponse](c, "dataBreakpointInfo", object{"variablesReference": container, "name": name}).Body
	set := ask[*dap.SetDataBreakpointsResponse](c, "setDataBreakpoints", object{"breakpoints": []object{{"dataId": info.DataId}}}).Body
	if !set.Breakpoints[0].Verified {
		c.t.Fatalf("watching %s gave %+v and %+v", name, info, set)
	}
	return set.Breakpoints[0].Id
}

func (c *ide) types(command string) string {
	c.t.Helper()
	return ask[*dap.EvaluateResponse](c, "evaluate", object{"expression": "-exec " + command, "context": "repl"}).Body.Result
}

// shows checks an expression's value, and returns the reference of its children.
func (c *ide) shows(context, expression, want string) int {
	c.t.Helper()
	got := ask[*dap.EvaluateResponse](c, "evaluate", object{"expression": expression, "frameId": c.frame().Id, "context": context}).Body
	if got.Result != want {
		c.t.Fatalf("%s is %s, want %s", expression, got.Result, want)
	}
	return got.VariablesReference
}

// children returns each as NAME=VALUE.
func (c *ide) children(arguments object) (all []string) {
	c.t.Helper()
	for _, variable := range ask[*dap.VariablesResponse](c, "variables", arguments).Body.Variables {
		all = append(all, variable.Name+"="+variable.Value)
	}
	return all
}

func (c *ide) setBreakpoints(source string, points ...object) []dap.Breakpoint {
	c.t.Helper()
	return ask[*dap.SetBreakpointsResponse](c, "setBreakpoints", object{"source": object{"path": source}, "breakpoints": points}).Body.Breakpoints
}
