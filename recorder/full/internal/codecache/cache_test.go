//go:build amd64

package codecache_test

import (
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"golang.org/x/arch/x86/x86asm"
	"golang.org/x/sys/cpu"
	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/decode/agent"
	"github.com/backstep-dev/backstep/decode/x86"
	"github.com/backstep-dev/backstep/recorder"
	"github.com/backstep-dev/backstep/recorder/full/internal/codecache"
)

// Wherever the host stops, the cache gives either nothing or the processor's own state, and none is left out.
func TestEveryHostAddressMapsBackToANativeState(t *testing.T) {
	for name, prepare := range map[string]func(*guest){
		"plain": func(*guest) {},
		"other lookups": func(g *guest) {
			*codecache.HasFastLoop = !*codecache.HasFastLoop
			g.Cleanup(func() { *codecache.HasFastLoop = !*codecache.HasFastLoop })
		},
		"writable code": func(g *guest) { g.protectCode(unix.PROT_READ | unix.PROT_WRITE | unix.PROT_EXEC) },
		"access checks": func(g *guest) { g.cache.Checks.Set(codecache.CheckData, nil, nil) },
	} {
		t.Run(name, func(t *testing.T) {
			eachGuest(t, func(g *guest) {
				prepare(g)
				for _, limit := range []recorder.Tick{noLimit, noLimit, codecache.Unlimited, codecache.Unlimited} { // with misses, and then linked
					g.stepThroughHost(limit)
				}
			})
		})
	}
}

// Likewise for traces, which leave out the states before a jump or a nop.
func TestTracesMapBackToNativeStates(t *testing.T) {
	if !cpu.X86.HasBMI2 {
		t.Skip("traces need BMI2")
	}
	for seed := range uint64(8) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			if seed%2 == 1 {
				*codecache.HasFastLoop = !*codecache.HasFastLoop
				t.Cleanup(func() { *codecache.HasFastLoop = !*codecache.HasFastLoop })
			}
			eachGuest(t, func(g *guest) {
				random := rand.New(rand.NewPCG(seed, 0))
				g.cache.Traces.Allow(true)
				for round := range 3 {
					g.run(codecache.Unlimited)
					g.cache.Traces.TakeAsHot(func() bool { return seed < 2 || round == 2 || random.IntN(2) == 0 })
					g.stepThroughHost(codecache.Unlimited)
				}
				if traces, inlined, shadows := g.cache.Traces.Counts(); traces == 0 || seed < 2 && (inlined == 0 || shadows < 2) {
					g.Errorf("%d labels, %d of them inlined, and %d shadow tables", traces, inlined, shadows)
				}
			})
		})
	}
}

func TestTracesGiveWayToBreakpointsAndChanges(t *testing.T) {
	eachGuest(t, func(g *guest) {
		g.cache.Traces.Allow(true)
		trace := func() {
			for range 2 {
				g.run(codecache.Unlimited)
				g.cache.Traces.TakeAsHot(func() bool { return true })
			}
			g.run(codecache.Unlimited)
		}
		for _, state := range g.native[:len(g.native)-1] {
			if pc := state.Regs.PC(); state == g.visits(pc)[0] {
				trace()
				g.cache.Breakpoints.Set(pc, nil)
				if got, exit := g.run(codecache.Unlimited); got != state || exit != codecache.Stopped {
					g.Fatalf("exit %d in\n%+v\nwant a stop in\n%+v", exit, got, state)
				}
				g.cache.Breakpoints.Clear(pc)
			}
		}
		trace()
		g.must(g.memory.Write(g.addr("constant")+2, []byte{2}))
		g.cache.Invalidate(arch.Span(g.addr("constant"), 6))
		if got, _ := g.run(codecache.Unlimited); got.Regs.R15 != 2 {
			g.Errorf("the changed instruction gives %d", got.Regs.R15)
		}
	})
}

