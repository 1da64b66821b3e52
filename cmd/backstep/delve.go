package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/pflag"
	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/debugger/gdbserver"
	"github.com/backstep-dev/backstep/linux/shutdown"
	"github.com/backstep-dev/backstep/recorder/parts"
)

// linkNames are the programs that Delve starts, and how backstep acts when it is linked as one.
var linkNames = map[string]func(args []string) error{"rr": actAsRR, "lldb-server": actAsLLDBServer}

// rrVersion is the first that takes the form of qRRCmd that the stub does.
const rrVersion = "5.8.0"

// recordingName is that of the one file in what Delve takes for rr's trace directory.
const recordingName = "run.rec"

func actAsLLDBServer(args []string) error {
	switch {
	case len(args) == 4 && args[0] == "gdbserver" && args[1] == "--attach":
		os.Args = []string{os.Args[0], "--once", "--record=off", "--attach", args[3], args[2]}
	case len(args) > 3 && args[0] == "gdbserver" && args[2] == "--":
		os.Args = append([]string{os.Args[0], "--once", "--record=off", "--no-startup-with-shell", args[1]}, args[3:]...)
	default:
		return errors.New("as lldb-server, backstep takes only `gdbserver :PORT -- PROG [ARGS...]` and `gdbserver --attach PID :PORT`")
	}
	return run(os.Args[1:]) // which the tracer is started with too
}

func actAsRR(args []string) error {
	switch {
	case len(args) == 1 && args[0] == "--version":
		fmt.Println("rr version", rrVersion)
		return nil
	case len(args) > 0 && args[0] == "record":
		return recordAsRR(args[1:])
	case len(args) > 0 && args[0] == "replay":
		return replayAsRR(args[1:])
	}
	return errors.New("as rr, backstep takes only what Delve gives it: --version, record and replay")
}

func rrFlags(name string) *pflag.FlagSet {
	flags := pflag.NewFlagSet("rr "+name, pflag.ContinueOnError)
	flags.SetInterspersed(false)
	flags.SetOutput(io.Discard)
	return flags
}

func recordAsRR(args []string) (err error) {
	flags := rrFlags("record")
	told := flags.Int("print-trace-dir", unix.Stderr, "")
	dir := flags.StringP("output-trace-dir", "o", "", "")
	chaos := flags.BoolP("chaos", "h", false, "")
	if err := flags.Parse(args); err != nil || flags.NArg() == 0 {
		return errors.Join(err, errors.New("expected rr record [--chaos] [-o DIRECTORY] PROG [ARGS...]"))
	}
	if *dir == "" {
		*dir, err = os.MkdirTemp("", "backstep-rr-")
	} else {
		err = os.Mkdir(*dir, 0o700)
	}
	if err != nil {
		return err
	}
	if _, err := unix.Write(*told, []byte(*dir+"\n")); err != nil {
		return fmt.Errorf("--print-trace-dir: %w", err)
	}
	if *told > unix.Stderr {
		_ = unix.Close(*told) // the program is not to inherit it
	}
	command := []string{"record", "-o", filepath.Join(strings.ReplaceAll(*dir, "%", "%%"), recordingName)}
	if *chaos {
		command = append(command, "--chaos")
	}
	return run(append(append(command, "--"), flags.Args()...))
}

func replayAsRR(args []string) error {
	config := defaultServer()
	flags := rrFlags("replay")
	port := flags.Int("dbgport", 0, "")
	flags.StringVar(&config.ReplayPart, "onprocess", "", "")
	addSomeRecordingFlags(flags, &config.Target.Recording, "history")
	if err := flags.Parse(args); err != nil || flags.NArg() != 1 {
		return errors.Join(err, errors.New("expected rr replay [--dbgport=PORT] [--onprocess=PID] DIRECTORY|FILE"))
	}
	config.Comm, config.Replay = fmt.Sprint("127.0.0.1:", *port), flags.Arg(0)
	if info, err := os.Stat(config.Replay); err == nil && info.IsDir() {
		config.Replay = filepath.Join(config.Replay, recordingName)
	}
	config.Once, config.Target.StopAtExit = true, true
	config.Replaying = announceToDelve
	ctx, stop := untilSignalled(shutdown.Signals...)
	defer stop()
	return gdbserver.Run(ctx, config)
}

// announceToDelve prints the gdb command from which Delve takes the address and the executable. That
// is a copy of the recorded one, which lasts as long as we do, since the original may have been rebuilt.
func announceToDelve(recording *parts.Recording, address string) error {
	executable := recording.Run.FileNamed(recording.Run.Executable())
	if executable == nil {
		return errors.New("the recording lacks its executable")
	}
	fd, err := unix.MemfdCreate("executable", unix.MFD_CLOEXEC)
	if err != nil {
		return err
	}
	path := fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), fd)
	copied, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = io.Copy(copied, executable)
	if err := errors.Join(err, copied.Close()); err != nil {
		return err
	}
	_, err = fmt.Fprintf(stderr, "  'gdb' '-ex' 'target extended-remote %s' '%s'\n", address, path)
	return err
}
