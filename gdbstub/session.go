package gdbstub

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/gdbstub/internal/wire"
)

var errRunning = fmt.Errorf("%w: the target is running, so interrupt it first", wire.ErrMalformed)

// allowedWhileRunning are the packets that are in place while an all-stop client waits for a stop.
var allowedWhileRunning = map[string]bool{"k": true, "vKill": true, "vCtrlC": true}

// maxComplaints bounds the log lines that one client's bad packets cause.
const maxComplaints = 20

// session is one client's connection: the loop that gives each packet to the part that has registered it.
type session struct {
	*link
	table      table
	complaints int

	control  *runControl
	events   *eventFilter
	waiter   *waiter
	branches *branchTracing
	files    *hostFiles
}

// newSession makes the parts. Each is given only parts that come before it.
func newSession(l *link, control *runControl, launcher *launcher) *session {
	threads := &selection{link: l}
	view := &view{link: l, threads: threads, tracer: control.tracer}
	events := newEventFilter(l, control, threads)
	reporter := &reporter{link: l, control: control, threads: threads, events: events}
	notifier := &notifier{link: l, control: control, events: events, reporter: reporter}
	stepOver := &stepOver{link: l, lifted: map[arch.Addr]bool{}}
	waiter := &waiter{link: l, events: events, reporter: reporter, notifier: notifier, stepOver: stepOver}
	branches := &branchTracing{link: l, threads: threads, size: defaultBranchBuffer, buffers: map[Thread]*branchBuffer{}}
	files := &hostFiles{link: l}
	monitor := &monitor{link: l, threads: threads}
	s := &session{link: l, control: control, events: events, waiter: waiter, branches: branches, files: files}
	s.table.packets = map[string]packet{}
	for _, part := range []interface{ register(*table) }{
		s, launcher, threads, view, events, reporter, notifier, waiter, branches, files,
		&registers{link: l, view: view},
		&memory{link: l, view: view},
		&resumer{link: l, control: control, threads: threads, notifier: notifier, waiter: waiter, stepOver: stepOver},
		&pointPackets{points: control.points, threads: threads, stepOver: stepOver},
		&tracePackets{link: l, control: control, tracer: control.tracer, threads: threads, view: view},
		&lifetime{link: l, control: control, launcher: launcher, threads: threads, reporter: reporter, notifier: notifier, waiter: waiter},
		&objects{link: l, threads: threads, view: view},
		&threadLocals{link: l, threads: threads},
		&lldbPackets{link: l, threads: threads, view: view, saved: map[string][]byte{}},
		monitor, &delvePackets{link: l, threads: threads, events: events, reporter: reporter, monitor: monitor},
	} {
		part.register(&s.table)
	}
	return s
}

func (s *session) register(t *table) {
	t.add("qSupported", always, s.negotiate, "multiprocess+", "error-message+")
	t.offer("QStartNoAckMode", always, bare(s.startNoAckMode))
}

func (s *session) negotiate(args *wire.Args) error {
	args.Accept(":")
	s.client.offers = parseOffers(args.Rest()) // all anew: on a serial line, this may be another client
	s.out.Printf("PacketSize=%x", wire.MaxPacket)
	for _, feature := range s.table.features {
		if s.available(strings.TrimSuffix(feature.name, "+"), feature.needs) {
			s.out.Text(";").Text(feature.name)
		}
	}
	s.events.policy.ClaimTraps = s.client.swbreak && !s.client.delve
	return s.events.apply()
}

func (s *session) startNoAckMode() error {
	s.conn.NoAck = true
	return nil
}

func (s *session) serve() error {
	if err := errors.Join(s.target.Pause(), s.events.apply()); err != nil {
		return err
	}
	for !s.done && !s.exit {
		message, ok, lost := s.receive()
		if lost != nil {
			return nil
		}
		if ok {
			s.handle(message)
		} else if err := s.waiter.awaitStop(); err != nil {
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
	if s.waiter.wantsStop() || s.control.onlyLingers() {
		return s.conn.Poll()
	}
	message, err := s.conn.Receive()
	return message, true, err
}

func (s *session) handle(message wire.Message) {
	if message.Interrupt {
		s.waiter.interruptOrLog()
		return
	}
	s.out.Reset()
	err := message.Err
	if err == nil {
		err = s.dispatch(message.Packet)
	}
	switch {
	case errors.Is(err, errNoReply):
		return
	case errors.Is(err, wire.ErrUnsupported):
		s.out.Reset()
	case err != nil:
		if errors.Is(err, wire.ErrMalformed) && s.complaints < maxComplaints {
			s.complaints++
			s.logf("Refused %.40q: %v", message.Packet, err)
		}
		s.writeError(packetName(message.Packet), err)
	case s.out.Len() == 0:
		s.out.Text("OK")
	}
	s.conn.Send(&s.out)
}

func (s *session) dispatch(text string) error {
	name := packetName(text)
	if name != s.transfer.packet {
		s.transfer = transfer{packet: name}
	}
	packet, known := s.table.packets[name]
	switch {
	case !known || !s.available(name, packet.needs):
		return wire.ErrUnsupported
	case s.waiter.awaited && !allowedWhileRunning[name]:
		return errRunning
	}
	return packet.run(wire.NewArgs(text, len(name)))
}

func (s *session) available(name string, needs need) bool {
	return needs(s.target.Abilities()) && !slices.Contains(s.options.Disabled.Packets, name)
}

// close takes out all that was there for this client.
func (s *session) close() error {
	defer s.conn.Close()
	defer s.files.host.Close()
	return errors.Join(s.control.dismissClient(), s.events.reset(), s.branches.stopAll())
}
