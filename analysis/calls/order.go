package calls

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"slices"
	"sort"
	"time"

	"github.com/backstep-dev/backstep/linux/clock"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder"
)

// The log has when each call ended, but not in which order the kernel served those that overlap in time. So
// every order that the times and the contents allow is tried, and there is an answer only if all give the same.

// operation is a read or a write on one channel, or one message of such a call.
type operation struct {
	moment       recorder.Moment
	pid, tid     ptrace.TID
	call         string
	fd           int
	since, until clock.Time
	// start is where it begins in its call's data.
	start, size uint64
	// known is the first of its bytes.
	known []byte
	// divisible says that others can come between its bytes.
	divisible bool
	// peeks says that it leaves the bytes for the next.
	peeks bool

	// previous is the index of its thread's, or absent. rivals are those that end later, and may yet have come first.
	previous int
	rivals   []int
}

const (
	// clockSlack covers the error of converting two parts' counter readings.
	clockSlack = 20 * time.Microsecond
	// These bound the memory and the time, beyond what is in proportion to the count of calls.
	maxRivals = 1 << 24
	maxOrders = 4096
	maxSteps  = 1 << 16
)

var (
	errAmbiguous = errors.New("several threads or processes used it at the same time, and the contents do not tell in which order")
	errUnmatched = errors.New("what was read from it does not agree with the recorded writes, so something that is not recorded has used it too")
)

// arrange sorts operations by their ends, and finds their rivals.
func arrange(all []operation) error {
	slices.SortStableFunc(all, func(a, b operation) int { return cmp.Compare(a.until, b.until) })
	last, count := map[ptrace.TID]int{}, 0
	for j := range all {
		previous, found := last[all[j].tid]
		if !found {
			previous = absent
		}
		all[j].previous, last[all[j].tid] = previous, j
		first := sort.Search(j, func(i int) bool { return all[i].until.Add(clockSlack) >= all[j].since })
		for i := first; i < j; i++ {
			if all[i].tid != all[j].tid {
				all[i].rivals = append(all[i].rivals, j)
			}
		}
		count += j - first
		if count > maxRivals+64*len(all) {
			return errAmbiguous
		}
	}
	return nil
}

// side is how far an order has come through the reads, or through the writes.
type side struct {
	// All before next have been begun, and so have those in ahead, which is sorted.
	next  int
	ahead []int
	// current is under way, with done bytes moved; or it is absent.
	current int
	done    uint64
}

func (s side) begun(i int) bool { return i < s.next || slices.Contains(s.ahead, i) }

func (s side) ended(all []operation) bool { return s.current == absent && s.next == len(all) }

// choices returns the ways in which it can go on.
func (s side) choices(all []operation) []side {
	if s.current != absent {
		return []side{s}
	}
	if s.ended(all) {
		return nil
	}
	choices := []side{s.begin(s.next)}
	for _, i := range all[s.next].rivals {
		if !s.begun(i) && s.begun(all[i].previous) {
			choices = append(choices, s.begin(i))
		}
	}
	return choices
}

func (s side) begin(i int) side {
	s.current, s.done = i, 0
	if i != s.next {
		s.ahead = slices.Sorted(slices.Values(append(slices.Clone(s.ahead), i)))
		return s
	}
	for s.next++; len(s.ahead) > 0 && s.ahead[0] == s.next; s.next++ {
		s.ahead = s.ahead[1:]
	}
	return s
}

// contested reports whether another operation may have come between the bytes of the current one.
func (s side) contested(all []operation) bool {
	return all[s.current].divisible && (len(all[s.current].rivals) > 0 || s.current >= s.next || len(s.ahead) > 0)
}

func (s side) advance(all []operation, bytes uint64, whole bool) side {
	s.done += bytes
	if whole || s.done == all[s.current].size {
		s.current, s.done = absent, 0
	}
	return s
}

// place is a byte of an operation.
type place struct {
	operation int
	offset    uint64
}

// order is one way in which the first bytes can have gone through a channel.
type order struct {
	writes, reads side
	// moved counts bytes, or messages.
	moved uint64
	// answer is where the wanted byte was written, once it has been passed.
	answer place
}

// conflict is the answer of orders that have met with different ones.
var conflict = place{operation: -2}

