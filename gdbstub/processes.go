package gdbstub

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/backstep-dev/backstep/gdbstub/internal/wire"
)

func (s *session) enterExtendedMode(args *wire.Args) error {
	s.extended = true
	return args.End()
}

func (s *session) run(args *wire.Args) error {
	program := s.program
	if path := args.Expect(";").Hex(); len(path) > 0 {
		program.Path = string(path)
	}
	program.Args, program.ShellArgs = nil, ""
	for args.Accept(";") {
		program.Args = append(program.Args, string(args.Hex()))
	}
	if s.client.singleArgument {
		program.Args, program.ShellArgs = nil, strings.Join(program.Args, " ")
	}
	if err := args.End(); err != nil {
		return err
	}
	thread, err := s.launch(program)
	if err == nil {
		s.reportStop(&s.out, trapped(thread))
	}
	return err
}

func (s *session) launch(program Program) (Thread, error) {
	if program.Path == "" {
		return Thread{}, errors.New("no program is named: use `set remote exec-file`")
	}
	pid, err := s.target.Abilities().Processes.Launch(program)
	if err != nil {
		s.logf("%v", err) // an older gdb does not show it
		return Thread{}, err
	}
	s.program = program
	s.general = Thread{pid, pid}
	return s.general, nil
}

func (s *session) restart(*wire.Args) error {
	if !s.extended {
		return errUnsupported
	}
	s.killEverything()
	_, _ = s.launch(s.program) // it is logged, and the protocol has no reply for it
	return errNoReply
}

func (s *session) attach(args *wire.Args) error {
	pid := ID(args.Expect(";").Int())
	if err := args.End(); err != nil {
		return err
	}
	if err := s.target.Abilities().Processes.Attach(pid); err != nil {
		s.logf("%v", err)
		return err
	}
	thread, err := s.find(Thread{PID: pid})
	if err != nil {
		return err
	}
	if s.general = thread; s.nonStop {
		// The client expects threads that run until it halts them.
		return s.resumeProcess(pid)
	}
	s.reportStop(&s.out, Stop{Reason: Signalled, Thread: thread})
	return nil
}

// resumeProcess lets every thread of a process run, with no signal.
func (s *Server) resumeProcess(pid ID) error {
	actions := map[Thread]Action{}
	for _, thread := range s.target.Threads() {
		if thread.PID == pid {
			actions[thread] = Action{}
		}
	}
	return s.resume(actions)
}

// processArgument returns the process named after the separator, or else the current one.
func (s *session) processArgument(args *wire.Args, separator string) (ID, error) {
	if args.Accept(separator) {
		// Without multiprocess, gdb makes a process id up.
		if pid := ID(args.Int()); s.client.multiprocess {
			return pid, args.End()
		}
	}
	thread, err := s.current(args)
	return thread.PID, err
}

func (s *session) wasAttached(args *wire.Args) error {
	pid, err := s.processArgument(args, ":")
	if s.target.Abilities().Processes.Attached(pid) {
		s.out.Text("1")
	} else {
		s.out.Text("0")
	}
	return err
}

func (s *session) detach(args *wire.Args) error {
	pid, err := s.processArgument(args, ";")
	if err != nil {
		return err
	}
	if s.Unattended(pid) {
		s.logf("Process %d stays traced, for its tracepoints or dprintfs", pid)
		s.lingering = pid
		return s.resumeProcess(pid)
	}
	if err := s.Detach(pid); err != nil {
		return err
	}
	s.letGo(pid)
	s.done = !s.extended && len(s.target.Threads()) == 0
	return nil
}

func (s *session) kill(args *wire.Args) error {
	pid, err := s.processArgument(args, ";")
	if err != nil {
		return err
	}
	return s.killProcess(pid)
}

func (s *session) killProcess(pid ID) error {
	if err := s.target.Abilities().Processes.Kill(pid); err != nil {
		return err
	}
	s.forgetProcess(pid)
	s.letGo(pid)
	if s.awaited {
		s.awaited = false
		return s.target.Pause()
	}
	return nil
}

func (s *session) letGo(pid ID) {
	s.leaveProcess(pid)
	s.dropQueued(pid)
}

func (s *session) killEverything() {
	for _, pid := range s.processes() {
		if err := s.killProcess(pid); err != nil {
			s.logf("%v", err)
		}
	}
}

func (s *session) killAll(args *wire.Args) error {
	thread, err := s.current(args)
	if errors.Is(err, wire.ErrMalformed) {
		return err
	}
	s.killEverything()
	s.done = !s.extended
	if !s.client.lldb {
		return errNoReply
	}
	const sigkill = 9
	s.writeStop(&s.out, Stop{Reason: Killed, Thread: thread, Signal: sigkill})
	return nil
}

func (s *session) describeProgram(args *wire.Args) error {
	program := s.options.Program
	if program.Path == "" {
		s.out.Text("U")
		return args.End()
	}
	var words []string
	for _, arg := range program.Args {
		words = append(words, quoteForShell(arg))
	}
	if program.ShellArgs != "" {
		words = append(words, program.ShellArgs)
	}
	s.out.Text("S;").Hex([]byte(program.Path)).Text(";").Hex([]byte(strings.Join(words, " "))).Text(";")
	return args.End()
}

func quoteForShell(word string) string {
	const plain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+=/.,:@%"
	if word != "" && strings.Trim(word, plain) == "" {
		return word
	}
	return fmt.Sprintf("'%s'", strings.ReplaceAll(word, "'", `'\''`))
}

func parseText(args *wire.Args) (string, error) {
	text := string(args.Expect(":").Hex())
	return text, args.End()
}

func (s *session) setVariable(args *wire.Args) error {
	assignment, err := parseText(args)
	name, _, found := strings.Cut(assignment, "=")
	if err == nil && !found {
		err = fmt.Errorf("%w: expected NAME=VALUE", wire.ErrMalformed)
	}
	if err == nil {
		s.program.Env = append(withoutVariable(s.program.Env, name), assignment)
	}
	return err
}

func (s *session) unsetVariable(args *wire.Args) error {
	name, err := parseText(args)
	if err == nil {
		s.program.Env = withoutVariable(s.program.Env, name)
	}
	return err
}

func withoutVariable(env []string, name string) []string {
	return slices.DeleteFunc(env, func(assignment string) bool { return strings.HasPrefix(assignment, name+"=") })
}

func (s *session) resetEnvironment(args *wire.Args) error {
	s.program.Env = slices.Clone(s.options.Program.Env)
	return args.End()
}

func (s *session) setDirectory(args *wire.Args) error {
	dir, err := parseText(args)
	if err == nil {
		s.program.Dir = dir
	}
	return err
}

func (s *session) setShell(args *wire.Args) error { return parseFlag(args, &s.program.Shell) }

func (s *session) setRandomization(args *wire.Args) error {
	disable := !s.program.Randomize
	err := parseFlag(args, &disable)
	s.program.Randomize = !disable
	return err
}
