package target

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/backstep-dev/backstep/analysis/calls"
	"github.com/backstep-dev/backstep/gdbstub"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder"
)

// senders goes from a read to the write of its bytes.
type senders struct {
	output *programOutput
	// stored has what is known of a recording's pipes and sockets. It is nil until that is needed.
	stored *calls.Transfers
}

func (s *senders) command() gdbstub.MonitorCommand {
	return gdbstub.MonitorCommand{Name: "sender", Help: "go to the write of the bytes that the thread has last read", Run: s.run}
}

func (s *senders) run(out io.Writer, current gdbstub.Thread, args []string) error {
	if len(args) > 0 {
		return errors.New("`sender` takes no argument: for a variable's bytes, use `origin EXPR`")
	}
	return forHistory(s.output.navigation.table, func(p *process, _ []string) (string, error) {
		return s.goTo(p, p.tid(current))
	})(out, current, nil)
}

func (s *senders) transfers(p *process) (*calls.Transfers, error) {
	if s.output.replay == nil {
		all, _, err := s.output.histories(p)
		return calls.NewTransfers(all), err
	}
	if s.stored == nil {
		s.stored = calls.NewTransfers(calls.OfRecording(s.output.replay.Recording))
	}
	return s.stored, nil
}

func (s *senders) goTo(p *process, tid ptrace.TID) (string, error) {
	transfers, err := s.transfers(p)
	if err != nil {
		return "", err
	}
	if !slices.Contains(p.Engine.Threads(), tid) {
		tid = p.history().Current()
	}
	sender, err := transfers.SenderBefore(context.Background(), recorder.Moment{Part: p.part, Position: p.history().Position()}, tid)
	switch {
	case errors.Is(err, calls.ErrOutside) && s.output.replay == nil:
		return "", fmt.Errorf("thread %d's last read was of bytes that this history did not send; `backstep record` records all of a program's processes", tid)
	case errors.Is(err, calls.ErrOutside):
		return "", fmt.Errorf("thread %d's last read was from a file, a terminal or a process that is not recorded", tid)
	case err != nil:
		return "", err
	}
	arrival, err := s.output.navigation.goToMoment(p, sender.Moment)
	return fmt.Sprintf("The bytes were sent by this %s to descriptor %d.\n%s", sender.Call, sender.FD, arrival), err
}
