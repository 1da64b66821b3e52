//go:build amd64

package full_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder/full/internal/pages"
)

func procText(pid any, name string) string {
	data, _ := os.ReadFile(fmt.Sprintf("/proc/%v/%s", pid, name))
	return string(data)
}

// clones finds the checkpoints and replays of the session, which its own thread traces.
func (s *session) clones() (found []ptrace.TID) {
	dirs, _ := filepath.Glob("/proc/[0-9]*")
	for _, dir := range dirs {
		pid, _ := strconv.Atoi(filepath.Base(dir))
		status := procText(pid, "status")
		stopped := strings.Contains(status, "State:\tt") // one that has been killed is not, while it dies
		if stopped && strings.HasPrefix(status, "Name:\tbackstep-past\n") && int(pages.Number(status, "TracerPid:")) == unix.Gettid() {
			found = append(found, ptrace.TID(pid))
		}
	}
	return found
}

// historyBytes is what the kernel says that the history takes: the clones' share of all
// pages and their page tables, and the stub's own log and files.
func (s *session) historyBytes() uint64 {
	total := s.Extent().LogBytes
	for _, pid := range s.clones() {
		total += pages.Number(procText(pid, "smaps_rollup"), "Pss_Anon:")<<10 + pages.Tables(pid)
	}
	return total
}

func (s *session) runFor(duration time.Duration) {
	s.T.Helper()
	stop, stopped := s.runUntil(time.Now().Add(duration), nil)
	s.Require(!stopped, "unexpected stop %+v", stop)
}

func TestHistoryIsBounded(t *testing.T) {
	program := historyProgram(t)
	withSession(t, func(s *session) {
		s.config.History = 32 << 20
		s.launch(program, "churn")
		begin := s.Extent().Begin
		for moves := 0; moves < 3; {
			s.runFor(50 * time.Millisecond)
			extent := s.Extent()
			s.Require(max(extent.Bytes, s.historyBytes()) <= extent.Bound, "the history takes %d bytes, by its own count %+v", s.historyBytes(), extent)
			if extent.Begin != begin {
				begin, moves = extent.Begin, moves+1
			}
		}
		s.step(s.Current()) // out of any call that has written a part of its result, which a step back would undo too
		present, begin := s.snapshot(), s.Extent().Begin
		s.runBackToEdge("was trimmed")
		s.Require(s.Position() == begin, "went back to %v, and the history begins at %v", s.Position(), begin)
		s.Must(s.GoTo(present.at))
		s.stepBack()
		s.step(s.Current())
		s.same(present)
	})
}

// When memory runs out the kernel kills checkpoints first. The image and the log are the whole history.
func TestCheckpointsKilled(t *testing.T) {
	scenario(t, "mappings", func(s *session) {
		shots := s.marks()
		for range 2 {
			clones := s.clones()
			s.Require(len(clones) > 0, "there is no checkpoint to kill")
			for _, pid := range clones {
				s.Require(strings.TrimSpace(procText(pid, "oom_score_adj")) == "1000", "checkpoint %d is not first in line", pid)
				s.Must(unix.Kill(int(pid), unix.SIGKILL))
			}
			s.revisit(shots)
			s.Must(s.GoTo(s.Extent().Present))
		}
		s.finish()
		s.Require(len(s.clones()) == 0, "checkpoints outlive the program")
	})
}

func TestCheckpointsAreInvisible(t *testing.T) {
	scenario(t, "invisible", func(s *session) {
		s.Must(s.input.Close())
		s.runTo("done")
		s.Require(len(s.clones()) > 0, "no checkpoint was taken")
		s.finish()
	}, dataFile(t))
}

// BenchmarkLongRecording records for five minutes within 256 MiB. It reports the most memory
// that the history took, and the time of a step back at the end over that after 30 seconds.
func BenchmarkLongRecording(b *testing.B) {
	program := historyProgram(b)
	for b.Loop() {
		withSession(b, func(s *session) {
			s.config.History, s.patience = 256<<20, time.Hour
			s.launch(program, "churn")
			var peak uint64
			stepBackAfter := func(duration time.Duration) (total time.Duration) {
				const samples = 30
				for i := range int(duration / (100 * time.Millisecond)) {
					s.runFor(100 * time.Millisecond)
					if peak = max(peak, s.historyBytes()); int(duration/(100*time.Millisecond))-i > samples {
						continue
					}
					began := time.Now()
					s.stepBack()
					total += time.Since(began)
					s.Must(s.GoTo(s.Extent().Present))
				}
				return total / samples
			}
			early, late := stepBackAfter(30*time.Second), stepBackAfter(270*time.Second)
			b.ReportMetric(float64(peak)/(1<<20), "peak-MiB")
			b.ReportMetric(early.Seconds()*1000, "early-ms")
			b.ReportMetric(float64(late)/float64(early), "late/early")
		})
	}
}

// The search is long enough for every core to get a segment. Both hits lie far back, a few checkpoints apart.
func TestLongSearchFindsTheLastHit(t *testing.T) {
	scenario(t, "needles", func(s *session) {
		s.runTo("done")
		present := s.snapshot()
		s.Must(s.SetBreakpoint(inferior.Breakpoint{Addr: s.symbol("mark").Start, Hit: func(ptrace.TID, bool) bool {
			return s.variable("counter")%100 == 7
		}}))
		defer s.watch(s.symbol("flag"))()
		for _, want := range []struct {
			reason  inferior.Reason
			counter uint64
		}{{inferior.HitWatchpoint, 30}, {inferior.HitBreakpoint, 7}, {inferior.HistoryBegin, 0}} {
			s.expect(s.runBack(), want.reason)
			s.Require(s.variable("counter") == want.counter, "went back to round %d, not %d", s.variable("counter"), want.counter)
		}
		s.Must(s.GoTo(present.at))
		s.same(present)
	})
}

// A server that forks its workers would otherwise need its heap once for each.
func TestDigestsLeaveMemoryShared(t *testing.T) {
	program := fixture(t, "shares.c")
	withSession(t, func(s *session) {
		s.config.Paranoid = true
		s.launch(program)
		s.runToEnd()
	})
}
