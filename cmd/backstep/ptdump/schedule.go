package ptdump

import (
	"math"
	"sort"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/decode/perfdata"
	"github.com/backstep-dev/backstep/decode/pt"
)

// A schedule knows which thread ran where. It is empty for a trace without a clock.
type schedule struct {
	byCPU    map[int]history[perfdata.Stamp]
	byThread map[perfdata.ID]history[perfdata.Stamp]
	changes  map[int]history[perfdata.Stamp] // those of byCPU at which the thread is another
}

func newSchedule(file *perfdata.File) *schedule {
	s := &schedule{map[int]history[perfdata.Stamp]{}, map[perfdata.ID]history[perfdata.Stamp]{}, map[int]history[perfdata.Stamp]{}}
	for _, change := range file.Switches {
		if !change.Out && file.Clock.Mult != 0 {
			entry := since[perfdata.Stamp]{recordTSC(file.Clock, change.Time), change.Stamp}
			if earlier := s.byCPU[change.CPU]; len(earlier) == 0 || earlier[len(earlier)-1].value.TID != change.TID {
				s.changes[change.CPU] = append(s.changes[change.CPU], entry)
			}
			s.byCPU[change.CPU] = append(s.byCPU[change.CPU], entry)
			s.byThread[change.TID] = append(s.byThread[change.TID], entry)
		}
	}
	return s
}

// running returns the thread and the CPU of a stream at a TSC.
func (s *schedule) running(stream *perfdata.Stream, tsc uint64) (_ perfdata.Stamp, until uint64) {
	switches := s.byCPU[stream.CPU]
	if stream.CPU == perfdata.Any {
		switches = s.byThread[stream.TID]
	}
	if len(switches) == 0 {
		return perfdata.Stamp{PID: stream.PID, TID: stream.TID, CPU: stream.CPU}, math.MaxUint64
	}
	return switches.at(tsc)
}

// nearestSwitch returns the thread that came onto a CPU, in place of another, nearest to a TSC.
func (s *schedule) nearestSwitch(cpu int, tsc uint64) (thread perfdata.Stamp, found bool) {
	changes := s.changes[cpu]
	next := sort.Search(len(changes), func(i int) bool { return changes[i].tsc > tsc })
	switch {
	case len(changes) == 0:
		return thread, false
	case next == len(changes), next > 0 && tsc-changes[next-1].tsc <= changes[next].tsc-tsc:
		return changes[next-1].value, true
	}
	return changes[next].value, true
}

// A threadTracker tells whose each step of a stream is.
//
// It goes by the time of the kernel's switch records. But those are made hundreds of instructions
// before the stacks are switched, and the time of packets is coarse. So while a CPU's trace stays in
// the kernel, the thread changes only on entering __switch_to, the first function on the new stack.
type threadTracker struct {
	schedule *schedule
	stream   *perfdata.Stream
	switchTo arch.Addr // 0 if that rule cannot be used

	thread   perfdata.Stamp
	until    uint64 // when the records next change it
	inKernel bool
}

func newThreadTracker(t *trace, stream *perfdata.Stream) threadTracker {
	tracker := threadTracker{schedule: t.schedule, stream: stream}
	if stream.CPU != perfdata.Any {
		tracker.switchTo = t.files.switchTo
	}
	return tracker
}

// threadOf takes each step in turn.
func (t *threadTracker) threadOf(step pt.Step) perfdata.Stamp {
	b, e := step.Block, step.Event
	wasInKernel := t.inKernel
	if b != nil {
		t.inKernel = t.switchTo != 0 && b.Start.InKernel()
	} else if e.Lost() || e.Kind == pt.Enabled {
		t.inKernel = false
	}
	staysInKernel := wasInKernel && t.inKernel
	if step.TSC >= t.until && !staysInKernel {
		t.thread, t.until = t.schedule.running(t.stream, step.TSC)
	}
	if t.inKernel && b != nil && b.Start == t.switchTo {
		if thread, found := t.schedule.nearestSwitch(t.stream.CPU, step.TSC); found {
			t.thread = thread
		}
	}
	return t.thread
}
