package gdbstub

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/gdbstub/internal/tracing"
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

// Server holds what outlives a connection.
type Server struct {
	target  Target
	options Options
	program Program // the last that was run

	extended bool
	// stops has the last reported stop of each thread that has not run since.
	stops  map[Thread]Stop
	latest Stop

	sites   map[siteKey]*site
	watches map[watchKey]struct{}

	experiment *tracing.Experiment
	traced     ID // the process that the experiment runs in
	// collected has, for a thread that stands at a tracepoint, the address that it has already collected at.
	collected map[Thread]arch.Addr
	// ownStops has the kind of stop that a thread is about to make for a tracepoint's sake alone.
	ownStops map[Thread]Reason
	// clientSteps has the threads that the client, and not just a tracepoint, is stepping.
	clientSteps map[Thread]bool
	// lingering is a process that the client has detached from, and that stays traced.
	lingering ID
}

// NewServer returns a server for a target whose threads, if it has any, are stopped.
func NewServer(target Target, options Options) *Server {
	for _, writer := range []*io.Writer{&options.Log, &options.Output} {
		if *writer == nil {
			*writer = io.Discard
		}
	}
	if options.DebugLog == nil {
		options.DebugLog = options.Log
	}
	s := &Server{
		target: target, options: options, program: options.Program,
		stops: map[Thread]Stop{}, sites: map[siteKey]*site{}, watches: map[watchKey]struct{}{},
		experiment: tracing.NewExperiment(),
		collected:  map[Thread]arch.Addr{}, ownStops: map[Thread]Reason{}, clientSteps: map[Thread]bool{},
	}
	s.program.Env = slices.Clone(s.program.Env)
	return s
}

// Serve talks to one client until it leaves, and then takes its breakpoints out.
// Threads that were running run on, and need Idle. The caller closes the stream, which must end
// any Read that is outstanding.
func (s *Server) Serve(stream io.ReadWriter) error {
	s.lingering = 0
	session := newSession(s, stream)
	defer session.close()
	defer session.stopBranchTraces()
	err := session.serve()
	if err := session.leave(); err != nil {
		s.logf("%v", err)
	}
	return err
}

// Extended reports whether a client has asked for extended mode, in which a server outlives its processes.
func (s *Server) Extended() bool { return s.extended }

// Unattended reports whether a client has left tracepoints or dprintfs to work in a process without it.
func (s *Server) Unattended(pid ID) bool {
	for key, site := range s.sites {
		if key.pid == pid && site.client != nil && site.client.persistent {
			return true
		}
	}
	return pid == s.lingering || pid == s.traced && s.experiment.Running() && s.experiment.Disconnected
}

// Detach lets a process go, between clients. The target must have Processes.
func (s *Server) Detach(pid ID) error {
	err := s.target.Abilities().Processes.Detach(pid)
	if err == nil {
		s.forgetProcess(pid)
	}
	return err
}

// Idle looks after the target between clients. A thread that gets a signal or ends a step waits
// for the next client, unless the last one has left its process to work unattended.
// It returns after Target.Wake, and when a process ends.
func (s *Server) Idle() error {
	for {
		stop, ok, err := s.nextStop(s.target.Wait)
		if err != nil || !ok || stop.endsProcess() {
			return err
		}
		if stop.Message != "" {
			s.logf("%s", stop.Message)
		}
		if (stop.Reason == Signalled || stop.Reason == Stepped) && !s.Unattended(stop.Thread.PID) {
			s.stops[stop.Thread], s.latest = stop, stop
		} else if err := s.carryOn(stop); err != nil {
			return err
		}
	}
}

// leave takes out all that was there for this client. The signals that it had passed still pass.
func (s *session) leave() error {
	if !s.experiment.Disconnected {
		s.experiment.Stop(tracing.ClientLeft, "")
	}
	s.allThreadEvents, s.threadOptions, s.policy.ClaimTraps = false, nil, false
	problems := []error{s.dropClientBreakpoints(), s.applyPolicy()}
	if events := s.target.Abilities().Events; events != nil {
		for _, pid := range s.processes() {
			problems = append(problems, events.CatchSyscalls(pid, nil))
		}
	}
	return errors.Join(problems...)
}

func (s *Server) processes() (pids []ID) {
	for _, thread := range s.target.Threads() {
		if !slices.Contains(pids, thread.PID) {
			pids = append(pids, thread.PID)
		}
	}
	return pids
}

func (s *Server) logf(format string, args ...any) {
	_, _ = fmt.Fprintf(s.options.Log, format+"\n", args...) // there is nowhere else to say so
}

func (s *Server) debugf(format string, args ...any) {
	if s.options.Timestamps {
		format = time.Now().Format("15:04:05.000000 ") + format
	}
	_, _ = fmt.Fprintf(s.options.DebugLog, format+"\n", args...)
}
