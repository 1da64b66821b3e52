package dap

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"sync"
)

// maxMessage is far above the largest that is of use, a read of much memory.
const maxMessage = 256 << 20

// message is a request, a response or an event. Arguments and Body pass through unparsed.
type message struct {
	Seq        int             `json:"seq"`
	Type       string          `json:"type"`
	Command    string          `json:"command,omitempty"`
	Arguments  json.RawMessage `json:"arguments,omitempty"`
	RequestSeq *int            `json:"request_seq,omitempty"`
	Success    *bool           `json:"success,omitempty"`
	Message    string          `json:"message,omitempty"`
	Event      string          `json:"event,omitempty"`
	Body       json.RawMessage `json:"body,omitempty"`
}

type object = map[string]any

func encode(value any) json.RawMessage {
	data, _ := json.Marshal(value) // only plain data comes here
	return data
}

func event(name string, body object) message {
	return message{Type: "event", Event: name, Body: encode(body)}
}

// refusal is the response to a request that has failed, in a form that clients show to the user.
func refusal(request message, err error) message {
	return message{
		Type: "response", Command: request.Command, RequestSeq: &request.Seq, Success: new(false), Message: err.Error(),
		Body: encode(object{"error": object{"id": 1, "format": "{cause}", "variables": object{"cause": err.Error()}, "showUser": true}}),
	}
}

// readMessage returns io.EOF only between messages.
func readMessage(in *bufio.Reader) (m message, err error) {
	length := -1
	for {
		line, _, err := in.ReadLine()
		if err != nil {
			return m, err
		}
		if len(line) == 0 && length >= 0 {
			break
		}
		name, value, found := strings.Cut(string(line), ":")
		if !found {
			return m, fmt.Errorf("expected the Content-Length header of a Debug Adapter Protocol message, not %.40q", line)
		}
		if strings.EqualFold(name, "Content-Length") {
			length, err = strconv.Atoi(strings.TrimSpace(value))
			if err != nil || length < 0 || length > maxMessage {
				return m, fmt.Errorf("expected a Content-Length of at most %d, not %.40q", maxMessage, value)
			}
		}
	}
	data, err := io.ReadAll(io.LimitReader(in, int64(length)))
	if err == nil && len(data) < length {
		err = io.ErrUnexpectedEOF
	}
	if err == nil {
		err = json.Unmarshal(data, &m)
	}
	if err == nil && m.Type == "request" && m.Command == "" {
		err = errors.New("a request has no command")
	}
	if err != nil {
		return m, fmt.Errorf("read a message: %w", err)
	}
	return m, nil
}

// inbox has a peer's messages. Once it is closed, err is why, or nil for an orderly end.
type inbox struct {
	messages chan message
	err      error
	// postponed has the messages that were taken while another was being waited for.
	postponed chan message
}

// mostPostponed is far above what a client sends without an answer: a request for each file with breakpoints.
const mostPostponed = 4096

// next returns the channel that has the oldest message.
func (box *inbox) next() <-chan message {
	if len(box.postponed) > 0 {
		return box.postponed
	}
	return box.messages
}

// postpone puts a message back, for next.
func (box *inbox) postpone(m message) error {
	select {
	case box.postponed <- m:
		return nil
	default:
		return fmt.Errorf("the client has sent over %d other messages meanwhile", mostPostponed)
	}
}

func receive(in *bufio.Reader) *inbox {
	box := &inbox{messages: make(chan message), postponed: make(chan message, mostPostponed)}
	go func() {
		defer close(box.messages)
		for {
			m, err := readMessage(in)
			if err != nil {
				if !errors.Is(err, io.EOF) {
					box.err = err
				}
				return
			}
			box.messages <- m
		}
	}()
	return box
}

func writeMessage(out io.Writer, m message) error {
	data := encode(m)
	_, err := fmt.Fprintf(out, "Content-Length: %d\r\n\r\n%s", len(data), data)
	return err
}

// client numbers and sends what the IDE is told. Any goroutine may use it.
type client struct {
	mu  sync.Mutex
	out io.Writer
	seq int
}

func (c *client) send(m message) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.seq++
	m.Seq = c.seq
	_ = writeMessage(c.out, m) // a client that has gone is noticed by reading
}

func (c *client) show(category, text string) {
	c.send(event("output", object{"category": category, "output": text}))
}

// Write shows text in the debug console.
func (c *client) Write(text []byte) (int, error) {
	c.show("console", string(text))
	return len(text), nil
}
