package trace_test

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"testing"

	"github.com/backstep-dev/backstep/test/testenv"
)

// hitRate runs a tracer that prints i at each call of hit to the file "out". It returns the
// hits a second by the program's own clock, which leaves out the tracer's start, and the count not printed.
func hitRate(b *testing.B, calls int, cmd *exec.Cmd) (rate float64, lost int) {
	r := run(b, cmd)
	elapsed := regexp.MustCompile(`elapsed (\S+)`).FindStringSubmatch(r.stderr + r.stdout)
	if elapsed == nil {
		b.Fatalf("%v: %s", cmd.Args, r.stderr)
	}
	seconds, err := strconv.ParseFloat(elapsed[1], 64)
	must(b, err)
	output, err := os.ReadFile(filepath.Join(cmd.Dir, "out"))
	must(b, err)
	printed := len(regexp.MustCompile(`(?m)\bi=\d+\b`).FindAllIndex(output, -1))
	return float64(printed) / seconds, calls - printed
}

func BenchmarkPrintOneValue(b *testing.B) {
	const many, few = 500_000, 20_000
	need(b, "hwbp", "uprobe")
	program := build(b, "calls.c", "-O2")
	var bpftrace, gdb float64
	measure := func(name string, calls int, rate *float64, tracer func(b *testing.B, calls string) *exec.Cmd) {
		b.Run(name, func(b *testing.B) {
			var lost int
			for b.Loop() {
				*rate, lost = hitRate(b, calls, tracer(b, fmt.Sprint(calls)))
			}
			b.ReportMetric(*rate, "hits/s")
			b.ReportMetric(float64(calls), "calls")
			b.ReportMetric(float64(lost), "lost")
			if bpftrace > 0 && gdb > 0 && rate != &gdb {
				b.ReportMetric(*rate/bpftrace, "x-bpftrace")
				b.ReportMetric(*rate/gdb, "x-gdb")
			}
		})
	}
	measure("bpftrace, printf on a uprobe", many, &bpftrace, func(b *testing.B, calls string) *exec.Cmd {
		return command(b, testenv.Tool(b, "bpftrace", "bpftrace"), "-o", "out",
			"-e", fmt.Sprintf(`uprobe:%s:hit { printf("i=%%d\n", arg0); }`, program), "-c", program+" "+calls)
	})
	measure("gdb, dprintf", few, &gdb, func(b *testing.B, calls string) *exec.Cmd {
		return command(b, testenv.GDB(b), "-nx", "-batch", "-ex", "set logging file out", "-ex", "set logging redirect on",
			"-ex", "set logging enabled on", "-ex", `dprintf hit,"i=%ld\n",i`, "-ex", "run", "--args", program, calls)
	})
	for _, c := range []struct {
		engine string
		calls  int
	}{{"auto", many}, {"uprobe", many}, {"ptrace", few}} {
		measure("backstep, --engine "+c.engine, c.calls, new(float64), func(b *testing.B, calls string) *exec.Cmd {
			return traceCommand(b, "--engine", c.engine, "-o", "out", "-b", "hit", "--print", "i", "--", program, calls)
		})
	}
}

// BenchmarkFromRecording times the whole command, from opening the recording to the last line written.
func BenchmarkFromRecording(b *testing.B) {
	const many, few = 4_000_000, 50_000
	program := build(b, "calls.c", "-O2")
	for _, c := range []struct {
		name  string
		calls int
		args  []string
	}{
		{"one value, as text", many, nil},
		{"one value, as JSON", many, []string{"--format=json"}},
		{"one value and the stack", many / 8, []string{"--stack"}},
		{"one value, stopping at each hit", few, []string{"--engine=ptrace"}},
	} {
		b.Run(c.name, func(b *testing.B) {
			args := append([]string{"--from", recordRun(b, "--", program, fmt.Sprint(c.calls)), "-o", "out", "-b", "hit", "--print", "i"}, c.args...)
			var cmd *exec.Cmd
			for b.Loop() {
				cmd = traceCommand(b, args...)
				run(b, cmd)
			}
			output, err := os.ReadFile(filepath.Join(cmd.Dir, "out"))
			must(b, err)
			if hits := bytes.Count(output, []byte(" i=")) + bytes.Count(output, []byte(`"i":`)); hits != c.calls {
				b.Fatalf("got %d hits of %d", hits, c.calls)
			}
			b.ReportMetric(float64(b.N*c.calls)/b.Elapsed().Seconds(), "hits/s")
		})
	}
}
