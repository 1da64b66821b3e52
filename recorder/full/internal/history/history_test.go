//go:build amd64

package history

import (
	"slices"
	"testing"

	"github.com/backstep-dev/backstep/linux/clock"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder"
)

func at(tick recorder.Tick) recorder.Position { return recorder.Position{Tick: tick} }

// checkpointAt has a clone only if that is dead, so that nothing is ever signalled.
func checkpointAt(tick recorder.Tick, c Checkpoint) *Checkpoint {
	c.Guest.Tick = tick
	return &c
}

func ticks(cs Checkpoints) (all []recorder.Tick) {
	for _, c := range cs {
		all = append(all, c.Guest.Tick)
	}
	return all
}

func TestCheckpointsAreFoundByPosition(t *testing.T) {
	var cs Checkpoints
	for _, tick := range []recorder.Tick{30, 10, 20} {
		cs.Add(checkpointAt(tick, Checkpoint{}))
	}
	for _, test := range []struct{ goal, atOrBefore, before recorder.Tick }{{5, 10, 0}, {10, 10, 0}, {20, 20, 10}, {25, 20, 20}, {99, 30, 30}} {
		before, found := cs.Before(at(test.goal))
		if got := cs.AtOrBefore(at(test.goal)).Guest.Tick; got != test.atOrBefore || before.Tick != test.before || found != (test.before != 0) {
			t.Errorf("%+v: got %d and %v, %v", test, got, before, found)
		}
	}
}

func TestDeadCheckpointsGoButABeginningStays(t *testing.T) {
	sound, dead := Checkpoint{}, Checkpoint{Clone: &Clone{Dead: true}}
	image, temporary := Checkpoint{Clone: dead.Clone, Image: true}, Checkpoint{Clone: dead.Clone, Temporary: true}
	for name, test := range map[string]struct {
		all  []Checkpoint
		want []recorder.Tick
	}{
		"some live":              {[]Checkpoint{dead, sound, dead, sound}, []recorder.Tick{1, 3}},
		"none lives":             {[]Checkpoint{dead, dead, temporary}, []recorder.Tick{1}},
		"an image is built anew": {[]Checkpoint{image, dead}, []recorder.Tick{0}},
	} {
		var cs Checkpoints
		for i, c := range test.all {
			cs.Add(checkpointAt(recorder.Tick(i), c))
		}
		cs.DropDead()
		if got := ticks(cs); !slices.Equal(got, test.want) || cs[0].Image && cs[0].Lost() {
			t.Errorf("%s: %v are left", name, got)
		}
	}
}

func TestTrimDropsTheOldestAndKeepsTheLast(t *testing.T) {
	var h History
	for tick := range recorder.Tick(4) {
		h.Checkpoints.Add(checkpointAt(tick, Checkpoint{Cost: 100}))
	}
	h.Trim(250)
	if h.Begin() != at(2) || h.Size() != 200 {
		t.Errorf("%v are left, of %d bytes", ticks(h.Checkpoints), h.Size())
	}
	h.Trim(0)
	if got := ticks(h.Checkpoints); !slices.Equal(got, []recorder.Tick{3}) {
		t.Errorf("%v are left", got)
	}
}

func TestSnapshotIsNotAffectedByLaterChanges(t *testing.T) {
	var m Machine
	m.AddThread(1)
	m.AddThread(2)
	m.Current, m.Guest.Regs.Rax = 1, 7
	before := m.Snapshot()
	if _, err := m.MakeCurrent(2, nil); err != nil {
		t.Fatal(err)
	}
	m.RemoveThread(2)
	m.AddThread(3)
	if regs, err := m.ThreadRegisters(1); err != nil || regs.Rax != 7 {
		t.Errorf("the thread that was put away has rax %d, %v", regs.Rax, err)
	}
	if ids := before.ThreadIDs(); !slices.Equal(ids, []ptrace.TID{1, 2}) || before.Current != 1 || before.Threads[0].Regs.Rax != 0 {
		t.Errorf("the snapshot has become %v, %+v", ids, before.Threads[0])
	}
}

func TestOuterCallTakesThePlaceOfInnerOnes(t *testing.T) {
	old, inner, outer := InferiorCall{1, at(1), at(2)}, InferiorCall{1, at(12), at(14)}, InferiorCall{1, at(10), at(20)}
	var calls InferiorCalls
	calls.Add(old, at(0))
	calls.Add(inner, at(0))
	calls.Add(outer, at(5))
	if !slices.Equal(calls, InferiorCalls{outer}) {
		t.Fatalf("the calls are %v", calls)
	}
	for tick, want := range map[recorder.Tick]bool{10: false, 13: true, 20: false} {
		_, inside := calls.Around(1, at(tick))
		_, otherInside := calls.Around(2, at(tick))
		if inside != want || otherInside {
			t.Errorf("at %d: inside %v, and another thread %v", tick, inside, otherInside)
		}
	}
}

func TestTemporaryCheckpointsGoFirstAndWithTheirOrigin(t *testing.T) {
	own, followed := Checkpoint{Image: true, Cost: 10}, Checkpoint{Replayed: true, Temporary: true, Followed: true, Cost: 10}
	build := func(all []Checkpoint) *History {
		h := &History{Bound: MinBound}
		for i, c := range all {
			c.TSC = clock.TSC(i)
			if c.Followed {
				c.Origin = h.Checkpoints.LastOriginal()
			}
			h.Checkpoints.Add(checkpointAt(recorder.Tick(i), c))
		}
		return h
	}
	for room, want := range map[uint64][]recorder.Tick{50: {0, 1, 2, 3, 4}, 40: {0, 2, 3, 4}, 20: {0, 3}, 0: {3}} {
		h := build([]Checkpoint{own, followed, followed, own, followed})
		h.Trim(room)
		if got := ticks(h.Checkpoints); !slices.Equal(got, want) {
			t.Errorf("with room for %d, %v are left, want %v", room, got, want)
		}
	}

	killed := build([]Checkpoint{own, followed, {Clone: &Clone{Dead: true}}, followed})
	killed.Checkpoints.DropDead()
	if got := ticks(killed.Checkpoints); !slices.Equal(got, []recorder.Tick{0, 1}) {
		t.Errorf("after a death, %v are left", got)
	}

	const thinned = 5
	h := build(slices.Repeat([]Checkpoint{own, followed}, MaxCheckpoints+thinned))
	h.Trim(MinBound)
	left := ticks(h.Checkpoints)
	for i := 0; i < len(left); i += 2 {
		if len(left) != 2*MaxCheckpoints || left[i]%2 != 0 || left[i+1] != left[i]+1 {
			t.Fatalf("after thinning, %v are left", left)
		}
	}
}
