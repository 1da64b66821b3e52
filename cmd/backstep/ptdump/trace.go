package ptdump

import (
	"math"
	"sort"
	"sync"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/decode/perfdata"
	"github.com/backstep-dev/backstep/decode/pt"
	"github.com/backstep-dev/backstep/linux/clock"
)

// A trace is a file of packets, with all that it takes to find their code.
type trace struct {
	*perfdata.File
	files    *files
	schedule *schedule
	spaces   spaces
	images   sync.Map // from layers to *image, so that equal ones are the same
}

func newTrace(file *perfdata.File, files *files) *trace {
	return &trace{File: file, files: files, schedule: newSchedule(file), spaces: newSpaces(file)}
}

// time converts a TSC. Without a clock a tick counts as a nanosecond.
func (t *trace) time(tsc uint64) clock.Time {
	if t.Clock.Mult == 0 || tsc == 0 {
		return clock.Time(tsc)
	}
	return clock.Time(t.Clock.Time(tsc))
}

// recordTSC converts the time of a record. Those with no time describe the beginning.
func recordTSC(c perfdata.Clock, time uint64) uint64 {
	if time == 0 {
		return 0
	}
	return c.TSC(time)
}

// A history is a list of values in order of time, each of which holds until the next.
type history[T any] []since[T]

type since[T any] struct {
	tsc   uint64
	value T
}

// at returns the value at a TSC, or else the first, and when it ends. The history must not be empty.
func (h history[T]) at(tsc uint64) (_ T, until uint64) {
	next := max(sort.Search(len(h), func(i int) bool { return h[i].tsc > tsc }), 1)
	if next == len(h) {
		return h[next-1].value, math.MaxUint64
	}
	return h[next-1].value, h[next].tsc
}

// streamCode is the pt.Code of one stream.
type streamCode struct {
	*trace
	stream *perfdata.Stream
}

func (c streamCode) At(tsc uint64) (pt.Image, uint64) {
	thread, until := c.schedule.running(c.stream, tsc)
	var key layers
	for i, pid := range []perfdata.ID{thread.PID, perfdata.Any} {
		if epochs := c.spaces[pid]; epochs != nil {
			epoch, end := epochs.at(tsc)
			key[i], until = epoch, min(until, end)
		}
	}
	same, _ := c.images.LoadOrStore(key, &image{files: c.files, layers: key, places: map[arch.Addr]place{}, timeless: c.Clock.Mult == 0})
	return same.(*image), until
}
