package pt

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/fstest"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	ptcodec "github.com/backstep-dev/backstep/decode/pt"
	"github.com/backstep-dev/backstep/linux/clock"
	"github.com/backstep-dev/backstep/linux/perf"
	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder"
	"github.com/backstep-dev/backstep/test/pttest"
	"github.com/backstep-dev/backstep/test/testenv"
)

const leaderTID ptrace.TID = pttest.PID

var succeed = testenv.Must

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("the error is %v, want one with %q", err, text)
	}
}

// capture starts tracing some threads.
func (s *simulation) capture(config HardwareConfig, tids ...ptrace.TID) *hardware {
	s.t.Helper()
	source, err := s.host().openHardware(leaderTID, config)
	succeed(s.t, err)
	s.t.Cleanup(func() { succeed(s.t, source.Close()) })
	for _, tid := range tids {
		succeed(s.t, source.Follow(tid))
	}
	return source.(*hardware)
}

func eachGeneration(t *testing.T, test func(*testing.T, *simulation)) {
	for _, g := range generations {
		t.Run(g.name, func(t *testing.T) { test(t, simulate(t, g)) })
	}
}

// numbered returns bytes that are never zero, and differ with their position.
func numbered(from, to int) (data []byte) {
	for i := from; i < to; i++ {
		data = append(data, byte(1+i%251))
	}
	return data
}

func wantPieces(t *testing.T, got ThreadTrace, wrapped, truncated bool, pieces ...[]byte) {
	t.Helper()
	if !slices.EqualFunc(got.Pieces, pieces, bytes.Equal) || got.Wrapped != wrapped || got.Truncated != truncated {
		var sizes []int
		for _, piece := range got.Pieces {
			sizes = append(sizes, len(piece))
		}
		t.Errorf("thread %d has the wrong bytes or flags: pieces of %v, wrapped %v, truncated %v", got.TID, sizes, got.Wrapped, got.Truncated)
	}
}

func TestHardwareSnapshotWraps(t *testing.T) {
	const size = 32 << 10
	eachGeneration(t, func(t *testing.T, s *simulation) {
		source := s.capture(HardwareConfig{BufferBytes: size + 100}, leaderTID, leaderTID, leaderTID+1)
		thread, written := s.thread(leaderTID), 0
		if thread.attr.Config != s.config {
			t.Errorf("the config is %#x, want %#x", thread.attr.Config, s.config)
		}
		s.thread(leaderTID + 1).run([]byte("other"))
		for _, total := range []int{1000, size, size + 1000, 3*size + 1000} { // the last leaves the head where it was
			thread.run(numbered(written, total))
			written = total
			snapshot := pttest.Must(source.Snapshot())
			wantPieces(t, snapshot.Threads[0], total >= size, false, numbered(max(total-size, 0), total))
			wantPieces(t, snapshot.Threads[1], false, false, []byte("other"))
			if snapshot.CPU != (CPU{6, s.model, 3}) {
				t.Errorf("the CPU is %v", snapshot.CPU)
			}
		}
	})
}

func TestHardwareStreamsAndMarksLoss(t *testing.T) {
	eachGeneration(t, func(t *testing.T, s *simulation) {
		s.lockable = 100 << 10
		source := s.capture(HardwareConfig{BufferBytes: 100_000, Streaming: true}, leaderTID)
		thread := s.thread(leaderTID)
		size := len(thread.area)
		feed := func(from, to int) {
			for ; from < to; from += 5000 {
				thread.run(numbered(from, from+5000))
				thread.switchOut()
				thread.wakeUp()
			}
		}
		trace := func() ThreadTrace { return pttest.Must(source.Snapshot()).Threads[0] }
		feed(0, 80_000)
		wantPieces(t, trace(), false, false, numbered(0, 80_000))

		thread.run(numbered(80_000, 200_000))
		first := numbered(0, 80_000+size)
		dropped := (len(first) - 100_000 + 4999) / 5000 * 5000
		wantPieces(t, trace(), true, true, first[dropped:])
		feed(200_000, 205_000)
		wantPieces(t, trace(), true, false, first[dropped+5000:], numbered(200_000, 205_000))
	})
}

func TestHardwareSharesLockedMemory(t *testing.T) {
	s := simulate(t, skylake)
	s.lockable = 2 << 20
	source := s.capture(HardwareConfig{BufferBytes: 64 << 20})
	tid := leaderTID
	var err error
	for ; err == nil; tid++ {
		err = source.Follow(tid)
	}
	if first := len(s.thread(leaderTID).area); !errors.Is(err, perf.ErrLocked) || first != 128<<10 || tid-leaderTID < 12 {
		t.Errorf("%d threads, the first with %d bytes, then: %v", tid-leaderTID-1, first, err)
	}
}

