//go:build amd64

package record

import (
	"errors"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/arch/amd64"
	"github.com/backstep-dev/backstep/linux/syscalls"
	"github.com/backstep-dev/backstep/recorder"
	"github.com/backstep-dev/backstep/recorder/full/internal/digest"
	"github.com/backstep-dev/backstep/recorder/full/internal/eventlog"
	"github.com/backstep-dev/backstep/recorder/full/internal/history"
	"github.com/backstep-dev/backstep/recorder/full/internal/pages"
)

var (
	errNoneStopped = errors.New("no thread is stopped")
	errFileChanged = errors.New("a mapped file has changed, which the log does not have yet")
)

var allMemory = arch.Range{End: userSpaceEnd}

// unsettled returns the memory that the kernel may have written for calls, and deaths, that the log does not have yet.
func (a *addressSpace) unsettled() (ranges []arch.Range) {
	for _, t := range a.sharers { // one can be killed at any moment
		ranges = append(ranges, a.partingWords(t)...)
	}
	for _, t := range a.tasks {
		c := t.call
		if c == nil {
			continue
		}
		ahead := c.done || c.unsettled || !t.isStopped() // of the log
		if ahead && !c.redirected && c.Kind != syscalls.Plain {
			return []arch.Range{allMemory}
		}
		for _, b := range c.buffers {
			if !movable(b) || ahead && !c.redirected {
				ranges = append(ranges, b.Range)
			}
		}
	}
	return ranges
}

// untouched returns the pages that the program has not written since the last checkpoint. Another fork hides which they are.
func (a *addressSpace) untouched() history.Untouched {
	h := a.history
	if h.Clones.LiveForked || len(h.Checkpoints) == 0 {
		return history.Untouched{}
	}
	shared, _, _ := history.SplitPages(a.firstStopped().TID, a.Space) // else all are compared
	return history.Untouched{Since: h.Clones.ForkedAt, Pages: shared}
}

// digest sums up the process at the present position, but for skipped. It has the vector registers of the tasks that are stopped.
func (a *addressSpace) digest(backing pages.Backing, skipped pages.Runs) (*digest.Digest, error) {
	witness := a.firstStopped()
	if !witness.isStopped() {
		return nil, errNoneStopped
	}
	d, process := &digest.Digest{Skipped: skipped}, digest.Process{TID: witness.TID, Memory: a.Memory, Space: a.Space}
	d.Original = process.Page
	d.Skip(a.unsettled()...)
	populated, err := process.Populated(backing)
	if err == nil {
		err = d.AddPages(process, populated)
	}
	if err != nil {
		return nil, err
	}
	if slices.ContainsFunc(a.mapped.all(), (*mappedFile).Differs) && backing == pages.AnyBacking {
		return nil, errFileChanged
	}
	// This comes last since it fails if the process has been killed, when pages may have been missing.
	for _, t := range a.tasks {
		if !t.isStopped() {
			continue
		}
		state, err := t.TID.ExtraRegisters()
		if err != nil {
			return nil, err
		}
		d.AddThread(t.TID, state)
	}
	return d, nil
}

// Digest sums up the paused process, for a replay that has left some pages untouched.
func (s *Session) Digest(replay history.Untouched) (*digest.Digest, error) {
	return s.space.digest(pages.AnonymousOnly, s.space.untouched().Common(replay))
}

// servesStorm reports whether an event only serves a timer that fires as fast as its signals are recorded.
// With a digest for each, a call that fails while a signal is pending would never get through.
func (w *eventWriter) servesStorm(event *eventlog.Header) bool {
	throttle := &w.current().throttle
	if throttle.consecutive == 0 && !throttle.deferredLast {
		return false
	}
	switch event.Kind {
	case eventlog.SignalSeen, eventlog.Delivery, eventlog.Switch, eventlog.Edit:
		return event.Flags&eventlog.Faulted == 0
	case eventlog.Syscall:
		return event.Number == unix.SYS_RT_SIGRETURN
	}
	return false
}

