package gdbstub

import (
	"fmt"
	"io"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/backstep-dev/backstep/gdbstub/internal/wire"
)

// backend is what every part works with: the target, the options, and the logs that those name.
type backend struct {
	target  Target
	options Options
}

func (b *backend) processes() (pids []ID) {
	for _, thread := range b.target.Threads() {
		if !slices.Contains(pids, thread.PID) {
			pids = append(pids, thread.PID)
		}
	}
	return pids
}

func (b *backend) logf(format string, args ...any) {
	_, _ = fmt.Fprintf(b.options.Log, format+"\n", args...) // there is nowhere else to say so
}

// logError logs an error, unless it is nil, that no reply can carry.
func (b *backend) logError(err error) {
	if err != nil {
		b.logf("%v", err)
	}
}

func (b *backend) debugf(format string, args ...any) {
	if b.options.Timestamps {
		format = time.Now().Format("15:04:05.000000 ") + format
	}
	_, _ = fmt.Fprintf(b.options.DebugLog, format+"\n", args...)
}

// link is how the parts of a session speak to its client.
type link struct {
	*backend
	conn       *wire.Conn
	out        wire.Reply // the reply to the packet in hand
	unprompted wire.Reply // console output and notifications
	client     dialect
	transfer   transfer
	// done ends the connection after the reply in hand, and exit the server too.
	done, exit bool
	// skipStep has the next step answered without a move.
	skipStep bool
}

// dialect is how a client wants to be spoken to.
type dialect struct {
	offers
	nonStop                        bool
	lldb, errorStrings, bareBinary bool
	delve                          bool
}

// offers are what a client's qSupported says that it understands.
type offers struct {
	multiprocess, swbreak, hwbreak, noResumed bool
	forkEvents, vforkEvents, execEvents       bool
	xml, errorMessages, singleArgument        bool
}

func parseOffers(list string) offers {
	has := func(offer string) bool { return strings.Contains(";"+list+";", ";"+offer+"+;") }
	return offers{
		multiprocess: has("multiprocess"), swbreak: has("swbreak"), hwbreak: has("hwbreak"), noResumed: has("no-resumed"),
		forkEvents: has("fork-events"), vforkEvents: has("vfork-events"), execEvents: has("exec-events"),
		// Only a gdb for x86 says that it reads XML.
		xml:           strings.Contains(";"+list, ";xmlRegisters=") || runtime.GOARCH != "amd64",
		errorMessages: has("error-message"), singleArgument: has("single-inf-arg"),
	}
}

func newLink(b *backend, stream io.ReadWriter) *link {
	conn := wire.NewConn(stream, b.target.Wake)
	conn.Trace = func(direction string, payload []byte) {
		if b.options.DebugPackets {
			b.debugf("%-4s %q", direction, payload[:min(len(payload), 1024)])
		}
	}
	return &link{backend: b, conn: conn}
}

func (l *link) writeThread(out *wire.Reply, thread Thread) *wire.Reply {
	if l.client.multiprocess {
		out.Text("p").Number(uint64(thread.PID)).Text(".")
	}
	return out.Number(uint64(thread.TID))
}

// writeError replaces the reply to the named packet, with as much of the error's text as the client takes.
func (l *link) writeError(name string, err error) {
	l.out.Reset()
	text := fmt.Sprintf("%.1000s", err)
	everyGDBShowsIt := name == "vAttach" || name == "vRun" || strings.HasPrefix(name, "QT") || strings.HasPrefix(name, "qT")
	switch {
	case l.client.errorStrings:
		l.out.Text("E01;").Hex([]byte(text))
	case l.client.errorMessages, !l.client.lldb && !l.client.delve && everyGDBShowsIt:
		l.out.Text("E.").Prose(text)
	default:
		l.out.Text("E01")
	}
}

// console is the client's console, while the client waits for a stop or for a monitor command.
type console struct{ *link }

func (c console) Write(text []byte) (int, error) {
	const chunk = 200 // gdb's buffer may still have its initial size
	for part := range slices.Chunk(text, chunk) {
		c.conn.Send(c.unprompted.Reset().Text("O").Hex(part))
	}
	return len(text), nil
}

// tell shows the user a line from the target, on the client's console when the protocol allows.
func (l *link) tell(message string) {
	message = strings.TrimSuffix(message, "\n")
	switch {
	case message == "":
	case l.client.nonStop:
		l.logf("%s", message)
	default:
		_, _ = io.WriteString(console{l}, message+"\n")
	}
}
