// Package front keeps an attached process from depending on the life of the backstep that the user started.
//
// That process becomes the front. It runs the same command line again as the tracer, and from then on only passes
// signals down and the exit status up. At first the two are as one: they share a process group, and die together. Before it
// attaches, the tracer leaves the group. However the front then ends, SIGKILL included, the tracer gets SIGTERM, and so detaches in good order.
package front

import (
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/linux/inherited"
	"github.com/backstep-dev/backstep/linux/shutdown"
	"github.com/backstep-dev/backstep/linux/tty"
	"github.com/backstep-dev/backstep/ptrace"
)

// TracerName is what ps calls the tracer. `pkill backstep` must not match it.
const TracerName = "bstep-tracer"

// The tracer's argv[0] is this, the id of its front, and what that bequeaths.
const tracerPrefix = TracerName + "-of-"

// PID is the front's id in a tracer, and 0 in any other process.
var PID int

// This runs on the main thread, which has the process's name and lasts as long as it does.
func init() {
	id, isTracer := strings.CutPrefix(os.Args[0], tracerPrefix)
	if !isTracer {
		return
	}
	id, bequest, _ := strings.Cut(id, " ")
	inherited.Assume(bequest)
	PID, _ = strconv.Atoi(id) // anything else is not our parent
	name := []byte(TracerName + "\x00")
	_, _, _ = unix.Syscall(unix.SYS_PRCTL, unix.PR_SET_NAME, uintptr(unsafe.Pointer(&name[0])), 0)
	go followFront()
	setDeathSignal(unix.SIGKILL)
}

// deathSignals go to the one thread that has such a signal, since no other can change it.
var deathSignals, deathSignalSet = make(chan unix.Signal), make(chan error)

func followFront() {
	runtime.LockOSThread()
	for signal := range deathSignals {
		deathSignalSet <- unix.Prctl(unix.PR_SET_PDEATHSIG, uintptr(signal), 0, 0, 0)
	}
}

// setDeathSignal says what the front's end is to send us.
func setDeathSignal(signal unix.Signal) {
	deathSignals <- signal
	if <-deathSignalSet != nil || unix.Getppid() != PID {
		os.Exit(1) // the front has gone already
	}
}

var separated bool

// Separate precedes an attach. With keepTerminal the tracer stays in the session, so that it can give the
// terminal to programs that it starts. It is in the background there, and must not read the terminal itself.
func Separate(keepTerminal bool) {
	if PID == 0 || separated {
		return
	}
	separated = true
	setDeathSignal(unix.SIGTERM)
	switch {
	case !keepTerminal:
		_, _ = unix.Setsid() // it leads no group, so it may
	case tty.OurGroup != 0: // one outside our PID namespace could not be given the terminal back
		_ = unix.Setpgid(0, 0)
	}
}

// InOwnGroup reports whether this is a tracer that has left its front's process group.
func InOwnGroup() bool { return unix.Getpgrp() != tty.OurGroup }

// Options say what the tracer will do.
type Options struct {
	// Attach is the process that it will attach to, or 0 if a client will name one.
	Attach ptrace.TID
	// Signals are passed on, as well as shutdown.Signals.
	Signals []os.Signal
}

// Split returns in the process that is to trace, and ends a front as its tracer has ended.
// Where no other process could attach, or be started, this one stays the tracer.
func Split(options Options) {
	if PID != 0 || yamaFavoursUs(options.Attach) {
		return
	}
	tracer, err := startTracer()
	if err != nil {
		fmt.Fprintf(os.Stderr, "backstep: cannot start a separate tracer, so do not end this one with SIGKILL: %v\n", err)
		return
	}
	signals := make(chan os.Signal, 16)
	signal.Notify(make(chan os.Signal, 1), unix.SIGCHLD) // were it ignored, the status would be lost
	signal.Notify(signals, slices.Concat(shutdown.Signals, options.Signals)...)
	go func() {
		for received := range signals {
			_ = unix.Kill(tracer, received.(unix.Signal)) // it may have ended
		}
	}()
	inherited.Relinquish(unix.Stdin, unix.Stdout)
	exitAs(await(tracer))
}

// startTracer starts it in the state that we were started in, which it hands on to any program that it launches.
func startTracer() (pid int, err error) {
	for ignored := range ptrace.SignalSet(inherited.Ignored).All() {
		signal.Ignore(ignored)
	}
	files := []uintptr{0, 1, 2}
	for fd := range files {
		if inherited.Closed(fd) {
			files[fd] = ^uintptr(0)
		}
	}
	runtime.LockOSThread() // for good, since the tracer takes this thread's end for ours
	defer ptrace.SetOwnMask(ptrace.SignalSet(inherited.Blocked))()
	name := strings.TrimSpace(fmt.Sprintf("%s%d %s", tracerPrefix, os.Getpid(), inherited.Bequeath()))
	argv := append([]string{name}, os.Args[1:]...)
	return syscall.ForkExec("/proc/self/exe", argv, &syscall.ProcAttr{Env: inherited.Environ(), Files: files})
}

// await reaps others too, since the first process of a PID namespace gets its orphans.
func await(tracer int) (status unix.WaitStatus) {
	for {
		pid, err := unix.Wait4(-1, &status, 0, nil)
		if pid == tracer {
			return status
		}
		if err != nil && !errors.Is(err, unix.EINTR) {
			fmt.Fprintln(os.Stderr, "backstep: wait for the tracer:", err)
			os.Exit(1)
		}
	}
}

func exitAs(status unix.WaitStatus) {
	if status.Exited() {
		os.Exit(status.ExitStatus())
	}
	// Go dies of only these without a dump of its own.
	if fatal := status.Signal(); slices.Contains([]unix.Signal{unix.SIGKILL, unix.SIGTERM, unix.SIGINT, unix.SIGHUP}, fatal) {
		signal.Reset(fatal)
		_ = unix.Tgkill(os.Getpid(), unix.Gettid(), fatal) // failing that, the status tells
	}
	os.Exit(128 + int(status.Signal()))
}
