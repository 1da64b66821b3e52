package clock

import (
	"math"
	"sort"
)

// TSC is a reading of the processor's time-stamp counter.
type TSC uint64

// ReadTSC reads the counter, after all earlier instructions.
func ReadTSC() TSC

// Pair is the counter and the clock at one moment.
type Pair struct {
	TSC  TSC
	Time Time
}

// ReadPair reads both. It keeps the tightest of a few tries, since any may be preempted.
func ReadPair() Pair {
	const tries = 4
	var best Pair
	narrowest := TSC(math.MaxUint64)
	for range tries {
		before := ReadTSC()
		now := Now()
		if width := ReadTSC() - before; width < narrowest {
			best, narrowest = Pair{before + width/2, now}, width
		}
	}
	return best
}

// Scale converts counter readings to the clock, along straight lines between pairs.
// A reading is converted best once there is a pair on each side of it.
type Scale []Pair

// Add appends a pair, unless it is no later than the last on both counts.
func (s *Scale) Add(pair Pair) {
	if n := len(*s); n == 0 || pair.TSC > (*s)[n-1].TSC && pair.Time > (*s)[n-1].Time {
		*s = append(*s, pair)
	}
}

// Time converts tsc. It reports false until there are two pairs.
func (s Scale) Time(tsc TSC) (Time, bool) {
	if len(s) < 2 {
		return 0, false
	}
	next := sort.Search(len(s), func(i int) bool { return s[i].TSC > tsc })
	from, to := s[0], s[len(s)-1] // outside the pairs, the longest line has the truest slope
	if 0 < next && next < len(s) {
		from, to = s[next-1], s[next]
	}
	slope := float64(to.Time-from.Time) / float64(to.TSC-from.TSC)
	return from.Time + Time(math.Round(float64(int64(tsc-from.TSC))*slope)), true
}
