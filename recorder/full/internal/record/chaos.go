//go:build amd64

package record

import (
	"math/rand/v2"
	"time"

	"github.com/backstep-dev/backstep/recorder"
)

// chaos makes the scheduler's choices at random, to flush out races.
//
// A slice is some ticks and then some single instructions, so it can end between any two. For an *epoch*
// of some slices each task has a high or a low priority. Those of low priority run only if no other
// can, and even then may be *starved* for a while, so that a task that sleeps can overtake them.
type chaos struct {
	random *rand.Rand
	// steps is the instructions that are left of the slice once its ticks are spent.
	steps int
	// shortSlices counts down those that are kept short, so that a brief run has many too.
	shortSlices int

	slicesLeft int
	priorities uint64 // the seed of each task's
	demoted    *task  // has a low one whatever that says; or nil
	starveFor  time.Duration
	starvedAt  time.Time // or zero

	// All starving together lasts no longer than allowance, and a share of the time since began.
	allowance time.Duration
	began     time.Time
}

// A slice has up to 1<<tickBits ticks and 1<<stepBits steps. At first its limit doubles every slicesPerBit slices.
const tickBits, stepBits, slicesPerBit = 20, 7, 8

// allowances are drawn from for each run, so that most runs stay short and a few outlast a sleep of a second.
var allowances = [...]time.Duration{
	2 * time.Second, 250 * time.Millisecond, 250 * time.Millisecond, 250 * time.Millisecond,
	30 * time.Millisecond, 30 * time.Millisecond, 30 * time.Millisecond, 30 * time.Millisecond,
	30 * time.Millisecond, 30 * time.Millisecond, 30 * time.Millisecond, 30 * time.Millisecond,
}

func newChaos(seed uint64) *chaos {
	random := rand.New(rand.NewPCG(seed, 0))
	return &chaos{
		random: random, shortSlices: random.IntN(slicesPerBit * tickBits),
		allowance: allowances[random.IntN(len(allowances))], began: time.Now(),
	}
}

// draw returns a number below 1<<bits, evenly from the orders of magnitude.
func (c *chaos) draw(bits int) uint64 { return c.random.Uint64N(2 << c.random.IntN(bits)) }

// beginSlice returns the ticks of a new slice.
func (c *chaos) beginSlice() recorder.Tick {
	c.steps = int(c.draw(stepBits))
	c.shortSlices = max(c.shortSlices-1, 0)
	return 1 + recorder.Tick(c.draw(tickBits-c.shortSlices/slicesPerBit))
}

// takeStep reports whether the slice has another instruction.
func (c *chaos) takeStep() bool {
	if c == nil || c.steps == 0 {
		return false
	}
	c.steps--
	return true
}

func (c *chaos) beginEpoch(current *task) {
	const sliceBits, starvingBits, starvingUnit = 6, 14, 100 * time.Microsecond
	c.slicesLeft, c.priorities = 2+int(c.draw(sliceBits)), c.random.Uint64()
	c.demoted, c.starveFor = nil, 0
	if c.random.IntN(2) == 0 { // it may be between a check and a use
		c.demoted = current
	}
	if c.random.IntN(2) == 0 {
		c.starveFor = starvingUnit * time.Duration(c.draw(starvingBits))
	}
}

func (c *chaos) isHigh(t *task) bool {
	const oneLowIn = 4
	return t.resumed && t != c.demoted && rand.NewPCG(c.priorities, t.serial).Uint64()%oneLowIn != 0
}

// pick returns the task that has the next slice. If it returns none, due is when to ask again, or zero.
func (c *chaos) pick(tasks *taskIndex, current *task) (next *task, due time.Time) {
	if !tasks.contend(nil) {
		return nil, due
	}
	if c.slicesLeft == 0 {
		c.beginEpoch(current)
	}
	eligible := c.isHigh
	if tasks.find(isStopped, eligible) == nil {
		due = c.starve(tasks)
		if !due.IsZero() {
			return nil, due
		}
		eligible = (*task).isRunnable
	}
	c.endStarving()
	c.slicesLeft--
	return tasks.draw(c.random.IntN, eligible), due
}

// starve returns until when the tasks that could run have to wait for one that is in a call, or zero.
func (c *chaos) starve(tasks *taskIndex) (until time.Time) {
	const share = 5
	now := time.Now()
	if c.starveFor <= 0 || tasks.allStopped() {
		return until
	}
	if c.starvedAt.IsZero() {
		c.starvedAt = now
		c.starveFor = min(c.starveFor, c.allowance+now.Sub(c.began)/share)
	}
	if end := c.starvedAt.Add(c.starveFor); now.Before(end) {
		return end
	}
	return until
}

func (c *chaos) endStarving() {
	if c.starvedAt.IsZero() {
		return
	}
	lasted := time.Since(c.starvedAt)
	c.starveFor -= lasted
	c.allowance -= lasted
	c.starvedAt = time.Time{}
}