// withDigest adds the state that an event leaves. If that cannot be had, the next digest covers the event.
func (w *eventWriter) withDigest(record eventlog.Record) eventlog.Record {
	began := time.Now()
	d, err := w.digest(pages.AnyBacking, nil)
	w.budget.worked += time.Since(began) // replay takes as long
	if err != nil || slices.Contains(d.Skipped, allMemory) {
		return record
	}
	record = record.With(eventlog.Digest, 0, d.Encode())
	record.Header().Flags &^= eventlog.Simple
	return record
}

// A part's digests are at least minDigestInterval apart, and further as the run grows long. Replay
// runs on to the next before it shows anything, so that is the most that the user waits.
const (
	minDigestInterval = 100 * time.Millisecond
	maxDigestInterval = time.Second
	// Whatever those say, digests take no more than one part in this many of the run.
	digestShare = 100
)

// digestPace decides when a part gets its next digest.
type digestPace struct {
	last  recorder.Position
	began time.Time
	due   time.Time
	// estimated says that due allows for what a digest costs.
	estimated bool
}

// writeDigestIfDue is called whenever the current task is about to run.
func (s *sink) writeDigestIfDue() {
	if !s.digestDue() {
		return
	}
	if pace := &s.digests; !pace.estimated {
		pace.due, pace.estimated = pace.began.Add(digestShare*s.digestCost()), true
		if !s.digestDue() {
			return
		}
	}
	if s.writeDigest() {
		s.snapshots.offer(s.addressSpace)
	}
}

// digestCost is a low estimate.
func (a *addressSpace) digestCost() time.Duration {
	const perPage = 500 * time.Nanosecond
	populated, _ := digest.Process{TID: a.Current, Space: a.Space}.Populated(pages.AnyBacking) // else the digest fails too
	return time.Duration(populated.Len()/amd64.PageSize) * perPage
}

// writeLastDigest is for a process that is about to exit, or be killed.
func (s *sink) writeLastDigest() {
	s.writeDigest()
	s.writeSummary()
	if s.snapshots.pending() || s.keeper.ring != nil {
		s.fillVectorsBeforeDeath()
	}
}

func (s *sink) digestDue() bool { return s.pending != nil && time.Now().After(s.digests.due) }

// writeDigest writes the present state, for replay to be checked against. If that cannot be had, the next digest covers more.
func (s *sink) writeDigest() (written bool) {
	s.keeper.noteDigest(s.addressSpace)
	pace, began := &s.digests, time.Now()
	if s.pending == nil || !pace.last.Before(s.Position()) {
		return false
	}
	present := s.digestHere()
	if present.digest != nil {
		s.writeVectors()
		s.catchUp()
		s.saver.writeDigest(s.stream, present)
	}
	interval := min(max(time.Since(pace.began)/32, minDigestInterval), maxDigestInterval)
	pace.estimated = true
	pace.last, pace.due = s.Position(), time.Now().Add(max(interval, digestShare*time.Since(began)))
	return present.digest != nil
}

// digestHere returns the present state, without a digest if that cannot be had.
func (a *addressSpace) digestHere() markedDigest {
	d, err := a.digest(pages.AnyBacking, nil)
	if err != nil || slices.Contains(d.Skipped, allMemory) {
		d = nil
	}
	return markedDigest{a.mark(), d}
}

// newDigestPace returns that of a part that begins at a position.
func newDigestPace(begin recorder.Position) digestPace {
	return digestPace{last: begin, began: time.Now(), due: time.Now().Add(minDigestInterval)}
}

// signalArgs says which argument of a call is the signal that it sends.
var signalArgs = map[uint64]int{unix.SYS_KILL: 1, unix.SYS_TKILL: 1, unix.SYS_TGKILL: 2}

// mayEndProgram reports whether the process may be gone, or another program, before the call returns.
func (c *call) mayEndProgram() bool {
	arg, sends := signalArgs[c.number]
	return c.Kind == syscalls.Execs || sends && unix.Signal(int32(c.args[arg])) == unix.SIGKILL
}

// stopBefore ends recording before a call that cannot be recorded, with a digest for the last segment.
func (r *syscallRecorder) stopBefore(why string) error {
	r.log.sink.writeDigest()
	return unrecordable(why)
}
