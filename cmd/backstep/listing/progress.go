package listing

import (
	"sync/atomic"
	"time"

	"github.com/backstep-dev/backstep/analysis/calls"
	"github.com/backstep-dev/backstep/recorder"
)

// showProgress says that work goes on, unless lines have come lately.
func (o Options) showProgress(histories []calls.History, out *counter) (stop func()) {
	const interval = 3 * time.Second
	var begun, events atomic.Int64
	for n := range histories {
		histories[n].Progress = func(e *recorder.Event) {
			events.Add(1)
			if e.Kind == recorder.HistoryBegin {
				begun.Add(1)
			}
		}
	}
	done, quiet := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(quiet)
		for ticks, lines := time.Tick(interval), int64(0); ; lines = out.lines.Load() {
			select {
			case <-done:
				return
			case <-ticks:
			}
			if out.lines.Load() == lines && !out.writing.Load() {
				o.say("reading part %d of %d: %d calls so far", max(1, begun.Load()), len(histories), events.Load())
			}
		}
	}()
	return func() {
		close(done)
		<-quiet
	}
}
