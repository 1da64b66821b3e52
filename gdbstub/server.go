package gdbstub

import (
	"cmp"
	"errors"
	"io"
	"slices"
)

// ErrExit is Serve's result when the client has told the server to end.
var ErrExit = errors.New("the client ended the server")

// Options configure a Server.
type Options struct {
	// Program is what the client's `run` starts, but for what the client says otherwise.
	Program Program
	// Log takes messages for the server's user, and Output what a dprintf prints. Either may be nil.
	Log, Output io.Writer
	// Debug logs each resumption and stop, DebugPackets each packet, and Timestamps adds the time to both.
	Debug, DebugPackets, Timestamps bool
	// DebugLog takes those lines. It is Log if nil.
	DebugLog io.Writer
	Disabled Disabled
}

// Disabled turns parts of the protocol off, for testing clients.
type Disabled struct {
	// Packets are answered as if unknown.
	Packets []string
	// StopThread leaves the thread out of stop replies, and StopDetails all but the signal.
	StopThread, StopDetails bool
}

// Server holds the parts that outlive a connection.
type Server struct {
	*backend
	control  *runControl
	launcher *launcher
}

// NewServer returns a server for a target whose threads, if it has any, are stopped.
func NewServer(target Target, options Options) *Server {
	options.Log = cmp.Or(options.Log, io.Discard)
	options.Output = cmp.Or(options.Output, io.Discard)
	options.DebugLog = cmp.Or(options.DebugLog, options.Log)
	b := &backend{target, options}
	launcher := &launcher{backend: b, program: options.Program}
	launcher.program.Env = slices.Clone(options.Program.Env)
	return &Server{b, newRunControl(b), launcher}
}

// Serve talks to one client until it leaves, and then takes its breakpoints out.
// Threads that were running run on, and need Idle. The caller closes the stream, which must end
// any Read that is outstanding.
func (s *Server) Serve(stream io.ReadWriter) error {
	s.control.admitClient()
	session := newSession(newLink(s.backend, stream), s.control, s.launcher)
	err := session.serve()
	s.logError(session.close())
	return err
}

// Extended reports whether a client has asked for extended mode, in which a server outlives its processes.
func (s *Server) Extended() bool { return s.launcher.extended }

// Unattended reports whether a client has left tracepoints or dprintfs to work in a process without it.
func (s *Server) Unattended(pid ID) bool { return s.control.unattended(pid) }

// Detach lets a process go, between clients. The target must have Processes.
func (s *Server) Detach(pid ID) error { return s.control.detach(pid) }

// Idle looks after the target between clients. A thread that gets a signal or ends a step waits
// for the next client, unless the last one has left its process to work unattended.
// It returns after Target.Wake, and when a process ends.
func (s *Server) Idle() error {
	for {
		stop, ok, err := s.control.next(s.target.Wait)
		if err != nil || !ok || stop.endsProcess() {
			return err
		}
		if stop.Message != "" {
			s.logf("%s", stop.Message)
		}
		if (stop.Reason == Signalled || stop.Reason == Stepped) && !s.Unattended(stop.Thread.PID) {
			s.control.remember(stop)
		} else if err := s.control.carryOn(stop); err != nil {
			return err
		}
	}
}
