package gdbstub

import (
	"errors"
	"fmt"
	"slices"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/gdbstub/internal/wire"
)

// parseThread parses a thread id as a pattern, in which 0 stands for both "any" and "all".
func parseThread(args *wire.Args) (pattern Thread) {
	id := func() ID {
		if args.Accept("-1") {
			return 0
		}
		return ID(args.Int())
	}
	if args.Accept("p") {
		if pattern.PID = id(); !args.Accept(".") {
			return pattern
		}
	}
	pattern.TID = id()
	return pattern
}

func (t Thread) matches(thread Thread) bool {
	return (t.PID == 0 || t.PID == thread.PID) && (t.TID == 0 || t.TID == thread.TID)
}

func (s *session) writeThread(out *wire.Reply, thread Thread) *wire.Reply {
	if s.client.multiprocess {
		out.Text("p").Number(uint64(thread.PID)).Text(".")
	}
	return out.Number(uint64(thread.TID))
}

// find returns a living thread that matches: the current one, if that does.
func (s *session) find(pattern Thread) (Thread, error) {
	threads := s.target.Threads()
	if pattern.matches(s.general) && slices.Contains(threads, s.general) {
		return s.general, nil
	}
	switch i := slices.IndexFunc(threads, pattern.matches); {
	case i >= 0:
		return threads[i], nil
	case pattern.TID != 0:
		return Thread{}, fmt.Errorf("there is no thread %d", pattern.TID)
	case pattern.PID != 0:
		return Thread{}, fmt.Errorf("process %d is not being debugged", pattern.PID)
	}
	return Thread{}, errNoProcess
}

// findArgument finds the thread that the rest of the packet names.
func (s *session) findArgument(args *wire.Args) (Thread, error) {
	pattern := parseThread(args)
	if err := args.End(); err != nil {
		return Thread{}, err
	}
	return s.find(pattern)
}

// current returns the thread that a fully parsed packet is about. Only its process need still exist.
func (s *session) current(args *wire.Args) (Thread, error) {
	if err := args.End(); err != nil {
		return Thread{}, err
	}
	if s.general.PID == 0 {
		return s.find(Thread{})
	}
	return s.general, nil
}

func (s *session) selectThread(args *wire.Args) error {
	purpose := args.Letter("gc")
	pattern := parseThread(args)
	if err := args.End(); err != nil {
		return err
	}
	thread, err := s.find(pattern)
	switch {
	case err != nil && pattern != Thread{}:
		return err
	case purpose == 'c' && pattern.TID == 0:
		s.resumed = pattern
	case purpose == 'c':
		s.resumed = thread
	default:
		s.general = thread
		if pattern.TID != 0 {
			s.named = thread
		}
	}
	return nil
}

func (s *session) checkThread(args *wire.Args) error {
	thread, err := s.findArgument(args)
	if err == nil {
		s.named = thread
	}
	return err
}

func (s *session) currentThread(args *wire.Args) error {
	thread, err := s.find(Thread{})
	s.writeThread(s.out.Text("QC"), thread)
	return errors.Join(args.End(), err)
}

func (s *session) firstThreads(args *wire.Args) error {
	s.unlisted = slices.Clone(s.target.Threads())
	return s.moreThreads(args)
}

func (s *session) moreThreads(args *wire.Args) error {
	const perReply = 500
	if len(s.unlisted) == 0 {
		s.out.Text("l")
	}
	count := min(len(s.unlisted), perReply)
	separator := "m"
	for _, thread := range s.unlisted[:count] {
		s.writeThread(s.out.Text(separator), thread)
		separator = ","
	}
	s.unlisted = s.unlisted[count:]
	return args.End()
}

// threadName serves a client that cannot read the XML list of threads, which has the names.
func (s *session) threadName(args *wire.Args) error {
	thread, err := s.findArgument(args.Expect(","))
	if err != nil {
		return err
	}
	name := s.target.Abilities().Inspector.ThreadInfo(thread).Name
	if s.client.xml || name == "" {
		return errUnsupported
	}
	s.out.Hex([]byte(name))
	return nil
}

// symbol takes the client's answer, if it has one, and asks for the next symbol.
func (s *session) symbol(args *wire.Args) error {
	var addr arch.Addr
	known := !args.Expect(":").Accept(":")
	if known {
		addr = args.Addr()
		args.Expect(":")
	}
	name := string(args.Hex())
	thread, err := s.current(args)
	if errors.Is(err, errNoProcess) {
		return nil
	} else if err != nil {
		return err
	}
	locals := s.target.Abilities().Locals
	switch wanted := locals.WantedSymbols(thread.PID); {
	case name == "":
		s.symbols = wanted
	case known:
		locals.DefineSymbol(thread.PID, name, addr)
	case slices.Index(wanted, name) == 0:
		s.symbols = nil
	}
	if len(s.symbols) > 0 {
		s.out.Text("qSymbol:").Hex([]byte(s.symbols[0]))
		s.symbols = s.symbols[1:]
	}
	return nil
}

func (s *session) localAddress(args *wire.Args) error {
	pattern := parseThread(args.Expect(":"))
	offset, linkMap := args.Expect(",").Addr(), args.Expect(",").Addr()
	if err := args.End(); err != nil {
		return err
	}
	thread, err := s.find(pattern)
	if err != nil {
		return err
	}
	block, err := s.target.Abilities().Locals.LocalStorage(thread, linkMap)
	s.out.Number(uint64(block + offset))
	return err
}
