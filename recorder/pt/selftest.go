//go:build amd64

package pt

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/arch/amd64"
	ptcodec "github.com/backstep-dev/backstep/decode/pt"
	"github.com/backstep-dev/backstep/linux/clock"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder"
)

// knownProgram has every kind of branch, and makes enough packets for several PSBs.
const knownProgram = "" +
	"\xbb\x00\x08\x00\x00" + //             mov $2048, %ebx
	"\x48\x8d\x2d\x1b\x00\x00\x00" + //     lea leaf(%rip), %rbp
	"\xe8\x16\x00\x00\x00" + //       loop: call leaf
	"\xff\xd5" + //                         call *%rbp
	"\xf6\xc3\x3f" + //                     test $63, %bl
	"\x75\x09" + //                         jnz next
	"\xb8\x27\x00\x00\x00" + //             mov $SYS_getpid, %eax
	"\x0f\x05" + //                         syscall
	"\xeb\x00" + //                         jmp next
	"\xff\xcb" + //                   next: dec %ebx
	"\x75\xe7" + //                         jnz loop
	"\xeb\x02" + //                 jmp end
	"\x90\xc3" + //                   leaf: nop; ret
	"\xcc" //                          end: int3

// Offsets in knownProgram.
const syscallAt, lastJumpAt, leafAt, endAt = 29, 37, 39, 41

// A trial is knownProgram, stopped in a process of its own.
type trial struct {
	host    host
	tracer  *ptrace.Tracer
	tid     ptrace.TID
	start   arch.Registers
	stepped []arch.Addr
}

// checks are the parts of the self-test. Each says what it has shown. One whose error matches errors.ErrUnsupported is skipped.
var checks = []struct {
	name string
	run  func(*trial) (string, error)
}{
	{"snapshot", func(t *trial) (string, error) { return t.checkWhole(HardwareConfig{}, t.tid) }},
	{"streaming", func(t *trial) (string, error) { return t.checkWhole(HardwareConfig{Streaming: true}, t.tid) }},
	{"address filter", (*trial).checkFilter},
	{"freeze", (*trial).checkFreeze},
	{"second thread", (*trial).checkThreads},
}

// SelfTest has the processor trace a known program in each way that backstep uses it, and checks the
// decoded instructions against single-stepping and their times against the clock. It writes a report.
func SelfTest(out io.Writer) error { return thisHost.selfTest(out) }

// Trusted says why the processor's PT is not to be relied on here, if it is not. The first call runs
// the self-test, in a process and on a tracer thread of its own, so the caller may be tracing others.
func Trusted() error { return trusted() }

var trusted = sync.OnceValue(func() error { return SelfTest(io.Discard) })

