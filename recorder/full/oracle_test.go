//go:build amd64

package full_test

import (
	"math/rand/v2"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/arch/amd64"
	"github.com/backstep-dev/backstep/decode/x86"
	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder/full"
	"github.com/backstep-dev/backstep/test/testenv"
)

// oracle is a second process of the same program, which only the kernel single-steps.
type oracle struct {
	*session
	tid    ptrace.TID
	memory *ptrace.Memory
	now    arch.Registers
}

func (s *session) newOracle(path string) *oracle {
	o := &oracle{session: s, tid: s.spawn(path).PID}
	var err error
	o.memory, err = ptrace.OpenMemory(o.tid)
	s.Must(err)
	s.T.Cleanup(o.memory.Close)
	return o
}

func (o *oracle) code() x86.Inst {
	code := make([]byte, x86.MaxLen)
	n, _ := o.memory.Read(o.now.PC(), code)
	inst, err := x86.Decode(code[:n], x86.Mode64)
	o.Must(err)
	return inst
}

func (o *oracle) await(resumed error) {
	o.Must(resumed)
	event, err := o.Tracer.WaitFor(o.tid)
	o.Require(err == nil && event.Signal == unix.SIGTRAP, "the oracle: %v, %v", event, err)
	o.now, err = o.tid.Registers()
	o.Must(err)
	o.now.OrigRax, o.now.Eflags = arch.NoSyscall, o.now.Eflags&^(arch.ResumeFlag|arch.TrapFlag)
}

// advance runs one whole instruction, and reports whether its result is the outside world's.
func (o *oracle) advance() (external bool) {
	inst, pc := o.code(), o.now.Rip
	for o.await(o.tid.Step(0)); inst.Repeats() && o.now.Rip == pc; {
		o.await(o.tid.Step(0))
	}
	const pushf, rdtsc, cpuid, group9 = 0x9c, 0x131, 0x1a2, 0x1c7
	return inst.Flow == x86.Syscall || slices.Contains([]x86.Opcode{pushf, rdtsc, cpuid, group9}, inst.Opcode)
}

// imitate makes the oracle's registers and written memory those of the recorded process.
func (o *oracle) imitate() {
	o.now = *o.regs(o.Current())
	o.Must(o.tid.SetRegisters(&o.now))
	for _, r := range o.writtenPages(o.Current()) {
		o.Must(o.memory.Write(r.Start, o.read(r)))
	}
}

func (o *oracle) runTo(addr arch.Addr) {
	const executeInSlot0 = 1
	o.Must(o.tid.SetDebugRegister(0, uint64(addr)))
	o.Must(o.tid.SetDebugRegister(7, executeInSlot0))
	o.await(o.tid.Continue(0))
	o.Must(o.tid.SetDebugRegister(7, 0))
}

// follow moves the recorded process, in translated code, to each place that the oracle reaches
// by strides of instructions, and compares them there. It returns the count of comparisons.
func (o *oracle) follow(end arch.Addr, stride func() int) (compared int) {
	o.imitate()
	for ; o.now.PC() != end; compared++ {
		seen, external := []arch.Addr{o.now.PC()}, false
		for n := stride(); n > 0 && !external && o.now.PC() != end; n-- {
			inst, pc := o.code(), o.now.PC()
			// A breakpoint finds only the first arrival, so a stride ends before it can loop.
			if len(seen) > 1 && (inst.Flow != x86.Next && !inst.Flow.Direct() || inst.Flow.Direct() && inst.Target(pc) <= pc ||
				slices.ContainsFunc(seen, func(earlier arch.Addr) bool { return earlier > pc })) {
				break
			}
			external = o.advance()
			seen = append(seen, o.now.PC())
		}
		clearBreakpoint := o.breakAt(o.now.PC())
		o.expect(o.run(), inferior.HitBreakpoint)
		if clearBreakpoint(); external {
			o.imitate()
			continue
		}
		got := o.regs(o.Current())
		o.Require(*got == o.now, "after %v, translated code has\n%+x\nand native steps have\n%+x", seen, *got, o.now)
		state, err := o.tid.ExtraRegisters()
		o.Must(err)
		clear(state[464:576]) // as vectors does
		vectors := o.vectors(o.Process, o.Current())
		o.Require(slices.Equal(vectors, state), "after %v: %s", seen, difference(vectors, state))
		if compared%1000 == 0 {
			o.sameMemory()
		}
	}
	o.sameMemory()
	return compared
}

func (o *oracle) sameMemory() {
	maps, err := procfs.Maps(o.tid)
	o.Must(err)
	for _, r := range o.writtenPages(o.Current()) {
		theirs := make([]byte, r.Len())
		_, err := o.memory.Read(r.Start, theirs)
		o.Must(err)
		for i, b := range o.read(r) {
			addr := r.Start + arch.Addr(i)
			// The kernel keeps writing the CPU number to the oracle's thread control block.
			if inControlBlock := uint64(addr)-o.now.FsBase < amd64.PageSize; b != theirs[i] && !inControlBlock {
				o.Require(false, "at %v the byte at %v differs, in %+v", o.now.PC(), addr, maps)
			}
		}
	}
}

func TestTranslationMatchesNativeSteps(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	every, strides := func() int { return 1 }, func() int { return 1 + random.IntN(12) }
	for _, test := range []struct {
		name, source, from string
		flags              []string
		stride             func() int
		atLeast            int
		// again has an earlier process leave its translations.
		again bool
	}{
		{"libc and libm", "medley.c", "main", []string{"-lm"}, every, 10_000, false},
		{"at low addresses", "medley.c", "main", []string{"-lm", "-no-pie", "-fno-pie"}, strides, 1000, true},
		{"from the first instruction", "medley.c", "", []string{"-lm"}, strides, 10_000, false},
		{"exceptions", "exceptions.cc", "main", []string{"-O1"}, every, 10_000, false},
	} {
		t.Run(test.name, func(t *testing.T) {
			path := testenv.Compile(t, "testdata/"+test.source, test.flags...)
			withSession(t, func(s *session) {
				if test.again {
					s.config.Library = new(full.Library)
					s.launch(path)
					s.runToEnd()
					s.finish()
				}
				o := s.newOracle(path)
				defer func() { s.Must(s.Tracer.Kill(o.tid)) }()
				s.launch(path)
				auxv, err := procfs.Auxv(s.PID(), false)
				s.Must(err)
				const entryPoint = 9
				bias := arch.Addr(auxv[entryPoint]) - s.symbol("_start").Start
				if test.from != "" {
					o.runTo(bias + s.symbol(test.from).Start)
					clearBreakpoint := s.breakAt(o.now.PC())
					s.expect(s.run(), inferior.HitBreakpoint)
					clearBreakpoint()
				}
				compared := o.follow(bias+s.symbol("done").Start, test.stride)
				s.Require(compared >= test.atLeast, "only %d places were compared", compared)
				t.Logf("%d places compared", compared)
			})
		})
	}
}
