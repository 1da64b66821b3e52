//go:build amd64

package full_test

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/recorder"
	"github.com/backstep-dev/backstep/recorder/full/internal/eventlog"
)

// recordWitness runs witness.c to its end, with a checkpoint wherever it lingers. It returns the positions of its marks, by their numbers.
func (s *session) recordWitness(argv ...string) (marks [6]recorder.Position) {
	s.launch(argv...)
	for n := 1; n < len(marks); n++ {
		s.runTo("mark")
		marks[n] = s.Position()
		s.step(s.Current())
		if n != 1 && n != 4 {
			continue
		}
		for had := s.OwnCheckpoints(); s.OwnCheckpoints() < had+2; { // the first may come before it lingers
			s.runUntil(time.Now().Add(20*time.Millisecond), nil)
		}
		s.Must(s.WriteMemory(s.symbol("proceed").Start, []byte{1}))
	}
	s.runToEnd()
	s.ForgetReplays() // a follower has read the log before the test damages it
	return marks
}

// lastLogged returns the last effect of a kind that has text in it: from its header on, and from the text on.
func (s *session) lastLogged(tag eventlog.Tag, text string) (event recorder.Position, header, found []byte) {
	for record := range s.LoggedEvents {
		for effect := range record.Effects() {
			if at := bytes.Index(effect.Data, []byte(text)); at >= 0 && effect.Tag == tag {
				event = record.Header().Position()
				header, found = record[cap(record)-cap(effect.Data)-eventlog.EffectHeaderSize:], effect.Data[at:]
			}
		}
	}
	s.Require(found != nil, "the log lacks %q", text)
	return event, header, found
}

// damages spoil a live history. Each returns the event that it has changed, and a pattern for what replay must say.
var damages = map[string]func(*session) (recorder.Position, string){
	"flipped byte": func(s *session) (recorder.Position, string) {
		event, _, data := s.lastLogged(eventlog.Memory, "kernel wrote")
		data[0] ^= 1
		return event, fmt.Sprintf(`memory at %v is different.*written it is the call of read at`, s.symbol("inbox").Start+109)
	},
	"two pages": func(s *session) (recorder.Position, string) {
		delivery, _, frame := s.lastLogged(eventlog.Memory, "in a vector reg.")
		event, _, data := s.lastLogged(eventlog.Memory, "kernel wrote")
		if s.InOneSegment(event, delivery) { // else a search would meet this one first
			frame[0] ^= 1
		}
		data[0] ^= 1
		return event, fmt.Sprintf(`memory at %v is different.*written it is the call of read at`, s.symbol("inbox").Start+109)
	},
	"dropped write": func(s *session) (recorder.Position, string) {
		const lengthAt = 8
		event, header, _ := s.lastLogged(eventlog.Memory, "kernel wrote")
		binary.LittleEndian.PutUint32(header[lengthAt:], 17) // with its padding, it takes as much of the log as all 21 bytes
		return event, fmt.Sprintf(`memory at %v is different.*written it is the call of read at`, s.symbol("inbox").Start+117)
	},
	"changed vector": func(s *session) (recorder.Position, string) {
		event, _, data := s.lastLogged(eventlog.ExtraRegisters, "in a vector reg.")
		data[3] ^= 1
		return event, `vector registers of thread \d+ are different, in xmm0 to xmm15.*the call of rt_sigreturn at`
	},
}

func (s *session) expectRefusal(route, said, want string, stays recorder.Position) {
	s.T.Helper()
	s.Require(regexp.MustCompile(want+`.*still sound up to`).MatchString(said), "%s: %q does not match %q", route, said, want)
	s.Require(s.Position() == stays, "%s ends at %v, not at %v", route, s.Position(), stays)
}

