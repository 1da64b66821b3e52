package full

import (
	"runtime"
	"slices"
	"time"

	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder"
	"github.com/backstep-dev/backstep/recorder/full/internal/history"
	"github.com/backstep-dev/backstep/recorder/full/internal/pages"
)

type hit = recorder.Found[inferior.Stop]

// stretch is a part of the history that one scout searches.
type stretch struct {
	start, end recorder.Position
	taken      bool
	done       bool
	found      *hit
	err        error
}

func (s *stretch) decides() bool { return s.done && (s.found != nil || s.err != nil) }

// search looks for the last hit before a position. If that takes long, it gives each core
// a stretch between two checkpoints.
type search struct {
	*journey
	floor, unassigned recorder.Position
	stretches         []*stretch // the latest first
	scouts            []*scout
	hireAt            time.Time // or zero, once that is done
}

const (
	// A new scout takes about this long to translate what the first already has.
	hireDelay = 30 * time.Millisecond
	maxScouts = 8
	// scoutOverhead is the memory that a scout takes beyond its copy of the program's.
	scoutOverhead = 32 << 20
)

// lastHit returns the last hit from floor up to, but not including, end; or nil.
func (j *journey) lastHit(floor, end recorder.Position) (*hit, error) {
	s := &search{journey: j, floor: floor, unassigned: end, hireAt: time.Now().Add(hireDelay)}
	s.scouts = []*scout{j.firstScout()}
	defer s.dismiss()
	for {
		for len(s.stretches) > 0 && s.stretches[0].done {
			if latest := s.stretches[0]; latest.decides() {
				return latest.found, latest.err
			}
			j.searched, s.stretches = s.stretches[0].start, s.stretches[1:]
		}
		if len(s.stretches) == 0 && !floor.Before(s.unassigned) {
			return nil, nil
		}
		s.hire()
		next, err := s.nextScout()
		if err != nil {
			return nil, err
		}
		s.giveTurn(next)
		if err := j.takeBreath(); err != nil {
			return nil, err
		}
	}
}

// hire adds as many scouts as there are cores and memory for.
func (s *search) hire() {
	if s.hireAt.IsZero() || time.Now().Before(s.hireAt) || !s.floor.Before(s.unassigned) || s.replay == nil {
		return
	}
	s.hireAt = time.Time{}
	h, each := s.history, uint64(0)
	for _, c := range h.Checkpoints {
		each = max(each, c.Anonymous+scoutOverhead)
	}
	room := min(h.Bound-min(h.Bound, h.size()), pages.Available(s.replay.clone.TID)/2)
	for n := 1; n < min(runtime.NumCPU(), maxScouts) && uint64(n)*each <= room && pages.OwnRoom() >= history.ArenaAddresses; n++ {
		if spare, err := h.Clones.Arena.Cache.Spare(h.Clones.Arena.FD, n); err == nil { // else the search is only slower
			s.scouts = append(s.scouts, s.newScout(spare))
		}
	}
}

// nextStretch returns the latest stretch that still needs a scout, or nil.
func (s *search) nextStretch() *stretch {
	for _, st := range s.stretches {
		if st.decides() {
			return nil
		}
		if !st.taken {
			return st
		}
	}
	if !s.floor.Before(s.unassigned) {
		return nil
	}
	start, ok := s.CheckpointBefore(s.unassigned)
	if !ok || start.Before(s.floor) {
		start = s.floor
	}
	s.stretches = append(s.stretches, &stretch{start: start, end: s.unassigned})
	s.unassigned = start
	return s.stretches[len(s.stretches)-1]
}

// nextScout returns one that has something to do, and waits if all are waiting.
func (s *search) nextScout() (*scout, error) {
	for {
		for _, sc := range s.scouts {
			if sc.stretch == nil && !sc.failed {
				sc.begin(s.nextStretch())
			}
			if sc.ready() {
				return sc, nil
			}
		}
		event, err := s.history.Clones.Tracer.WaitAmong(func(tid ptrace.TID) bool {
			return slices.ContainsFunc(s.scouts, func(sc *scout) bool { return sc.awaited != nil && sc.awaited.TID == tid })
		})
		if err != nil {
			return nil, err
		}
		s.history.Clones.Hear(event)
	}
}

// giveTurn runs a scout until it waits. Meanwhile conditions are about its replay.
func (s *search) giveTurn(sc *scout) {
	defer s.endTurn()
	s.deputy, sc.alone = sc.past, len(s.scouts) == 1
	sc.takeTurn()
}

func (s *search) endTurn() { s.deputy, s.replay = nil, s.scouts[0].replay }

// dismiss ends the scouts. The first one's replay is the journey's again.
func (s *search) dismiss() {
	defer s.endTurn()
	for _, sc := range s.scouts {
		s.deputy = sc.past
		sc.quit()
	}
	s.pacer = s.scouts[0].pacer
}
