package gdbstub

import (
	"errors"
	"fmt"
	"slices"

	"github.com/backstep-dev/backstep/gdbstub/internal/wire"
)

var errNoProcess = errors.New("no process is being debugged")

// selection is the client's choice of threads, and its listing of them.
type selection struct {
	*link
	// general and resumed are what Hg and Hc chose. named is the thread last named by a stop, Hg or T.
	general, resumed, named Thread
	// selected is the user's thread, if backstep's script for gdb has told us.
	selected Thread
	unlisted []Thread // what is left for qsThreadInfo
}

func (s *selection) register(t *table) {
	t.add("H", always, s.selectThread)
	t.add("T", always, storing(s.argument, &s.named))
	t.add("QSelectedThread", always, storing(s.selectedArgument, &s.selected))
	t.add("qC", always, s.currentThread)
	t.add("qfThreadInfo", always, bare(s.firstThreads))
	t.add("qsThreadInfo", always, bare(s.moreThreads))
	t.add("qThreadExtraInfo", hasInspector, s.threadName)
}

// parseThread parses a thread id as a pattern, in which 0 stands for both "any" and "all".
func parseThread(args *wire.Args) (pattern Thread) {
	id := func() ID {
		if args.Accept("-1") {
			return 0
		}
		return ID(args.Int())
	}
	if !args.Accept("p") {
		return Thread{TID: id()}
	}
	pattern.PID = id()
	if args.Accept(".") {
		pattern.TID = id()
	}
	return pattern
}

func (t Thread) matches(thread Thread) bool {
	return (t.PID == 0 || t.PID == thread.PID) && (t.TID == 0 || t.TID == thread.TID)
}

// find returns a living thread that matches: the current one, if that does.
func (s *selection) find(pattern Thread) (Thread, error) {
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

// resolve is find, for a fully parsed packet.
func (s *selection) resolve(args *wire.Args, pattern Thread) (Thread, error) {
	if err := args.End(); err != nil {
		return Thread{}, err
	}
	return s.find(pattern)
}

// argument finds the thread that the rest of the packet names.
func (s *selection) argument(args *wire.Args) (Thread, error) {
	return s.resolve(args, parseThread(args))
}

func (s *selection) selectedArgument(args *wire.Args) (Thread, error) {
	return s.argument(args.Expect(":"))
}

// current returns the thread that a fully parsed packet is about. Only its process need still exist.
func (s *selection) current(args *wire.Args) (Thread, error) {
	if s.general.PID == 0 || args.End() != nil {
		return s.resolve(args, Thread{})
	}
	return s.general, nil
}

func (s *selection) forgetProcess(pid ID) {
	for _, chosen := range []*Thread{&s.general, &s.resumed, &s.named, &s.selected} {
		if chosen.PID == pid {
			*chosen = Thread{}
		}
	}
}

func (s *selection) selectThread(args *wire.Args) error {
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

func (s *selection) currentThread(args *wire.Args) error {
	thread, err := s.resolve(args, Thread{})
	s.writeThread(s.out.Text("QC"), thread)
	return err
}

func (s *selection) firstThreads() error {
	s.unlisted = slices.Clone(s.target.Threads())
	return s.moreThreads()
}

func (s *selection) moreThreads() error {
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
	return nil
}

// threadName serves a client that cannot read the XML list of threads, which has the names.
func (s *selection) threadName(args *wire.Args) error {
	thread, err := s.argument(args.Expect(","))
	if err != nil {
		return err
	}
	name := s.target.Abilities().Inspector.ThreadInfo(thread).Name
	if s.client.xml || name == "" {
		return wire.ErrUnsupported
	}
	s.out.Hex([]byte(name))
	return nil
}
