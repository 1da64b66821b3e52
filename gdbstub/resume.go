package gdbstub

import (
	"errors"
	"fmt"
	"slices"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/gdbstub/internal/wire"
)

// order is one action of a vCont packet.
type order struct {
	threads Thread
	action  Action
	halt    bool
}

func (s *session) listActions(args *wire.Args) error {
	s.out.Text("vCont;c;C;s;S;t;r")
	return args.End()
}

func (s *session) resumeThreads(args *wire.Args) error {
	var orders []order
	for more := true; more; more = args.More() {
		var o order
		letter := args.Expect(";").Letter("cCsStr")
		o.action.Step, o.halt = letter == 's' || letter == 'S' || letter == 'r', letter == 't'
		switch letter {
		case 'C', 'S':
			o.action.Signal = parseSignal(args)
		case 'r':
			o.action.Range = arch.Range{Start: args.Addr(), End: args.Expect(",").Addr()}
		}
		if args.Accept(":") {
			o.threads = parseThread(args)
		}
		orders = append(orders, o)
	}
	if err := args.End(); err != nil {
		return err
	}
	return s.obey(orders)
}

// legacyResume serves c, C, s and S, which resume the Hc thread, or else all with the current one leading.
func legacyResume(step, withSignal bool) func(*session, *wire.Args) error {
	return func(s *session, args *wire.Args) error {
		action := Action{Step: step}
		if withSignal {
			action.Signal = parseSignal(args)
		}
		if args.More() {
			args.Fail("no address (write the pc instead)")
		}
		thread, err := s.find(s.resumed)
		if err := errors.Join(args.End(), err); err != nil {
			return err
		}
		return s.obey([]order{{threads: thread, action: action}, {threads: s.resumed}})
	}
}

// obey gives each thread the first order that names it.
func (s *session) obey(orders []order) error {
	actions := map[Thread]Action{}
	var halts []Thread
	threads := s.target.Threads()
	for _, thread := range threads {
		i := slices.IndexFunc(orders, func(o order) bool { return o.threads.matches(thread) })
		switch {
		case i < 0:
		case orders[i].halt:
			halts = append(halts, thread)
		case !s.nonStop || s.clientHolds(thread):
			actions[thread] = orders[i].action
		}
	}
	if s.nonStop {
		s.greeting = false
		return errors.Join(s.resume(actions), s.target.Abilities().NonStop.Halt(halts))
	}
	// Threads that the client knows may have been killed while stopped, and then their end is due.
	if len(actions) == 0 && !slices.ContainsFunc(orders, s.namesLostThread) {
		return fmt.Errorf("%w: it names no thread that can be resumed", wire.ErrMalformed)
	}
	if o := orders[0]; len(orders) == 1 && o.action.Step && actions[o.threads].Step {
		s.noteResumption(o.threads)
	} else {
		s.noteResumption(Thread{})
	}
	return s.awaitResult(s.resume(actions))
}

func (s *session) namesLostThread(o order) bool {
	for thread := range s.stops {
		if !o.halt && o.threads.matches(thread) {
			return true
		}
	}
	return false
}

// resume starts threads on the client's behalf.
func (s *Server) resume(actions map[Thread]Action) error {
	if s.options.Debug {
		s.debugf("resume %+v", actions)
	}
	for thread, action := range actions {
		delete(s.stops, thread)
		if action.Step {
			s.clientSteps[thread] = true
		} else {
			delete(s.clientSteps, thread)
		}
	}
	s.prepareTracing(actions)
	return s.target.Resume(actions)
}

// awaitResult finishes a packet that has set the target going, unless that failed.
func (s *session) awaitResult(err error) error {
	switch {
	case s.nonStop:
		return err
	case err != nil:
		return errors.Join(err, s.target.Pause())
	}
	s.awaited = true
	if s.interrupted {
		if err := s.interrupt(); err != nil {
			s.logf("Cannot interrupt: %v", err)
		}
	}
	return errNoReply
}

// reverse serves bs and bc. Unless it locks the scheduler, gdb 13 names no thread by Hc, and its
// last Hg may be for another thread than the selected one; selecting a thread sends T.
func reverse(step bool) func(*session, *wire.Args) error {
	return func(s *session, args *wire.Args) error {
		alone := s.resumed.TID != 0
		thread, err := s.find(s.named)
		if alone || err != nil {
			thread, err = s.find(s.resumed)
		}
		if err := errors.Join(args.End(), err); err != nil {
			return err
		}
		clear(s.stops)
		clear(s.collected)
		if s.clientSteps[thread] = true; step && alone {
			s.noteResumption(thread)
		} else {
			s.noteResumption(Thread{})
		}
		return s.awaitResult(s.target.Abilities().Reverser.Reverse(thread, step, alone))
	}
}

func (s *session) interrupt() error {
	if s.interrupted = !s.awaited && !s.nonStop; s.interrupted {
		return nil
	}
	s.greeting = false
	return s.target.Interrupt()
}

func (s *session) interruptByPacket(args *wire.Args) error {
	if err := args.End(); err != nil {
		return err
	}
	return s.interrupt()
}
