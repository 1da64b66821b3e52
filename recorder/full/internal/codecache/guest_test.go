//go:build amd64

package codecache_test

import (
	"errors"
	"os"
	"testing"

	"golang.org/x/arch/x86/x86asm"
	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/arch/amd64"
	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder"
	"github.com/backstep-dev/backstep/recorder/full/internal/codecache"
	"github.com/backstep-dev/backstep/recorder/full/internal/space"
	"github.com/backstep-dev/backstep/test/testenv"
)

const (
	arenaBase arch.Addr     = 0x6000_0000_0000
	noLimit   recorder.Tick = 1 << 40
)

// guest is a process that runs testdata/guest.S, natively or from a cache.
type guest struct {
	*testing.T
	tracer   *ptrace.Tracer
	pid      ptrace.TID
	memory   *ptrace.Memory
	mappings space.Space
	cache    *codecache.Cache
	symbols  map[string]arch.Range
	bias     arch.Addr
	// native has the state before each instruction, or iteration, as the processor steps through them.
	native []codecache.Guest
}

// eachGuest runs a test on code below 2 GiB and on code above, whose translations differ.
func eachGuest(t *testing.T, test func(*guest)) {
	for _, linking := range []string{"-static", "-static-pie"} {
		t.Run(linking, func(t *testing.T) {
			program := testenv.Compile(t, "testdata/guest.S", "-nostdlib", linking)
			testenv.Must(t, ptrace.Run(func(tracer *ptrace.Tracer) error {
				g := &guest{T: t, tracer: tracer}
				g.launch(program)
				defer g.memory.Close()
				defer g.cache.Close()
				g.stepNatively()
				test(g)
				return tracer.Kill(g.pid)
			}))
		})
	}
}

func (g *guest) must(errs ...error) {
	g.Helper()
	testenv.Must(g, errors.Join(errs...))
}

func (g *guest) launch(program string) {
	fd, err := unix.MemfdCreate("arena", unix.MFD_CLOEXEC)
	g.must(err)
	file := os.NewFile(uintptr(fd), "arena")
	g.cache, err = codecache.New(fd, arenaBase, codecache.VDSO{})
	g.must(err)
	g.pid, err = g.tracer.Launch(ptrace.Command{Path: program, Stdin: file})
	g.must(err, file.Close())
	g.memory, err = ptrace.OpenMemory(g.pid)
	g.must(err)
	g.symbols, err = testenv.Symbols(program)
	g.must(err)
	regs := g.registers()
	g.bias = regs.PC() - g.symbols["_start"].Start

	maps, err := procfs.Maps(g.pid)
	gate, gateErr := procfs.FindSyscall(maps, g.memory, false)
	g.must(err, gateErr)
	const anyAccess = unix.PROT_READ | unix.PROT_WRITE | unix.PROT_EXEC
	_, err = g.tracer.Syscall(g.pid, gate, unix.SYS_MMAP, uint64(arenaBase), codecache.ArenaSize, anyAccess, unix.MAP_SHARED|unix.MAP_FIXED, 0, 0)
	g.must(err)
	g.protectCode(unix.PROT_READ | unix.PROT_EXEC)
}

func (g *guest) addr(symbol string) arch.Addr { return g.symbols[symbol].Start + g.bias }

// protectCode tells the cache how the code is mapped.
func (g *guest) protectCode(prot uint16) {
	code := space.Mapping{Range: arch.Span(g.addr("_start").PageDown(), amd64.PageSize), Prot: prot}
	g.mappings.Apply(space.Change{Op: space.Map, Mapping: code}, g.mappings.Code+1)
	g.cache.Use(g.memory, &g.mappings)
}

func (g *guest) registers() arch.Registers {
	regs, err := g.pid.Registers()
	g.must(err)
	regs.Eflags &^= arch.ResumeFlag
	regs.OrigRax = arch.NoSyscall
	return regs
}

// resume returns the registers at the next trap, with the pc at the int3 if one caused it.
func (g *guest) resume(how func(unix.Signal) error) arch.Registers {
	g.must(how(0))
	event, err := g.tracer.WaitFor(g.pid)
	info, infoErr := g.pid.Siginfo()
	g.must(err, infoErr)
	regs := g.registers()
	if event.Signal != unix.SIGTRAP {
		g.Fatalf("%v at %v", event, regs.PC())
	}
	if info.Code() == ptrace.CodeKernel {
		regs.Rip--
	}
	return regs
}

// decode uses another decoder than the cache's.
func (g *guest) decode(pc arch.Addr) x86asm.Inst {
	code := make([]byte, 15)
	_, readErr := g.memory.Read(pc, code)
	if string(code[:4]) == "\xf3\x0f\x1e\xfa" { // it does not know endbr64
		return x86asm.Inst{Op: x86asm.NOP, Len: 4}
	}
	inst, err := x86asm.Decode(code, 64)
	g.must(readErr, err)
	return inst
}

// ticks is the definition of a tick: a backward branch, taken or not, an indirect one or a return.
func ticks(inst x86asm.Inst) bool {
	if distance, direct := inst.Args[0].(x86asm.Rel); direct {
		return distance < 0
	}
	return inst.Op == x86asm.RET || inst.Op == x86asm.CALL || inst.Op == x86asm.JMP
}

func (g *guest) stepNatively() {
	state := codecache.Guest{Regs: g.registers()}
	g.native = []codecache.Guest{state}
	for pc := state.Regs.PC(); pc != g.addr("end"); pc = state.Regs.PC() {
		state.Regs = g.resume(g.pid.Step)
		if ticks(g.decode(pc)) {
			state.Tick++
		}
		state.Repeats++
		if state.Regs.PC() != pc {
			state.Repeats = 0
		}
		g.native = append(g.native, state)
	}
}

func (g *guest) enter(state codecache.Guest, limit recorder.Tick, after codecache.Exit) {
	host := g.cache.Enter(&state, limit, after)
	g.must(g.pid.SetRegisters(&host))
}

// run goes from the first state to the first exit that is not a miss.
func (g *guest) run(limit recorder.Tick) (state codecache.Guest, exit codecache.Exit) {
	for state = g.native[0]; ; {
		g.enter(state, limit, exit)
		host := g.resume(g.pid.Continue)
		state, exit = g.cache.Leave(&host, false)
		if !exit.IsMiss() {
			return state, exit
		}
	}
}

// expectRun checks that a run stops in a state, and how.
func (g *guest) expectRun(want codecache.Guest, wantExit codecache.Exit) {
	g.Helper()
	if got, exit := g.run(noLimit); got != want || exit != wantExit {
		g.Fatalf("exit %d in\n%+v\nwant exit %d in\n%+v", exit, got, wantExit, want)
	}
}

func (g *guest) expectEnd() {
	g.Helper()
	g.expectRun(g.native[len(g.native)-1], codecache.NeedsStub)
}

// visits returns the native states in which the instruction at pc starts.
func (g *guest) visits(pc arch.Addr) (states []codecache.Guest) {
	for _, state := range g.native {
		if state.Regs.PC() == pc && state.Repeats == 0 {
			states = append(states, state)
		}
	}
	return states
}