func TestHardwareKeepsEndedThreads(t *testing.T) {
	s := simulate(t, skylake)
	source := s.capture(HardwareConfig{BufferBytes: smallestRing})
	for i := range endedShare + 2 { // the same id each time
		succeed(t, source.Follow(leaderTID))
		thread := s.thread(leaderTID)
		thread.run(numbered(i, i+smallestRing-1))
		close(thread.stop)
		source.watchers.Wait()
	}
	threads := pttest.Must(source.Snapshot()).Threads
	if len(threads) != endedShare || s.lockable != 1<<30 {
		t.Fatalf("%d threads are kept, and %d bytes locked", len(threads), 1<<30-s.lockable)
	}
	wantPieces(t, threads[0], false, false, numbered(2, 2+smallestRing-1))
}

func TestHardwareFreezesAtTrigger(t *testing.T) {
	eachGeneration(t, func(t *testing.T, s *simulation) {
		s.privileged = true
		source := s.capture(HardwareConfig{}, leaderTID)
		succeed(t, source.FreezeOn(recorder.Trigger{Tracepoint: 7, Filter: "fd == 1"}))
		succeed(t, source.Follow(leaderTID+1))
		other, thread := s.thread(leaderTID), s.thread(leaderTID+1)
		thread.run([]byte("before"))
		earliest := clock.Now()
		thread.trigger()
		latest := clock.Now()
		thread.run([]byte(", waking"))
		thread.wakeUp()
		want := map[bool]string{true: "before", false: "before, waking"}[s.canPause]
		for range 2 {
			thread.run([]byte(", after"))
			other.run([]byte("after"))
			snapshot := pttest.Must(source.Snapshot())
			wantPieces(t, snapshot.Threads[0], false, false)
			wantPieces(t, snapshot.Threads[1], false, false, []byte(want))
			if snapshot.Frozen < earliest || snapshot.Frozen > latest {
				t.Errorf("frozen at %v, want from %v to %v", snapshot.Frozen, earliest, latest)
			}
		}
	})
}

// Time comes from paired readings, so the perf page's other clock must leave no mark.
func TestHardwareTimeIsOnTheOneClock(t *testing.T) {
	eachGeneration(t, func(t *testing.T, s *simulation) {
		const start, tscPerNanosecond = 5 << 56, 3
		var tsc atomic.Uint64
		tsc.Store(start)
		s.pair = func() clock.Pair {
			return clock.Pair{TSC: clock.TSC(tsc.Load()), Time: 1e9 + clock.Time(tsc.Load()-start)/tscPerNanosecond}
		}
		source := s.capture(HardwareConfig{}, leaderTID)
		var e ptcodec.Encoder
		e.SetTime(tsc.Add(3000))
		e.Enable(0x1000)
		if s.has("mtc") != 0 {
			var ticks, crystal uint64
			pttest.Must(fmt.Sscanf(s.ratio, "%d:%d", &ticks, &crystal))
			e.Packet(ptcodec.Packet{Kind: ptcodec.TMA})
			e.Packet(ptcodec.Packet{Kind: ptcodec.MTC, Payload: 30})
			tsc.Add(30 << (s.config >> 14 & 15) * ticks / crystal)
		}
		e.Interrupt(0x1000)
		s.thread(leaderTID).run(e.Take())
		s.thread(leaderTID).switchOut()
		ftraceStamp := s.pair().Time
		tsc.Add(30_000)

		snapshot := pttest.Must(source.Snapshot())
		_, events := pttest.Drain(ptcodec.NewDecoder(snapshot.Threads[0].Pieces[0], ptcodec.Unchanging(&pttest.Image{}), snapshot.decoderConfig()))
		if got := snapshot.Timing.timeOf(events[len(events)-1].TSC); got != ftraceStamp {
			t.Errorf("the trace ends at %v, want %v", got, ftraceStamp)
		}
		if want := []Switch{{ftraceStamp, leaderTID, 5, true}}; !slices.Equal(snapshot.Switches, want) {
			t.Errorf("the switches are %v, want %v", snapshot.Switches, want)
		}
	})
}

func TestHardwareDistrustsCodeItCannotVouchFor(t *testing.T) {
	s := simulate(t, skylake)
	s.root["lib"] = &fstest.MapFile{Data: []byte("old")}
	s.maps = []procfs.Mapping{
		{Range: arch.Span(0x1000, 0x1000), Prot: unix.PROT_EXEC, Path: "/lib"},
		{Range: arch.Span(0x2000, 0x1000), Prot: unix.PROT_READ, Path: "/lib"},
		{Range: arch.Span(0x3000, 0x1000), Prot: unix.PROT_EXEC | unix.PROT_WRITE},
	}
	source := s.capture(HardwareConfig{}, leaderTID)
	thread := s.thread(leaderTID)
	for thread.lost == 0 {
		thread.switchOut()
	}
	thread.wakeUp()
	thread.switchOut()
	s.root["lib"].Data = []byte("rebuilt")
	var got []string
	for _, m := range pttest.Must(source.Snapshot()).Mappings {
		got = append(got, fmt.Sprint(m.Path, " ", m.Unstable))
	}
	if want := []string{"/lib (since changed) false", " true", unknownCode + " false", "/lib false", " true"}; !slices.Equal(got, want) {
		t.Errorf("the mappings are %q, want %q", got, want)
	}
}

