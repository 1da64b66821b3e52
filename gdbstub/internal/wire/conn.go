// Package wire frames, parses and builds the packets of GDB's remote serial protocol.
package wire

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strconv"
)

// MaxPacket is the most that a packet may carry between its $ and its #.
const MaxPacket = 128 << 10

// ErrMalformed marks a packet that could not be understood.
var ErrMalformed = errors.New("malformed packet")

// ErrUnsupported asks for the empty reply, which says that a packet is not known.
var ErrUnsupported = errors.New("unsupported packet")

// Message is what a client sends: an interrupt, a packet, or a packet that was unusable.
type Message struct {
	Interrupt bool
	Packet    string
	Err       error
}

// Conn is a connection to a client. It belongs to one goroutine.
type Conn struct {
	// NoAck turns acknowledgements off.
	NoAck bool
	// Trace, unless nil, sees the payload of every packet, and "got" or "sent".
	Trace func(direction string, payload []byte)

	out   io.Writer
	in    *reader
	input []byte // read, and not yet framed
	err   error  // ends the connection, once input is used up

	inPacket bool
	payload  []byte // of the packet that is arriving
	dropped  int    // bytes of it beyond MaxPacket
	trailer  []byte // its # and checksum
	lastSent []byte
}

// NewConn wraps a stream. Another goroutine calls wake when input arrives during Away.
func NewConn(stream io.ReadWriter, wake func()) *Conn {
	return &Conn{out: stream, in: newReader(stream, wake)}
}

// Close releases the Conn. The stream stays open, and may have a Read outstanding.
func (c *Conn) Close() { c.in.close() }

// Receive waits for the next message.
func (c *Conn) Receive() (Message, error) {
	for {
		if message, ok, err := c.Poll(); ok || err != nil {
			return message, err
		}
		c.input, c.err = c.in.read()
	}
}

// Poll returns a message that has already been read from the stream.
func (c *Conn) Poll() (Message, bool, error) {
	for {
		if message, ok := c.frame(); ok {
			return message, true, nil
		}
		if c.err != nil || !c.in.ready() {
			return Message{}, false, c.err
		}
		c.input, c.err = c.in.read()
	}
}

// Away runs a wait for something else, once Poll has found nothing. Input calls wake at once
// if it is expected, and else within a few milliseconds, which costs a short wait nothing.
func (c *Conn) Away(expectInput bool, wait func()) { c.in.lend(expectInput, wait) }

func (c *Conn) frame() (Message, bool) {
	for len(c.input) > 0 {
		if c.inPacket && len(c.trailer) == 0 && c.collect() {
			break
		}
		next := c.input[0]
		c.input = c.input[1:]
		switch {
		case next == '$': // also abandons a packet that was cut short
			c.inPacket, c.payload, c.trailer, c.dropped = true, c.payload[:0], c.trailer[:0], 0
		case c.inPacket:
			c.trailer = append(c.trailer, next)
			if len(c.trailer) == len("#00") {
				c.inPacket = false
				if message, ok := c.finish(); ok {
					return message, true
				}
			}
		case next == '\x03':
			return Message{Interrupt: true}, true
		case next == '-' && !c.NoAck:
			c.write(c.lastSent)
		}
	}
	return Message{}, false
}

// collect moves payload out of the input, and reports whether that used the input up.
func (c *Conn) collect() bool {
	end := bytes.IndexAny(c.input, "#$")
	if end < 0 {
		end = len(c.input)
	}
	kept := min(end, MaxPacket-len(c.payload))
	c.payload = append(c.payload, c.input[:kept]...)
	c.dropped += end - kept
	c.input = c.input[end:]
	return len(c.input) == 0
}

func (c *Conn) finish() (Message, bool) {
	if c.Trace != nil {
		c.Trace("got", c.payload)
	}
	var message Message
	claimed, err := strconv.ParseUint(string(c.trailer[1:]), 16, 8)
	switch sum := checksum(c.payload); {
	case c.dropped > 0:
		message.Err = fmt.Errorf("%w: %d bytes, above the limit of %d", ErrMalformed, MaxPacket+c.dropped, MaxPacket)
	case err == nil && byte(claimed) == sum:
		message.Packet = string(c.payload)
	case c.NoAck:
		message.Err = fmt.Errorf("%w: its checksum is %02x, not %q", ErrMalformed, sum, c.trailer[1:])
	default:
		c.write([]byte{'-'})
		return message, false
	}
	if !c.NoAck {
		c.write([]byte{'+'})
	}
	return message, true
}

// Send sends a packet. A failure ends the connection at the next Receive or Poll.
func (c *Conn) Send(reply *Reply) {
	frame := c.send('$', reply)
	if !c.NoAck {
		c.lastSent = append(c.lastSent[:0], frame...)
	}
}

// Notify sends a notification, which is never acknowledged.
func (c *Conn) Notify(reply *Reply) { c.send('%', reply) }

func (c *Conn) send(start byte, reply *Reply) []byte {
	if c.Trace != nil {
		c.Trace("sent", reply.payload())
	}
	frame := reply.frame(start)
	c.write(frame)
	return frame
}

func (c *Conn) write(data []byte) {
	if _, err := c.out.Write(data); err != nil {
		c.input, c.err = nil, err
	}
}
