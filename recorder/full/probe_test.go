//go:build amd64

package full_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/decode/agent"
	"github.com/backstep-dev/backstep/inferior"
	"github.com/backstep-dev/backstep/ptrace"
)

// Agent bytecode. At the fixture's instruction, rcx is the round, rdx may be null, and rdi points to text.
const (
	pushRound, pushPointer, pushText = "\x26\x00\x02", "\x26\x00\x03", "\x26\x00\x05"
	load64, equal, end               = "\x1a", "\x13", "\x27"
)

func pushNumber(n uint64) string { return string(binary.BigEndian.AppendUint64([]byte{0x25}, n)) }

// randomValue returns bytecode, to stand at an offset, that pushes one value.
func randomValue(random *rand.Rand, offset, depth int) (code string) {
	add := func(parts ...string) {
		for _, part := range parts {
			if part == "" {
				part = randomValue(random, offset+len(code), depth-1)
			}
			code += part
		}
	}
	one := func(choices string) string { return choices[random.IntN(len(choices)):][:1] }
	switch choice := random.IntN(12); {
	case depth == 0 && choice < 8:
		add("\x26\x00" + one("\x02\x04\x04\x04\x05\x07\x0b\x10"))
	case depth == 0:
		size := random.IntN(4)
		add(string([]byte{0x22 + byte(size)}) + pushNumber(random.Uint64() >> random.IntN(64))[9-1<<size:])
	case choice < 6:
		add("", "", one("\x02\x03\x04\x05\x06\x07\x08\x09\x0a\x0b\x0f\x10\x11\x13\x14\x15"))
	case choice == 6:
		add("", one("\x0e\x12"))
	case choice == 7:
		add("", one("\x16\x2a")+one("\x01\x08\x1f\x20\x3f\x40"))
	case choice == 8:
		add("\x26\x00"+one("\x03\x05"), one("\x17\x18\x19\x1a"))
	case choice == 9: // rot, swap, dup, pick, pop
		add("", "", "", []string{"\x33", "\x2b", "\x28\x02", "\x32\x02\x03", "\x28\x29"}[random.IntN(5)], "\x03\x03")
	default: // a ? b : c
		add("", "\x20..")
		branch := len(code)
		add("", "\x21..")
		jump := len(code)
		add("")
		patched := []byte(code)
		binary.BigEndian.PutUint16(patched[branch-2:], uint16(offset+jump))
		binary.BigEndian.PutUint16(patched[jump-2:], uint16(offset+len(code)))
		code = string(patched)
	}
	return code
}

// stopped shows a stopped thread to the interpreter.
type stopped struct{ *session }

func (s stopped) Register(number int) (uint64, error) {
	r := s.regs(s.Current())
	return []uint64{r.Rax, r.Rbx, r.Rcx, r.Rdx, r.Rsi, r.Rdi, r.Rbp, r.Rsp, r.R8, r.R9, r.R10, r.R11, r.R12, r.R13, r.R14, r.R15, r.Rip}[number], nil
}

// heard returns the rounds in which the stub hears of a breakpoint, on the way to the function done.
func (s *session) heard(probe *agent.Probe, each func()) (rounds []uint64) {
	s.T.Helper()
	s.Must(s.SetBreakpoint(inferior.Breakpoint{Addr: s.symbol("probed").Start, Probe: probe, Hit: func(tid ptrace.TID, _ bool) bool {
		rounds = append(rounds, s.regs(tid).Rcx)
		each()
		return false
	}}))
	s.runTo("done")
	s.Must(s.ClearBreakpoint(s.symbol("probed").Start, false))
	return rounds
}

func when(code string) *agent.Probe {
	return &agent.Probe{Conditions: []agent.Expression{agent.Expression(code + end)}}
}

