package trace_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/backstep-dev/backstep/test/testenv"
)

// recordRun returns the path of a recording. The arguments are those of `backstep record`, but for -o.
func recordRun(t testing.TB, args ...string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "run.rec")
	if r := run(t, command(t, testenv.Backstep(t), append([]string{"record", "-o", path}, args...)...)); !strings.Contains(r.stderr, "replays it") {
		t.Fatal(r.stderr)
	}
	testenv.Verify(t, path)
	return path
}

const slowWarning = "many hits need a stop"

func TestRecordedHitsAreSampled(t *testing.T) {
	const rounds = 3000
	expressions := []string{"i", "half", "node->id", "node->name", "node->next->next->id", "middle[offset]", "squares[i & 7]", "nodes[1].name[0]", "latest"}
	for _, flags := range []string{"-O0", "-O2"} {
		program := build(t, "busy.c", flags, "-pthread")
		recording := recordRun(t, "--chaos=1", "--", program, fmt.Sprint(rounds))
		must(t, os.Remove(program))
		r := run(t, traceCommand(t, slices.Concat([]string{"--format=json", "--from", recording, "-b", "visit", "--stack"}, printing(expressions...))...))
		if r.status != 0 || strings.Contains(r.stderr, slowWarning) {
			t.Errorf("%s: %s", flags, r.stderr)
		}
		next, records := map[int]int{}, parse(t, r.stdout)
		for n, got := range summary(records, expressions...) {
			i := next[records[n].TID]
			next[records[n].TID]++
			want := fmt.Sprint("visit ", i, " ", float64(i)/2, " ", 10+i%3*10, " ", []string{`"ten"`, "0", `"thirty"`}[i%3], " ",
				10+(i+2)%3*10, " ", (i%7+1)*(i%7+1), " ", (i&7)*(i&7), ` "<cannot read 0x0>" `, i)
			if stack := records[n].functions(); got != want || slices.Index(stack, "work") != 2+i%3 {
				t.Fatalf("%s: got %s in %v, want %s", flags, got, stack, want)
			}
		}
		if len(records) != 2*rounds || len(next) != 2 {
			t.Errorf("%s: the threads have %v hits", flags, next)
		}
	}
}

// The forecast of an address that depends on a comparison is wrong once that first turns out otherwise.
func TestWrongForecastGoesBack(t *testing.T) {
	const expression = "middle[i == 70 || i == 90 ? 3 : -2]"
	recording := recordRun(t, "--", build(t, "busy.c", "-O2", "-pthread"), "100")
	got := summary(trace(t, "--from", recording, "-b", "visit", "--print", "i", "--print", expression), "i", expression)
	var want []string
	for i := range 100 {
		want = append(want, fmt.Sprint("visit ", i, " ", map[bool]int{true: 49, false: 4}[i == 70 || i == 90]))
	}
	want = append(want, want...)
	slices.Sort(got)
	slices.Sort(want)
	expect(t, got, want...)
}

func TestRecordingTracesAsTheLiveProgram(t *testing.T) {
	expressions := []string{"item->next->label", "item->delta", "per_thread", "x", "$retval", "counter", "squares"}
	for _, flags := range []string{"-O2", "-O0 -static"} {
		program := build(t, "values.c", strings.Fields(flags)...)
		recording := recordRun(t, "--", program)
		args := append([]string{"-b", "_start", "-b", "inspect", "-b", "scale", "-b", "scale%return", "-b", "forward%return", "-b", "add/3",
			"-b", lineOf(t, "values.c", "PARTLY"), "-w", "counter", "--stack"}, printing(expressions[:6]...)...)
		describe := func(source ...string) []string {
			records := trace(t, append(args, source...)...)
			lines := summary(records, expressions...)
			for i := range lines {
				lines[i] += fmt.Sprint(records[i].functions())
			}
			return lines
		}
		live := describe("--engine=ptrace", "--", program)
		expect(t, describe("--from", recording), live...)
		expect(t, describe("--from", recording, "--engine=ptrace"), live...)
	}
}

