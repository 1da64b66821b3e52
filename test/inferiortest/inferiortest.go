// Package inferiortest checks that an engine keeps the contract of package inferior, in
// situations that have broken other debuggers.
package inferiortest

import (
	"debug/elf"
	_ "embed"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/arch/hostarch"
	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/test/testenv"
)

// Source is the program that the scenarios run.
//
//go:embed testdata/scenarios.c
var Source []byte

// Flags are those that it must be compiled with.
var Flags = []string{"-no-pie", "-fno-pie", "-pthread"}

// Engine is what is under test.
type Engine struct {
	Adopt func(*ptrace.Tracer, inferior.Handover) (inferior.Process, error)
	// CompilerFlags build the program, for example with -m32.
	CompilerFlags []string
	// Program, unless empty, is Source as it was compiled elsewhere with Flags.
	Program string
	// Patience, unless 0, is how long a scenario may take.
	Patience time.Duration
	// Skip gives, by the name of a scenario, the reason why it does not apply.
	Skip map[string]string
}

type scenario struct {
	argument string // names a function of the program
	check    func(*session)
}

var scenarios = map[string]scenario{
	"FalseConditions":            {"marks", falseConditions},
	"FalseConditionsInThreads":   {"threads_mark", falseConditionsInThreads},
	"FalseConditionCostsOneTrap": {"marks", falseConditionCostsOneTrap},
	"RangeRunsNatively":          {"busy_then_done", rangeRunsNatively},
	"PassEveryInstruction":       {"medleys", passEveryInstruction},
	"HardwareBreakpoint":         {"marks", hardwareBreakpoint},
	"BreakpointIsHidden":         {"marks", breakpointIsHidden},
	"CodeRewritten":              {"jit", codeRewritten},
	"ProgramsOwnTrap":            {"traps", programsOwnTrap},
	"RangeMatchesSteps":          {"medleys", rangeMatchesSteps},
	"StepsThroughAtomics":        {"threads_add", stepsThroughAtomics},
	"PassAtomics":                {"threads_add", passAtomics},
	"StepsThroughRecursion":      {"recurses", stepsThroughRecursion},
	"VectorRegister":             {"marks", vectorRegister},
	"CatchSyscall":               {"asks_parent", catchSyscall},

	"Vfork":                      {"vforks", detachedChild(inferior.Vforked)},
	"ThreadsVfork":               {"threads_vfork", threadsVfork},
	"Fork":                       {"forks", detachedChild(inferior.Forked)},
	"RangeWhileOthersFork":       {"fork_while_busy", rangeWhileOthersFork},
	"LeaderExitsFirst":           {"leader_exits", leaderExitsFirst},
	"ThreadExecs":                {"thread_execs", threadExecs},
	"StepOverExit":               {"threads_exit", stepOverExit},
	"StepOverClone":              {"clones", stepOverClone},
	"ExitAmongHits":              {"exit_among_hits", exitAmongHits},
	"EveryHitIsReported":         {"threads_mark", everyHitIsReported},
	"DetachOneOfTwo":             {"threads_mark", detachOneOfTwo},
	"DetachAfterManyStops":       {"threads_spin", detachAfterManyStops},
	"DetachKeepsSignals":         {"threads_signal", detachKeepsSignals},
	"PauseIsUnseen":              {"blocks_interrupt", pauseIsUnseen},
	"EpollGoesOnWaiting":         {"polls", epollGoesOnWaiting},
	"EpollStillTimesOut":         {"times_out", epollStillTimesOut},
	"SignalsEndCalls":            {"interrupted_calls", signalsEndCalls(false)},
	"SignalsEndCallsWhenWatched": {"interrupted_calls", signalsEndCalls(true)},
	"WriteGoesOn":                {"writes_much", writeGoesOn},
	"SandboxedSleepsGoOn":        {"sleeps_in_sandbox", sandboxedSleepsGoOn},
	"SandboxedHandover":          {"asks_parent_in_sandbox", sandboxedHandover},
	"TrapInSandbox":              {"ignores_trap_in_sandbox", trapInSandbox},
	"WatchInSandbox":             {"stores_in_sandbox", watchInSandbox},
	"SignalDuringStep":           {"awaits_signal", signalDuringStep},
	"HandoverAtEveryStop":        {"threads_signal", handoverAtEveryStop},
	"HandoverAtSyscall":          {"asks_parent", handoverAtSyscall},
	"ManyWatchpoints":            {"stores", manyWatchpoints},
	"UnalignedWatchpoint":        {"stores", unalignedWatchpoint},
	"ReadAndAccess":              {"stores", readAndAccess},
	"NoSlotLeaks":                {"stores", noSlotLeaks},
	"WatchThreads":               {"threads_store", watchThreads(8)},
	"WatchThreadsLarge":          {"threads_store", watchThreads(56)},
	"WatchKernelWrites":          {"kernel_writes", watchKernelWrites},
	"WatchWithSignalsBlocked":    {"stores_while_blocking", watchWithSignalsBlocked},
	"WatchThreadLocal":           {"thread_local", watchThreadLocal},
	"ForkedChildIsUnwatched":     {"forks", forkedChildIsUnwatched},

	"HarmlessBreakpoints":          {"shuns_traps", breakpointsAreHarmless(false)},
	"HarmlessHardwareBreakpoints":  {"shuns_traps", breakpointsAreHarmless(true)},
	"HarmlessBreakpointsInThreads": {"threads_ignore_traps", breakpointsAreHarmless(false)},
	"HarmlessSteps":                {"shuns_traps", stepsAreHarmless},
	"HarmlessWatchpoint":           {"shuns_traps", trapsAreHarmless(watchCell, inferior.HitWatchpoint)},
	"HarmlessLargeWatchpoint":      {"shuns_traps", trapsAreHarmless(watchBuffer, inferior.HitWatchpoint)},
}

