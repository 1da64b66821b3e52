package report

import (
	"slices"
	"time"

	"github.com/backstep-dev/backstep/linux/clock"
)

// ReorderWindow is how long an event waits for earlier ones. The kernel hands over each
// only some time after stamping it, more so on a virtual CPU.
const ReorderWindow = 50 * time.Millisecond

// Merger puts items from several sources in order of time. Each source must be nearly in
// order already. Ties go to the source with the lowest number.
type Merger[T any] struct {
	queues []*queue[T]
	count  int
}

type queue[T any] struct {
	items []timed[T]
	next  int
}

type timed[T any] struct {
	time clock.Time
	item T
}

// Len returns the number of items that are waiting.
func (m *Merger[T]) Len() int { return m.count }

// Push adds an item. Sources are numbered from 0.
func (m *Merger[T]) Push(source int, at clock.Time, item T) {
	for source >= len(m.queues) {
		m.queues = append(m.queues, &queue[T]{})
	}
	q := m.queues[source]
	i := len(q.items)
	for i > 0 && q.items[i-1].time > at {
		i--
	}
	q.items = slices.Insert(q.items, i, timed[T]{at, item})
	m.count++
}

// Flush passes on and forgets the items up to a time. visit must not call Push.
func (m *Merger[T]) Flush(until clock.Time, visit func(T)) {
	done := func(q *queue[T]) bool { return q.next == len(q.items) || q.items[q.next].time > until }
	for due := slices.DeleteFunc(slices.Clone(m.queues), done); len(due) > 0; m.count-- {
		first := due[0]
		for _, q := range due[1:] {
			if q.items[q.next].time < first.items[first.next].time {
				first = q
			}
		}
		visit(first.items[first.next].item)
		first.next++
		if done(first) {
			due = slices.DeleteFunc(due, done)
		}
	}
	for _, q := range m.queues {
		q.items, q.next = slices.Delete(q.items, 0, q.next), 0
	}
}
