package record

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"time"

	"github.com/backstep-dev/backstep/decode/printable"
	"github.com/backstep-dev/backstep/inferior/job"
	"github.com/backstep-dev/backstep/ptrace"
)

// Run returns the program's exit status, as a shell would give it; or 0 if it was attached to
// and runs on. Once ctx ends, so does the recording, and the program runs on.
func Run(ctx context.Context, options Options) (status int, err error) {
	var launcher *job.Job
	if options.PID == 0 {
		launcher, err = job.Start()
		if err != nil {
			return 0, err
		}
		defer launcher.Close()
	}
	input, _ := os.Stdin.Seek(0, io.SeekCurrent)
	const progressInterval = 5 * time.Second
	for runs, told := 1, time.Now(); ; runs++ {
		r := &run{Options: &options, job: launcher}
		if err := ptrace.Run(func(tracer *ptrace.Tracer) error { return r.record(ctx, tracer) }); err != nil {
			return 0, err
		}
		switch {
		case r.kept && options.UntilFailure:
			options.say("run %d %s%s", runs, r.outcome(), options.repeatAdvice())
			fallthrough
		case r.kept:
			r.report()
			return r.status(), nil
		case r.interrupted.Load() || launcher.Interrupted() || r.failure != nil:
			return 0, errors.Join(fmt.Errorf("stopped after %d runs, none of which failed", runs), r.failure)
		case time.Since(told) > progressInterval:
			told = time.Now()
			options.say("%d runs have passed", runs)
		}
		options.Seed = rand.New(rand.NewPCG(options.Seed, 0)).Uint64() >> 32
		_, _ = os.Stdin.Seek(input, io.SeekStart) // a pipe or a terminal goes on where it is
	}
}

func (o *Options) repeatAdvice() string {
	if !o.Chaos {
		return ""
	}
	return fmt.Sprintf(", with --chaos=%d", o.Seed)
}

func (o *Options) say(format string, args ...any) {
	_, _ = fmt.Fprintln(o.Messages, "backstep:", printable.Escape(fmt.Sprintf(format, args...))) // there is nowhere else to say so
}
