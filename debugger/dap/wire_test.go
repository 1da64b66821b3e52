package dap

import (
	"bufio"
	"bytes"
	"strings"
	"testing"
)

func FuzzDAPRequest(f *testing.F) {
	for _, arguments := range []string{
		`{"program":"a","args":["b"],"env":{"A":null,"B":"c"},"cwd":"/"}`, `{"pid":"12"}`, `{"target":"unix:a"}`, `{"recording":"r","part":2}`,
	} {
		var seed bytes.Buffer
		if err := writeMessage(&seed, message{Seq: 1, Type: "request", Command: "launch", Arguments: []byte(arguments)}); err != nil {
			f.Fatal(err)
		}
		f.Add(seed.Bytes())
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		request, err := readMessage(bufio.NewReader(bytes.NewReader(data)))
		if err != nil {
			return
		}
		var relayed bytes.Buffer
		if err := writeMessage(&relayed, request); err != nil {
			t.Fatal(err)
		}
		if again, err := readMessage(bufio.NewReader(&relayed)); err != nil || again.Seq != request.Seq || again.Command != request.Command {
			t.Fatalf("%+v was relayed as %+v: %v", request, again, err)
		}
		if c, err := parseConfiguration(request); err == nil {
			if to, err := c.connection(nil); err == nil && strings.ContainsAny(to.Target+to.Program+to.Sysroot, "\r\n") {
				t.Fatalf("%+v would be more than one gdb command", to)
			}
		}
	})
}
