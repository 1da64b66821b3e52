//go:build amd64

package pt

import (
	"bytes"
	"debug/elf"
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
	"github.com/backstep-dev/backstep/arch/amd64"
	"github.com/backstep-dev/backstep/decode/perfdata"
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
		s.lockable = 64<<10 + int(perf.RingBytes)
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
	for _, cpus := range []int{2, 8, 32} {
		s := simulate(t, skylake)
		s.limitLockedMemory(8<<20, cpus)
		source := s.capture(HardwareConfig{BufferBytes: 4 << 20})
		tid := leaderTID
		var err error
		for ; err == nil; tid++ {
			err = source.Follow(tid)
		}
		if first := len(s.thread(leaderTID).area); !errors.Is(err, perf.ErrLocked) || first < 1<<20 || tid-leaderTID-1 < plannedThreads {
			t.Errorf("with %d CPUs: %d threads, the first with %d bytes, then: %v", cpus, tid-leaderTID-1, first, err)
		}
	}
}

func TestHardwareMakesDoWithWhatOthersHaveLeft(t *testing.T) {
	s := simulate(t, skylake)
	s.limitLockedMemory(8<<20, 2)
	s.lockable = 1 << 20
	s.capture(HardwareConfig{BufferBytes: 4 << 20}, leaderTID, leaderTID+1, leaderTID+2, leaderTID+3)
}

func TestHardwareTimingPacketsDoNotFlushTheTrace(t *testing.T) {
	const crystalHertz = 24_000_000
	filter := pttest.Must(ParseFilter(pttest.Branches(t)))
	eachGeneration(t, func(t *testing.T, s *simulation) {
		s.capture(HardwareConfig{BufferBytes: 4 << 20}, leaderTID)
		if s.thread(leaderTID).attr.Config != s.config {
			t.Errorf("the config is %#x, want %#x", s.thread(leaderTID).attr.Config, s.config)
		}
	})
	for seconds, config := range map[int]HardwareConfig{30: {BufferBytes: 4 << 20, Filters: []Filter{filter}}, 1: {BufferBytes: 128 << 10}} {
		s := simulate(t, skylake)
		source := s.capture(config, leaderTID)
		s.thread(leaderTID).idle(seconds * crystalHertz)
		if pttest.Must(source.Snapshot()).Threads[0].Wrapped {
			t.Errorf("%d bytes hold less than %d s", config.BufferBytes, seconds)
		}
	}
}

func TestHardwareDropsWhatHasHoles(t *testing.T) {
	for _, streaming := range []bool{false, true} {
		s := simulate(t, broadwell)
		source := s.capture(HardwareConfig{Streaming: streaming}, leaderTID)
		thread := s.thread(leaderTID)
		thread.run([]byte("whole"))
		thread.switchOut()
		for _, s.vmx = range []bool{false, true, false} {
			thread.run([]byte("holed"))
		}
		thread.switchOut()
		var before [][]byte
		if streaming {
			before = [][]byte{[]byte("whole")}
		}
		wantPieces(t, pttest.Must(source.Snapshot()).Threads[0], !streaming, true, before...)
		thread.run([]byte("later"))
		wantPieces(t, pttest.Must(source.Snapshot()).Threads[0], !streaming, false, append(before, []byte("later"))...)
	}
}

