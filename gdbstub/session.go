package gdbstub

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/backstep-dev/backstep/gdbstub/internal/hostio"
	"github.com/backstep-dev/backstep/gdbstub/internal/tracing"
	"github.com/backstep-dev/backstep/gdbstub/internal/wire"
)

// What a handler returns in place of a reply.
var (
	errUnsupported = errors.New("unsupported packet") // the empty reply
	errNoReply     = errors.New("no reply is due")
)

var (
	errNoProcess = errors.New("no process is being debugged")
	errRunning   = fmt.Errorf("%w: the target is running, so interrupt it first", wire.ErrMalformed)
)

// maxComplaints bounds the log lines that one client's bad packets cause.
const maxComplaints = 20

// session is one client's connection.
type session struct {
	*Server
	conn   *wire.Conn
	out    wire.Reply // the reply to the packet in hand
	aside  wire.Reply // console output and notifications
	client dialect
	policy EventPolicy
	// allThreadEvents is what QThreadEvents chose, and threadOptions what QThreadOptions did.
	allThreadEvents bool
	threadOptions   map[Thread]uint64
	// done ends the connection after the reply in hand, and exit the server too.
	done, exit bool

	// general and resumed are what Hg and Hc chose. named is the thread last named by a stop, Hg or T.
	general, resumed, named Thread

	nonStop     bool
	awaited     bool // in all-stop mode, the client is waiting for a stop
	interrupted bool // an interrupt came while nothing ran, and is kept for the next resumption
	// found are the threads that go on running if the client chooses non-stop mode.
	found []Thread
	// greeting keeps their stops back until the client has listed those that there were. `?` abandons
	// a notification, and gdb takes whatever is in its list for a thread that was stopped all along.
	greeting bool
	// queue holds the stops of non-stop mode. The first has been sent, and awaits vStopped.
	queue []Stop

	stepOver   stepOver
	memory     []byte
	document   document
	branches   branchTracing
	unlisted   []Thread // what is left for qsThreadInfo
	symbols    []string // what is left to ask for by qSymbol
	files      hostio.Files
	archived   hostio.Archive
	frame      *tracing.Frame    // the trace frame that stands in for the target, if any
	uploads    []string          // what is left for qTsP or qTsV
	saved      map[string][]byte // registers kept by QSaveRegisterState
	saves      int
	complaints int
}

func newSession(server *Server, stream io.ReadWriter) *session {
	s := &session{
		Server: server, conn: wire.NewConn(stream, server.target.Wake), policy: defaultPolicy(),
		saved: map[string][]byte{}, threadOptions: map[Thread]uint64{},
	}
	s.conn.Trace = func(sent bool, payload []byte) {
		if s.options.DebugPackets {
			s.debugf("%s %q", map[bool]string{true: "sent", false: "got "}[sent], payload[:min(len(payload), 1024)])
		}
	}
	return s
}

func (s *session) close() {
	s.conn.Close()
	s.files.Close()
}

func (s *session) serve() error {
	s.found = s.unclaimedThreads()
	if err := errors.Join(s.target.Pause(), s.applyPolicy()); err != nil {
		return err
	}
	for !s.done && !s.exit {
		message, ok, lost := s.receive()
		var err error
		switch {
		case lost != nil:
			return nil
		case ok:
			s.handle(message)
		default:
			err = s.awaitStop()
		}
		if err != nil {
			return err
		}
	}
	if s.exit {
		return ErrExit
	}
	return nil
}

// receive blocks only if the target has nothing to say meanwhile.
func (s *session) receive() (wire.Message, bool, error) {
	if s.awaited || s.nonStop && len(s.queue) == 0 && !s.greeting || s.lingering != 0 && slices.Equal(s.processes(), []ID{s.lingering}) {
		return s.conn.Poll()
	}
	message, err := s.conn.Receive()
	return message, true, err
}

func (s *session) handle(message wire.Message) {
	s.out.Reset()
	err := message.Err
	if message.Interrupt {
		if err := s.interrupt(); err != nil {
			s.logf("Cannot interrupt: %v", err)
		}
		return
	}
	if err == nil {
		err = s.dispatch(message.Packet)
	}
	switch {
	case errors.Is(err, errNoReply):
		return
	case errors.Is(err, errUnsupported):
		s.out.Reset()
	case err != nil:
		s.writeError(message.Packet, err)
	case s.out.Len() == 0:
		s.out.Text("OK")
	}
	s.conn.Send(&s.out)
}

func (s *session) dispatch(packet string) error {
	name := packetName(packet)
	handler, known := handlers[name]
	switch {
	case !known, !handler.needs.metBy(s.target.Abilities()), s.disabled(name):
		return errUnsupported
	case s.awaited && !allowedWhileRunning[name]:
		return errRunning
	}
	return handler.run(s, wire.NewArgs(packet, len(name)))
}

func (s *session) disabled(name string) bool {
	return slices.Contains(s.options.Disabled.Packets, name)
}

// packetName returns the first word of a packet that has a long name, and else its first byte.
func packetName(packet string) string {
	if packet == "" || !strings.Contains("qQvjb", packet[:1]) {
		return packet[:min(len(packet), 1)]
	}
	if strings.HasPrefix(packet, "qThreadStopInfo") { // has no separator
		return "qThreadStopInfo"
	}
	if end := strings.IndexAny(packet, ":;,"); end >= 0 {
		return packet[:end]
	}
	return packet
}

func (s *session) writeError(packet string, err error) {
	if errors.Is(err, wire.ErrMalformed) && s.complaints < maxComplaints {
		s.complaints++
		s.logf("Refused %.40q: %v", packet, err)
	}
	s.out.Reset()
	text := fmt.Sprintf("%.1000s", err)
	switch name := packetName(packet); {
	case s.client.errorStrings:
		s.out.Text("E01;").Hex([]byte(text))
	case s.client.errorMessages, !s.client.lldb && alwaysTakesErrorText(name):
		s.out.Text("E.").Prose(text)
	default:
		s.out.Text("E01")
	}
}

// alwaysTakesErrorText reports whether every gdb shows the text of this packet's error.
func alwaysTakesErrorText(name string) bool {
	return name == "vAttach" || name == "vRun" || strings.HasPrefix(name, "QT") || strings.HasPrefix(name, "qT")
}

// console is the client's console, while the client waits for a stop or for a monitor command.
type console struct{ *session }

func (c console) Write(text []byte) (int, error) {
	const chunk = 200 // gdb's buffer may still have its initial size
	for part := range slices.Chunk(text, chunk) {
		c.conn.Send(c.aside.Reset().Text("O").Hex(part))
	}
	return len(text), nil
}

// tell shows the user a line from the target, on the client's console when the protocol allows.
func (s *session) tell(message string) {
	message = strings.TrimSuffix(message, "\n")
	switch {
	case message == "":
	case s.nonStop:
		s.logf("%s", message)
	default:
		_, _ = io.WriteString(console{s}, message+"\n")
	}
}