// Run runs every scenario as a subtest.
func Run(t *testing.T, engine Engine) {
	program := build(t, engine)
	for _, name := range slices.Sorted(maps.Keys(scenarios)) {
		t.Run(name, func(t *testing.T) {
			if reason, skip := engine.Skip[name]; skip {
				t.Skip(reason)
			}
			Drive(t, func(driver *Driver) {
				s := &session{Driver: driver, engine: engine, program: program}
				defer s.end()
				s.launch(scenarios[name].argument)
				scenarios[name].check(s)
			})
		})
	}
}

type program struct {
	path    string
	symbols map[string]arch.Range
	// thumb says that its code is of that instruction set.
	thumb bool
	// isData says, at each address where that changes, whether data begins or instructions do.
	isData map[arch.Addr]bool
}

func build(t *testing.T, engine Engine) program {
	p := program{path: engine.Program}
	if p.path == "" {
		source := filepath.Join(t.TempDir(), "scenarios.c")
		testenv.Must(t, os.WriteFile(source, Source, 0o600))
		p.path = testenv.Compile(t, source, slices.Concat(Flags, engine.CompilerFlags)...)
	}
	var err error
	p.symbols, err = testenv.Symbols(p.path)
	testenv.Must(t, err)
	if hostarch.Arch(true).ModeBit != 0 {
		p.readModes(t)
	}
	return p
}

// readModes takes the Thumb bits out of the symbols, and finds the data among the code.
func (p *program) readModes(t *testing.T) {
	file, err := elf.Open(p.path)
	testenv.Must(t, err)
	defer func() { _ = file.Close() }()
	symbols, err := file.Symbols()
	testenv.Must(t, err)
	p.thumb, p.isData = p.symbols["main"].Start&1 != 0, map[arch.Addr]bool{}
	for _, symbol := range symbols {
		if strings.HasPrefix(symbol.Name, "$") {
			p.isData[arch.Addr(symbol.Value)] = symbol.Name == "$d"
		} else if elf.ST_TYPE(symbol.Info) == elf.STT_FUNC {
			p.symbols[symbol.Name] = arch.Span(arch.Addr(symbol.Value&^1), symbol.Size)
		}
	}
}
