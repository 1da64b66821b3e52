package main

import (
	"errors"
	"fmt"

	"github.com/backstep-dev/backstep/analysis/origin"
	"github.com/backstep-dev/backstep/linux/shutdown"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder/parts"
)

func explain(source parts.Source, expression string) (explanation *origin.Explanation, err error) {
	recording, err := parts.Open(source, stderr)
	if err != nil {
		return nil, err
	}
	defer recording.Close()
	err = ptrace.Run(func(tracer *ptrace.Tracer) (err error) {
		history, err := recording.Replay(tracer, parts.ReplayOptions{StopAtExit: true, Notify: func(string) {}})
		if err != nil {
			return err
		}
		defer func() { err = errors.Join(err, history.Kill()) }()
		if err := recording.GoToStart(history); err != nil {
			return err
		}
		ctx, stop := untilSignalled(shutdown.Signals...)
		defer stop()
		explanation, err = origin.Explain(ctx, origin.Start{
			History: history, TID: history.Current(), Part: recording.Part, Recording: recording, Tracer: tracer, Disposable: true,
			Searching: origin.Progress(func(text string) { _, _ = fmt.Fprintln(stderr, "backstep:", text) }),
		}, origin.Question{Expression: expression})
		return err
	})
	if errors.Is(err, origin.ErrNoFailure) {
		err = fmt.Errorf("%w, as in `backstep explain run.rec total`", err)
	}
	return explanation, err
}