func TestRecordedLibrariesAndScripts(t *testing.T) {
	recording := recordRun(t, "--", "dd", "if=/dev/zero", "of=/dev/null", "bs=100", "count=50", "status=none")
	script := writeFile(t, "sum.star", "sizes = []\nbreakpoint('libc:write', lambda hit: sizes.append(hit.values['$arg3']), values = ['$arg3'])\n"+
		"def on_end():\n  print(len(sizes), max(sizes), min(sizes))\n")
	if r := run(t, traceCommand(t, "--from", recording, "--script", script)); r.stdout != "50 100 100\n" {
		t.Errorf("got %+v", r)
	}
}

func TestRecordedKernelEvents(t *testing.T) {
	need(t, "tracefs")
	recording := recordRun(t, "--kernel-events=syscalls:*_clock_nanosleep,syscalls:*_openat", "--", build(t, "calls.c", "-O2"), "2", "20000")
	named := recordRun(t, "--kernel-events=sched_process_exit", "--", "true")
	const enter, exit = "syscalls:sys_enter_clock_nanosleep", "syscalls:sys_exit_clock_nanosleep"
	records := trace(t, "--from", recording, "-b", "hit", "--print", "i", "-k", "*_clock_nanosleep")
	expect(t, summary(records, "i"), "hit 0", enter, exit, "hit 1", enter, exit)
	if apart := records[3].Time - records[0].Time; apart < 20e6 {
		t.Errorf("hits with 20 ms of sleep between are %d ns apart", apart)
	}
	expect(t, summary(trace(t, "--from", recording, "-k", exit+" if ret == 0 && !(ret < -1 || ret & 4)", "-k", enter+" if which_clock > 9")), exit, exit)
	for filter, want := range map[string]int{`comm == "true"`: 1, `comm ~ "t*e" && comm != "false"`: 1, `comm ~ "f*"`: 0} {
		if got := trace(t, "--from", named, "-k", "sched_process_exit if "+filter); len(got) != want {
			t.Errorf("%s: got %v", filter, got)
		}
	}
	if r := run(t, traceCommand(t, "--from", recording, "-k", exit+" if result == 0")); r.status != 1 || !strings.Contains(r.stderr, "has no field result") {
		t.Errorf("got %+v", r)
	}
}

func TestRecordingRefusals(t *testing.T) {
	recording := recordRun(t, "--", build(t, "calls.c"), "1")
	for args, want := range map[string]string{
		"-b hti":                 "there is no function hti",
		"-b hit --print j":       "j is not in scope",
		"-k sched_switch":        "holds no kernel events",
		"--graph vfs_read":       "no kernel call graphs",
		"-b hit --engine hwbp":   "cannot trace a recording",
		"-b hit -- true":         "give either",
		"-b hit --part 2":        `no part "2"`,
		"-b hit -o " + recording: "would overwrite the recording",
	} {
		if r := run(t, traceCommand(t, append([]string{"--from", recording}, strings.Fields(args)...)...)); r.status != 1 || !strings.Contains(r.stderr, want) {
			t.Errorf("%s: got %+v, want %q", args, r, want)
		}
	}
}

func TestSampledWatchesEqualStops(t *testing.T) {
	recording := recordRun(t, "--chaos=2", "--", build(t, "writes.c", "-O2", "-pthread"), "120")
	for _, args := range []string{
		"-w state.flag -w state.count -w state.total -w state.mean -w state.pair -b store --print rounds",
		"-w state.total --stack --print table[state.total==300?50:2]", // whose forecast is wrong once
	} {
		lines := func(engine string) []string {
			r := run(t, traceCommand(t, append(strings.Fields(args), "--from", recording, "--engine", engine)...))
			return strings.Split(strings.ReplaceAll(r.stdout, " replay ", " ptrace "), "\n")
		}
		sampled, stopped := lines("auto"), lines("ptrace")
		for i := range min(len(sampled), len(stopped)) {
			if sampled[i] != stopped[i] {
				t.Fatalf("%s: line %d is\n%s, want\n%s", args, i, sampled[i], stopped[i])
			}
		}
		if len(sampled) != len(stopped) || len(stopped) < 240 {
			t.Errorf("%s: %d lines, want %d", args, len(sampled), len(stopped))
		}
	}
}