func (h host) selfTest(out io.Writer) error {
	if err := h.probe(); err != nil {
		return err
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	var report strings.Builder
	h.describe(&report)
	err = ptrace.Run(func(tracer *ptrace.Tracer) error {
		tid, err := tracer.Launch(ptrace.Command{Path: self})
		if err != nil {
			return err
		}
		t := &trial{host: h, tracer: tracer, tid: tid}
		return errors.Join(t.runChecks(&report), tracer.Kill(tid))
	})
	_, writeErr := io.WriteString(out, report.String())
	return cmp.Or(err, writeErr)
}

// describe gives what it takes to understand a failure on another's machine.
func (h host) describe(report *strings.Builder) {
	cpu := h.cpuinfo()
	fmt.Fprintf(report, "\nProcessor: %s (family %s, model %s, stepping %s, microcode %s)\n", cpu["model name"], cpu["cpu family"], cpu["model"], cpu["stepping"], cpu["microcode"])
	fmt.Fprintf(report, "Linux %s, perf_event_paranoid %s, perf_event_mlock_kb %s\nCapabilities: tsc_art_ratio=%s", h.text("proc/sys/kernel/osrelease"),
		h.text("proc/sys/kernel/perf_event_paranoid"), h.text("proc/sys/kernel/perf_event_mlock_kb"), h.text(pmuDirectory+"tsc_art_ratio"))
	caps, _ := fs.ReadDir(h.root, pmuDirectory+"caps")
	for _, c := range caps {
		fmt.Fprintf(report, " %s=%x", c.Name(), h.capability(c.Name()))
	}
	report.WriteString("\n")
}

func (t *trial) runChecks(report *strings.Builder) (failure error) {
	if err := t.load(); err != nil {
		return err
	}
	if err := t.singleStep(); err != nil {
		return err
	}
	for _, c := range checks {
		result, err := c.run(t)
		if errors.Is(err, errors.ErrUnsupported) {
			result = fmt.Sprintf("skipped: %v", err)
		} else if err != nil {
			result = fmt.Sprintf("FAILED: %v", err)
			failure = cmp.Or(failure, fmt.Errorf("the self-test of Intel PT failed (%s: %w); `backstep doctor --selftest` gives a report", c.name, err))
		}
		fmt.Fprintf(report, "Intel PT, %s: %s\n", c.name, result)
	}
	return failure
}

func (t *trial) load() (err error) {
	t.start, err = t.tid.Registers()
	if err != nil {
		return err
	}
	memory, err := ptrace.OpenMemory(t.tid)
	if err != nil {
		return err
	}
	defer memory.Close()
	return memory.Write(t.start.PC(), []byte(knownProgram))
}

func (t *trial) awaitTrap(tid ptrace.TID) error {
	event, err := t.tracer.WaitFor(tid)
	if err == nil && event.Signal != unix.SIGTRAP {
		err = fmt.Errorf("the test's program ended in %v", event)
	}
	return err
}

func (t *trial) singleStep() error {
	for {
		regs, err := t.tid.Registers()
		if err != nil || regs.PC() == t.start.PC()+endAt {
			return err
		}
		t.stepped = append(t.stepped, regs.PC())
		if err := t.tid.Step(0); err != nil {
			return err
		}
		if err := t.awaitTrap(t.tid); err != nil {
			return err
		}
	}
}

// rewind puts threads at the start, each with a stack of its own.
func (t *trial) rewind(tids ...ptrace.TID) error {
	regs := t.start
	for _, tid := range tids {
		if err := tid.SetRegisters(&regs); err != nil {
			return err
		}
		regs.Rsp -= amd64.PageSize
	}
	return nil
}

// run lets threads run through the program at the same time.
func (t *trial) run(tids ...ptrace.TID) error {
	for _, tid := range tids {
		if err := tid.Continue(0); err != nil {
			return err
		}
	}
	for _, tid := range tids {
		if err := t.awaitTrap(tid); err != nil {
			return err
		}
	}
	return nil
}

// trace returns the instructions that each thread's trace has. With a trigger, the program runs twice.
func (t *trial) trace(config HardwareConfig, trigger arch.Addr, tids ...ptrace.TID) (paths [][]arch.Addr, err error) {
	config.BufferBytes = roomyRing
	source, err := t.host.openHardware(t.tid, config)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, source.Close()) }()
	if trigger != 0 {
		err = source.(selfFreezing).FreezeOn(recorder.Trigger{Addr: trigger})
	}
	err = cmp.Or(err, t.rewind(tids...))
	before := t.host.readPair().Time
	for _, tid := range tids {
		err = cmp.Or(err, source.Follow(tid))
	}
	if err != nil {
		return nil, err
	}
	if err := t.run(tids...); err != nil {
		return nil, err
	}
	after := t.host.readPair().Time
	snapshot, err := source.Snapshot()
	if err == nil && trigger != 0 {
		snapshot, err = t.afterFreeze(source, snapshot)
	}
	if err != nil {
		return nil, err
	}
	for _, thread := range snapshot.Threads {
		path, err := decodePath(snapshot, thread.Pieces, before, after)
		if err != nil {
			return nil, err
		}
		paths = append(paths, path)
	}
	return paths, nil
}

// afterFreeze runs the program again, which must leave no mark.
func (t *trial) afterFreeze(source Source, first *Snapshot) (*Snapshot, error) {
	if first.Frozen == 0 {
		return nil, errors.New("the trigger did not fire")
	}
	if err := t.rewind(t.tid); err != nil {
		return nil, err
	}
	if err := t.run(t.tid); err != nil {
		return nil, err
	}
	return source.Snapshot()
}

