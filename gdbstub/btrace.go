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

func branchTracer(a *Abilities) bool { return a.BranchTracer != nil }

const defaultBranchBuffer, maxBranchBuffer = 16 << 10, 256 << 20

// branchTracing is what the client has asked of the BranchTracer.
type branchTracing struct {
	size    int // for the next thread, or 0
	threads map[Thread]*branchBuffer
}

type branchBuffer struct {
	size int
	sent []byte
}

func (s *session) configureBranchTrace(args *wire.Args) error {
	if !args.Accept(":pt:size=") {
		return errUnsupported
	}
	args.Accept("0x")
	size := args.Number()
	if err := args.End(); err != nil {
		return err
	}
	s.branches.size = int(min(max(size, 4096), maxBranchBuffer))
	return nil
}

func (s *session) switchBranchTrace(args *wire.Args) error {
	format := args.Expect(":").Rest()
	thread, err := s.current(args)
	tracer, buffer := s.target.Abilities().BranchTracer, s.branches.threads[thread]
	switch {
	case err != nil:
		return err
	case format == "off" && buffer == nil:
		return errNoBranchTrace
	case format == "off":
		delete(s.branches.threads, thread)
		return tracer.StopBranchTrace(thread)
	case format != "pt":
		return fmt.Errorf("there is no trace format %q: use `record btrace pt`", format)
	case buffer != nil:
		return errors.New("the thread is being traced already")
	}
	if buffer = (&branchBuffer{size: s.branches.size}); buffer.size == 0 {
		buffer.size = defaultBranchBuffer
	}
	if err := tracer.StartBranchTrace(thread, buffer.size); err != nil {
		return err
	}
	if s.branches.threads == nil {
		s.branches.threads = map[Thread]*branchBuffer{}
	}
	s.branches.threads[thread] = buffer
	return nil
}

func (s *session) stopBranchTraces() {
	for thread := range s.branches.threads {
		if err := s.target.Abilities().BranchTracer.StopBranchTrace(thread); err != nil {
			s.logf("%v", err)
		}
	}
}

var errNoBranchTrace = errors.New("the thread is not being traced: `record btrace pt` begins that")

// branchConfigDocument fails unless tracing is on. gdb asks on connecting, and one without XML support
// gives up the connection if it gets a document.
func (s *session) branchConfigDocument(annex string) ([]byte, error) {
	thread, err := s.current(wire.NewArgs(annex, 0))
	buffer := s.branches.threads[thread]
	if buffer == nil {
		return nil, errNoBranchTrace
	}
	var m markup
	m.add(`<btrace-conf version="1.0"><pt size="%#x"/></btrace-conf>`, buffer.size)
	return m.Bytes(), err
}

func (s *session) branchDocument(annex string) ([]byte, error) {
	thread, err := s.current(wire.NewArgs("", 0))
	buffer := s.branches.threads[thread]
	switch {
	case err != nil:
		return nil, err
	case buffer == nil:
		return nil, errNoBranchTrace
	case annex != "all" && annex != "new": // after "delta" gdb asks for "new"
		return nil, fmt.Errorf("a PT trace cannot be read as %q", annex)
	}
	trace, err := s.target.Abilities().BranchTracer.BranchTrace(thread)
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
