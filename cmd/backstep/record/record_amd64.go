package record

import (
	"context"
	"fmt"
	"runtime"

	"github.com/backstep-dev/backstep/decode/printable"
	"github.com/backstep-dev/backstep/inferior/job"
)

// Run returns the program's exit status, as a shell would give it; or 0 if it was attached to
// and runs on. Once ctx ends, so does the recording, and the program runs on.
func Run(ctx context.Context, options Options) (status int, err error) {
	ballast := make([]byte, 24<<20) // never touched; it spares a short run the garbage collections of a small heap
	defer runtime.KeepAlive(ballast)
	var launcher *job.Job
	if options.PID == 0 && options.Jobs == 1 {
		launcher, err = job.Start()
		if err != nil {
			return 0, err
		}
		defer launcher.Close()
	}
	if options.UntilFailure {
		return untilFailure(ctx, &options, launcher)
	}
	r := &run{Options: &options, job: launcher, seed: options.Seed, abandoned: context.Background()}
	if options.Keep == KeepFailed {
		r.wanted = func(r *run) bool { return r.hasFailed(0) }
	}
	if err := r.perform(ctx); err != nil {
		return 0, err
	}
	if r.kept {
		r.report()
	}
	return r.status(), nil
}

func (o *Options) say(format string, args ...any) {
	_, _ = fmt.Fprintln(o.Messages, "backstep:", printable.Escape(fmt.Sprintf(format, args...))) // there is nowhere else to say so
}
