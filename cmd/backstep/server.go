package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch/hostarch"
	"github.com/backstep-dev/backstep/cmd/backstep/manual"
	"github.com/backstep-dev/backstep/debugger/gdbserver"
	"github.com/backstep-dev/backstep/gdbstub"
	"github.com/backstep-dev/backstep/gdbstub/transport"
	"github.com/backstep-dev/backstep/linux/inherited"
	"github.com/backstep-dev/backstep/linux/output"
	"github.com/backstep-dev/backstep/linux/shutdown"
	"github.com/backstep-dev/backstep/ptrace"
)

func runServer(config gdbserver.Config, debugFile string) error {
	kind := transport.KindOf(config.Comm)
	mayReadTerminal := kind == transport.Serial || kind == transport.Stdio && stdinIsTerminal()
	prepareToServe(&config, !mayReadTerminal)
	ctx, stop := untilSignalled(shutdown.Signals...)
	defer stop()
	if err := openDebugLog(ctx, debugFile, &config); err != nil {
		return err
	}
	config.OwnsThread = true
	err := gdbserver.Run(ctx, config)
	if early, ok := errors.AsType[*ptrace.StartupError](err); ok {
		// The shell or the wrapper has named the cause. Tools look for these lines after it.
		_, _ = fmt.Fprintf(stderr, "During startup program %s.\nExiting\n", early.Ending())
		return exitStatus(1)
	}
	return err
}

// untilSignalled returns a context that the signals end, but for those that were inherited as ignored.
func untilSignalled(signals ...os.Signal) (context.Context, context.CancelFunc) {
	// A broken pipe on stderr must not end the stub before it has detached.
	signal.Notify(make(chan os.Signal, 1), unix.SIGPIPE)
	return signal.NotifyContext(context.Background(), slices.DeleteFunc(slices.Clone(signals), signal.Ignored)...)
}

// defaultServer returns the configuration that no option has changed.
func defaultServer() gdbserver.Config {
	config := gdbserver.Config{Log: stderr}
	config.Server.Output = stdout
	config.Server.Program = gdbstub.Program{Env: inherited.Environ(), Shell: true}
	config.Target.Foreground = stdinIsTerminal()
	return config
}

// serverCommand is the root of the commands. Its RunE takes the arguments unparsed.
func serverCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "backstep", Args: cobra.ArbitraryArgs,
		Example: `backstep [OPTIONS] COMM PROG [ARGS...]
backstep [OPTIONS] --attach COMM PID
backstep [OPTIONS] --multi COMM`,
		Long: "COMM is :PORT (this machine only), HOST:PORT, unix:PATH, a serial device, or - for stdio.",
	}
	config := defaultServer()
	program := &config.Server.Program
	fixedAddresses, escapeArgs := true, true
	flags := newFlags(command)
	attach := flags.Bool("attach", false, "attach to the running process PID")
	flags.BoolVar(&config.Multi, "multi", false, "start with no program, and end only when told to")
	flags.BoolVar(&config.Once, "once", false, "end when the first client has left")
	flags.String("wrapper", "", "start programs through `WRAPPER... --`")
	addSwitch(flags, &program.Shell, "startup-with-shell", "start programs through $SHELL")
	addSwitch(flags, &escapeArgs, "escape-args", "pass ARGS as they are, not for the shell to expand")
	addSwitch(flags, &fixedAddresses, "disable-randomization", "turn address space randomization off")
	addRecordingFlags(flags, &config.Target.Recording)
	debugFile := addDebugFlags(flags, &config.Server)
	showVersion := flags.Bool("version", false, "print the version")
	generated := flags.String("generate", "", "print `WHAT`: man (the man page), or bash, zsh or fish (its completions)")
	manual.Offer(flags, "generate", manual.Kinds...)
	command.RunE = func(_ *cobra.Command, args []string) (err error) {
		args, config.Target.Wrapper, err = cutWrapper(flags, args)
		if err != nil {
			return err
		}
		switch err := flags.Parse(args); {
		case flags.Changed("help"):
			return command.Help()
		case err != nil:
			return seeHelp(command, err)
		case *showVersion:
			fmt.Printf("backstep %s, a gdbserver for %s\n", version(), hostarch.Triplet)
			return nil
		case flags.Changed("generate"):
			return manual.Write(os.Stdout, *generated, version(), command)
		}
		program.Randomize = !fixedAddresses
		if err := takeServerArguments(&config, flags.Args(), *attach, escapeArgs); err != nil {
			return err
		}
		return runServer(config, *debugFile)
	}
	return command
}

