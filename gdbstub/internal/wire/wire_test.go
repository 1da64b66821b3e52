package wire

import (
	"bytes"
	"encoding/hex"
	"io"
	"math/rand/v2"
	"strings"
	"testing"
	"testing/iotest"
)

type stream struct {
	io.Reader
	io.Writer
}

func TestAnyBytesSurviveTheWire(t *testing.T) {
	random := rand.NewChaCha8([32]byte{})
	for size := range 300 {
		data := make([]byte, size)
		_, _ = random.Read(data)
		var line bytes.Buffer
		conn := NewConn(stream{iotest.OneByteReader(&line), &line}, nil)
		conn.Send(new(Reply).Hex(data).Text(":").Binary(data))
		var sum byte
		for _, b := range line.Bytes()[1 : line.Len()-3] {
			sum += b
		}
		if !strings.HasPrefix(line.String(), "$"+hex.EncodeToString(data)) || !strings.HasSuffix(line.String(), hex.EncodeToString([]byte{sum})) {
			t.Fatalf("%x was sent as %q", data, line.String())
		}
		message, err := conn.Receive()
		args := NewArgs(message.Packet, 0)
		if err != nil || !bytes.Equal(args.Hex(), data) || !bytes.Equal(args.Expect(":").Binary(), data) || args.End() != nil {
			t.Fatalf("%x came back as %q (%v)", data, message.Packet, err)
		}
		conn.Close()
	}
}

func TestEscapesDoNotOverfillAPacket(t *testing.T) {
	if size := new(Reply).Binary(Fitting(bytes.Repeat([]byte("$"), MaxPacket))).Len(); size > MaxPacket || size < MaxPacket-64 {
		t.Errorf("the reply has %d bytes", size)
	}
}

func TestInputEndsALongWait(t *testing.T) {
	for _, expected := range []bool{false, true} {
		woken := make(chan struct{}, 1)
		conn := NewConn(stream{strings.NewReader("\x03"), io.Discard}, func() { woken <- struct{}{} })
		conn.Away(expected, func() { <-woken })
		if message, ok, err := conn.Poll(); !ok || !message.Interrupt {
			t.Errorf("got %+v (%v), want an interrupt", message, err)
		}
		conn.Close()
	}
}