// decodePath reads the code as a history would, and checks that the times lie within a run.
func decodePath(snapshot *Snapshot, pieces [][]byte, before, after clock.Time) (path []arch.Addr, err error) {
	const slack = 20 * time.Microsecond // for reading the two clocks together
	if len(pieces) == 0 {
		return nil, errors.New("nothing was traced; some processors cannot trace while a virtual machine exists")
	}
	if len(pieces) > 1 {
		return nil, fmt.Errorf("the trace came in %d pieces, not 1", len(pieces))
	}
	code := newCode(snapshot)
	defer code.close()
	lag, _ := snapshot.Timing.lag()
	for step := range ptcodec.NewDecoder(pieces[0], code, snapshot.decoderConfig()).Steps() {
		if step.Event != nil && step.Event.Lost() {
			return nil, errors.New(step.Event.String())
		}
		if step.Block == nil {
			continue
		}
		path = slices.AppendSeq(path, step.Block.Addrs())
		if at := snapshot.Timing.timeOf(step.TSC); at < before.Add(-slack-lag) || at > after.Add(slack) {
			return nil, fmt.Errorf("the trace gives the time %v to a run from %v to %v", at, before, after)
		}
	}
	return path, nil
}

func comparePaths(traced, stepped []arch.Addr) error {
	for i := range min(len(traced), len(stepped)) {
		if traced[i] != stepped[i] {
			return fmt.Errorf("instruction %d is at %#x in the trace, but at %#x when stepped", i, uint64(traced[i]), uint64(stepped[i]))
		}
	}
	if len(traced) != len(stepped) {
		return fmt.Errorf("the trace has %d instructions, but stepping gave %d", len(traced), len(stepped))
	}
	return nil
}

func (t *trial) checkWhole(config HardwareConfig, tids ...ptrace.TID) (string, error) {
	paths, err := t.trace(config, 0, tids...)
	for _, path := range paths {
		err = cmp.Or(err, comparePaths(path, t.stepped))
	}
	return fmt.Sprintf("all %d instructions match single-stepping, and their times the clock", len(tids)*len(t.stepped)), err
}

func (t *trial) checkFilter() (string, error) {
	if p, _ := t.host.readPMU(sparseMTC); p.addressRanges == 0 {
		return "", unsupported("this processor has none")
	}
	maps, err := t.host.maps(t.tid)
	if err != nil {
		return "", err
	}
	leaf := arch.Span(t.start.PC()+leafAt, endAt-leafAt)
	text := mappingAt(maps, leaf.Start)
	filter := Filter{fmt.Sprintf("/proc/%d/exe", t.tid), text.Offset + uint64(leaf.Start-text.Start), leaf.Len()}
	paths, err := t.trace(HardwareConfig{Filters: []Filter{filter}}, 0, t.tid)
	if err != nil {
		return "", err
	}
	inside := slices.DeleteFunc(slices.Clone(t.stepped), func(pc arch.Addr) bool { return !leaf.Contains(pc) })
	return fmt.Sprintf("just the %d instructions of one function are traced", len(inside)), comparePaths(paths[0], inside)
}

func (t *trial) checkFreeze() (string, error) {
	paths, err := t.trace(HardwareConfig{}, t.start.PC()+lastJumpAt, t.tid)
	if err != nil {
		return "", err
	}
	if upToTrigger := t.stepped[:len(t.stepped)-1]; len(paths[0]) <= len(upToTrigger) {
		return "the trace ends at the trigger", comparePaths(paths[0], upToTrigger)
	}
	return "the trace ends shortly after the trigger", comparePaths(paths[0], t.stepped)
}

func (t *trial) checkThreads() (string, error) {
	const asThread = unix.CLONE_VM | unix.CLONE_SIGHAND | unix.CLONE_THREAD | unix.CLONE_PTRACE
	born, err := t.tracer.Syscall(t.tid, t.start.PC()+syscallAt, unix.SYS_CLONE, asThread, 0)
	if err != nil {
		return "", err
	}
	if _, err := t.tracer.WaitForBirth(ptrace.TID(born)); err != nil {
		return "", err
	}
	return t.checkWhole(HardwareConfig{}, t.tid, ptrace.TID(born))
}
