package inferiortest

import (
	"bytes"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/arch/hostarch"
	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/linux/syscalls"
	"github.com/backstep-dev/backstep/ptrace"
)

func falseConditions(s *session) {
	calls, last := 0, s.rounds()*3/4
	s.Must(s.SetBreakpoint(inferior.Breakpoint{Addr: s.at("mark"), Hit: func(tid ptrace.TID, _ bool) bool {
		calls++
		return s.regs(tid).PC() != s.at("mark") || s.variable("hits") == uint64(last)
	}}))
	s.expectAt(s.next(), inferior.HitBreakpoint, "mark")
	s.Require(calls == last+1, "the condition was tried %d times, want %d", calls, last+1)
	s.Must(s.ClearBreakpoint(s.at("mark"), false))
	s.runToExit()
}

// spareEvents allows for an engine's own housekeeping.
const spareEvents = 50

func falseConditionCostsOneTrap(s *session) {
	s.runTo("mark_rounds")
	hits, before := 0, s.Events
	for _, addr := range append(s.instructions("mark"), s.instructions("mark_rounds")...) {
		s.countHits(addr, &hits)
	}
	s.runTo("done")
	s.Require(hits > 5*s.rounds() && s.Events-before <= hits+spareEvents, "%d hits took %d events", hits, s.Events-before)
}

func rangeRunsNatively(s *session) {
	tid := s.runTo("busy")
	before := s.Events
	s.expect(s.alone(tid, inferior.Action{Step: true, Range: s.program.symbols["busy"]}), inferior.Stepped)
	s.Require(s.program.symbols["busy_then_done"].Contains(s.regs(tid).PC()) && s.Events-before <= spareEvents,
		"stopped at %v after %d events", s.regs(tid).PC(), s.Events-before)
}

func falseConditionsInThreads(s *session) {
	var counts [3]int
	for i, addr := range s.instructions("mark")[:len(counts)] {
		s.countHits(addr, &counts[i])
	}
	want := threadCount * s.rounds()
	s.runToExit()
	s.Require(counts == [...]int{want, want, want}, "counted %v hits, want %d each", counts, want)
}

func (s *session) instructions(function string) (addrs []arch.Addr) {
	abi, span := hostarch.Of(s.regs(s.PID())).ABI, s.program.symbols[function]
	mode := arch.Addr(0)
	if s.program.thumb {
		mode = abi.ModeBit
	}
	for pc, inData := span.Start, false; pc < span.End; {
		if isData, changes := s.program.isData[pc]; changes {
			inData = isData
		}
		if inData {
			pc++
			continue
		}
		inst, err := abi.Decode(s.read(pc, uint64(abi.MaxLen)), pc|mode)
		s.Must(err)
		addrs = append(addrs, pc)
		pc += arch.Addr(inst.Len)
	}
	return addrs
}

// steppedPath returns each pc on the way from medley to done, in a second run of the program.
func (s *session) steppedPath() (path []arch.Addr) {
	twin := &session{Driver: s.Driver, engine: s.engine, program: s.program}
	defer twin.end()
	twin.launch("medleys")
	for tid := twin.runTo("medley"); !slices.Contains(path, s.at("done")); {
		path = append(path, twin.regs(tid).PC())
		twin.expect(twin.alone(tid, inferior.Action{Step: true}), inferior.Stepped)
	}
	return slices.Compact(path) // a repeated string instruction counts once
}

func passEveryInstruction(s *session) {
	addrs := append(s.instructions("medley"), s.at("raw_call"))
	want := slices.DeleteFunc(s.steppedPath(), func(pc arch.Addr) bool { return !slices.Contains(addrs, pc) })
	codePage := s.at("medley").PageDown()
	before := s.read(codePage, 2*uint64(arch.PageSize))
	var got []arch.Addr
	for _, addr := range addrs {
		s.Must(s.SetBreakpoint(inferior.Breakpoint{Addr: addr, Hit: func(tid ptrace.TID, _ bool) bool {
			got = append(got, s.regs(tid).PC())
			return false
		}}))
	}
	s.runTo("done")
	s.Require(slices.Equal(got, want), "hit %v, want %v", got, want)
	s.Require(bytes.Equal(s.read(codePage, 2*uint64(arch.PageSize)), before), "the code reads differently")
	s.adopt(s.release())
	s.Require(bytes.Equal(s.read(codePage, 2*uint64(arch.PageSize)), before), "something was left in the code")
	s.runToExit()
}

func rangeMatchesSteps(s *session) {
	path, span := s.steppedPath(), s.program.symbols["medley"]
	tid := s.runTo("medley")
	for _, want := range path[1:] {
		if !span.Contains(want) {
			s.expect(s.alone(tid, inferior.Action{Step: true, Range: span}), inferior.Stepped)
			s.Require(s.regs(tid).PC() == want, "left the range at %v, want %v", s.regs(tid).PC(), want)
		}
	}
	s.runToExit()
}