// Each compiled expression is asked whether it differs from what the interpreter gave in some round.
// That round must pass unheard, and every round in which the interpreter finds otherwise must be heard.
func TestCompiledConditionsEqualInterpreted(t *testing.T) {
	const rounds, expressions = 12, 250
	path, random := fixture(t, "probed.c"), rand.New(rand.NewPCG(3, 4))
	withSession(t, func(s *session) {
		s.launch(path, strconv.Itoa(rounds))
		s.runTo("main")
		start, codes, values := s.Position(), make([]string, expressions), make([][]uint64, expressions)
		failed := make([][]bool, expressions)
		for i := range codes {
			codes[i] = randomValue(random, 0, 1+i%3)
		}
		s.heard(nil, func() {
			for i, code := range codes {
				value, err := (&agent.Machine{Target: stopped{s}}).Evaluate(agent.Expression(code + end))
				values[i], failed[i] = append(values[i], value), append(failed[i], err != nil)
			}
		})
		s.runToEnd()
		passed := 0
		for i, code := range codes {
			usual := values[i][i%rounds]
			s.Must(s.GoTo(start))
			heard := s.heard(when(code+pushNumber(usual)+equal+"\x0e"), func() {})
			for round, value := range values[i] {
				if !slices.Contains(heard, uint64(round)) {
					passed++
					s.Require(value == usual && !failed[i][round], "% x gives %#x in round %d, but compiled it gives %#x", code, value, round, usual)
				}
			}
		}
		// Wide shifts and some divisions are left to the interpreter.
		s.Require(passed > 2*expressions, "only %d hits passed unheard", passed)
	})
}

func TestConditionsLeaveTheProgramAlone(t *testing.T) {
	path := fixture(t, "probed.c")
	for _, test := range []struct {
		name, condition string
		args            []string
		heard           int
	}{
		{"seldom true", pushRound + pushNumber(77) + equal, nil, 1},
		{"faulting", pushPointer + load64 + "\x0e", nil, 20},
		{"with faults blocked", pushPointer + load64 + "\x0e", []string{"masked"}, 100},
		{"looping", "\x21\x00\x00", nil, 100},
		{"malformed", equal, nil, 100},
	} {
		t.Run(test.name, func(t *testing.T) {
			withSession(t, func(s *session) {
				argv := append([]string{path, "100"}, test.args...)
				s.launch(argv...)
				heard := s.heard(when(test.condition), func() {})
				s.Require(len(heard) == test.heard, "heard of rounds %v, want %d of them", heard, test.heard)
				s.replayAll()
				s.finish()
				s.Require(s.printed() == nativeOutput(t, argv...), "the program printed %q", s.printed())
			})
		})
	}
}

func TestCompiledConditionBackwards(t *testing.T) {
	withSession(t, func(s *session) {
		s.launch(fixture(t, "probed.c"), "20000")
		s.runTo("done")
		heard := 0
		hit := func(ptrace.TID, bool) bool { heard++; return true }
		everyFiveThousandth := when(pushRound + pushNumber(5000) + "\x08" + pushNumber(7) + equal)
		s.Must(s.SetBreakpoint(inferior.Breakpoint{Addr: s.symbol("probed").Start, Probe: everyFiveThousandth, Hit: hit}))
		for _, round := range []uint64{15007, 10007, 5007, 7} {
			s.expect(s.runBack(), inferior.HitBreakpoint)
			s.Require(s.regs(s.Current()).Rcx == round, "stopped in round %d, not %d", s.regs(s.Current()).Rcx, round)
		}
		s.expect(s.runBack(), inferior.HistoryBegin)
		s.Require(heard < 50, "the stub heard of %d hits", heard)
	})
}

func TestIgnoreCounts(t *testing.T) {
	scenario(t, "counts", func(s *session) {
		heard, left := 0, new(inferior.Count)
		breakpoint := inferior.Breakpoint{Addr: s.symbol("mark").Start, Ignore: left}
		expect := func(move func() inferior.Stop, ignored, want uint64) {
			left.Left = ignored
			s.Must(s.SetBreakpoint(breakpoint))
			s.expect(move(), inferior.HitBreakpoint)
			s.Require(s.variable("counter") == want && left.Left == 0, "stopped at call %d with %d left, want %d", s.variable("counter"), left.Left, want)
		}
		expect(s.run, 2_900_000, 2_900_000)
		expect(s.runBack, 1, 2_899_998)
		expect(s.runBack, 2_500_000, 399_997)
		expect(s.run, 100_002, 500_000)

		even := when(pushNumber(uint64(s.symbol("counter").Start)) + load64 + pushNumber(1) + "\x0f\x0e")
		breakpoint.Probe, breakpoint.Hit = even, func(ptrace.TID, bool) bool { heard++; return s.variable("counter")%2 == 0 }
		expect(s.runBack, 49_999, 400_000)
		expect(s.run, 9_999, 420_000)
		s.Require(heard < 200, "the stub heard of %d hits", heard)

		left.Left = 300_000
		s.Must(s.SetBreakpoint(breakpoint))
		s.expect(s.runBack(), inferior.HistoryBegin)
		s.Require(left.Left == 90_000, "%d hits are left", left.Left)
	})
}

