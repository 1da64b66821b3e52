//go:build amd64

package full_test

import (
	"testing"
	"time"

	"github.com/backstep-dev/backstep/inferior"
)

// runFollowed runs the program to its end with a follower behind it, whether or not a core is free.
// It returns snapshots that were taken after ever longer intervals.
func (s *session) runFollowed() (shots []snapshot) {
	s.T.Helper()
	for interval := time.Millisecond; ; interval += interval / 4 {
		stop, stopped := s.runUntil(time.Now().Add(interval), nil)
		shots = append(shots, s.snapshot())
		s.Require(s.Follow(), "the follower has failed by %v", s.Position())
		if stopped {
			s.expect(stop, inferior.HistoryEnd)
			return shots
		}
	}
}

// awaitFollower returns once that has come to the present's tick.
func (s *session) awaitFollower() {
	s.T.Helper()
	for !s.FollowerArrived() {
		s.Require(s.Follow(), "the follower has failed")
		s.Await(s.Process, time.Now().Add(time.Millisecond))
	}
}

func TestAFollowersCheckpointsHaveTheTruePast(t *testing.T) {
	program := fixture(t, "followed.c")
	withSession(t, func(s *session) {
		s.launch(program)
		shots := s.runFollowed()
		s.awaitFollower()
		s.Require(s.Extent().Checkpoints > s.OwnCheckpoints(), "the follower has left no checkpoint")
		s.revisit(shots)

		defer s.watch(s.symbol("once"))() // a long search has workers, whose caches lie beside the follower's
		s.Must(s.GoTo(s.Extent().Present))
		s.expect(s.runBack(), inferior.HitWatchpoint)
		s.Require(s.variable("round_now") == 2, "the store is shown in round %d", s.variable("round_now"))
	})
}

func TestTheProgramOutlivesItsFollower(t *testing.T) {
	program := fixture(t, "followed.c")
	withSession(t, func(s *session) {
		s.launch(program)
		s.runTo("halfway")
		s.Require(s.Follow(), "the follower has failed")
		s.Must(s.KillFollower())
		s.checkWhole()
		s.Require(s.printed() == nativeOutput(t, program), "it printed %q", s.printed())
	})
}
