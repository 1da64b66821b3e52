package gdbstub

import (
	"bytes"
	"errors"
	"fmt"

	"github.com/backstep-dev/backstep/gdbstub/internal/wire"
)

// BranchTracer is the ability to keep Intel PT packets for gdb's `record btrace pt`, which decodes them itself.
type BranchTracer interface {
	// StartBranchTrace keeps at least the last size bytes of a thread's packets, where that can be done.
	StartBranchTrace(thread Thread, size int) error
	StopBranchTrace(thread Thread) error
	BranchTrace(thread Thread) (BranchTrace, error)
}

// BranchTrace is a thread's latest packets, with no loss among them.
type BranchTrace struct {
	Packets []byte
	// Family, Model and Stepping name the Intel processor whose errata apply. Family is 0 for none.
	Family, Model, Stepping int
}

const defaultBranchBuffer, maxBranchBuffer = 16 << 10, 256 << 20

// branchTracing serves `record btrace pt`.
type branchTracing struct {
	*link
	threads *selection
	size    int // for the next thread
	buffers map[Thread]*branchBuffer
}

func (b *branchTracing) register(t *table) {
	t.add("Qbtrace", hasBranchTracer, b.switchBranchTrace)
	t.add("Qbtrace-conf", hasBranchTracer, b.configureBranchTrace)
	t.add("qXfer:btrace:read", hasBranchTracer, b.document(b.branchDocument))
	t.add("qXfer:btrace-conf:read", hasBranchTracer, b.document(b.branchConfigDocument))
	// A gdb that cannot read the configuration would hang up.
	usable := func(a *Abilities) bool { return b.client.xml && hasBranchTracer(a) }
	t.announce(usable, "Qbtrace:pt+", "Qbtrace:off+", "Qbtrace-conf:pt:size+", "qXfer:btrace:read+", "qXfer:btrace-conf:read+")
}

type branchBuffer struct {
	size int
	sent []byte
}

func (b *branchTracing) configureBranchTrace(args *wire.Args) error {
	if !args.Accept(":pt:size=") {
		return wire.ErrUnsupported
	}
	args.Accept("0x")
	size := args.Number()
	if err := args.End(); err != nil {
		return err
	}
	b.size = int(min(max(size, 4096), maxBranchBuffer))
	return nil
}

func (b *branchTracing) switchBranchTrace(args *wire.Args) error {
	format := args.Expect(":").Rest()
	thread, err := b.threads.current(args)
	tracer, buffer := b.target.Abilities().BranchTracer, b.buffers[thread]
	switch {
	case err != nil:
		return err
	case format == "off" && buffer == nil:
		return errNoBranchTrace
	case format == "off":
		delete(b.buffers, thread)
		return tracer.StopBranchTrace(thread)
	case format != "pt":
		return fmt.Errorf("there is no trace format %q: use `record btrace pt`", format)
	case buffer != nil:
		return errors.New("the thread is being traced already")
	}
	if err := tracer.StartBranchTrace(thread, b.size); err != nil {
		return err
	}
	b.buffers[thread] = &branchBuffer{size: b.size}
	return nil
}

func (b *branchTracing) stopAll() (err error) {
	for thread := range b.buffers {
		err = errors.Join(err, b.target.Abilities().BranchTracer.StopBranchTrace(thread))
	}
	return err
}

var errNoBranchTrace = errors.New("the thread is not being traced: `record btrace pt` begins that")

// branchConfigDocument fails unless tracing is on. gdb asks on connecting, and one without XML support
// gives up the connection if it gets a document.
func (b *branchTracing) branchConfigDocument(annex string) ([]byte, error) {
	thread, err := b.threads.current(wire.NewArgs(annex, 0))
	buffer := b.buffers[thread]
	if buffer == nil {
		return nil, errNoBranchTrace
	}
	var m markup
	m.add(`<btrace-conf version="1.0"><pt size="%#x"/></btrace-conf>`, buffer.size)
	return m.Bytes(), err
}

func (b *branchTracing) branchDocument(annex string) ([]byte, error) {
	thread, err := b.threads.current(wire.NewArgs("", 0))
	buffer := b.buffers[thread]
	switch {
	case err != nil:
		return nil, err
	case buffer == nil:
		return nil, errNoBranchTrace
	case annex != "all" && annex != "new": // after "delta" gdb asks for "new"
		return nil, fmt.Errorf("a PT trace cannot be read as %q", annex)
	}
	trace, err := b.target.Abilities().BranchTracer.BranchTrace(thread)
	if err != nil {
		return nil, err
	}
	packets := trace.Packets[max(0, len(trace.Packets)-buffer.size):]
	var m markup
	m.add(`<btrace version="1.0">`)
	if len(packets) > 0 && (annex == "all" || !bytes.Equal(packets, buffer.sent)) {
		m.add(`<pt>`)
		if trace.Family != 0 {
			m.add(`<pt-config><cpu vendor="GenuineIntel" family="%d" model="%d" stepping="%d"/></pt-config>`, trace.Family, trace.Model, trace.Stepping)
		}
		m.add(`<raw>%x</raw></pt>`, packets)
	}
	m.add(`</btrace>`)
	buffer.sent = packets
	return m.Bytes(), nil
}
