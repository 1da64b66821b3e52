package trace_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/backstep-dev/backstep/test/testenv"
)

func TestKernelEventsLieBetweenTheirHits(t *testing.T) {
	const rounds = 1000
	need(t, "tracefs")
	program := build(t, "rounds.c", "-O2", "-pthread")
	eachEngine(t, func(t *testing.T, engine string) {
		records := trace(t, "--engine", engine, "-b", "before", "-b", "after", "--print", "round", "-k", "syscalls:*_getpriority", "--", program, fmt.Sprint(rounds))
		steps := []string{"before", "syscalls:sys_enter_getpriority", "syscalls:sys_exit_getpriority", "after"}
		if len(records) != len(steps)*rounds {
			t.Fatalf("%d records, want %d", len(records), len(steps)*rounds)
		}
		seen, last, migrations := map[int]int{}, map[int]record{}, 0
		for _, r := range records {
			round, step := fmt.Sprint(seen[r.TID]/len(steps)), steps[seen[r.TID]%len(steps)]
			if number := string(r.Values["round"]) + string(r.Fields["who"]); r.Name != step || number != round && step != steps[2] {
				t.Fatalf("got %+v, want %s of round %s", r, step, round)
			}
			if seen[r.TID]++; step != "before" && r.CPU != last[r.TID].CPU {
				migrations++
			}
			last[r.TID] = r
		}
		t.Logf("%d rounds in order, with %d changes of CPU inside a round", rounds, migrations)
	})
}

func TestOurOwnWorkIsLeftOut(t *testing.T) {
	// An interrupt of the program may well wake another backstep, so this one gets a name of its own.
	name := fmt.Sprint("tracer", os.Getpid())
	tracer := filepath.Join(t.TempDir(), name)
	must(t, os.Symlink(testenv.Backstep(t), tracer))
	ours := regexp.MustCompile(`^prev_comm=calls .* prev_state=t |^comm=` + name + ` |^sig=5 `)
	need(t, "tracefs")
	program := build(t, "calls.c", "-O2")
	eachEngine(t, func(t *testing.T, engine string) {
		records := parse(t, run(t, command(t, tracer, "trace", "--format=json", "--engine", engine, "-b", "hit",
			"-k", "sched_switch", "-k", "sched_waking", "-k", "signal", "-k", "raw_syscalls", "--", program, "500")).stdout)
		hits := 0
		for _, r := range records {
			if r.Kind == "breakpoint" {
				hits++
			}
			if ours.MatchString(r.Text) || r.TID != records[0].TID || 0 < hits && hits < 500 && strings.HasPrefix(r.Name, "raw_syscalls") {
				t.Fatalf("got %+v", r)
			}
		}
		if hits != 500 {
			t.Errorf("%d hits", hits)
		}
	})
}

func TestSleepsAreKept(t *testing.T) {
	need(t, "tracefs")
	program := build(t, "calls.c", "-O2")
	eachEngine(t, func(t *testing.T, engine string) {
		records := trace(t, "--engine", engine, "-b", "hit", "-k", "sched:sched_switch if prev_state == 1 && prev_comm == \"calls\"", "--", program, "3", "30000")
		records = slices.DeleteFunc(records, func(r record) bool { return r.Kind == "kernel" && string(r.Fields["prev_pid"]) != fmt.Sprint(r.TID) })
		expect(t, slices.Compact(summary(records)), slices.Repeat([]string{"hit", "sched:sched_switch"}, 3)...)
	})
}

func TestInstructionsThenSystemCalls(t *testing.T) {
	need(t, "tracefs", "uprobe")
	records := trace(t, "-b", "main/7", "-k", "sys_enter_write", "-k", "syscalls:sys_enter_close if fd == 3", "--", testenv.Compile(t, example(t, "write.c")))
	records = records[slices.IndexFunc(records, func(r record) bool { return r.Kind == "breakpoint" }):] // the loader closes files too
	expect(t, summary(records), "main+0", "main+1", "main+4", "main+8", "main+11", "main+15", "main+19", "syscalls:sys_enter_write", "syscalls:sys_enter_close")
	if records[0].Engine != "uprobe" || string(records[7].Fields["count"]) != "6" {
		t.Errorf("got %+v and %+v", records[0], records[7])
	}
}

