package main

import (
	"fmt"
	"slices"
	"testing"

	"github.com/backstep-dev/backstep/test/testenv"
)

// BenchmarkGoingBack times commands at the end of a run, beside the recording of that run.
func BenchmarkGoingBack(b *testing.B) {
	const calls = 500_000_000
	l := buildLoop(b)
	for _, c := range []struct {
		name string
		work func(*stub)
	}{
		{"one instruction", func(s *stub) { s.move("bs", "") }},
		{"1,000 instructions, one by one", func(s *stub) {
			for range 1000 {
				s.move("bs", "")
			}
		}},
		{"to the last of 500 million hits", func(s *stub) { l.runTo(s, "bc", "visit", "") }},
		{"past 10,000 false conditions", func(s *stub) { l.runToVisit(s, "bc", calls-10_001) }},
		{"to a breakpoint at the start", func(s *stub) { l.runTo(s, "bc", "begin", "") }},
		{"to a watched write at the start", func(s *stub) {
			s.OK(fmt.Sprintf("Z2,%x,8", l.at("written_once")))
			s.move("bc", "watch:")
		}},
	} {
		b.Run(c.name, func(b *testing.B) {
			var s *stub
			took := inTurns(b, func() float64 {
				s = startStub(b, backstep(b, "full"), l.path, fmt.Sprint(calls))
				return timed(func() { l.runTo(s, "vCont;c", "end", "") })
			}, func() float64 {
				defer s.end()
				return timed(func() { c.work(s) })
			})
			b.ReportMetric(1000*took[0], "forwards-ms")
			b.ReportMetric(1000*took[1], "back-ms")
			b.ReportMetric(took[1]/took[0], "back/forwards")
		})
	}
}

// BenchmarkFirstStep times a step back at the end of runs of several lengths, since it depends on where the last checkpoint falls.
func BenchmarkFirstStep(b *testing.B) {
	l, taskset := buildFixed(b, "testdata/large.c"), testenv.Tool(b, "taskset", "util-linux")
	lengths := []string{"100", "125", "150", "175", "200"}
	for _, c := range []struct {
		name   string
		prefix []string
	}{{"one", []string{taskset, "-c", "0"}}, {"two", []string{taskset, "-c", "0,1"}}} {
		b.Run(c.name, func(b *testing.B) {
			var forwards, back float64
			for b.Loop() {
				for _, rounds := range lengths {
					s := startStub(b, slices.Concat(c.prefix, backstep(b, "full")), l.path, rounds)
					forwards += timed(func() { l.runTo(s, "vCont;c", "end", "") })
					back += timed(func() { s.move("bs", "") })
					s.end()
				}
			}
			runs := float64(b.N * len(lengths))
			b.ReportMetric(1000*forwards/runs, "forwards-ms")
			b.ReportMetric(1000*back/runs, "back-ms")
			b.ReportMetric(back/forwards, "back/forwards")
		})
	}
}

// BenchmarkBesideRecordFull gives the same commands to gdb with its own recorder, and to gdb with backstep.
func BenchmarkBesideRecordFull(b *testing.B) {
	const few, many = 3000, 300_000_000
	l := buildLoop(b)
	own := func() *testenv.Debugger {
		gdb := testenv.StartGDB(b, testenv.GDB(b), "--args", l.path, fmt.Sprint(few))
		gdb.Script("break begin\n run => begin \\(\\)\n record full\n set record full insn-number-max unlimited\n break end")
		return gdb
	}
	ours := func() *testenv.Debugger {
		stub := testenv.StartStub(b, []string{"--record=full", "--once"}, l.path, fmt.Sprint(many))
		gdb := testenv.StartGDB(b, testenv.GDB(b), l.path)
		gdb.Script("target remote " + stub.Address + " => Remote debugging\n break begin\n continue => begin \\(\\)\n break end")
		return gdb
	}
	for _, command := range []string{"continue", "reverse-continue"} {
		b.Run(command, func(b *testing.B) {
			rate := func(start func() *testenv.Debugger, calls float64) func() float64 {
				return func() float64 {
					gdb := start()
					defer gdb.Do("kill")
					took := timed(func() { gdb.Do("continue", `end \(\)`) })
					if command != "continue" {
						took = timed(func() { gdb.Do(command, `begin \(\)`) })
					}
					return calls / took
				}
			}
			rates := inTurns(b, rate(own, few), rate(ours, many))
			b.ReportMetric(rates[0], "gdb-calls/s")
			b.ReportMetric(rates[1], "calls/s")
			b.ReportMetric(rates[1]/rates[0], "x-gdb")
		})
	}
}
