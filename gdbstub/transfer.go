package gdbstub

import (
	"bytes"
	"encoding/xml"
	"fmt"

	"github.com/backstep-dev/backstep/gdbstub/internal/wire"
)

// transfer is an object that the client is reading in parts, which must agree.
// A packet of any other name ends it, since the object may change from then on.
type transfer struct {
	packet, annex string
	text          []byte // nil if no more parts are due
}

// document serves the qXfer reads of one object.
func (l *link) document(build func(annex string) ([]byte, error)) handler {
	kept := &l.transfer
	return func(args *wire.Args) error {
		annex, offset, size := args.Expect(":").Until(":"), args.Expect(":").Number(), args.Expect(",").Number()
		if err := args.End(); err != nil {
			return err
		}
		if offset == 0 || kept.text == nil || annex != kept.annex {
			text, err := build(annex)
			if err != nil {
				return err
			}
			kept.text, kept.annex = text, annex
		}
		rest := kept.text[min(offset, uint64(len(kept.text))):]
		part := wire.Fitting(rest[:min(size, uint64(len(rest)))])
		if len(part) < len(rest) {
			l.out.Text("m").Binary(part)
		} else {
			l.out.Text("l").Binary(part)
			kept.text = nil
		}
		return nil
	}
}

// markup builds XML.
type markup struct{ bytes.Buffer }

// add formats, escaping every string among the values.
func (m *markup) add(format string, values ...any) {
	for i, value := range values {
		if text, ok := value.(string); ok {
			var escaped bytes.Buffer
			_ = xml.EscapeText(&escaped, []byte(text)) // a Buffer does not fail
			values[i] = escaped.String()
		}
	}
	m.Write(fmt.Appendf(nil, format, values...))
}
