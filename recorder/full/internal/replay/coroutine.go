//go:build amd64

package replay

import (
	"errors"
	"iter"
	"time"
)

var errInterrupted = errors.New("interrupted")

// yieldInterval is how long work goes on before it lets the event loop, or other workers, run.
const yieldInterval = 20 * time.Millisecond

// coroutine runs long work in turns. Work that is done outside it never yields.
type coroutine struct {
	// next and stop are nil unless work is under way.
	next func() (struct{}, bool)
	stop func()
	// yield is nil once the work is no longer to be interrupted.
	yield     func(struct{}) bool
	yieldedAt time.Time
	// onYield, unless nil, is called before each yield of the present work.
	onYield func()
	err     error
}

// start readies work for resume.
func (c *coroutine) start(work func() error) {
	c.next, c.stop = iter.Pull(func(yield func(struct{}) bool) {
		defer func() { *c = coroutine{yieldedAt: c.yieldedAt, err: c.err} }()
		c.yield, c.err = yield, nil
		c.err = work()
	})
}

func (c *coroutine) busy() bool { return c.next != nil }

// resume runs the work until it yields, or until it ends and then returns its error.
func (c *coroutine) resume() error {
	c.next()
	return c.err
}

// cancel has the work's yields fail, and returns its error once it has ended.
func (c *coroutine) cancel() error {
	if !c.busy() {
		return nil
	}
	c.stop()
	return c.err
}

func (c *coroutine) due() bool { return time.Since(c.yieldedAt) >= yieldInterval }

// yieldIfDue is for the work to call often. It returns errInterrupted if that is to end.
func (c *coroutine) yieldIfDue() error {
	if !c.due() {
		return nil
	}
	goOn := true
	if c.yield != nil {
		if c.onYield != nil {
			c.onYield()
		}
		goOn = c.yield(struct{}{})
	}
	c.yieldedAt = time.Now()
	if !goOn {
		return errInterrupted
	}
	return nil
}
