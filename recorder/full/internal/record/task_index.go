//go:build amd64

package record

import (
	"iter"

	"github.com/tidwall/btree"
)

// trait is something that few tasks have at a time, and that the run loop looks for at every event.
type trait uint8

const (
	isStopped trait = iota
	isInterrupted
	isListening
	mayStarve
	mayPoll
	hasStops
	traitCount
)

var traitTests = [traitCount]func(*task) bool{
	isStopped:     (*task).isStopped,
	isInterrupted: func(t *task) bool { return t.phase == atVfork || t.isStopped() && t.call != nil && !t.call.done },
	isListening:   func(t *task) bool { return t.listening },
	mayStarve: func(t *task) bool {
		return t.contention.wokeInVain && t.contention.ticks <= retryTicks && !t.isStopped()
	},
	mayPoll:  func(t *task) bool { return t.contention.pauses >= pollingPauses },
	hasStops: func(t *task) bool { return len(t.stops) > 0 },
}

// taskIndex finds tasks by their traits, so that an event costs the same however many tasks there are.
// A task must be reindexed after it may have gained a trait. One that it has lost is noticed on the way.
type taskIndex struct {
	byTrait [traitCount]btree.Map[uint64, *task] // by serial
	// count is the number of tasks, and born that of all there have been.
	count int
	born  uint64
}

// indexEntry is a task's place in a taskIndex.
type indexEntry struct {
	index  *taskIndex // nil once the task has gone
	serial uint64
	filed  [traitCount]bool
}

func (x *taskIndex) add(t *task) {
	x.count++
	x.born++
	t.indexEntry = indexEntry{index: x, serial: x.born}
	t.reindex()
}

func (x *taskIndex) remove(t *task) {
	for trait := range traitCount {
		t.file(trait, false)
	}
	x.count--
	t.index = nil
}

func (t *task) reindex() {
	for trait := range traitCount {
		t.file(trait, traitTests[trait](t))
	}
}

func (t *task) file(trait trait, has bool) {
	if t.index == nil || t.filed[trait] == has {
		return
	}
	t.filed[trait] = has
	if has {
		t.index.byTrait[trait].Set(t.serial, t)
	} else {
		t.index.byTrait[trait].Delete(t.serial)
	}
}

// after yields the tasks with a trait that were born after the one with serial, the oldest first. The caller may change them.
func (x *taskIndex) after(serial uint64, trait trait) iter.Seq[*task] {
	return func(yield func(*task) bool) {
		for {
			var next *task
			x.byTrait[trait].Ascend(serial+1, func(_ uint64, t *task) bool {
				next = t
				return false
			})
			if next == nil {
				return
			}
			serial = next.serial
			if !traitTests[trait](next) {
				next.file(trait, false)
			} else if !yield(next) {
				return
			}
		}
	}
}

// with yields all the tasks that have a trait.
func (x *taskIndex) with(trait trait) iter.Seq[*task] { return x.after(0, trait) }

// find returns the oldest task that has a trait and passes test, or nil.
func (x *taskIndex) find(trait trait, test func(*task) bool) *task {
	for t := range x.with(trait) {
		if test(t) {
			return t
		}
	}
	return nil
}

// contend reports whether a task other than with could run.
func (x *taskIndex) contend(with *task) bool {
	return x.find(isStopped, func(t *task) bool { return t != with && t.resumed }) != nil
}

// nextRunnable returns the first task that could run, going round from the one after serial; or nil.
func (x *taskIndex) nextRunnable(serial uint64) *task {
	for t := range x.after(serial, isStopped) {
		if t.resumed {
			return t
		}
	}
	return x.find(isStopped, (*task).isRunnable)
}

// draw returns the first stopped task that passes test, going round from one that pick chooses, given their number; or nil.
func (x *taskIndex) draw(pick func(int) int, test func(*task) bool) *task {
	stopped := &x.byTrait[isStopped]
	serial, _, _ := stopped.GetAt(pick(max(stopped.Len(), 1)))
	for t := range x.after(max(serial, 1)-1, isStopped) {
		if test(t) {
			return t
		}
	}
	return x.find(isStopped, test)
}

func (x *taskIndex) allStopped() bool {
	stopped := 0
	for range x.with(isStopped) {
		stopped++
	}
	return stopped == x.count
}
