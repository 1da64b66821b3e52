package trace_test

import (
	"encoding/json"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/backstep-dev/backstep/test/testenv"
)

var builds = []string{"-O0", "-O2", "-O0 -m32", "-O2 -m32", "-O2 -gdwarf-4 -no-pie", "-O0 -static -fstack-protector-all -fcf-protection"}

func eachBuild(t *testing.T, source string, body func(t *testing.T, program string)) {
	for _, flags := range builds {
		t.Run(flags, func(t *testing.T) { body(t, build(t, source, strings.Fields(flags)...)) })
	}
}

func TestArgumentsWithEachEngine(t *testing.T) {
	eachBuild(t, "values.c", func(t *testing.T, program string) {
		eachEngine(t, func(t *testing.T, engine string) {
			records := trace(t, "--engine", engine, "-b", "add", "--print", "a", "--print", "b*2+c", "--", program)
			expect(t, summary(records, "a", "b*2+c"), "add 4 32", "add 20 2")
			if records[0].Engine != engine || records[0].Kind != "breakpoint" {
				t.Errorf("got %+v", records[0])
			}
		})
	})
}

func TestExpressions(t *testing.T) {
	want := [][2]string{
		{"*&item->id", "1"}, {"name", `"one"`}, {"name[1]", "110"}, {"item->next->label", `"last"`}, {"item->next->next", "0"},
		{"item->next->next->id", `"<cannot read 0x0>"`}, {"item->flags", "5"}, {"item->delta", "-3"}, {"item->colour", `"GREEN"`},
		{"item->colour == GREEN", "1"}, {"item->pair", "[7,-8]"}, {"(*item).ready", "true"}, {"counter", "10"}, {"per_thread", "41"},
		{"last", `{"id":2,"label":"last","next":0,"flags":0,"delta":0,"colour":"RED","pair":[0,0],"ready":false}`},
		{"buffer", `"abc"`}, {"buffer + 1", `"bc"`}, {"((struct item *)(long)item)->id", "1"}, {"counter / 4.0", "2.5"},
		{"(unsigned char)-1", "255"}, {"&item->pair[1] - item->pair", "1"}, {"1 / (counter - 10)", `"<division by zero>"`},
		{"$pc == &inspect || $pc > &inspect", "1"}, {"counter > 5 ? -1 : 1", "-1"}, {"item->flags - 6", "-1"},
		{"hostile", `"a\u001b[2J\u000a\"\\\u007f\u009b\u00ff"`},
	}
	eachBuild(t, "values.c", func(t *testing.T, program string) {
		args := []string{"-b", "inspect", "--if", `name == "one"`}
		for _, row := range want {
			args = append(args, "--print", row[0])
		}
		records := trace(t, append(args, "--", program)...)
		if len(records) != 1 || records[0].Engine != "ptrace" {
			t.Fatalf("got %+v", records)
		}
		for _, row := range want {
			if got := string(records[0].Values[row[0]]); got != row[1] {
				t.Errorf("%s = %s, want %s", row[0], got, row[1])
			}
		}
	})
}

func TestLocations(t *testing.T) {
	line := lineOf(t, "values.c", "LOCALS")
	expressions := []string{"x", "factor", "total", "n", "$retval"}
	eachBuild(t, "values.c", func(t *testing.T, program string) {
		args := []string{"-b", "scale", "-b", "scale%return", "-b", "forward%return", "-b", "inlined"}
		got := summary(trace(t, slices.Concat(args, printing("x", "factor", "$retval"), []string{"--", program})...), expressions...)
		expect(t, got, "scale 1.5 0.1", got[1], "forward%return 21", "inlined", "inlined", "scale 9 2", got[6])
		if !strings.Contains(got[1], " 0.15") || !strings.HasSuffix(got[6], " 18") {
			t.Errorf("results: %q and %q", got[1], got[6])
		}
		expect(t, summary(trace(t, "-b", line, "--print", "total", "--", program), "total"), line+" 20")
	})
}

func TestLocalsOnTheStackNeedNoStop(t *testing.T) {
	need(t, "hwbp")
	records := trace(t, "-b", lineOf(t, "values.c", "LOCALS"), "--print", "squares", "--print", "squares[n - 3]", "--", build(t, "values.c"))
	if got := summary(records, "squares", "squares[n - 3]"); !strings.HasSuffix(got[0], " [4,16,-1] 16") || records[0].Engine != "hwbp" {
		t.Errorf("got %q by %s", got, records[0].Engine)
	}
}

