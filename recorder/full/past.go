package full

import (
	"errors"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder"
	"github.com/backstep-dev/backstep/recorder/full/internal/codecache"
	"github.com/backstep-dev/backstep/recorder/full/internal/history"
	"github.com/backstep-dev/backstep/recorder/full/internal/pages"
	"github.com/backstep-dev/backstep/recorder/full/internal/space"
)

// past is the user's place in the history.
type past struct {
	history *source
	replay  *replay // nil until needed
	// reach is how many ticks the next trail goes back. It grows while the user keeps stepping back.
	reach recorder.Tick
	// breathe, unless nil, is called now and then during long work, and returns false to end it.
	breathe   func() bool
	breathed  time.Time
	diversion *diversion
	// callers are the threads in which the debugger has calls under way, the innermost last.
	callers []ptrace.TID
	pacer   pacer

	// During a search, deputy is the past of the scout whose turn it is. The other two are a scout's.
	deputy *past
	spare  *codecache.Cache
	await  func()
}

var errInterrupted = errors.New("interrupted")

const breathInterval = 20 * time.Millisecond

func (p *past) checkIn() error {
	if time.Since(p.breathed) < breathInterval {
		return nil
	}
	p.history.stored.feedWatchdog()
	if p.history.Clones.Sweep(); p.history.stored != nil {
		p.paceCheckpoints()
	}
	return p.takeBreath()
}

// takeBreath is the part of checkIn that leaves the replay alone.
func (p *past) takeBreath() error {
	if time.Since(p.breathed) < breathInterval {
		return nil
	}
	goOn := p.breathe == nil || p.breathe()
	if p.breathed = time.Now(); !goOn {
		return errInterrupted
	}
	return nil
}

func (p *past) dropReplay() {
	p.endDiversion()
	if p.replay != nil {
		p.replay.discard()
		p.replay = nil
	}
}

// rungs are the distances from its goal at which a seek leaves checkpoints, since the next
// goal is likely to be a little earlier.
var rungs = []recorder.Tick{1 << 26, 1 << 22, 1 << 18, 1 << 13}

// forkTicks is about as many ticks as take as long to run as a checkpoint takes to restore.
const forkTicks = 1 << 16

// Seek moves to the first position at or after goal, with no breakpoint or watchpoint in effect.
func (p *past) Seek(goal recorder.Position) error {
	if err := p.startBefore(goal); err != nil {
		return err
	}
	r := p.replay
	r.Points = noPoints
	for _, distance := range rungs {
		if goal.Tick < r.Guest.Tick+3*distance {
			continue
		}
		if err := p.runTo(recorder.Position{Tick: goal.Tick - distance}); err != nil {
			return err
		}
		if p.leaveCheckpoint(true) {
			p.history.limitTemporary(r.Position())
		}
	}
	return p.runTo(goal)
}

func (p *past) runTo(goal recorder.Position) error {
	for p.replay.Position().Before(goal) {
		if _, err := p.replay.move(goal, nil); err != nil {
			return err
		}
		if err := p.checkIn(); err != nil {
			return err
		}
	}
	return nil
}

// startBefore gets a replay that stands at or before goal, and as near as can be had at once.
func (p *past) startBefore(goal recorder.Position) error {
	h := p.history
	for {
		if h.Checkpoints.DropDead(); len(h.Checkpoints) == 0 || goal.Tick < h.Begin().Tick || h.Checkpoints.AtOrBefore(goal).Lost() {
			return errors.New("that part of the history is gone: its checkpoint was killed, perhaps for lack of memory")
		}
		c := h.Checkpoints.AtOrBefore(goal)
		if r := p.replay; r != nil && r.usable() && !goal.Before(r.Position()) &&
			(r.Guest.Tick+forkTicks >= c.Guest.Tick && c.Cursor <= r.Cursor+forkTicks/64) {
			return nil
		}
		p.dropReplay()
		var err error
		if p.replay, err = h.newReplay(c, p.spare); err == nil {
			p.replay.Await = p.await
		}
		if !errors.Is(err, unix.ESRCH) || c.Clone == nil {
			return err
		}
		c.Clone.Kill() // it is dead already: try the one before
	}
}

// usable reports whether the replay's memory is still that of the past.
func (r *replay) usable() bool {
	return !r.clone.Dead && !slices.ContainsFunc(r.onDisk, (*space.File).Changed)
}

// leaveCheckpoint makes a checkpoint where the replay stands, and reports whether it could.
func (p *past) leaveCheckpoint(temporary bool) bool {
	r, h := p.replay, p.history
	at, err := r.wholeMoment()
	if err != nil || p.spare != nil { // every checkpoint has the first cache
		return false
	}
	usage := pages.Measure(r.clone.TID)
	copied, err := h.Clones.ForkSibling(r.clone)
	if err != nil {
		return false
	}
	h.Checkpoints.Add(&history.Checkpoint{
		State: at, Mappings: r.Space.Clone(), Clone: copied, OnDisk: r.onDisk, Temporary: temporary,
		Cost: usage.Private + pages.Tables(copied.TID), Anonymous: usage.Anonymous,
	})
	return true
}

// mapsFromDisk returns the files behind r that the replay maps as they lie on disk.
func (r *replay) mapsFromDisk(span arch.Range) []*space.File {
	var files []*space.File
	for m := range r.Space.Within(span) {
		if file := r.Files.Get(m.File); slices.Contains(r.onDisk, file) {
			files = append(files, file)
		}
	}
	return files
}

// CheckpointBefore implements recorder.Replayer.
func (p *past) CheckpointBefore(end recorder.Position) (recorder.Position, bool) {
	return p.history.Checkpoints.Before(end)
}
