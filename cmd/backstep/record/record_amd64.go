package record

import (
	"context"
	"fmt"
	"runtime"
	"runtime/debug"
	"time"

	"github.com/backstep-dev/backstep/decode/printable"
	"github.com/backstep-dev/backstep/inferior/job"
)

// Run returns the program's exit status, as a shell would give it; or 0 if it was attached to
// and runs on. Once ctx ends, so does the recording, and the program runs on.
func Run(ctx context.Context, options Options) (status int, err error) {
	// A short run has no garbage collection, and a longer one not the many of a small heap.
	const shortRun = 150 * time.Millisecond
	percent := debug.SetGCPercent(-1)
	time.AfterFunc(shortRun, func() { debug.SetGCPercent(percent) })
	ballast := make([]byte, 24<<20) // never touched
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