func TestOptimizedOut(t *testing.T) {
	line := lineOf(t, "values.c", "FORGOTTEN")
	records := trace(t, "-b", line, "--print", "gone", "--if", "gone == 1", "--", build(t, "values.c", "-O2"))
	expect(t, summary(records, "gone", "gone == 1"), line+` "<optimized out>" "<optimized out>"`)
	line = lineOf(t, "values.c", "PARTLY")
	expect(t, summary(trace(t, "-b", line, "--print", "both", "--", build(t, "values.c", "-O2")), "both"), line+` {"gone":"<optimized out>","kept":6}`)
}

func TestWatch(t *testing.T) {
	need(t, "hwbp")
	program := build(t, "values.c", "-O2")
	expect(t, summary(trace(t, "-w", "counter", "--if", "counter > 10", "--", program), "counter"), "counter 20", "counter 30", "counter 30")
	var got []string
	for _, r := range trace(t, "--engine=hwbp", "--stack", "-w", "counter", "--", program) {
		got = append(got, r.Kind+" "+strings.Join(r.functions(), " "))
	}
	expect(t, got, "watch main", "watch main", "watch main", "watch forgets main")
}

func TestSeparateDebugFile(t *testing.T) {
	objcopy, program := testenv.Tool(t, "objcopy", "binutils"), build(t, "values.c", "-O2", "-fno-asynchronous-unwind-tables")
	must(t, exec.Command(objcopy, "--only-keep-debug", "--compress-debug-sections", program, program+".debug").Run())
	must(t, exec.Command(objcopy, "--strip-all", "--add-gnu-debuglink="+program+".debug", program).Run())
	records := trace(t, "-b", "add", "--print", "a", "--stack", "--", program)
	expect(t, summary(records, "a"), "add 4", "add 20")
	expect(t, records[0].functions(), "add", "locals", "main")
}

func TestLibraryFunctionsChosenAtRunTime(t *testing.T) {
	records := trace(t, "-b", "strlen", "--if", `(char *)$arg1 == "other"`, "--", build(t, "values.c", "-fno-builtin"))
	expect(t, summary(records), "strlen", "strlen")
}

func TestCxx(t *testing.T) {
	expressions := []string{"n", "side", "name", "sides", "geometry::made"}
	args := slices.Concat([]string{"-b", "geometry::Square::area", "-b", "twice"}, printing(expressions...), []string{"--stack", "--", build(t, "shapes.cc")})
	records := trace(t, args...)
	expect(t, summary(records, expressions...), "twice 3 3", `geometry::Square::area 6 "a square with a long name" 4 3`, "twice 5 3")
	expect(t, records[2].functions(), "geometry::twice<long>", "main")
}

func TestGo(t *testing.T) {
	program := filepath.Join(t.TempDir(), "gopher")
	must(t, exec.Command("go", "build", "-buildvcs=false", "-o", program, "./testdata/gopher").Run())
	expressions := []string{"name", "scores[1]", "n", "main.greeted", "$retval"}
	records := trace(t, slices.Concat([]string{"-b", "main.greet", "--stack"}, printing(expressions[:4]...), []string{"--", program})...)
	expect(t, summary(records, expressions...), `main.greet "gopher" 4 40 40`)
	expect(t, records[0].functions(), "main.greet", "main.main")
	expect(t, summary(trace(t, "-b", "greet%return", "--print", "$retval", "--", program), "$retval"), "greet%return 49")
}

func TestRust(t *testing.T) {
	program := filepath.Join(t.TempDir(), "crab")
	must(t, exec.Command(testenv.Tool(t, "rustc", "rustc"), "-g", "-o", program, "testdata/crab.rs").Run())
	records := trace(t, "-b", "crab::shell::pinch", "--print", "name", "--print", "n", "--stack", "--", program)
	expect(t, summary(records, "name", "n"), `crab::shell::pinch "crab" 5`)
	expect(t, records[0].functions()[:2], "crab::shell::pinch", "crab::main")
}

func TestControlCharactersAreEscaped(t *testing.T) {
	program := build(t, "values.c")
	script := writeFile(t, "echo.star", "def on_hit(hit):\n  print(hit.values['hostile'])\n  return True\n")
	for _, format := range []string{"text", "json", "perfetto"} {
		r := run(t, traceCommand(t, "--format", format, "-b", "locals", "--print", "hostile", "--script", script, "--", program))
		if strings.Count(r.stdout, "[2J") != 2 || strings.ContainsFunc(r.stdout, func(r rune) bool { return r != '\n' && (r < ' ' || r > '~') }) {
			t.Errorf("%s: %q", format, r.stdout)
		}
		if format == "perfetto" && !json.Valid([]byte(r.stdout)) {
			t.Errorf("not JSON: %s", r.stdout)
		}
	}
}
