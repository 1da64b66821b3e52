package main

import (
	"os"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/linux/front"
	"github.com/backstep-dev/backstep/linux/output"
)

// stdout and stderr take the messages of a command that traces.
var stdout, stderr = output.NewLog(os.Stdout), output.NewLog(os.Stderr)

// logs are those, and any that an option has added.
var logs = []*output.Log{stdout, stderr}

// mayAttach is set by prepareToAttach.
var mayAttach bool

// prepareToAttach keeps an attached process from depending on the process that the user started, or on a reader of its messages.
func prepareToAttach(options front.Options) {
	front.Split(options)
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