func hardwareBreakpoint(s *session) {
	s.Must(s.SetBreakpoint(inferior.Breakpoint{Addr: s.at("mark"), Hardware: true, Hit: func(ptrace.TID, bool) bool {
		return s.variable("hits") == 3
	}}))
	for range 2 { // it is hit again by a thread that is resumed there
		stop := s.next()
		s.expectAt(stop, inferior.HitBreakpoint, "mark")
		s.Require(stop.Hardware && s.variable("hits") == 3, "got %+v after %d calls", stop, s.variable("hits"))
	}
	s.Must(s.ClearBreakpoint(s.at("mark"), true))
	s.runToExit()
}

func breakpointIsHidden(s *session) {
	addr := s.at("mark")
	code := s.read(addr, 4)
	s.breakAt("mark")
	s.Require(bytes.Equal(s.read(addr, 4), code), "the breakpoint shows")
	s.Must(s.WriteMemory(addr, []byte{0x90}))
	s.Require(s.read(addr, 1)[0] == 0x90, "a write beneath the breakpoint is lost")
	s.Must(s.WriteMemory(addr, code))
	s.expectAt(s.next(), inferior.HitBreakpoint, "mark")
	s.Must(s.ClearBreakpoint(addr, false))
	s.runToExit()
}

func codeRewritten(s *session) {
	s.runTo("mark")
	code, hits := arch.Addr(s.variable("where")), 0
	s.countHits(code, &hits)
	s.runTo("done")
	s.Require(hits >= 2 && uint64(s.read(code, 1)[0]) == s.variable("rewritten"), "%d hits, and the code reads %x", hits, s.read(code, 3))
	s.Must(s.ClearBreakpoint(code, false))
	s.runToExit()
}

func programsOwnTrap(s *session) {
	stop := s.next()
	s.expectAt(stop, inferior.Signalled, "trapped")
	s.Require(stop.Signal == unix.SIGTRAP, "got %v", stop.Signal)
	if hostarch.Of(s.regs(stop.TID)).Trap.Advance == 0 {
		s.expectExit(s.alone(stop.TID, inferior.Action{Signal: stop.Signal}), 0)
		return
	}
	s.runToExit()
}

func vectorRegister(s *session) {
	tid := s.runTo("mark")
	a := hostarch.Of(s.regs(tid))
	d := a.Describe()
	numbers := []int{max(d.Number(a.FloatName), d.Number("v0"), d.Number("z0")) + 3}
	want := bytes.Repeat([]byte("sixteen bytes ok"), 16)[:d.Size(numbers...)]
	state, err := s.ExtraRegisters(tid)
	s.Must(err)
	s.Must(d.Write(numbers, want, nil, state))
	s.Must(s.SetExtraRegisters(tid, state))
	s.expect(s.alone(tid, inferior.Action{Step: true}), inferior.Stepped)
	state, err = s.ExtraRegisters(tid)
	s.Must(err)
	got, err := d.Read(numbers, nil, state)
	s.Require(bytes.Equal(got, want), "the fourth vector register holds %q (%v)", got, err)
}

// enterGetppid returns the number of the call.
func (s *session) enterGetppid() int {
	number := syscalls.Host(s.regs(s.runTo("mark")).Is32Bit()).Number("getppid")
	s.Configure(inferior.Settings{CatchSyscall: func(n int) bool { return n == number }})
	stop := s.next()
	s.expectAt(stop, inferior.SyscallEntry, "raw_return")
	s.Require(stop.Syscall == number, "caught call %d", stop.Syscall)
	return number
}

func (s *session) expectParentID() {
	s.T.Helper()
	s.Require(s.regs(s.PID()).SyscallResult() == int64(unix.Getpid()), "getppid gave %d", s.regs(s.PID()).SyscallResult())
}

func catchSyscall(s *session) {
	number := s.enterGetppid()
	stop := s.expect(s.next(), inferior.SyscallReturn)
	s.Require(stop.Syscall == number, "returned from call %d", stop.Syscall)
	s.expectParentID()
	s.runToExit()
}

func handoverAtSyscall(s *session) {
	s.enterGetppid()
	s.adopt(s.release())
	s.runTo("raw_return")
	s.expectParentID()
	s.runToExit()
}

func stepsThroughAtomics(s *session) {
	tid := s.runTo("add_one")
	for steps := 0; !s.program.symbols["add_rounds"].Contains(s.regs(tid).PC()); steps++ {
		s.Require(steps < 100, "still at %v after %d steps", s.regs(tid).PC(), steps)
		s.expect(s.alone(tid, inferior.Action{Step: true}), inferior.Stepped)
	}
	s.runToExit()
}

func passAtomics(s *session) {
	calls, others, want := 0, 0, threadCount*(s.rounds()/5)
	addrs := s.instructions("add_one")
	s.countHits(addrs[0], &calls)
	for _, addr := range addrs[1:] {
		s.countHits(addr, &others)
	}
	s.runToExit()
	s.Require(calls == want && others > calls, "%d calls, and %d other hits", calls, others)
}

func stepsThroughRecursion(s *session) {
	tid := s.runTo("descend")
	for steps := 0; s.regs(tid).PC() != s.at("done"); steps++ {
		before := *s.regs(tid)
		s.expect(s.alone(tid, inferior.Action{Step: true}), inferior.Stepped)
		s.Require(*s.regs(tid) != before && steps < 200, "step %d, at %v, got nowhere", steps, before.PC())
	}
	s.runToExit()
}
