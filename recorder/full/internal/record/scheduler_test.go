//go:build amd64

package record

import (
	"slices"
	"testing"

	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder"
)

func runnableTasks(count int) (tasks taskList) {
	index := new(taskIndex)
	for n := range count {
		t := &task{resumed: true}
		t.TID = ptrace.TID(n + 1)
		index.add(t)
		tasks = append(tasks, t)
	}
	return tasks
}

type turn struct {
	tid   ptrace.TID
	ticks recorder.Tick
}

// turns lets each task that s picks use up its slice.
func turns(s scheduler, tasks taskList, count int) (taken []turn) {
	current, now := tasks[0], recorder.Tick(1)
	for range count {
		current = s.pick(tasks[0].index, current, now)
		for s.stepsSingly(now) {
			current = s.pick(tasks[0].index, current, now)
		}
		taken = append(taken, turn{current.TID, s.sliceEnd - now})
		now = s.sliceEnd
	}
	return taken
}

func TestRunnableTasksTakeTurns(t *testing.T) {
	tasks := runnableTasks(5)
	tasks[1].phase = inKernel
	tasks[3].resumed = false
	want := []turn{{3, sliceTicks}, {5, sliceTicks}, {1, sliceTicks}, {3, sliceTicks}}
	if got := turns(newScheduler(false, 0), tasks, 4); !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestATaskKeepsItsTurnUntilItsCallIsLogged(t *testing.T) {
	tasks, s := runnableTasks(2), newScheduler(false, 0)
	s.beginSlice(tasks[0].index, 0)
	if s.pick(tasks[0].index, tasks[0], sliceTicks-1) != tasks[0] {
		t.Error("the task lost its turn within its slice")
	}
	tasks[0].call = &call{done: true}
	if s.pick(tasks[0].index, tasks[0], sliceTicks) != tasks[0] {
		t.Error("another task runs before the log has the call")
	}
	tasks[0].call = nil
	if s.pick(tasks[0].index, tasks[0], sliceTicks) != tasks[1] {
		t.Error("the task kept its turn beyond its slice")
	}
}

func TestASecondTaskCutsALongSliceShort(t *testing.T) {
	tasks, s := runnableTasks(1), scheduler{doublings: maxDoublings}
	s.beginSlice(tasks[0].index, 0)
	if s.pick(tasks[0].index, tasks[0], 2*sliceTicks) != tasks[0] || s.sliceEnd != sliceTicks<<maxDoublings {
		t.Fatalf("a lone task's slice ends at %d", s.sliceEnd)
	}
	tasks[0].index.add(&task{resumed: true})
	s.pick(tasks[0].index, tasks[0], 2*sliceTicks)
	if s.sliceEnd != 3*sliceTicks {
		t.Errorf("with two tasks the slice ends at %d", s.sliceEnd)
	}
}

func TestChaosDependsOnlyOnItsSeed(t *testing.T) {
	run := func(seed uint64) []turn { return turns(newScheduler(true, seed), runnableTasks(3), 400) }
	first := run(1)
	if !slices.Equal(first, run(1)) || slices.Equal(first, run(2)) {
		t.Error("the schedule does not follow from the seed")
	}
	short := slices.ContainsFunc(first, func(u turn) bool { return u.ticks < 16 })
	long := slices.ContainsFunc(first, func(u turn) bool { return u.ticks > sliceTicks/16 })
	if !short || !long {
		t.Errorf("the slices lack some orders of magnitude: %v", first)
	}
}
