package gdbstub

import (
	"errors"
	"fmt"
	"strings"
	"syscall"

	"github.com/backstep-dev/backstep/gdbstub/internal/wire"
)

// lifetime begins and ends the debugging of processes.
type lifetime struct {
	*link
	control  *runControl
	launcher *launcher
	threads  *selection
	reporter *reporter
	notifier *notifier
	waiter   *waiter
}

func (l *lifetime) register(t *table) {
	t.add("vRun", hasProcesses, l.run)
	t.add("R", hasProcesses, l.restart)
	t.add("vAttach", hasProcesses, l.attach)
	t.add("qAttached", hasProcesses, l.wasAttached)
	t.add("D", hasProcesses, taking(l.parseProcess, l.detach))
	t.add("vKill", hasProcesses, taking(l.parseProcess, l.killProcess))
	t.add("k", hasProcesses, l.killAll)
	t.add("qExecAndArgs", hasProcesses, l.describeProgram)
	t.announce(func(*Abilities) bool { return l.client.singleArgument }, "single-inf-arg+")
}

func (l *lifetime) run(args *wire.Args) error {
	program := l.launcher.program
	if path := args.Expect(";").Hex(); len(path) > 0 {
		program.Path = string(path)
	}
	program.Args, program.ShellArgs = nil, ""
	for args.Accept(";") {
		program.Args = append(program.Args, string(args.Hex()))
	}
	if l.client.singleArgument {
		program.Args, program.ShellArgs = nil, strings.Join(program.Args, " ")
	}
	if err := args.End(); err != nil {
		return err
	}
	thread, err := l.launcher.launch(program)
	if err == nil {
		l.threads.general = thread
		l.reporter.report(&l.out, trapped(thread))
	}
	return err
}

func (l *lifetime) restart(*wire.Args) error {
	if !l.launcher.extended {
		return wire.ErrUnsupported
	}
	l.killEverything()
	// A failure is logged: the protocol has no reply for it.
	if thread, err := l.launcher.launch(l.launcher.program); err == nil {
		l.threads.general = thread
	}
	return errNoReply
}

func (l *lifetime) attach(args *wire.Args) error {
	pid := ID(args.Expect(";").Int())
	if err := args.End(); err != nil {
		return err
	}
	if err := l.target.Abilities().Processes.Attach(pid); err != nil {
		l.logError(err)
		return err
	}
	thread, err := l.threads.find(Thread{PID: pid})
	if err != nil {
		return err
	}
	l.threads.general = thread
	if l.client.nonStop {
		// The client expects threads that run until it halts them.
		return l.control.resumeProcess(pid)
	}
	l.reporter.report(&l.out, Stop{Reason: Signalled, Thread: thread})
	return nil
}

// processArgument returns the process named after the separator, or else the current one.
func (l *lifetime) processArgument(args *wire.Args, separator string) (ID, error) {
	if args.Accept(separator) {
		// Without multiprocess, gdb makes a process id up.
		if pid := ID(args.Int()); l.client.multiprocess {
			return pid, args.End()
		}
	}
	thread, err := l.threads.current(args)
	return thread.PID, err
}

func (l *lifetime) parseProcess(args *wire.Args) (ID, error) { return l.processArgument(args, ";") }

func (l *lifetime) letGo(pid ID) {
	l.reporter.leaveProcess(pid)
	l.notifier.dropQueued(pid)
}

func (l *lifetime) wasAttached(args *wire.Args) error {
	pid, err := l.processArgument(args, ":")
	if l.target.Abilities().Processes.Attached(pid) {
		l.out.Text("1")
	} else {
		l.out.Text("0")
	}
	return err
}

func (l *lifetime) detach(pid ID) error {
	if l.control.unattended(pid) {
		l.logf("Process %d stays traced, for its tracepoints or dprintfs", pid)
		l.control.lingering = pid
		return l.control.resumeProcess(pid)
	}
	if err := l.control.detach(pid); err != nil {
		return err
	}
	l.letGo(pid)
	l.done = !l.launcher.extended && len(l.target.Threads()) == 0
	return nil
}

func (l *lifetime) killProcess(pid ID) error {
	if err := l.target.Abilities().Processes.Kill(pid); err != nil {
		return err
	}
	l.control.forgetProcess(pid)
	l.letGo(pid)
	if l.waiter.awaited {
		l.waiter.awaited = false
		return l.target.Pause()
	}
	return nil
}

func (l *lifetime) killEverything() {
	for _, pid := range l.processes() {
		l.logError(l.killProcess(pid))
	}
}

func (l *lifetime) killAll(args *wire.Args) error {
	thread, err := l.threads.current(args)
	if errors.Is(err, wire.ErrMalformed) {
		return err
	}
	l.killEverything()
	l.done = !l.launcher.extended
	if !l.client.lldb {
		return errNoReply
	}
	l.reporter.writeStop(&l.out, Stop{Reason: Killed, Thread: thread, Signal: syscall.SIGKILL})
	return nil
}

func (l *lifetime) describeProgram(args *wire.Args) error {
	program := l.options.Program
	if program.Path == "" {
		l.out.Text("U")
		return args.End()
	}
	var words []string
	for _, arg := range program.Args {
		words = append(words, quoteForShell(arg))
	}
	if program.ShellArgs != "" {
		words = append(words, program.ShellArgs)
	}
	l.out.Text("S;").Hex([]byte(program.Path)).Text(";").Hex([]byte(strings.Join(words, " "))).Text(";")
	return args.End()
}

func quoteForShell(word string) string {
	const plain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+=/.,:@%"
	if word != "" && strings.Trim(word, plain) == "" {
		return word
	}
	return fmt.Sprintf("'%s'", strings.ReplaceAll(word, "'", `'\''`))
}
