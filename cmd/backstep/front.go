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

// mayAttach is set by stopWaitingForLogs.
var mayAttach bool

// prepareToAttach keeps an attached process from depending on the process that the user started, or on a reader of its messages.
func prepareToAttach(options front.Options) {
	front.Split(options)
	stopWaitingForLogs()
}

// prepareToServe is prepareToAttach for a stub, which a client can ask to attach at any time.
func prepareToServe(config *gdbserver.Config, options front.Options) {
	options.Attach = ptrace.TID(config.Attach)
	front.Split(options)
	config.Target.BeforeAttach = stopWaitingForLogs
}

func stopWaitingForLogs() {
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