// Setting a probe drops the translation there, and at a branch's target nothing else would make it again.
func TestProbeAtATargetThatHasRun(t *testing.T) {
	scenario(t, "counts", func(s *session) {
		s.runTo("mark")
		s.runUntil(time.Now().Add(time.Millisecond), nil)
		heard := 0
		s.Must(s.SetBreakpoint(inferior.Breakpoint{Addr: s.symbol("mark").Start, Probe: when(pushNumber(0)), Hit: func(ptrace.TID, bool) bool {
			heard++
			return heard == 100
		}}))
		s.runTo("done")
		s.Require(heard < 100, "the stub heard of every hit")
	})
}

// Wherever Ctrl-C ends a search, the hits that are counted are those that have been passed.
func TestInterruptedSearchKeepsItsCount(t *testing.T) {
	scenario(t, "needles", func(s *session) {
		s.runTo("done")
		left := &inferior.Count{Left: 40}
		s.Must(s.SetBreakpoint(inferior.Breakpoint{Addr: s.symbol("mark").Start, Ignore: left}))
		s.Must(s.Reverse(s.Current(), false, false))
		for left.Left > 0 {
			s.Must(s.Handle(ptrace.Event{Kind: ptrace.Woken}))
		}
		s.Must(s.Pause())
		if _, arrived := s.NextStop(); !arrived {
			s.expect(s.runBack(), inferior.HitBreakpoint)
		}
		s.Require(s.variable("counter") == 59, "went back to round %d, not 59", s.variable("counter"))
	})
}

// The samples overflow their buffer, some of their reads fault, and the live run is interrupted all the time.
func TestSamplesEqualStops(t *testing.T) {
	const rounds = 3000
	random := rand.New(rand.NewPCG(5, 6))
	describe := func(regs *arch.Registers, vectors arch.ExtraRegisters, memory interface {
		ReadMemory(arch.Addr, []byte) (int, error)
	}) string {
		const xmm3At, statusFlags = 160 + 3*16, 0xcd5
		cell, text := make([]byte, 16), make([]byte, 24)
		_, _ = memory.ReadMemory(arch.Addr(regs.Rdx), cell)
		_, _ = memory.ReadMemory(arch.Addr(regs.Rdi), text)
		text, _, _ = bytes.Cut(text, []byte{0})
		return fmt.Sprintf("%x %x %x %q", []uint64{regs.Rip, regs.Rsp, regs.Rcx, regs.Rsi, regs.R11, regs.Eflags & statusFlags, regs.FsBase},
			vectors[xmm3At:][:16], cell, text)
	}
	probe := &agent.Probe{Samples: true, Vectors: true, Reads: []agent.Expression{
		agent.TraceAt(3, 0, 16), agent.Expression(pushText + pushNumber(24) + "\x2f" + end),
	}}
	withSession(t, func(s *session) {
		collect := func(probe *agent.Probe, patience time.Duration) (seen []string, sampled int) {
			s.Must(s.SetBreakpoint(inferior.Breakpoint{
				Addr: s.symbol("probed").Start, Probe: probe,
				Hit: func(tid ptrace.TID, _ bool) bool {
					seen = append(seen, describe(s.regs(tid), s.vectors(s.Process, tid), s.Process))
					return false
				},
				Sampled: func(_ ptrace.TID, _ bool, sample *agent.Sample) {
					seen, sampled = append(seen, describe(&sample.Regs, sample.ExtraRegisters, sample)), sampled+1
				},
			}))
			defer s.breakAt(s.symbol("done").Start)()
			for stopped := false; !stopped; {
				_, stopped = s.runUntil(time.Now().Add(patience/2+time.Duration(random.Int64N(int64(patience)))), nil)
			}
			return seen, sampled
		}
		s.launch(fixture(t, "probed.c"), strconv.Itoa(rounds))
		start := s.Position()
		live, sampledLive := collect(probe, 200*time.Microsecond)
		s.Must(errors.Join(s.ClearBreakpoint(s.symbol("probed").Start, false), s.GoTo(start)))
		replayed, sampledAgain := collect(probe, time.Hour)
		s.Must(s.GoTo(start))
		want, _ := collect(nil, time.Hour)
		s.Require(len(want) == rounds && min(sampledLive, sampledAgain) > rounds/2, "%d stops; %d and %d samples", len(want), sampledLive, sampledAgain)
		for _, got := range [][]string{live, replayed} {
			for i := range min(len(got), rounds) {
				s.Require(got[i] == want[i], "hit %d is\n%s, and a stop there shows\n%s", i, got[i], want[i])
			}
			s.Require(len(got) == rounds, "%d hits", len(got))
		}
	})
}
