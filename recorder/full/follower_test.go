//go:build amd64

package full_test

import (
	"fmt"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/recorder"
	"github.com/backstep-dev/backstep/recorder/full/internal/eventlog"
)

// runFollowed runs the program to its end with a follower behind it, whether or not a core is free.
// It returns snapshots that were taken after ever longer intervals.
func (s *session) runFollowed() (shots []snapshot) {
	s.T.Helper()
	for interval := time.Millisecond; ; interval += interval / 4 {
		stop, stopped := s.runUntil(time.Now().Add(interval), nil)
		shots = append(shots, s.snapshot())
		tid, _ := s.Follow(s.Position())
		s.Require(tid != 0, "the follower has failed by %v", s.Position())
		if stopped {
			s.expect(stop, inferior.HistoryEnd)
			return shots
		}
	}
}

// followerReaches waits until that has come to a position's tick, or has failed.
func (s *session) followerReaches(to recorder.Position) bool {
	for {
		if tid, reached := s.Follow(to); tid == 0 || reached == to.Tick {
			return tid != 0
		}
		s.Await(s.Process, time.Now().Add(time.Millisecond))
	}
}

func TestAFollowersCheckpointsHaveTheTruePast(t *testing.T) {
	program := fixture(t, "followed.c")
	withSession(t, func(s *session) {
		s.launch(program)
		shots := s.runFollowed()
		s.Require(s.followerReaches(s.Position()), "the follower has failed")
		s.Require(s.Extent().Checkpoints > s.OwnCheckpoints(), "the follower has left no checkpoint")
		s.revisit(shots)

		defer s.watch(s.symbol("once"))() // a long search has workers, whose caches lie beside the follower's
		s.Must(s.GoTo(s.Extent().Present))
		s.expect(s.runBack(), inferior.HitWatchpoint)
		s.Require(s.variable("round_now") == 2, "the store is shown in round %d", s.variable("round_now"))
	})
}

// loggedDigest returns the first in the log, in place, or nil.
func (s *session) loggedDigest() (recorder.Position, []byte) {
	for record := range s.LoggedEvents {
		for effect := range record.Effects() {
			if effect.Tag == eventlog.Digest {
				return record.Header().Position(), effect.Data
			}
		}
	}
	return recorder.Position{}, nil
}

func TestAFollowedProgramLogsDigestsThatReplayIsCheckedAgainst(t *testing.T) {
	program := fixture(t, "witness.c", "-Wl,-z,now")
	withSession(t, func(s *session) {
		s.config.AlwaysFollow()
		s.launch(program, "wait")
		var shots []snapshot
		at, digest := s.loggedDigest()
		for ; digest == nil; at, digest = s.loggedDigest() {
			s.Require(len(shots) < 200, "no digest has been logged")
			s.runFor(300 * time.Millisecond)
			shots = append(shots, s.snapshot())
		}
		s.runFor(time.Millisecond)
		present := s.Position()
		s.ForgetReplays()
		s.Must(s.GoTo(recorder.Position{Tick: at.Tick - 1}))
		s.revisit(shots)

		s.Must(s.GoTo(present))
		s.ForgetReplays()
		digest[len(digest)-1] ^= 1
		err := s.GoTo(recorder.Position{Tick: at.Tick - 1})
		s.expectRefusal("a seek", fmt.Sprint(err), "different", present)
	})
}

func TestTheProgramOutlivesItsFollower(t *testing.T) {
	program := fixture(t, "followed.c")
	withSession(t, func(s *session) {
		s.launch(program)
		s.runTo("halfway")
		tid, _ := s.Follow(s.Position())
		s.Require(tid != 0, "the follower has failed")
		s.Must(unix.Kill(int(tid), unix.SIGKILL))
		s.checkWhole()
		s.Require(s.printed() == nativeOutput(t, program), "it printed %q", s.printed())
	})
}

// Else its checkpoints would let later replays start past the digest that tells.
func TestAFollowerStopsWhereThePastIsWrong(t *testing.T) {
	program := fixture(t, "witness.c", "-Wl,-z,now")
	withSession(t, func(s *session) {
		s.config.Paranoid = true
		marks := s.recordWitness(program, "wait")
		damages["flipped byte"](s)
		s.Require(s.followerReaches(marks[2]), "the follower has failed where the past is sound")
		s.Require(!s.followerReaches(marks[5]), "the follower has passed a wrong byte")
	})
}
