package trace_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"testing"

	"github.com/backstep-dev/backstep/internal/testenv"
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
	for b.Loop() {
		bpftrace, _ := hitRate(b, many, command(b, testenv.Tool(b, "bpftrace", "bpftrace"), "-o", "out",
			"-e", fmt.Sprintf(`uprobe:%s:hit { printf("i=%%d\n", arg0); }`, program), "-c", fmt.Sprint(program, " ", many)))
		gdb, _ := hitRate(b, few, command(b, testenv.GDB(b), "-nx", "-batch", "-ex", "set logging file out", "-ex", "set logging redirect on",
			"-ex", "set logging enabled on", "-ex", `dprintf hit,"i=%ld\n",i`, "-ex", "run", "--args", program, fmt.Sprint(few)))
		b.ReportMetric(bpftrace, "bpftrace-hits/s")
		b.ReportMetric(gdb, "gdb-hits/s")
		for engine, calls := range map[string]int{"auto": many, "uprobe": many, "ptrace": few} {
			rate, lost := hitRate(b, calls, traceCommand(b, "--engine", engine, "-o", "out", "-b", "hit", "--print", "i", "--", program, fmt.Sprint(calls)))
			b.ReportMetric(rate, engine+"-hits/s")
			b.ReportMetric(rate/bpftrace, engine+"/bpftrace")
			b.ReportMetric(rate/gdb, engine+"/gdb")
			b.ReportMetric(float64(lost), engine+"-lost")
		}
	}
}
