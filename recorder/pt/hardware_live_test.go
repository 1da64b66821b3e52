//go:build amd64

package pt

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/decode/perfdata"
	ptcodec "github.com/backstep-dev/backstep/decode/pt"
	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/inferior/native"
	"github.com/backstep-dev/backstep/linux/clock"
	"github.com/backstep-dev/backstep/linux/perf"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder"
	"github.com/backstep-dev/backstep/test/inferiortest"
	"github.com/backstep-dev/backstep/test/pttest"
	"github.com/backstep-dev/backstep/test/testenv"
)

// execute has the simulated processor run a path, as its filters and triggers have it.
func (e *simulatedEvent) execute(run *pttest.Run, tsc uint64) {
	var encoder ptcodec.Encoder
	encoder.SetTime(tsc)
	if len(e.filters) > 0 { // they let through only code that has no branch but its last
		for i := 1; i < len(run.Addrs); i++ {
			if from, to := e.traces(run.Addrs[i-1]), e.traces(run.Addrs[i]); to && !from {
				encoder.Enable(run.Addrs[i])
			} else if from && !to {
				encoder.Leave(run.Addrs[i])
			}
		}
		e.run(encoder.Take())
		return
	}
	e.run(run.Encode(&encoder, func(i int) {
		if pc := run.Addrs[i]; slices.ContainsFunc(e.events, func(other *simulatedEvent) bool { return other.attr.Ext1 == uint64(pc) }) {
			encoder.Interrupt(pc)
			e.run(encoder.Take())
			e.trigger()
			encoder.Enable(pc)
		}
	}))
}

// The simulated processor learns what the real thread will do by stepping it beforehand.
func TestSelfTestOnSimulatedProcessors(t *testing.T) {
	var path []arch.Addr
	selfTest := func(s *simulation, tamper func(*simulatedEvent, *pttest.Run), lag uint64) (string, error) {
		s.enabled = func(e *simulatedEvent) {
			if e.tid == 0 {
				return
			}
			regs := pttest.Must(e.tid.Registers())
			for path == nil || path[len(path)-1] != regs.PC()+lastJumpAt {
				now := pttest.Must(e.tid.Registers())
				path = append(path, now.PC())
				succeed(t, e.tid.Step(0))
				pttest.Must(unix.Wait4(int(e.tid), nil, unix.WALL, nil))
			}
			succeed(t, e.tid.SetRegisters(&regs))
			run := &pttest.Run{Addrs: slices.Clone(path), Image: *pttest.Bytes(regs.PC(), knownProgram)}
			tamper(e, run)
			e.execute(run, uint64(clock.ReadTSC())-lag)
		}
		var report bytes.Buffer
		err := s.hostOfRealProcesses().selfTest(&report)
		return report.String(), err
	}
	honest := func(*simulatedEvent, *pttest.Run) {}
	eachGeneration(t, func(t *testing.T, s *simulation) {
		filter := map[bool]string{true: "just the 8192 instructions", false: "skipped"}[s.has("ip_filtering") != 0]
		freeze := map[bool]string{true: "at", false: "shortly after"}[s.canPause]
		want := fmt.Sprintf(`(?s)model %d.* mtc=.*snapshot: all 20579 .*streaming: all 20579 .*filter: %s.*ends %s the trigger.*thread: all 41158 `, s.model, filter, freeze)
		if report, err := selfTest(s, honest, 0); err != nil || !regexp.MustCompile(want).MatchString(report) {
			t.Errorf("%v\n%s", err, report)
		}
	})
	for message, tamper := range map[string]func(*simulatedEvent, *pttest.Run){
		"snapshot: the trace has 1000 instructions": func(_ *simulatedEvent, r *pttest.Run) { r.Addrs = r.Addrs[:1000] },
		"address filter: instruction 0":             func(e *simulatedEvent, _ *pttest.Run) { e.filters = nil },
		"freeze: the trigger did not fire": func(e *simulatedEvent, _ *pttest.Run) {
			e.events[len(e.events)-1].attr.Ext1 = 0
		},
		"second thread: nothing was traced": func(e *simulatedEvent, _ *pttest.Run) { e.paused = e.events[0].tid != e.tid },
	} {
		report, err := selfTest(simulate(t, skylake), tamper, 0)
		wantError(t, err, message)
		if !strings.Contains(report, strings.Replace(message, ": ", ": FAILED: ", 1)) {
			t.Errorf("the report lacks %q:\n%s", message, report)
		}
	}
	_, err := selfTest(simulate(t, skylake), honest, 1<<33)
	wantError(t, err, "gives the time")

	// A caller of Trusted is tracing already.
	succeed(t, ptrace.Run(func(tracer *ptrace.Tracer) error {
		tid := pttest.Must(tracer.Launch(ptrace.Command{Path: pttest.Branches(t)}))
		succeed(t, tid.Step(0))
		_, err := selfTest(simulate(t, skylake), honest, 0)
		if event := pttest.Must(tracer.Wait(time.Now().Add(testenv.Patience))); event.TID != tid {
			t.Errorf("the caller's own tracee gave %v", event)
		}
		return errors.Join(err, tracer.Kill(tid))
	}))
}