// takeServerArguments takes COMM, and then the program or the process.
func takeServerArguments(config *gdbserver.Config, args []string, attach, escapeArgs bool) (err error) {
	if len(args) == 0 {
		return errors.New("expected COMM and a program, as in `backstep :1234 ./prog` (see backstep --help)")
	}
	config.Comm, args = args[0], args[1:]
	if len(args) > 0 && args[0] == "--attach" { // an older order
		attach, args = true, args[1:]
	}
	switch program := &config.Server.Program; {
	case attach:
		config.Attach, err = parsePID(args)
	case len(args) > 0 && escapeArgs:
		program.Path, program.Args = args[0], args[1:]
	case len(args) > 0:
		program.Path, program.ShellArgs = args[0], strings.Join(args[1:], " ")
	case !config.Multi:
		err = fmt.Errorf("expected a program after %s, or else --attach or --multi (see backstep --help)", config.Comm)
	}
	return err
}

func parsePID(args []string) (gdbstub.ID, error) {
	pid, err := strconv.ParseInt(strings.Join(args, " "), 10, 32)
	if err != nil || pid <= 0 {
		return 0, fmt.Errorf("--attach expects COMM and one process id, not %q", args)
	}
	return gdbstub.ID(pid), nil
}

// cutWrapper takes `--wrapper WORDS... --` out of the options.
func cutWrapper(flags *pflag.FlagSet, args []string) (rest, wrapper []string, err error) {
	for i := 0; i < len(args) && strings.HasPrefix(args[i], "--") && args[i] != "--"; i++ {
		if name, first, joined := strings.Cut(args[i], "="); name == "--wrapper" {
			if joined {
				args = slices.Replace(slices.Clone(args), i, i+1, name, first)
			}
			length := slices.Index(args[i+1:], "--")
			if length < 1 {
				return nil, nil, errors.New("expected a command and then -- after --wrapper, as in `--wrapper env A=1 --`")
			}
			return slices.Concat(args[:i], args[i+length+2:]), args[i+1:][:length], nil
		}
		if flag := flags.Lookup(args[i][2:]); flag != nil && flag.NoOptDefVal == "" {
			i++ // its value
		}
	}
	return args, nil, nil
}

func addDebugFlags(flags *pflag.FlagSet, options *gdbstub.Options) (file *string) {
	flags.Func("debug", "log `WHAT`: threads (resumptions and stops), remote (packets) or all", func(list string) error {
		for topic := range strings.SplitSeq(list, ",") {
			if !slices.Contains([]string{"all", "threads", "remote", "event-loop"}, topic) {
				return errors.New("expected threads, remote or all")
			}
			options.Debug = options.Debug || topic != "remote"
			options.DebugPackets = options.DebugPackets || topic == "remote" || topic == "all"
		}
		return nil
	})
	flags.Lookup("debug").NoOptDefVal = "threads"
	flags.BoolVar(&options.DebugPackets, "remote-debug", false, "the same as --debug=remote")
	flags.BoolVar(&options.Debug, "event-loop-debug", false, "the same as --debug")
	flags.Func("debug-format", "`FORMAT` is timestamp, all or none", func(list string) error {
		options.Timestamps = !strings.HasSuffix(list, "none")
		return nil
	})
	file = flags.String("debug-file", "", "log to `FILE`, not to stderr")
	flags.Func("disable-packet", "do without a `LIST` of vCont, qC, qfThreadInfo, T, Tthread, threads", func(list string) error {
		return disablePackets(&options.Disabled, list)
	})
	markRepeatable(flags, "debug", "disable-packet")
	return file
}

// openDebugLog serves --debug-file. The file stays open until backstep exits.
func openDebugLog(ctx context.Context, name string, config *gdbserver.Config) error {
	if name == "" {
		return nil
	}
	program := config.Server.Program
	file, err := output.Open(name, output.Options{
		Inputs: output.Inputs{Program: program.Path, Args: program.Args, Process: ptrace.TID(config.Attach), Recording: config.Replay},
		Ending: func() bool { return ctx.Err() != nil },
	})
	if err == nil {
		err = file.Begin()
	}
	if err == nil {
		config.Server.DebugLog = addLog(file.Log())
	}
	return err
}

func disablePackets(disabled *gdbstub.Disabled, list string) error {
	for name := range strings.SplitSeq(strings.ReplaceAll(list, "threads", "vCont,Tthread,qC,qfThreadInfo"), ",") {
		switch name {
		case "T":
			disabled.StopDetails = true
		case "Tthread":
			disabled.StopThread = true
		case "vCont", "qC", "qfThreadInfo":
			disabled.Packets = append(disabled.Packets, name, name+"?")
		default:
			return errors.New("expected vCont, qC, qfThreadInfo, T, Tthread or threads")
		}
	}
	return nil
}