func TestWrongLivePastIsNeverShown(t *testing.T) {
	program := fixture(t, "witness.c", "-Wl,-z,now")
	for _, name := range []string{"flipped byte", "two pages", "dropped write", "changed vector", "dropped write: big", "dropped write: big fork"} {
		t.Run(name, func(t *testing.T) {
			withSession(t, func(s *session) {
				damage, options, _ := strings.Cut(name, ": ")
				marks := s.recordWitness(append([]string{program, "wait"}, strings.Fields(options)...)...)
				event, want := damages[damage](s)

				origin := s.Position()
				err := s.GoTo(event)
				if err == nil { // a checkpoint happens to stand just there
					origin, err = event, s.GoTo(recorder.Position{Tick: event.Tick + 1})
				}
				s.expectRefusal("a seek", fmt.Sprint(err), want, origin)
				s.Must(s.GoTo(marks[5])) // later segments have checkpoints of their own
				s.Require(string(s.read(s.symbol("inbox"))[100:121]) == "what the kernel wrote", "the later past is wrong")

				s.Must(s.Reverse(s.Current(), false, false))
				stop, _ := s.Await(s.Process, time.Time{})
				s.expectRefusal("a search", stop.Message, want, marks[5])

				s.Must(s.GoTo(marks[1]))
				s.expectRefusal("a replay", s.run().Message, want, marks[1])
			})
		})
	}
}

// When a checkpoint goes, two segments become one. That is unchecked, even if its later half has been checked.
func TestLostCheckpointsHideNoDamage(t *testing.T) {
	program := fixture(t, "witness.c", "-Wl,-z,now")
	type marks = [6]recorder.Position
	seek := func(s *session, goal recorder.Position) string { return fmt.Sprint(s.GoTo(goal)) }
	for name, route := range map[string]struct {
		visits []int
		move   func(*session, marks) string
	}{
		"a seek":                     {nil, func(s *session, m marks) string { return seek(s, m[4]) }},
		"a seek to the earlier half": {[]int{5, 1}, func(s *session, m marks) string { return seek(s, m[4]) }},
		"a seek to the later half":   {[]int{5, 1}, func(s *session, m marks) string { return seek(s, m[5]) }},
		"a search": {[]int{5}, func(s *session, _ marks) string {
			s.Must(s.Reverse(s.Current(), false, false))
			stop, _ := s.Await(s.Process, time.Time{})
			return stop.Message
		}},
	} {
		t.Run(name, func(t *testing.T) {
			withSession(t, func(s *session) {
				marks := s.recordWitness(program, "wait")
				_, want := damages["flipped byte"](s)
				for _, n := range route.visits {
					s.Must(s.GoTo(marks[n]))
				}
				for _, pid := range s.ClonesAfter(marks[2]) {
					s.Must(unix.Kill(int(pid), unix.SIGKILL))
				}
				said := route.move(s, marks)
				s.Require(regexp.MustCompile(want).MatchString(said), "%q does not match %q", said, want)
				s.Require(s.read(s.symbol("inbox"))[109] != 'k'^1, "the damage is shown at %v", s.Position())
			})
		})
	}
}

// The last segment is compared with the process itself.
func TestStepBackIntoWrongPastIsRefused(t *testing.T) {
	program := fixture(t, "witness.c", "-Wl,-z,now")
	for _, paranoid := range []bool{false, true} {
		withSession(t, func(s *session) {
			s.config.Paranoid = paranoid
			s.launch(program, "wait")
			s.runTo("mark")
			s.Must(s.WriteMemory(s.symbol("proceed").Start, []byte{1}))
			s.step(s.Current())
			s.runTo("mark")
			for s.read(s.symbol("inbox"))[100] == 0 { // a step takes no checkpoint after its instruction
				s.step(s.Current())
			}
			s.ForgetReplays()
			_, want := damages["flipped byte"](s)
			present := s.Position()
			s.Must(s.Reverse(s.Current(), true, false))
			stop, _ := s.Await(s.Process, time.Time{})
			s.expect(stop, inferior.HistoryBegin)
			s.expectRefusal("a step", stop.Message, want, present)
		})
	}
}
