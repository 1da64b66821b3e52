// Package gdbserver runs the stub as gdbserver would: it starts or attaches to a process,
// serves one client after another, and decides what becomes of the processes in between.
package gdbserver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/debugger/target"
	"github.com/backstep-dev/backstep/gdbstub"
	"github.com/backstep-dev/backstep/gdbstub/transport"
	"github.com/backstep-dev/backstep/linux/output"
	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder/parts"
	"github.com/backstep-dev/backstep/trace/kernel"
)

// Config is a command line.
type Config struct {
	// Comm says where clients connect: HOST:PORT, :PORT, unix:PATH, a serial device, - or stdio.
	Comm string
	// Attach is a process to attach to. If it is 0, Server.Program is launched, unless that has no Path.
	Attach gdbstub.ID
	// Replay is a recording to serve in place of a process, and ReplayPart and ReplayAt are a parts.Source's Part and At.
	Replay, ReplayPart, ReplayAt string
	// Multi keeps the stub running with no process. Once ends it with its first client.
	Multi, Once bool
	// Log takes what the stub tells its user. It stands in for the Log of both Target and Server.
	Log    io.Writer
	Target target.Config
	Server gdbstub.Options
	// Ready, unless nil, is called on the tracer's thread once the first client can connect.
	Ready func()
	// Replaying, unless nil, is called in place of announcing where to connect. It needs Replay, and TCP.
	Replaying func(recording *parts.Recording, address string) error
	// Unpacked, unless nil, is given the script that shows gdb a recording's own sources, in place of telling the user.
	Unpacked func(script string)
	// Connected, unless nil, is called there as each client comes.
	Connected func()
	// OwnsThread makes the caller's thread the tracer: see ptrace.RunHere.
	OwnsThread bool
}

// Run serves until there is nothing left to do, or ctx ends. Then it kills what it
// launched, and detaches from what it attached to.
func Run(ctx context.Context, config Config) error {
	if err := config.Target.Check(); err != nil {
		return err
	}
	if config.Replay != "" {
		if err := config.openRecording(); err != nil {
			return err
		}
		defer config.Target.Replay.Recording.Close()
		defer config.Target.Replay.Files.Close() //nolint:errcheck // nothing more can be done
		config.offerScript(config.Target.Replay.Files.Script())
	}
	listener, err := transport.Listen(config.Comm, config.Log)
	if err != nil {
		return err
	}
	defer listener.Close()
	config.Target.Log, config.Server.Log = config.Log, config.Log
	config.Target.Ending = func() bool { return ctx.Err() != nil }
	switch transport.KindOf(config.Comm) {
	case transport.Stdio:
		config.Once, config.Server.Output = true, config.Log
		if config.Replay != "" {
			break
		}
		null, err := os.Open(os.DevNull)
		if err != nil {
			return err
		}
		defer func() { _ = null.Close() }()
		config.Target.Stdin, config.Target.Stdout, config.Target.Foreground = null, os.Stderr, false
		_, _ = fmt.Fprintln(config.Log, "stdin/stdout redirected")
	case transport.Serial:
		// The line may garble bytes, and one client follows another without a sign.
		config.Server.Disabled.Packets = append(config.Server.Disabled.Packets, "QStartNoAckMode")
	}
	trace := ptrace.Run
	if config.OwnsThread {
		trace = ptrace.RunHere
	}
	return trace(func(tracer *ptrace.Tracer) (err error) {
		debugged, err := target.Open(tracer, config.Target)
		if err != nil {
			return err
		}
		defer func() { err = errors.Join(err, debugged.Close()) }()
		defer context.AfterFunc(ctx, func() { listener.Close(); debugged.Wake() })()
		s := &stub{Config: config, listener: listener, target: debugged, server: gdbstub.NewServer(debugged, config.Server)}
		return s.run(ctx)
	})
}

type stub struct {
	Config
	listener transport.Listener
	target   *target.Target
	server   *gdbstub.Server
	// releasedStart is when the Attach process started, while it runs free between clients.
	releasedStart string
}

func (s *stub) run(ctx context.Context) error {
	if err := s.start(); err != nil {
		return err
	}
	if s.Replaying == nil {
		s.listener.Announce()
	} else if err := s.Replaying(s.Target.Replay.Recording, transport.Address(s.listener)); err != nil {
		return err
	}
	if s.Ready != nil {
		s.Ready()
	}
	for {
		stream, err := s.accept(ctx)
		if stream == nil {
			return err
		}
		if err = s.serve(ctx, stream); errors.Is(err, gdbstub.ErrExit) || ctx.Err() != nil {
			return nil
		} else if err != nil {
			return err
		}
		if s.Once || s.finished() {
			return s.finish(ctx)
		}
		if err := s.releaseAttached(); err != nil {
			return err
		}
		_, _ = fmt.Fprintln(s.Log, "Remote side has terminated connection.  The stub waits for another.")
		s.listener.Announce()
	}
}

