package pt

import (
	"bytes"
	"io/fs"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	ptcodec "github.com/backstep-dev/backstep/decode/pt"
	"github.com/backstep-dev/backstep/linux/clock"
	"github.com/backstep-dev/backstep/linux/perf"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder"
	"github.com/backstep-dev/backstep/test/pttest"
	"github.com/backstep-dev/backstep/test/testenv"
)

// The simulated processor learns what the real thread will do by stepping it beforehand.
func TestSelfTestOnSimulatedProcessors(t *testing.T) {
	var path []arch.Addr
	selfTest := func(s *simulation, tamper func(*pttest.Run), lag uint64) (string, error) {
		s.enabled = func(e *simulatedEvent) {
			regs := pttest.Must(e.tid.Registers())
			for path == nil || path[len(path)-1] != regs.PC()+arch.Addr(len(knownProgram))-5 { // the last jump
				now := pttest.Must(e.tid.Registers())
				path = append(path, now.PC())
				succeed(t, e.tid.Step(0))
				pttest.Must(unix.Wait4(int(e.tid), nil, unix.WALL, nil))
			}
			succeed(t, e.tid.SetRegisters(&regs))
			run := &pttest.Run{Addrs: slices.Clone(path), Image: *pttest.Bytes(regs.PC(), knownProgram)}
			tamper(run)
			var encoder ptcodec.Encoder
			encoder.SetTime(uint64(clock.ReadTSC()) - lag)
			e.run(run.Encode(&encoder, nil))
		}
		var report bytes.Buffer
		err := s.host().selfTest(&report)
		return report.String(), err
	}
	eachGeneration(t, func(t *testing.T, s *simulation) {
		if report, err := selfTest(s, func(*pttest.Run) {}, 0); err != nil || strings.Count(report, "all 20579 instructions match") != 2 {
			t.Errorf("%v\n%s", err, report)
		}
	})
	_, err := selfTest(simulate(t, skylake), func(r *pttest.Run) { r.Addrs = r.Addrs[:1000] }, 0)
	wantError(t, err, "the trace has 1000 instructions")
	_, err = selfTest(simulate(t, skylake), func(*pttest.Run) {}, 1<<33)
	wantError(t, err, "gives the time")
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

// A software event stands in for the PMU, so all but the packets comes from the running kernel.
func TestHardwareSidebandFromTheRealKernel(t *testing.T) {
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
			if start = clock.Now(); trigger != 0 {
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