func TestRangesAndAddresses(t *testing.T) {
	program := testenv.Compile(t, example(t, "write.c"), "-no-pie")
	main := trace(t, "-b", "main", "--print", "$pc", "--", program)[0].Values["$pc"]
	for _, location := range []string{"main+1..main+8", "main+1..+8", "write:main+0x1/2"} {
		expect(t, summary(trace(t, "-b", location, "--", program)), "main+1", "main+4")
	}
	expect(t, summary(trace(t, "-b", "*"+string(main)+"/2", "--", program)), "main+0", "main+1")
}

func TestThreadsChildrenAndLibraries(t *testing.T) {
	program, plugin := build(t, "family.c", "-O2", "-pthread"), build(t, "plugin.c", "-shared", "-fPIC")
	eachEngine(t, func(t *testing.T, engine string) {
		records := trace(t, "--engine", engine, "-b", "mark", "-b", "plugged_in", "--print", "n", "--", program, plugin)
		expect(t, summary(records, "n"), "mark 1", "mark 2", "mark 3", "mark 4", "mark 5", "plugged_in 6", "plugged_in 7", "mark 8")
	})
	expect(t, summary(trace(t, "-b", "family:mark", "--print", "n", "--", "sh", "-c", program+"; true"), "n"), "family:mark 5")
}

func TestLargeWatchSurvivesVfork(t *testing.T) {
	r := run(t, traceCommand(t, "--format=json", "-w", "table", "--", build(t, "borrower.c", "-pthread", "-Wl,-z,now")))
	if r.status != 0 {
		t.Errorf("got %+v", r)
	}
	expect(t, summary(parse(t, r.stdout), "table"), "table [1,0,0,0,0]", "table [1,2,0,0,0]", "table [1,2,3,0,0]")
}

func TestKernelEventsOfChildren(t *testing.T) {
	need(t, "tracefs")
	records := trace(t, "-k", "sys_enter_exit_group", "--", "sh", "-c", "(exit 3); sh -c 'exit 4'; exit 5")
	var codes []string
	for _, r := range records {
		codes = append(codes, string(r.Fields["error_code"]))
	}
	expect(t, codes, "3", "4", "5")
}

func gdbBacktrace(t *testing.T, program, location string) (functions []string) {
	r := run(t, command(t, testenv.GDB(t), "-nx", "-batch", "-ex", "handle SIGUSR1 nostop", "-ex", location, "-ex", "run", "-ex", "bt", program))
	for _, frame := range regexp.MustCompile(`(?m)^#\d+ +(?:0x\w+ in )?(<.*>|\S+)`).FindAllStringSubmatch(r.stdout, -1) {
		functions = append(functions, frame[1])
	}
	if !slices.Contains(functions, "<signal handler called>") {
		t.Fatalf("gdb said: %s%s", r.stdout, r.stderr)
	}
	return functions
}

// named replaces FILE+OFFSET by what gdb shows for a function with no name.
func named(functions []string) []string {
	for i, name := range functions {
		if strings.Contains(name, "+0x") {
			functions[i] = "??"
		}
	}
	return functions
}

func TestStacksEqualGDBs(t *testing.T) {
	for _, flags := range []string{"-m64", "-m32", "-fno-asynchronous-unwind-tables"} {
		t.Run(flags, func(t *testing.T) {
			program := build(t, "stacks.c", "-O2", "-fomit-frame-pointer", flags)
			want := gdbBacktrace(t, program, "break leaf")
			eachEngine(t, func(t *testing.T, engine string) {
				expect(t, named(trace(t, "--engine", engine, "-b", "leaf", "--stack", "--", program)[0].functions()), want...)
			})
		})
	}
	t.Run("kernel", func(t *testing.T) {
		need(t, "tracefs", "hwbp")
		program := build(t, "stacks.c", "-O2", "-fomit-frame-pointer")
		expect(t, named(trace(t, "-k", "sys_enter_getppid", "--stack", "--", program)[0].functions()), gdbBacktrace(t, program, "catch syscall getppid")...)
	})
}

func TestPerfettoHasSlicesAndInstants(t *testing.T) {
	need(t, "tracefs")
	r := run(t, traceCommand(t, "--format=perfetto", "-b", "main", "-k", "syscalls:*_write", "--", testenv.Compile(t, example(t, "write.c"))))
	var file struct{ TraceEvents []struct{ Name, Ph string } }
	must(t, json.Unmarshal([]byte(r.stdout), &file))
	expect(t, []string{fmt.Sprint(file.TraceEvents)}, "[{main i} {syscalls:sys_enter_write i} {write X} {syscalls:sys_exit_write i}]")
}