func TestPagesAreNotedWhenTheyNextRun(t *testing.T) {
	eachGuest(t, func(g *guest) {
		for range 3 {
			g.expectEnd()
			if ran := g.cache.RanPages(); !slices.Contains(ran, g.addr("_start").PageDown()) {
				g.Fatalf("the pages that ran are %v", ran)
			}
			g.cache.RestartRanPages()
			if ran := g.cache.RanPages(); len(ran) > 0 {
				g.Fatalf("%v have run since", ran)
			}
		}
	})
}

// leftOut reports whether a trace may have no code for the instruction at pc.
func (g *guest) leftOut(pc arch.Addr) bool {
	inst := g.decode(pc)
	return inst.Op == x86asm.NOP || inst.Op == x86asm.JMP && !ticks(inst)
}

func (g *guest) stepThroughHost(limit recorder.Tick) {
	g.enter(g.native[0], limit, codecache.NotMapped)
	for n, host := 0, g.registers(); n < len(g.native)-1; {
		state, exit := g.cache.Leave(&host, false)
		if exit != codecache.NotMapped && state != g.native[n] {
			n++
			for limit == codecache.Unlimited && state != g.native[n] && g.leftOut(g.native[n].Regs.PC()) {
				n++
			}
			if state != g.native[n] {
				g.Fatalf("host address %v gives\n%+v\nwant\n%+v", host.PC(), state, g.native[n])
			}
		}
		if exit == codecache.NeedsStub { // access checks leave a rep instruction to the stub
			n += 1 + slices.IndexFunc(g.native[n+1:], func(next codecache.Guest) bool { return next.Repeats == 0 })
			state = g.native[n]
		}
		if exit == codecache.NeedsStub || exit.IsMiss() {
			g.enter(state, limit, exit)
			host = g.registers()
		} else {
			host = g.resume(g.pid.Step)
		}
	}
}

func TestTheTickStopsAtItsLimit(t *testing.T) {
	eachGuest(t, func(g *guest) {
		for limit := range g.native[len(g.native)-1].Tick {
			state, exit := g.run(limit)
			if exit != codecache.OutOfTicks || state.Tick != limit || !slices.Contains(g.native, state) {
				g.Fatalf("a limit of %d gives exit %d in %+v", limit, exit, state)
			}
		}
		g.expectEnd()
	})
}

func TestBreakpointAtEveryInstruction(t *testing.T) {
	eachGuest(t, func(g *guest) {
		for _, translated := range []bool{false, true} {
			for _, state := range g.native[:len(g.native)-1] {
				if !translated {
					g.cache.Invalidate(arch.Span(state.Regs.PC(), 1))
				}
				g.cache.Breakpoints.Set(state.Regs.PC(), nil)
				g.expectRun(g.visits(state.Regs.PC())[0], codecache.Stopped)
				g.cache.Breakpoints.Clear(state.Regs.PC())
				g.expectEnd()
			}
		}
	})
}

func TestChangedCodeIsTranslatedAgain(t *testing.T) {
	for name, c := range map[string]struct {
		prot   uint16
		notify func(*guest)
		want   uint64
	}{
		"unannounced": {0, func(*guest) {}, 1}, // which shows that the others had a translation to drop
		"invalidated": {0, func(g *guest) { g.cache.Invalidate(arch.Span(g.addr("constant"), 6)) }, 2},
		"new version": {0, func(g *guest) { g.protectCode(unix.PROT_READ | unix.PROT_EXEC) }, 2},
		"writable":    {unix.PROT_WRITE, func(*guest) {}, 2},
	} {
		t.Run(name, func(t *testing.T) {
			eachGuest(t, func(g *guest) {
				g.protectCode(unix.PROT_READ | unix.PROT_EXEC | c.prot)
				g.expectEnd()
				g.must(g.memory.Write(g.addr("constant")+2, []byte{2}))
				c.notify(g)
				want := g.native[len(g.native)-1]
				want.Regs.R15 = c.want
				g.expectRun(want, codecache.NeedsStub)
			})
		})
	}
}

// Opcodes of agent expressions.
const opEqual, opRef64, opConst8, opConst64, opRegister, opEnd = 0x13, 0x1a, 0x22, 0x25, 0x26, 0x27

