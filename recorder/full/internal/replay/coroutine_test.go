//go:build amd64

package replay

import (
	"errors"
	"testing"
	"time"
)

// spin yields at every turn, until it is interrupted.
func spin(c *coroutine, turns *int) error {
	for {
		*turns++
		c.yieldedAt = time.Time{}
		if err := c.yieldIfDue(); err != nil {
			return err
		}
	}
}

func TestCoroutineRunsInTurnsUntilCancelled(t *testing.T) {
	var c coroutine
	turns := 0
	c.start(func() error { return spin(&c, &turns) })
	for want := 1; want <= 3; want++ {
		if err := c.resume(); err != nil || turns != want || !c.busy() {
			t.Fatalf("turn %d: %d turns, busy %v, %v", want, turns, c.busy(), err)
		}
	}
	if err := c.cancel(); !errors.Is(err, errInterrupted) || turns != 3 || c.busy() {
		t.Errorf("after cancelling: %d turns, busy %v, %v", turns, c.busy(), err)
	}
	c.yieldedAt = time.Time{}
	if err := errors.Join(c.cancel(), c.yieldIfDue()); err != nil {
		t.Errorf("with no work under way: %v", err)
	}
}

func TestPanicInARecordingsReplayIsABreakdown(t *testing.T) {
	timeline := NewTimeline(new(File), new(Client))
	err := timeline.Start(func() error { panic("nonsense in the arena") })
	if !errors.As(err, new(Breakdown)) || !timeline.Deadline().IsZero() {
		t.Errorf("got %v, and the deadline %v", err, timeline.Deadline())
	}
}
