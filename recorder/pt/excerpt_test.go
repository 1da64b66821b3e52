//go:build amd64

package pt_test

import (
	"encoding/binary"
	"fmt"
	"maps"
	"os/exec"
	"regexp"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/recorder"
	"github.com/backstep-dev/backstep/recorder/pt"
	"github.com/backstep-dev/backstep/test/testenv"
)

// bothSources runs a test with packets that are made on demand, and with ones that are all there, as the processor's are.
func bothSources(t *testing.T, argv []string, test func(*twoHistories)) {
	for name, alter := range map[string]func(*pt.Snapshot){"made": nil, "kept": func(*pt.Snapshot) {}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			h := &twoHistories{argv: argv, alter: alter}
			h.run(t, func() { test(h) })
		})
	}
}

func TestValuesOfAnExcerpt(t *testing.T) {
	bothSources(t, []string{compilePast(t), "long_run"}, func(h *twoHistories) {
		h.runTo("finished")
		var tally share
		var claims []claim
		for i := range 300 {
			h.reverse(h.traced, h.traced.Current(), true)
			claims = append(claims, h.claim(i%10 == 0, &tally))
		}
		h.Require(tally.sp == tally.positions && tally.fp == tally.positions && len(h.progress) == 0, "recovered %v, after %q", tally, h.progress)
		for i := range claims {
			h.verify(&claims[i])
		}
	})
}

// Each extension must leave the user at the same instruction, or hits are missed or repeated.
func TestExcerptsJoinUp(t *testing.T) {
	program := compilePast(t)
	for _, mode := range []string{"long_run", "long_threads"} {
		t.Run(mode, func(t *testing.T) {
			bothSources(t, []string{program, mode}, func(h *twoHistories) {
				h.runTo("finished")
				var places [2]recorder.Position
				for i := range places { // the first Position indexes it all
					h.Must(h.traced.SetBreakpoint(inferior.Breakpoint{Addr: h.symbol("middle"), Ignore: &inferior.Count{Left: 15_000}}))
					stop := h.reverse(h.traced, h.traced.Current(), false)
					h.Require(stop.Reason == inferior.HitBreakpoint, "the search ended with %+v", stop)
					places[i] = h.traced.Position()
					h.Must(h.traced.GoTo(h.traced.Extent().Present))
				}
				h.Require(places[0] == places[1], "through excerpts the hit is at %v, and in the whole trace at %v", places[0], places[1])
			})
		})
	}
}

func TestALongMoveShowsProgressAndCanBeInterrupted(t *testing.T) {
	t.Parallel()
	gdb := debugPast(t, testenv.GDB(t), compilePast(t, "-O1"), "very_long_run", "--record=pt-soft")
	gdb.Script(`
		break finished
		continue => Breakpoint 1
		reverse-stepi
		backtrace => very_long_run`)
	gdb.Send("reverse-continue")
	gdb.Expect(`reading the trace further back .*making packets, \d+%`)
	testenv.Must(t, gdb.Signal(unix.SIGINT))
	gdb.Expect(`SIGINT`)
	gdb.Expect(`<<gdb>>`)
	gdb.Script(`
		reverse-stepi
		backtrace => very_long_run
		delete
		continue => exited normally`)
}

// Its script asks for the position at every stop. If that read the whole trace, the last move would have no progress to show.
func TestDebugReadsNoMoreThanAMoveNeeds(t *testing.T) {
	t.Parallel()
	args := []string{"debug", "--record=pt-soft", "--gdb", testenv.GDB(t), "--gdb-arg=-batch", "--gdb-arg=-nx", "--gdb-arg=-iex=set debuginfod enabled off"}
	for _, command := range []string{"break finished", "continue", "reverse-finish", "undo", "undo", "reverse-continue"} {
		args = append(args, "--gdb-arg=-ex="+command)
	}
	output, _ := exec.Command(testenv.Backstep(t), append(args, "--", compilePast(t, "-O1"), "longer_run")...).CombinedOutput()
	if !regexp.MustCompile(`(?s)longer_run \(\).*#0 +finished .*has run on since.*reading the trace further back`).Match(output) {
		t.Errorf("the session was:\n%s", output)
	}
}

func TestAStopIndexesWhatItsFramesNeed(t *testing.T) {
	t.Parallel()
	debugPast(t, testenv.GDB(t), compilePast(t), "late_smash", "--record=pt-soft").Script(`
		continue => SIGSEGV
		break fill
		reverse-continue => Breakpoint 1, fill
		backtrace => (?s)#1 .* victim .*#2 .* late_smash .*#3 .* main`)
}

// cpuClock counts the CPU time of the calling thread, and of the processes that it goes on to make.
func cpuClock(b *testing.B) func() time.Duration {
	attr := unix.PerfEventAttr{Type: unix.PERF_TYPE_SOFTWARE, Config: unix.PERF_COUNT_SW_TASK_CLOCK, Bits: unix.PerfBitInherit | unix.PerfBitExcludeKernel}
	fd, err := unix.PerfEventOpen(&attr, 0, -1, -1, unix.PERF_FLAG_FD_CLOEXEC)
	if err != nil {
		b.Skipf("perf_event_open: %v", err)
	}
	b.Cleanup(func() { _ = unix.Close(fd) })
	return func() time.Duration {
		var count [8]byte
		_, _ = unix.Read(fd, count[:])
		return time.Duration(binary.NativeEndian.Uint64(count[:]))
	}
}

// BenchmarkFirstStepBack times that step at the end of a run, and then the indexing of all the rest, beside the recording of the run.
func BenchmarkFirstStepBack(b *testing.B) {
	for _, scale := range []int{1, 20} {
		programs := stockPrograms(b, scale)
		for _, name := range slices.Sorted(maps.Keys(programs)) {
			b.Run(fmt.Sprintf("%s/input x%d", name, scale), func(b *testing.B) {
				var wall, cpu [3]time.Duration
				for b.Loop() {
					var used func() time.Duration
					h := &twoHistories{argv: programs[name], beforeLaunch: func() { used = cpuClock(b) }}
					h.run(b, func() {
						for i, work := range []func(){
							func() { h.resume(h.traced, time.Time{}) },
							func() { h.firstStepBack() },
							func() { h.traced.Extent() },
						} {
							start, before := time.Now(), used()
							work()
							wall[i], cpu[i] = wall[i]+time.Since(start), cpu[i]+used()-before
						}
					})
				}
				b.ReportMetric(wall[0].Seconds()*1000/float64(b.N), "recording-ms")
				b.ReportMetric(wall[1].Seconds()*1000/float64(b.N), "step-ms")
				b.ReportMetric(wall[1].Seconds()/wall[0].Seconds(), "x-recording")
				b.ReportMetric(cpu[1].Seconds()/cpu[0].Seconds(), "x-recording-cpu")
				b.ReportMetric(wall[2].Seconds()/wall[0].Seconds(), "whole-x-recording")
			})
		}
	}
}

// firstStepBack includes the registers, which gdb asks for at once.
func (h *twoHistories) firstStepBack() {
	stop := h.reverse(h.traced, h.traced.Current(), true)
	_, known, err := h.traced.PastRegisters(stop.TID)
	h.Require(err == nil && stop.Reason == inferior.Stepped && known.Rsp != 0, "the step ended with %+v (%v)", stop, err)
}