func TestProbeStopsOnlyIfItsConditionHolds(t *testing.T) {
	eachGuest(t, func(g *guest) {
		g.expectEnd()
		rbxIs := func(value uint64) *agent.Probe {
			const rbx = 1
			return &agent.Probe{Conditions: []agent.Expression{{opRegister, 0, rbx, opConst8, byte(value), opEqual, opEnd}}}
		}
		for _, state := range g.visits(g.addr("each")) {
			g.cache.Breakpoints.Set(g.addr("each"), rbxIs(state.Regs.Rbx))
			g.expectRun(state, codecache.Stopped)
		}
		g.cache.Breakpoints.Set(g.addr("each"), rbxIs(99))
		g.expectEnd()
	})
}

func TestProbeSamplesEveryPass(t *testing.T) {
	eachGuest(t, func(g *guest) {
		load := append(binary.BigEndian.AppendUint64([]byte{opConst64}, uint64(g.addr("end"))), opRef64, opEnd)
		g.cache.Breakpoints.Set(g.addr("callee"), &agent.Probe{Samples: true, Reads: []agent.Expression{load}})
		want := g.visits(g.addr("callee"))
		take := func() (got []codecache.Guest) {
			g.cache.Samples.Take(&g.native[0].Regs, func(sample *agent.Sample) {
				got = append(got, codecache.Guest{Regs: sample.Regs, Tick: recorder.Tick(sample.Tick)})
				if code := []byte{0}; sample.Copy(g.addr("end"), code) != 1 || code[0] != 0xcc {
					g.Errorf("the sample has %+v in place of the int3", sample.Memory)
				}
			})
			return got
		}
		g.cache.Samples.Limit(1000)
		g.expectEnd()
		if got := take(); !slices.Equal(got, want) {
			g.Errorf("sampled\n%+v\nwant\n%+v", got, want)
		}

		g.cache.Samples.Limit(4)
		state, _ := g.run(noLimit)
		if got := take(); len(got) > 4 || !slices.Equal(append(got, state), want[:len(got)+1]) {
			g.Errorf("with room for 4, sampled\n%+v\nand stopped in %+v", got, state)
		}
	})
}

func TestAccessCheckExitsBeforeTheAccess(t *testing.T) {
	eachGuest(t, func(g *guest) {
		g.native = g.native[slices.Index(g.native, g.visits(g.addr("constant"))[0]):] // past the rep instruction
		g.cache.Checks.Set(codecache.CheckAll, []arch.Range{arch.Span(g.addr("watched"), 8)}, nil)
		g.expectRun(g.visits(g.addr("store"))[0], codecache.NeedsStub)
		g.cache.Checks.Set(codecache.CheckAll, nil, nil)
		g.expectEnd()
	})
}

func TestBranchListHasEveryTransfer(t *testing.T) {
	eachGuest(t, func(g *guest) {
		g.must(g.cache.Branches.Start())
		last, _ := g.run(noLimit)
		if g.decode(last.Regs.PC()).Op != x86asm.LOOP { // which is left to the stub
			g.Fatalf("stopped at %v", last.Regs.PC())
		}
		got := g.cache.Branches.Take()
		for n, state := range g.native[:slices.Index(g.native, last)] {
			inst, to := g.decode(state.Regs.PC()), g.native[n+1].Regs.PC()
			next := state.Regs.PC() + arch.Addr(inst.Len)
			if !slices.Contains([]x86asm.Op{x86asm.CALL, x86asm.RET, x86asm.JE, x86asm.JNE}, inst.Op) {
				continue
			}
			if len(got) == 0 || got[0].Next != next {
				g.Fatalf("the list has %+v in place of %v at %v", got, inst, state.Regs.PC())
			}
			listed := got[0].Target
			if got[0].Flow == x86.Branch && !got[0].Taken {
				listed = next
			}
			if listed != to {
				g.Errorf("%v went to %v, and is listed as %+v", inst, to, got[0])
			}
			got = got[1:]
		}
		if len(got) > 0 {
			g.Errorf("the list also has %+v", got)
		}
	})
}