func TestHardwareLeavesOutBorrowedThreads(t *testing.T) {
	s := simulate(t, skylake)
	var tracer ptrace.Tracer
	source := s.capture(HardwareConfig{Tracer: &tracer}, leaderTID)
	thread := s.thread(leaderTID)
	thread.run([]byte("its "))
	giveBack := tracer.Borrow(leaderTID)
	tracer.Borrow(leaderTID)()
	thread.run([]byte("mprotect "))
	giveBack()
	thread.run([]byte("own"))
	wantPieces(t, pttest.Must(source.Snapshot()).Threads[0], false, false, []byte("its own"))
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
		source := s.capture(HardwareConfig{BufferBytes: roomyRing}, leaderTID)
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

// versions returns each value that a byte of code has had, with -1 for any time when it is not known.
func versions(snapshot *Snapshot, addr arch.Addr) (values []int) {
	code := newCode(snapshot)
	defer code.close()
	for tsc := uint64(0); tsc != atTheEnd; {
		then, until := code.imageAt(tsc)
		if found := then.bytes(arch.Span(addr, 1)); len(found) > 0 {
			values = append(values, int(found[0]))
		} else {
			values = append(values, -1)
		}
		tsc = until
	}
	return slices.Compact(values)
}

func wantVersions(t *testing.T, source *hardware, addr arch.Addr, want ...int) {
	t.Helper()
	if got := versions(pttest.Must(source.Snapshot()), addr); !slices.Equal(got, want) {
		t.Errorf("the code at %v has been %v, want %v", addr, got, want)
	}
}

// codeAt is a mapping of a new file that begins with a byte.
func codeAt(t *testing.T, addr arch.Addr, first byte) procfs.Mapping {
	return procfs.Mapping{Range: arch.Span(addr, amd64.PageSize), Prot: unix.PROT_EXEC, Inode: uint64(first), Path: pttest.WriteFile(t, []byte{first})}
}

func TestHardwareDistrustsCodeItCannotVouchFor(t *testing.T) {
	s := simulate(t, skylake)
	s.maps = []procfs.Mapping{codeAt(t, 0x1000, 1), codeAt(t, 0x2000, 2), codeAt(t, 0x3000, 3), codeAt(t, 0x4000, 4)}
	s.maps[1].Prot, s.maps[2].Prot = unix.PROT_READ, unix.PROT_EXEC|unix.PROT_WRITE
	source := s.capture(HardwareConfig{}, leaderTID)
	source.keepCode()
	succeed(t, os.WriteFile(s.maps[3].Path, []byte("rebuilt"), 0o600))
	wantVersions(t, source, 0x1000, 1)
	for _, addr := range []arch.Addr{0x2000, 0x3000, 0x4000} {
		wantVersions(t, source, addr, -1)
	}
	other := codeAt(t, 0x5000, 5)
	for range 1000 { // no record follows those that are lost
		s.mmap(leaderTID, other)
	}
	wantVersions(t, source, 0x1000, 1, -1, 1)
}

func TestHardwareSwitchesDoNotCrowdOutMappings(t *testing.T) {
	s := simulate(t, skylake)
	s.maps = []procfs.Mapping{codeAt(t, 0x1000, 1)}
	source := s.capture(HardwareConfig{}, leaderTID)
	for thread := s.thread(leaderTID); thread.lost == 0; {
		thread.switchOut()
	}
	s.mmap(leaderTID, codeAt(t, 0x2000, 2))
	wantVersions(t, source, 0x1000, 1)
	wantVersions(t, source, 0x2000, 2)
}

// segments returns the mappings that loading a file makes.
func segments(path string, bias arch.Addr) (maps []procfs.Mapping) {
	file := pttest.Must(elf.Open(path))
	defer func() { _ = file.Close() }()
	for _, p := range file.Progs {
		if start := arch.Addr(p.Vaddr) + bias; p.Type == elf.PT_LOAD && p.Filesz > 0 {
			m := procfs.Mapping{Range: arch.Range{Start: start.PageDown(), End: (start + arch.Addr(p.Filesz)).PageUp()}, Offset: p.Off &^ (amd64.PageSize - 1), Path: path}
			if p.Flags&elf.PF_X != 0 {
				m.Prot = unix.PROT_EXEC
			}
			maps = append(maps, m)
		}
	}
	return maps
}

func TestHardwareFiltersByFileInEveryThread(t *testing.T) {
	const bias = 0x7000_0000
	for _, layout := range []string{"-Wl,-z,separate-code", "-Wl,-z,noseparate-code"} {
		program := pttest.Branches(t, layout)
		function := pttest.Must(testenv.Symbols(program))["descend"].Start + bias
		s := simulate(t, skylake)
		source := s.capture(HardwareConfig{Filters: []Filter{pttest.Must(ParseFilter(program))}}, leaderTID, leaderTID+1)
		for _, m := range segments(program, bias) {
			s.mmap(leaderTID+1, m)
		}
		s.thread(leaderTID + 1).wakeUp()
		succeed(t, source.Follow(leaderTID+2))
		for tid := leaderTID; tid <= leaderTID+2; tid++ {
			if !s.thread(tid).traces(function) {
				t.Errorf("with %s, thread %d traces %v, but not %v", layout, tid, s.thread(tid).filters, function)
			}
		}
	}
}

func TestHardwareFilters(t *testing.T) {
	program := pttest.Branches(t)
	filter := pttest.Must(ParseFilter("choose@" + program))
	s := simulate(t, skylake)
	s.maps = []procfs.Mapping{{Range: arch.Span(0x71000, 0x1000), Offset: 0x1000, Prot: unix.PROT_EXEC, Path: program}}
	snapshot := pttest.Must(s.capture(HardwareConfig{Filters: []Filter{filter}}, leaderTID).Snapshot())
	if got := s.thread(leaderTID).filters; !slices.Equal(snapshot.Filters, []arch.Range{got[0].addrs}) {
		t.Errorf("the kernel has the filters %v, and the snapshot %v", got, snapshot.Filters)
	}
	var saved bytes.Buffer
	snapshot.Threads[0].Pieces = [][]byte{make([]byte, 8)} // a file needs some packets
	succeed(t, snapshot.WritePerfData(&saved, "branches", nil))
	file := pttest.Must(perfdata.Read(saved.Bytes()))
	if want := []perfdata.Filter{{Path: program, Start: filter.Offset, Size: filter.Size}}; !slices.Equal(file.Filters, want) {
		t.Errorf("the saved filters are %v, want %v", file.Filters, want)
	}
	if want := arch.Span(0x70000+arch.Addr(filter.Offset), filter.Size); filter.Size == 0 || !slices.Equal(snapshot.Filters, []arch.Range{want}) {
		t.Errorf("the ranges are %v, want %v", snapshot.Filters, want)
	}
	if got := s.thread(leaderTID).attr.Config; got&(1<<11) == 0 {
		t.Errorf("the config %#x compresses returns", got)
	}
	_, err := ParseFilter("absent@" + program)
	wantError(t, err, `exactly one function "absent"`)
	_, err = simulate(t, broadwell).host().openHardware(leaderTID, HardwareConfig{Filters: []Filter{filter}})
	wantError(t, err, "has 0 address filters")
	_, err = s.host().openHardware(leaderTID, HardwareConfig{Filters: []Filter{{Path: "/a,stop 0"}}})
	wantError(t, err, "no blank or comma")

	contained := s.host()
	contained.onOverlay = func(string) bool { return true }
	s.root["proc/sys/kernel/osrelease"] = &fstest.MapFile{Data: []byte("6.18.0")}
	succeed(t, contained.checkOverlays([]Filter{filter}))
	s.root["proc/sys/kernel/osrelease"] = &fstest.MapFile{Data: []byte("6.1.0-59-amd64")}
	_, err = contained.openHardware(leaderTID, HardwareConfig{Filters: []Filter{filter}})
	wantError(t, err, "on overlayfs")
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