// withoutArea is a real event of the kernel, with plain memory as its AUX area.
type withoutArea struct{ perf.Handle }

func (w withoutArea) Map(offset, size, protection int) ([]byte, error) {
	if offset == 0 {
		return w.Handle.Map(offset, size, protection)
	}
	return unix.Mmap(-1, 0, size, protection, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
}

// withPMU is this machine's files, but for those of a simulated PMU.
type withPMU struct{ simulated fs.FS }

func (w withPMU) Open(name string) (fs.File, error) {
	if strings.HasPrefix(name, pmuDirectory) {
		return w.simulated.Open(name)
	}
	return thisHost.root.Open(name)
}

// realKernel has a software event in place of the PMU, so all but the packets comes from the running kernel.
func realKernel(t *testing.T) host {
	h := thisHost
	h.root = withPMU{simulate(t, skylake).root}
	h.open = func(attr *unix.PerfEventAttr, tid ptrace.TID, leader perf.Handle) (perf.Handle, error) {
		if leader != nil {
			leader = leader.(withoutArea).Handle
		}
		if attr.Type != simulatedPMU {
			handle, err := perf.OpenHandle(attr, tid, leader)
			return sharingRing{handle}, err
		}
		attr.Type, attr.Config = unix.PERF_TYPE_SOFTWARE, unix.PERF_COUNT_SW_DUMMY
		handle, err := perf.OpenHandle(attr, tid, leader)
		return withoutArea{handle}, err
	}
	testenv.Need(t, h.probe())
	return h
}

func TestHardwareSidebandFromTheRealKernel(t *testing.T) {
	h := realKernel(t)
	program := pttest.Branches(t)
	run := pttest.Step(t, 1, program)

	// follow traces a program from its first instruction to its end.
	follow := func(command ptrace.Command, trigger arch.Addr) (snapshot *Snapshot, start clock.Time) {
		succeed(t, ptrace.Run(func(tracer *ptrace.Tracer) error {
			tid := pttest.Must(tracer.Launch(command))
			source := pttest.Must(h.openHardware(tid, HardwareConfig{})).(*hardware)
			if err := source.Follow(tid); err != nil {
				return err
			}
			source.keepCode()
			start = clock.Now()
			if trigger != 0 {
				if err := source.FreezeOn(recorder.Trigger{Addr: trigger}); err != nil {
					return err
				}
			}
			for event := (ptrace.Event{}); !event.Gone(); event = pttest.Must(tracer.WaitFor(tid)) {
				if err := tid.Continue(0); err != nil {
					return err
				}
			}
			source.watchers.Wait() // the kernel says that the thread has ended
			snapshot = pttest.Must(source.Snapshot())
			return source.Close()
		}))
		return snapshot, start
	}

	snapshot, start := follow(ptrace.Command{Path: "env", Args: []string{program}}, 0)
	has := func(matches func(Mapping) bool) bool { return slices.ContainsFunc(snapshot.Mappings, matches) }
	if !has(func(m Mapping) bool {
		return m.Path == "[vdso]" && m.Time == 0 && bytes.HasPrefix(m.Code, []byte("\x7fELF"))
	}) ||
		!has(func(m Mapping) bool {
			return strings.Contains(m.Path, "libc.so") && m.Time > start && len(m.BuildID) > 0
		}) ||
		!has(func(m Mapping) bool {
			return m.Path == program && m.Range == run.Image[0].Range && m.Offset == run.Image[0].Offset && m.Time < clock.Now()
		}) {
		t.Error("the vDSO, the library or the program that was executed is missing")
	}
	if len(snapshot.Switches) == 0 || snapshot.Switches[0].TID != snapshot.PID || snapshot.Switches[0].CPU < 0 {
		t.Errorf("the switches are %v", snapshot.Switches)
	}
	if snapshot, start = follow(ptrace.Command{Path: program}, run.Addrs[0]); snapshot.Frozen < start || snapshot.Frozen > clock.Now() {
		t.Errorf("frozen at %v, in a run that began at %v", snapshot.Frozen, start)
	}
}

type sharingRing struct{ perf.Handle }

func (s sharingRing) SetOutput(to perf.Handle) error {
	return s.Handle.SetOutput(to.(withoutArea).Handle)
}

// The program changes a byte of its code in some way, and stops now and then.
func TestHardwareKeepsTheCodeThatRan(t *testing.T) {
	const fixed, cannot = 0x10000000, 77
	h := realKernel(t)
	program := testenv.Compile(t, "testdata/code.c", "-no-pie", "-fno-pie")
	text := pttest.Must(testenv.Symbols(program))["text"].Start
	for mode, test := range map[string]struct {
		addr arch.Addr
		want []int
	}{
		"patches":       {text, []int{1, -1, 2}},
		"patches_twice": {text, []int{1, -1, 3}},
		"writes_unseen": {text, []int{-1}},
		"generates":     {fixed, []int{4}},
		"aliases":       {fixed, []int{-1}},
		"replaces_file": {fixed, []int{6}},
		"contained":     {fixed, []int{7}},
	} {
		t.Run(mode, func(t *testing.T) {
			path := pttest.WriteFile(t, []byte{6})
			var last ptrace.Event
			succeed(t, ptrace.Run(func(tracer *ptrace.Tracer) error {
				tid := pttest.Must(tracer.Launch(ptrace.Command{Path: program, Args: []string{mode, filepath.Dir(path), path}}))
				source := pttest.Must(h.openHardware(tid, HardwareConfig{})).(*hardware)
				err := source.Follow(tid)
				for err == nil && !last.Gone() && last.Signal != unix.SIGUSR2 {
					source.keepCode()
					err = tid.Continue(0)
					last = pttest.Must(tracer.WaitFor(tid))
				}
				if !last.Gone() {
					wantVersions(t, source, test.addr, test.want...)
					wantSavedCode(t, pttest.Must(source.Snapshot()), test.addr, test.want[len(test.want)-1])
					err = errors.Join(err, tracer.Kill(tid))
				}
				return errors.Join(err, source.Close())
			}))
			if last.Gone() && last.Code == cannot {
				t.Skip("no mount namespace is to be had")
			} else if last.Gone() {
				t.Errorf("the program ended in %v", last)
			}
		})
	}
}

// wantSavedCode checks the last value of a byte in the saved file, where -1 is for one that is not to be read.
func wantSavedCode(t *testing.T, snapshot *Snapshot, addr arch.Addr, want int) {
	var saved bytes.Buffer
	snapshot.Threads[0].Pieces = [][]byte{make([]byte, 8)} // a file needs some packets
	succeed(t, snapshot.WritePerfData(&saved, "code", nil))
	got := 0
	for _, m := range pttest.Must(perfdata.Read(saved.Bytes())).Mappings {
		if m.Contains(addr) && len(m.Code) > 0 {
			got = int(m.Code[addr-m.Start])
		} else if m.Contains(addr) && m.Writable {
			got = -1
		}
	}
	if got != want {
		t.Errorf("the saved code has %d, want %d", got, want)
	}
}

func TestHardwareKeepsTheDebuggersWritesButNotItsBreakpoints(t *testing.T) {
	h := realKernel(t)
	program := testenv.Compile(t, "testdata/code.c", "-no-pie", "-fno-pie")
	text := pttest.Must(testenv.Symbols(program))["text"].Start
	inferiortest.Drive(t, func(d *inferiortest.Driver) {
		handover := pttest.Must(native.Launch(d.Tracer, ptrace.Command{Path: program, Args: []string{"nothing"}}))
		engine := pttest.Must(native.Adopt(d.Tracer, handover))
		traced := pttest.Must(Start(engine, Config{Resuming: func() {}, Open: func() (Source, error) { return h.openHardware(handover.PID, HardwareConfig{}) }}))
		defer func() { d.Must(traced.Kill()) }()
		d.Must(traced.SetBreakpoint(inferior.Breakpoint{Addr: text + 1}))
		d.Continue(traced, nil)
		d.Await(traced, time.Time{})
		d.Must(traced.WriteMemory(text, []byte{8}))
		d.Continue(traced, nil)
		d.Await(traced, time.Time{})
		wantVersions(t, traced.source.(*hardware), text, 1, 8)
		wantVersions(t, traced.source.(*hardware), text+1, 0)
	})
}
