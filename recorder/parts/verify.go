package parts

import (
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"sync/atomic"
	"time"

	"github.com/backstep-dev/backstep/decode/printable"
	"github.com/backstep-dev/backstep/linux/progress"
	"github.com/backstep-dev/backstep/recorder"
)

// outcome is what the verification of one part has come to.
type outcome struct {
	recorder.Verdict
	err error
}

// verification replays as many of a recording's parts at once as there are cores.
type verification struct {
	*Recording
	// outcomes has a channel for each part.
	outcomes []chan outcome
	// done counts the work, in which each part has perPart.
	done atomic.Int64
}

const perPart = 1 << 20

// Verify replays every part to its end, and writes a line for each. It fails unless all replay exactly.
// Terminal gets a progress bar if it is one.
func Verify(source Source, out io.Writer, terminal *os.File) error {
	r, err := open(source, terminal)
	if err != nil {
		return err
	}
	defer r.Close()
	v := &verification{Recording: r}
	v.start()
	bar, failures := progress.New(terminal, "verifying"), 0
	for n, part := range r.parts {
		result := v.await(n, bar)
		bar.Erase()
		if result.err != nil {
			failures++
		}
		if _, err := fmt.Fprintf(out, "%4d  %s: %s\n", n+1, Describe(part), printable.Escape(v.describe(result))); err != nil {
			return err
		}
	}
	switch {
	case failures > 0:
		return fmt.Errorf("%s: %d of %d parts failed", source.Path, failures, len(r.parts))
	case r.File.CutShort:
		return errors.New(source.Path + ": what it holds replays exactly, but its end is missing")
	}
	return nil
}

func (v *verification) start() {
	queue := make(chan int, len(v.parts))
	for n := range v.parts {
		v.outcomes = append(v.outcomes, make(chan outcome, 1))
		queue <- n
	}
	close(queue)
	for range min(runtime.NumCPU(), len(v.parts)) {
		go func() {
			for n := range queue {
				v.outcomes[n] <- v.verify(n)
			}
		}()
	}
}

func (v *verification) verify(part int) (result outcome) {
	var counted atomic.Int64
	advance := func(share float64) {
		now := int64(share * perPart)
		v.done.Add(now - counted.Swap(now))
	}
	defer advance(1)
	run, err := v.load(part, func(int64) {})
	if err != nil {
		return outcome{err: err}
	}
	result.Verdict, result.err = run.Verify(runtime.NumCPU(), advance)
	return result
}

// await shows progress until a part is done. Where there is no terminal, it says a line now and then.
func (v *verification) await(part int, bar *progress.Bar) outcome {
	const lineInterval = 10 * time.Second
	for {
		share := float64(v.done.Load()) / float64(perPart*len(v.parts))
		bar.Show(share)
		if bar == nil && time.Since(v.told) > lineInterval {
			v.told = time.Now()
			v.say("verifying the recording: %d%%", int(100*share))
		}
		select {
		case result := <-v.outcomes[part]:
			return result
		case <-time.After(progress.Period):
		}
	}
}

func (v *verification) describe(result outcome) string {
	switch {
	case result.err != nil:
		return "FAILED: " + result.err.Error()
	case v.File.Version == 1:
		return "its registers replay exactly; format 1 has nothing to check memory and vector registers against"
	case result.Checked != result.End:
		return fmt.Sprintf("replays exactly up to %v; from there to its end at %v, only its registers could be checked", result.Checked, result.End)
	}
	return "replays exactly"
}
