package recorder_test

import (
	"math/rand/v2"
	"testing"

	"github.com/backstep-dev/backstep/recorder"
)

// ticks is a history with a position at each tick, checkpoints far apart, and a
// candidate wherever candidate says. Those for which hit holds too are hits.
type ticks struct {
	now            recorder.Tick
	candidate, hit func(recorder.Tick) bool
	traps          int
}

func (h *ticks) Seek(goal recorder.Position) error {
	h.now = goal.Tick
	return nil
}

func (h *ticks) Scan(end recorder.Position, effort int, found func(recorder.Position, recorder.Tick)) (recorder.Position, error) {
	for ; h.now < end.Tick && effort > 0; h.now++ {
		if !h.candidate(h.now) {
			continue
		}
		if effort, h.traps = effort-1, h.traps+1; h.hit(h.now) {
			found(recorder.Position{Tick: h.now}, h.now)
		}
	}
	return recorder.Position{Tick: h.now}, nil
}

func (h *ticks) CheckpointBefore(p recorder.Position) (recorder.Position, bool) {
	return recorder.Position{Tick: (p.Tick - 1) / 100_000 * 100_000}, p.Tick > 0
}

func TestLastHitIsTheLast(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	for range 300 {
		period, rarity := recorder.Tick(1)<<random.IntN(16), 1+recorder.Tick(random.IntN(1<<random.IntN(14)))
		quietFrom, floor := recorder.Tick(random.IntN(300_000)), recorder.Tick(random.IntN(50_000))
		h := &ticks{
			candidate: func(tick recorder.Tick) bool { return tick%period == 0 && tick < quietFrom },
			hit:       func(tick recorder.Tick) bool { return tick/period%rarity == rarity-1 },
		}
		end := floor + recorder.Tick(random.IntN(200_000))
		var want *recorder.Tick
		for tick := floor; tick < end; tick++ {
			if h.candidate(tick) && h.hit(tick) {
				want = new(tick)
			}
		}
		got, err := recorder.LastHit(h, recorder.Position{Tick: floor}, recorder.Position{Tick: end})
		if err != nil || (got == nil) != (want == nil) || got != nil && got.Hit != *want {
			t.Fatalf("period %d, rarity %d, from %d to %d: got %v, %v", period, rarity, floor, end, got, err)
		}
	}
}

func TestDenseHitsAreNotAllVisited(t *testing.T) {
	always := func(recorder.Tick) bool { return true }
	h := &ticks{candidate: always, hit: always}
	got, err := recorder.LastHit(h, recorder.Position{}, recorder.Position{Tick: 99_999})
	if err != nil || got.Hit != 99_998 || h.traps > 500 {
		t.Errorf("got %v, %v after %d traps", got, err, h.traps)
	}
}

func TestPositionText(t *testing.T) {
	for _, p := range []recorder.Position{{Tick: 7, PC: 0x401000}, {Tick: 1 << 40, PC: 1, Repeats: 9}} {
		if got, err := recorder.ParsePosition(p.String()); got != p || err != nil {
			t.Errorf("%v came back as %v, %v", p, got, err)
		}
	}
	for _, text := range []string{"", "x", "1:", "-1", "1:2:3:4"} {
		if _, err := recorder.ParsePosition(text); err == nil {
			t.Errorf("%q was taken for a position", text)
		}
	}
}