func (s *stub) start() (err error) {
	processes := s.target.Abilities().Processes
	if s.Attach != 0 {
		err = processes.Attach(s.Attach)
	} else if s.Server.Program.Path != "" || s.Replay != "" {
		_, err = processes.Launch(s.Server.Program)
	}
	return err
}

func (s *stub) finished() bool {
	return !s.Multi && !s.server.Extended() && s.releasedStart == "" && len(s.target.Processes()) == 0
}

// finish waits for a launched program that the client has detached from, so as not to orphan it.
func (s *stub) finish(ctx context.Context) error {
	s.listener.Close()
	if err := s.target.EndAll(); err != nil {
		return err
	}
	return s.target.Outlive(func() bool { return ctx.Err() != nil })
}

// accept looks after the target until a client comes. It returns none if the stub is to end.
func (s *stub) accept(ctx context.Context) (*transport.Stream, error) {
	var stream *transport.Stream
	accepted := make(chan error, 1)
	go func() {
		var err error
		stream, err = s.listener.Accept()
		accepted <- err
		s.target.Wake()
	}()
	for len(accepted) == 0 {
		if err := s.server.Idle(); err != nil || s.finished() {
			return nil, err
		}
	}
	if err := <-accepted; ctx.Err() == nil {
		return stream, err
	}
	return nil, nil
}

func (s *stub) serve(ctx context.Context, stream *transport.Stream) error {
	defer stream.Close()
	defer context.AfterFunc(ctx, stream.Close)()
	if s.Once {
		s.listener.Close()
	}
	if s.Connected != nil {
		s.Connected()
	}
	if started := s.releasedStart; started != "" {
		s.releasedStart = ""
		if startTime(s.Attach) != started {
			return fmt.Errorf("process %d has ended: %w", s.Attach, unix.ESRCH)
		}
		if err := s.target.Attach(s.Attach); err != nil {
			return err
		}
	}
	client := spooledStream{stream, output.NewSpool(stream, output.Attached(false, s.Target.Ending))}
	defer client.spool.Flush() //nolint:errcheck // the client may have gone
	defer s.target.ClientLeft()
	return s.server.Serve(client)
}

// spooledStream keeps a client that has stopped reading from holding up the tracer, and so the threads that run.
type spooledStream struct {
	*transport.Stream
	spool *output.Spool
}

func (s spooledStream) Write(data []byte) (done int, err error) {
	if s.spool.Idle() {
		done = s.TryWrite(data)
	}
	n, err := s.spool.Write(data[done:])
	return done + n, err
}

// releaseAttached lets attached processes run free, since the client may be gone for good.
// The one on the command line is attached to again for the next client.
func (s *stub) releaseAttached() error {
	for _, pid := range s.target.Processes() {
		if !s.target.Attached(pid) || s.server.Unattended(pid) {
			continue
		}
		if pid == s.Attach {
			s.releasedStart = startTime(pid)
		}
		if err := s.server.Detach(pid); err != nil {
			return err
		}
	}
	return nil
}

// startTime tells a process from a later one with the same id. It is empty for one that has gone.
func startTime(pid gdbstub.ID) string {
	stat, err := procfs.ReadStat(ptrace.TID(pid))
	if err != nil {
		return ""
	}
	return fmt.Sprint(stat.Started)
}

// openRecording comes before listening, so that no client waits on a file that is refused.
func (c *Config) openRecording() error {
	t := &c.Target
	if t.Mode != "" && t.Mode != target.RecordAuto && t.Mode != target.RecordFull || t.Chaos || t.Paranoid || len(t.KernelEvents) > 0 || t.FreezeOn != "" {
		return errors.New("a recording is replayed as it was made: give --record, --chaos, --paranoid, --kernel-events and --freeze-on only with a live program")
	}
	opened, err := parts.Open(parts.Source{Path: c.Replay, Part: c.ReplayPart, At: c.ReplayAt, History: t.History}, cmp.Or(t.Warnings, c.Log))
	if err != nil {
		return err
	}
	entries, err := kernel.StoredEntries(opened.File, opened.Part.PID)
	if err != nil {
		opened.Close()
		return err
	}
	files, err := opened.Unpack()
	if err != nil {
		opened.Close()
		return err
	}
	c.Server.Program.Path = opened.Part.Executable // which `run` needs
	t.Replay = &target.Replay{Recording: opened, KernelEntries: entries, Files: files}
	return nil
}

func (c *Config) offerScript(script string) {
	switch {
	case script == "":
	case c.Unpacked != nil:
		c.Unpacked(script)
	default:
		_, _ = fmt.Fprintf(c.Log, "backstep: for the recording's own sources and debug files, start gdb on this machine with -ix %s\n", ptrace.Quote(script))
	}
}
