package testenv

import (
	"bufio"
	"bytes"
	"encoding/hex"
	"fmt"
	"io"
	"net"
	"regexp"
	"strings"
	"testing"
	"time"
)

// Client speaks the remote protocol packet by packet.
type Client struct {
	net.Conn
	t  testing.TB
	in *bufio.Reader
	// notifications came while a reply was awaited.
	notifications []string
	// Console has the console output that Receive has passed over.
	Console string
}

// NewClient takes a connection as it is. It skips acknowledgements, and sends none.
func NewClient(t testing.TB, conn net.Conn) *Client {
	t.Cleanup(func() { _ = conn.Close() })
	return &Client{Conn: conn, t: t, in: bufio.NewReader(conn)}
}

// Dial connects to a stub, and negotiates no-ack mode and the given features.
func Dial(t testing.TB, network, address, features string) *Client {
	t.Helper()
	conn, err := net.Dial(network, address)
	if err != nil {
		t.Fatal(err)
	}
	c := NewClient(t, conn)
	c.OK("QStartNoAckMode")
	c.Expect("qSupported:"+features, "PacketSize=.*")
	return c
}

// Frame returns a packet as it is sent.
func Frame(payload string) string {
	var sum byte
	for _, b := range []byte(payload) {
		sum += b
	}
	return fmt.Sprintf("$%s#%02x", payload, sum)
}

// SendRaw sends bytes as they are.
func (c *Client) SendRaw(data string) {
	c.t.Helper()
	c.check(c.SetWriteDeadline(time.Now().Add(Patience)))
	_, err := io.WriteString(c, data)
	c.check(err)
}

// Send sends a packet.
func (c *Client) Send(payload string) {
	c.t.Helper()
	c.SendRaw(Frame(payload))
}

func (c *Client) check(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}

func (c *Client) next() (payload string, notification bool) {
	c.t.Helper()
	c.check(c.SetReadDeadline(time.Now().Add(Patience)))
	text, err := c.in.ReadString('#')
	c.check(err)
	sum := make([]byte, 2)
	_, err = io.ReadFull(c.in, sum)
	c.check(err)
	text = strings.TrimLeft(text, "-+")
	if text[0] != '$' && text[0] != '%' || Frame(text[1 : len(text)-1])[1:] != text[1:]+string(sum) {
		c.t.Fatalf("the stub sent the bad frame %.100q%s", text, sum)
	}
	return expandRuns(text[1 : len(text)-1]), text[0] == '%'
}

// expandRuns undoes run-length encoding, which gdbserver uses.
func expandRuns(payload string) string {
	const countBias = 29
	var out []byte
	for {
		before, after, found := strings.Cut(payload, "*")
		if out = append(out, before...); !found {
			return string(out)
		}
		out, payload = append(out, bytes.Repeat(out[len(out)-1:], int(after[0])-countBias)...), after[1:]
	}
}

var consoleOutput = regexp.MustCompile(`^O([0-9a-f]{2})+$`)

// Receive returns the next reply, passing over console output.
func (c *Client) Receive() string {
	c.t.Helper()
	for {
		payload, notification := c.next()
		if notification {
			c.notifications = append(c.notifications, payload)
		} else if consoleOutput.MatchString(payload) {
			text, _ := hex.DecodeString(payload[1:])
			c.Console += string(text)
		} else {
			return payload
		}
	}
}

// Notification returns the next notification.
func (c *Client) Notification() string {
	c.t.Helper()
	if len(c.notifications) > 0 {
		first := c.notifications[0]
		c.notifications = c.notifications[1:]
		return first
	}
	payload, notification := c.next()
	if !notification {
		c.t.Fatalf("got the reply %.100q, want a notification", payload)
	}
	return payload
}

// Ask sends a packet and returns the reply.
func (c *Client) Ask(payload string) string {
	c.t.Helper()
	c.Send(payload)
	return c.Receive()
}

// ExpectReply returns the submatches of the next reply, all of which must match the pattern.
func (c *Client) ExpectReply(pattern string) []string {
	c.t.Helper()
	reply := c.Receive()
	match := regexp.MustCompile(`(?s)^(?:` + pattern + `)$`).FindStringSubmatch(reply)
	if match == nil {
		c.t.Fatalf("the reply is %.200q, want %s", reply, pattern)
	}
	return match
}

// Expect is Send and ExpectReply.
func (c *Client) Expect(payload, pattern string) []string {
	c.t.Helper()
	c.Send(payload)
	return c.ExpectReply(pattern)
}

// OK sends a packet that must succeed.
func (c *Client) OK(payload string) {
	c.t.Helper()
	c.Expect(payload, "OK")
}
