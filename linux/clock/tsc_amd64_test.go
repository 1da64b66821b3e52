package clock

import (
	"testing"
	"time"
)

func TestScaleFollowsItsPairs(t *testing.T) {
	var scale Scale
	scale.Add(Pair{1000, 100})
	if _, ok := scale.Time(1000); ok {
		t.Error("one pair gave a time")
	}
	scale.Add(Pair{2000, 200})
	scale.Add(Pair{2000, 250}) // ignored
	scale.Add(Pair{3000, 500})
	for tsc, want := range map[TSC]Time{750: 50, 1000: 100, 1500: 150, 2500: 350, 3000: 500, 4000: 700} {
		if got, _ := scale.Time(tsc); got != want {
			t.Errorf("Time(%d) = %d, want %d", tsc, got, want)
		}
	}
}

func TestConvertedCounterLiesBetweenClockReadings(t *testing.T) {
	var scale Scale
	scale.Add(ReadPair())
	before := Now()
	time.Sleep(time.Millisecond)
	tsc := ReadTSC()
	time.Sleep(time.Millisecond)
	after := Now()
	scale.Add(ReadPair())
	if got, _ := scale.Time(tsc); got <= before || got >= after {
		t.Errorf("got %v, want between %v and %v", got, before, after)
	}
}
