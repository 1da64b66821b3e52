package report

import (
	"fmt"
	"io"
)

// Format is a way to write events.
type Format interface {
	// Append appends whole lines. It may hold an event back until the next call.
	Append(out []byte, e *Event) []byte
	// Pause appends whatever is held back, and End also what closes the output.
	Pause(out []byte) []byte
	End(out []byte) []byte
}

// NewFormat returns the format of that name.
func NewFormat(name string) (Format, error) {
	switch name {
	case "text":
		return &textFormat{calls: openCalls{}}, nil
	case "json":
		return jsonFormat{}, nil
	case "perfetto":
		return &perfettoFormat{}, nil
	case FoldedName:
		return &foldedFormat{map[string]int{}}, nil
	}
	return nil, fmt.Errorf("there is no format %q: choose text, json, perfetto or folded", name)
}

// Writer writes whole lines, so that the program's own output to the same place splits none.
// After an error it discards everything.
type Writer struct {
	format Format
	out    io.Writer
	buffer []byte
	err    error
}

// NewWriter returns a writer of a format.
func NewWriter(out io.Writer, format Format) *Writer { return &Writer{format: format, out: out} }

// Write buffers an event.
func (w *Writer) Write(e *Event) {
	const full = 64 << 10
	w.buffer = w.format.Append(w.buffer, e)
	if len(w.buffer) >= full {
		w.drain()
	}
}

// Flush writes what is buffered, and returns the first error so far. With idle it writes
// also what waits for a later event.
func (w *Writer) Flush(idle bool) error {
	if idle {
		w.buffer = w.format.Pause(w.buffer)
	}
	w.drain()
	return w.err
}

// Close ends the output.
func (w *Writer) Close() error {
	w.buffer = w.format.End(w.buffer)
	return w.Flush(false)
}

func (w *Writer) drain() {
	if w.err == nil && len(w.buffer) > 0 {
		if _, err := w.out.Write(w.buffer); err != nil {
			w.err = fmt.Errorf("write the trace: %w", err)
		}
	}
	w.buffer = w.buffer[:0]
}