// frontier is the orders that are still to be followed.
type frontier struct {
	// orders are sorted by how far they have come, so that those that meet are both there.
	orders []*order
	byKey  map[orderKey]*order
}

type orderKey struct {
	writes, reads sideKey
}

type sideKey struct {
	next, current int
	done          uint64
	ahead         string
}

func (s side) key() sideKey {
	var ahead []byte
	for _, i := range s.ahead {
		ahead = binary.AppendUvarint(ahead, uint64(i))
	}
	return sideKey{s.next, s.current, s.done, string(ahead)}
}

func (o *order) key() orderKey { return orderKey{o.writes.key(), o.reads.key()} }

func (f *frontier) add(o order) {
	key := o.key()
	if known := f.byKey[key]; known != nil {
		if known.answer != o.answer {
			known.answer = conflict
		}
		return
	}
	f.byKey[key] = &o
	f.orders = slices.Insert(f.orders, sort.Search(len(f.orders), func(i int) bool { return f.orders[i].moved > o.moved }), &o)
}

func (f *frontier) take() order {
	o := f.orders[0]
	f.orders = f.orders[1:]
	delete(f.byKey, o.key())
	return *o
}

// settled reports whether all have passed the wanted byte, with one answer.
func (f *frontier) settled() bool {
	first := f.orders[0].answer
	return first.operation != absent && !slices.ContainsFunc(f.orders, func(o *order) bool { return o.answer != first })
}

// channel is all that was written to an endpoint, and read from it.
type channel struct {
	writes, reads []operation
	// messages says that a read takes one whole write.
	messages bool
	// emptied is when a read last found no more.
	emptied clock.Time
}

// trace returns where a byte that was read had been written. The operations have been arranged.
func (c *channel) trace(ctx context.Context, wanted place) (place, error) {
	none, answers := side{current: absent}, map[place]bool{}
	f := frontier{byKey: map[orderKey]*order{}}
	f.add(order{writes: none, reads: none, answer: place{operation: absent}})
	for steps := maxSteps + 32*(len(c.writes)+len(c.reads)); len(f.orders) > 0; steps-- {
		if f.settled() {
			answers[f.orders[0].answer] = true
			break
		}
		if err := ctx.Err(); err != nil || steps == 0 || len(f.orders) > maxOrders {
			return place{}, cmp.Or(err, errAmbiguous)
		}
		o := f.take()
		next, err := c.follow(o, wanted)
		if err != nil {
			return place{}, err
		}
		if o.answer.operation != absent && (o.reads.ended(c.reads) || o.writes.ended(c.writes)) {
			answers[o.answer] = true
		}
		for _, step := range next {
			f.add(step)
		}
	}
	if len(answers) > 1 || answers[conflict] {
		return place{}, errAmbiguous
	}
	for answer := range answers {
		return answer, nil
	}
	return place{}, errUnmatched
}

// follow returns the orders that go one step further.
func (c *channel) follow(o order, wanted place) (next []order, _ error) {
	for _, writes := range o.writes.choices(c.writes) {
		for _, reads := range o.reads.choices(c.reads) {
			w, r := &c.writes[writes.current], &c.reads[reads.current]
			bytes := min(w.size-writes.done, r.size-reads.done)
			if r.until.Add(clockSlack) < w.since || !sameStart(window(w.known, writes.done, bytes), window(r.known, reads.done, bytes)) {
				continue
			}
			if !c.messages && (writes.contested(c.writes) || reads.contested(c.reads)) {
				return nil, errAmbiguous
			}
			step := order{writes.advance(c.writes, bytes, c.messages), reads.advance(c.reads, bytes, c.messages), o.moved + bytes, o.answer}
			if c.messages {
				step.moved = o.moved + 1
			}
			if into := wanted.offset - reads.done; reads.current == wanted.operation && into < bytes {
				step.answer = place{writes.current, writes.done + into}
			}
			next = append(next, step)
		}
	}
	return next, nil
}

func window(data []byte, start, size uint64) []byte {
	data = data[min(start, uint64(len(data))):]
	return data[:min(size, uint64(len(data)))]
}

func sameStart(a, b []byte) bool { return bytes.HasPrefix(a, b) || bytes.HasPrefix(b, a) }
