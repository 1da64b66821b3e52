package trace_test

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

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
		name        string
		calls       int
		args, shown string
	}{
		{"one value, as text", many, "-b hit --print i", " i="},
		{"one value, as JSON", many, "-b hit --print i --format=json", `"i":`},
		{"a thread-local variable", many, "-b hit --print latest", " latest="},
		{"a watch's new value", many, "-w sink", " sink="},
		{"one value and the stack", many / 8, "-b hit --print i --stack", " i="},
		{"one value, stopping at each hit", few, "-b hit --print i --engine=ptrace", " i="},
	} {
		b.Run(c.name, func(b *testing.B) {
			args := append([]string{"--from", recordRun(b, "--", program, fmt.Sprint(c.calls)), "-o", "out"}, strings.Fields(c.args)...)
			var cmd *exec.Cmd
			for b.Loop() {
				cmd = traceCommand(b, args...)
				run(b, cmd)
			}
			output, err := os.ReadFile(filepath.Join(cmd.Dir, "out"))
			must(b, err)
			if hits := bytes.Count(output, []byte(c.shown)); hits != c.calls {
				b.Fatalf("got %d hits of %d", hits, c.calls)
			}
			b.ReportMetric(float64(b.N*c.calls)/b.Elapsed().Seconds(), "hits/s")
		})
	}
}

// withMuchDebugInfo builds a program that has 600,000 other functions, in compressed DWARF.
func withMuchDebugInfo(b *testing.B, source string) string {
	var text strings.Builder
	for i := range 1000 {
		fmt.Fprintf(&text, "static __attribute__((used)) int f%d(int a, int b) { int c = a + b; return c * b; }\n", i)
	}
	object := testenv.Compile(b, writeFile(b, "bulk.c", text.String()), "-c")
	return build(b, source, append(slices.Repeat([]string{object}, 600), "-O2", "-gz")...)
}

// BenchmarkAttachPause gives the longest that a server stands still, from before a tracer starts until it has gone.
func BenchmarkAttachPause(b *testing.B) {
	need(b, "hwbp", "uprobe", "tracefs")
	testenv.AttachToAny(b)
	program := withMuchDebugInfo(b, "beats.c")
	ours := func(args ...string) []string {
		return append([]string{testenv.Backstep(b), "trace", "-o", "out"}, args...)
	}
	for _, c := range []struct {
		name string
		args []string
	}{
		{"strace", []string{testenv.Tool(b, "strace", "strace"), "-o", "out"}},
		{"gdb, dprintf", []string{testenv.GDB(b), "-nx", "-batch", "-ex", `dprintf beat,"%ld\n",n`, "-ex", "shell echo armed >out"}},
		{"backstep, --engine hwbp", ours("--engine=hwbp", "-b", "beat", "--print", "n")},
		{"backstep, --engine uprobe", ours("--engine=uprobe", "-b", "beat", "--print", "n")},
		{"backstep, --engine ptrace", ours("--engine=ptrace", "-b", "beat", "--print", "n", "--stack")},
		{"backstep, a watch and system calls", ours("-w", "beats", "-k", "syscalls:*_poll")},
	} {
		b.Run(c.name, func(b *testing.B) {
			server := testenv.Start(b, program)
			longest := func() float64 {
				server.Send("")
				microseconds, err := strconv.ParseFloat(server.Expect(`longest (\d+)\n`)[1], 64)
				must(b, err)
				return microseconds / 1000
			}
			var pauses []float64
			for b.Loop() {
				longest()
				cmd := command(b, c.args[0], slices.Concat(c.args[1:], []string{"-p", fmt.Sprint(server.Pid)})...)
				must(b, cmd.Start())
				testenv.Eventually(b, "the tracer has written", func() bool {
					time.Sleep(50 * time.Millisecond)
					info, err := os.Stat(filepath.Join(cmd.Dir, "out"))
					return err == nil && info.Size() > 0
				})
				_, _ = cmd.Process.Signal(os.Interrupt), cmd.Wait() // gdb has ended, and strace ends by the signal
				pauses = append(pauses, longest())
			}
			slices.Sort(pauses)
			b.ReportMetric(pauses[len(pauses)/2], "pause-ms")
		})
	}
}