func TestHardwareFilters(t *testing.T) {
	program := pttest.Branches(t)
	filter := pttest.Must(ParseFilter("choose@" + program))
	s := simulate(t, skylake)
	s.maps = []procfs.Mapping{{Range: arch.Span(0x71000, 0x1000), Offset: 0x1000, Prot: unix.PROT_EXEC, Path: program}}
	snapshot := pttest.Must(s.capture(HardwareConfig{Filters: []Filter{filter}}, leaderTID).Snapshot())
	if got, want := s.thread(leaderTID).filter, fmt.Sprintf("filter %#x/%#x@%s", filter.Offset, filter.Size, program); got != want {
		t.Errorf("the filter is %q, want %q", got, want)
	}
	if want := arch.Span(0x70000+arch.Addr(filter.Offset), filter.Size); filter.Size == 0 || !slices.Equal(snapshot.Filters, []arch.Range{want}) {
		t.Errorf("the ranges are %v, want %v", snapshot.Filters, want)
	}
	if got := s.thread(leaderTID).attr.Config; got != s.config|1<<11 {
		t.Errorf("the config %#x compresses returns", got)
	}
	_, err := ParseFilter("absent@" + program)
	wantError(t, err, `exactly one function "absent"`)
	_, err = simulate(t, broadwell).host().openHardware(leaderTID, HardwareConfig{Filters: []Filter{filter}})
	wantError(t, err, "has 0 address filters")
	_, err = s.host().openHardware(leaderTID, HardwareConfig{Filters: []Filter{{Path: "/a,stop 0"}}})
	wantError(t, err, "no blank or comma")
}

func TestHardwareNamesWhatIsLacking(t *testing.T) {
	s := simulate(t, skylake)
	succeed(t, s.host().probe())
	s.capture(HardwareConfig{}, 0)
	wantError(t, s.host().probe(), "something else, such as perf")

	_, err := s.host().openHardware(leaderTID, HardwareConfig{Kernel: true})
	wantError(t, err, "/proc/kallsyms")
	s.root["proc/kallsyms"] = &fstest.MapFile{Data: []byte(pttest.Kallsyms)}
	_, err = s.host().openHardware(leaderTID, HardwareConfig{Kernel: true})
	wantError(t, err, "/proc/kcore")
	s.root["proc/kcore"] = &fstest.MapFile{Data: pttest.Kcore()}
	wantError(t, s.capture(HardwareConfig{Kernel: true}).Follow(leaderTID), "perf_event_paranoid at most 1")

	for cpuinfo, cause := range map[string]string{
		"vendor_id: AuthenticAMD": "AuthenticAMD", "vendor_id: GenuineIntel\nflags: hypervisor": "virtual machine", "vendor_id: GenuineIntel": "Broadwell",
	} {
		err := host{root: fstest.MapFS{"proc/cpuinfo": {Data: []byte(cpuinfo)}}}.probe()
		if wantError(t, err, cause); !errors.Is(err, errors.ErrUnsupported) || !strings.Contains(err.Error(), "--record=pt-soft") {
			t.Errorf("%v does not say that it is unsupported, or what to do", err)
		}
	}
}

func TestHardwareSavesThePathThroughTheKernel(t *testing.T) {
	run := pttest.Step(t, 0, pttest.Branches(t))
	s := simulate(t, alderLake)
	s.privileged, s.maps = true, []procfs.Mapping{{Range: run.Image[0].Range, Offset: run.Image[0].Offset, Prot: unix.PROT_EXEC, Path: run.Image[0].Path}}
	s.root["proc/kallsyms"], s.root["proc/kcore"] = &fstest.MapFile{Data: []byte(pttest.Kallsyms)}, &fstest.MapFile{Data: pttest.Kcore()}
	source := s.capture(HardwareConfig{BufferBytes: 1 << 20, Kernel: true}, leaderTID)
	s.thread(leaderTID).run(run.ThroughKernel().Encode(&ptcodec.Encoder{}, nil))
	var saved bytes.Buffer
	succeed(t, pttest.Must(source.Snapshot()).WritePerfData(&saved, "branches", nil))
	decode := testenv.Start(t, testenv.Backstep(t), "decode", "--calls", pttest.WriteFile(t, saved.Bytes()))
	decode.Expect(`system_call\n.* entry_SYSCALL_64\n.* do_syscall_64\n.* __x64_sys_getpid\n.* descend\n`)
	decode.ExpectExit(0)
}

func TestSelfTestOnThisMachine(t *testing.T) {
	if err := Probe(); err != nil {
		t.Skip(err) // even in CI, whose machines need not have it
	}
	succeed(t, SelfTest(os.Stdout))
}
