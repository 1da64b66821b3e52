package record

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"sync"
	"time"

	"github.com/backstep-dev/backstep/inferior/job"
)

// series runs a program until it fails. Its jobs make one run after another, and share the rest.
type series struct {
	*Options
	// cancel ends the runs of the other jobs.
	cancel context.CancelFunc

	mutex           sync.Mutex
	started, passed int
	seed            uint64
	longest         time.Duration // of those that passed
	told            time.Time
	failed          *run
}

// untilFailure returns the status of the first run that fails. launcher is nil if there are several jobs.
func untilFailure(ctx context.Context, options *Options, launcher *job.Job) (status int, err error) {
	abandoned, cancel := context.WithCancel(context.Background())
	defer cancel()
	s := &series{Options: options, cancel: cancel, seed: options.Seed, told: time.Now()}
	go func() {
		select {
		case <-options.Signals:
			cancel()
		case <-abandoned.Done():
		}
	}()
	failures := make([]error, options.Jobs)
	var jobs sync.WaitGroup
	for i := range failures {
		jobs.Go(func() {
			failures[i] = s.repeat(ctx, abandoned, launcher)
			if failures[i] != nil {
				cancel()
			}
		})
	}
	jobs.Wait()
	err = cmp.Or(failures...)
	if s.failed == nil && err != nil {
		if s.passed > 0 {
			err = fmt.Errorf("stopped after %s: %w", s.tally(), err)
		}
		return 0, err
	}
	if s.failed == nil {
		options.say("stopped after %s; nothing is kept", s.tally())
		return NeverFailed, nil
	}
	r := s.failed
	options.say("run %d %s%s", r.number, r.outcome(), r.repeatAdvice())
	r.report()
	return r.status(), err
}

func (s *series) tally() string {
	if s.passed == 1 {
		return "1 run, which did not fail"
	}
	return fmt.Sprintf("%d runs, none of which failed", s.passed)
}

func (s *series) repeat(ctx, abandoned context.Context, launcher *job.Job) error {
	input, _ := os.Stdin.Seek(0, io.SeekCurrent)
	for abandoned.Err() == nil && ctx.Err() == nil && !launcher.Interrupted() {
		r := s.next()
		if r == nil {
			break
		}
		r.job, r.abandoned, r.wanted = launcher, abandoned, s.judge
		if err := r.perform(ctx); err != nil || r.kept {
			return err
		}
		if r.failure != nil {
			return r.failure
		}
		if launcher != nil {
			_, _ = os.Stdin.Seek(input, io.SeekStart) // a pipe or a terminal goes on where it is
		}
	}
	return nil
}

// next returns nil if there have been enough.
func (s *series) next() *run {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if s.MaxRuns > 0 && s.started >= s.MaxRuns {
		return nil
	}
	s.started++
	r := &run{Options: s.Options, number: s.started, seed: s.seed}
	s.seed = rand.New(rand.NewPCG(s.seed, 0)).Uint64() >> 32
	return r
}

// judge counts a run that is over, and reports whether it is the one to keep.
func (s *series) judge(r *run) bool {
	const progressInterval = 5 * time.Second
	s.mutex.Lock()
	defer s.mutex.Unlock()
	switch {
	case s.failed != nil:
	case r.hasFailed(s.longest):
		s.failed = r
		s.cancel()
	case r.status() == 0 && !r.cut:
		s.passed++
		s.longest = max(s.longest, time.Since(r.began))
		if time.Since(s.told) > progressInterval {
			s.told = time.Now()
			s.say("%d runs have passed", s.passed)
		}
	}
	return s.failed == r
}

func (r *run) repeatAdvice() string {
	if !r.Chaos {
		return ""
	}
	return fmt.Sprintf(", with --chaos=%d", r.seed)
}

// hasFailed reports whether a run that is over did. longest is the time of the slowest that has passed, or 0.
func (r *run) hasFailed(longest time.Duration) bool {
	const hangFactor = 10
	switch {
	case r.timedOut:
		return true
	case r.status() == 0 || r.cut || r.job.InterruptedByUser():
		return false
	case r.job.Interrupted(): // as by `timeout`, which may have caught a hang
		return longest == 0 || time.Since(r.began) > max(hangFactor*longest, time.Second)
	}
	return true
}
