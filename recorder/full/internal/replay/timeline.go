//go:build amd64

package replay

import (
	"time"

	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/recorder"
	"github.com/backstep-dev/backstep/recorder/full/internal/codecache"
	"github.com/backstep-dev/backstep/recorder/full/internal/cpu"
)

// Client is what the debugger wants of a Timeline. It may change between navigations.
type Client struct {
	Points   cpu.Points
	Settings inferior.Settings
	// Notify tells the user something that is not a stop.
	Notify func(string)
	// HitsWhereResumed makes a thread that is resumed at a breakpoint hit it.
	HitsWhereResumed bool
	// Witness may be nil.
	Witness recorder.Witness
	// Limit, unless it is zero or behind, is where the next move forwards ends as if the history did.
	Limit recorder.Position
}

func (c *Client) catches(number uint64) bool {
	return c.Settings.CatchSyscall != nil && c.Settings.CatchSyscall(int(int32(number)))
}

// Timeline is the user's place in a history. It has none until it first moves, and after Drop.
type Timeline struct {
	View            *View
	client          *Client
	Follower        *Follower
	seeker, auditor *seeker
	// reach is how many ticks the next undo log goes back. It grows while the user keeps stepping back.
	reach recorder.Tick
	// beforeGap says that the last move ended where memory cannot be checked, which the user has been told.
	beforeGap bool
}

// NewTimeline returns one over source, which it does not use yet.
func NewTimeline(source Source, client *Client) *Timeline {
	k := newSeeker(source)
	return &Timeline{View: &View{seeker: k}, client: client, seeker: k, auditor: newUnchecked(source), Follower: newFollower(source)}
}

// Position returns where the timeline stands.
func (t *Timeline) Position() recorder.Position { return t.seeker.session.Position() }

// Drop ends the timeline's processes. It must precede any change of the history but an addition to its log.
func (t *Timeline) Drop() {
	t.View.EndDiversion()
	t.seeker.dropSession()
	t.auditor.dropSession()
	t.Follower.Drop()
}

// Prepare must precede Navigate. The history may have started afresh when it returns.
func (t *Timeline) Prepare() error {
	t.Follower.finish()
	return prepare(t.seeker.source)
}

func prepare(source Source) error {
	if err := source.Replayable(); err != nil {
		return err
	}
	if err := source.CheckFiles(); err != nil {
		return err
	}
	source.History().Checkpoints.DropStale()
	return nil
}

// Restore moves to goal without yielding, for a caller that has nowhere else to go. Its error is a Breakdown.
func (t *Timeline) Restore(goal recorder.Position) error {
	t.seeker.job.yield = nil
	if err := t.Contain(func() error { return t.seeker.Seek(goal) }); err != nil {
		return Breakdown{err}
	}
	return nil
}

// StateBefore returns the running thread's state one instruction before the history's end, at.
func (t *Timeline) StateBefore(at recorder.Position) (codecache.Guest, error) {
	defer t.Drop()
	t.Drop()
	t.reach, t.seeker.unchecked = 0, true
	defer func() { t.seeker.unchecked = false }()
	_, err := t.Navigate(at).undoOne(at)
	return t.seeker.session.Guest, err
}

// Contain does work that moves the timeline. If the code of a recording wrecks the replay, it returns a Breakdown.
func (t *Timeline) Contain(work func() error) error { return t.seeker.source.File().contain(work) }

// Start begins work that may be long, and runs it until it first yields. Its error, or a
// Breakdown, comes from the call of Start, Continue or Interrupt in which it ends.
func (t *Timeline) Start(work func() error) error {
	t.seeker.job.yieldedAt = time.Now()
	t.seeker.job.start(work)
	return t.Continue()
}

// Continue runs the work until it next yields. There must be a Deadline.
func (t *Timeline) Continue() error { return t.Contain(t.seeker.job.resume) }

// Interrupt ends the work, if there is any. Its navigation fails, and has to Retreat.
func (t *Timeline) Interrupt() error { return t.Contain(t.seeker.job.cancel) }

// Deadline returns since when Continue has been due, or zero if no work is under way.
func (t *Timeline) Deadline() time.Time {
	if !t.seeker.job.busy() {
		return time.Time{}
	}
	return t.seeker.job.yieldedAt
}
