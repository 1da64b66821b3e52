package main

import (
	"os"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/debugger/gdbserver"
	"github.com/backstep-dev/backstep/linux/front"
	"github.com/backstep-dev/backstep/linux/output"
	"github.com/backstep-dev/backstep/ptrace"
)

// stdout and stderr take the messages of a command that traces.
var stdout, stderr = output.NewLog(os.Stdout), output.NewLog(os.Stderr)

// logs are those, and any that an option has added.
var logs = []*output.Log{stdout, stderr}

// mayAttach is set by separate.
var mayAttach bool

// prepareToAttach keeps an attached process from depending on the process that the user started, or on a reader of its messages.
func prepareToAttach(options front.Options, keepTerminal bool) {
	front.Split(options)
	separate(keepTerminal)
}

// prepareToServe is prepareToAttach for a stub, which a client can ask to attach at any time.
func prepareToServe(config *gdbserver.Config, keepTerminal bool, signals ...os.Signal) {
	front.Split(front.Options{Attach: ptrace.TID(config.Attach), Signals: signals})
	config.Target.BeforeAttach = func() { separate(keepTerminal) }
	if config.Attach != 0 || config.Multi {
		separate(keepTerminal)
	}
}

func separate(keepTerminal bool) {
	front.Separate(keepTerminal)
	for _, log := range logs {
		log.NeverWait()
	}
	mayAttach = true
}

func addLog(log *output.Log) *output.Log {
	if mayAttach {
		log.NeverWait()
	}
	logs = append(logs, log)
	return log
}

func flushLogs() {
	for _, log := range logs {
		log.Flush()
	}
}

func stdinIsTerminal() bool {
	_, err := unix.IoctlGetTermios(unix.Stdin, unix.TCGETS)
	return err == nil
}
