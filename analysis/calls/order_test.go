package calls

import (
	"errors"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/backstep-dev/backstep/linux/clock"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder"
)

// simulate runs threads on a pipe. It returns the calls, and where each byte that was read came from. A call's tick is its number.
func simulate(random *rand.Rand, alphabet int) (c channel, truth map[place]place) {
	var queue []place
	var contents []byte
	var ended [6]clock.Time
	truth = map[place]place{}
	for n := range 16 {
		now, tid := clock.Time(0).Add(time.Duration(n+1)*time.Millisecond), random.IntN(len(ended))
		if ended[tid] > now {
			continue
		}
		o := operation{moment: recorder.Moment{Position: recorder.Position{Tick: recorder.Tick(n)}}, tid: ptrace.TID(tid), size: 1 + random.Uint64N(4)}
		o.since, o.until = ended[tid], now.Add(time.Duration(random.IntN(5000))*time.Microsecond)
		ended[tid] = o.until
		if tid < len(ended)/2 {
			for offset := range o.size {
				queue, o.known = append(queue, place{n, offset}), append(o.known, byte(random.IntN(alphabet)))
			}
			contents = append(contents, o.known...)
			o.known = o.known[:1+random.Uint64N(o.size)]
			c.writes = append(c.writes, o)
			continue
		}
		o.size = min(o.size, uint64(len(queue)))
		for offset := range o.size {
			truth[place{n, offset}] = queue[offset]
		}
		o.known, queue, contents = contents[:o.size], queue[o.size:], contents[o.size:]
		if o.size > 0 {
			c.reads = append(c.reads, o)
		}
	}
	return c, truth
}

func TestAnAnswerIsTheTrueOrder(t *testing.T) {
	for _, alphabet := range []int{1, 2, 256} {
		asked, answered := 0, 0
		for seed := range uint64(15) {
			c, truth := simulate(rand.New(rand.NewPCG(seed, 0)), alphabet)
			if arrange(c.writes) != nil || arrange(c.reads) != nil {
				t.Fatal("there are too many rivals")
			}
			for read, want := range truth {
				i := slices.IndexFunc(c.reads, func(o operation) bool { return int(o.moment.Tick) == read.operation })
				got, err := c.trace(t.Context(), place{i, read.offset})
				asked++
				if errors.Is(err, errAmbiguous) {
					continue
				}
				answered++
				if err != nil || (place{int(c.writes[got.operation].moment.Tick), got.offset}) != want {
					t.Fatalf("seed %d, %d letters: for %v got %v, %v, want %v", seed, alphabet, read, got, err, want)
				}
			}
		}
		if alphabet == 256 && answered < asked*3/4 {
			t.Errorf("only %d of %d are answered", answered, asked)
		}
	}
}
