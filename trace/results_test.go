package trace_test

import (
	"slices"
	"strings"
	"testing"
)

// expectResults takes the name of each give_ function, followed by what it returns.
func expectResults(t *testing.T, source []string, results ...string) {
	t.Helper()
	args, want := []string{"--print", "$retval"}, []string{}
	for _, result := range results {
		name, value, _ := strings.Cut(result, " ")
		args, want = append(args, "-b", "give_"+name+"%return"), append(want, "give_"+name+"%return "+value)
	}
	expect(t, summary(trace(t, append(args, source...)...), "$retval"), want...)
}

func TestResultsByValue(t *testing.T) {
	const complexNumber = ` {"real":1,"imag":2}`
	results := []string{
		`tiny {"a":1,"b":2}`, `ints {"a":1,"b":2,"c":3}`, `mixed {"x":1.5,"n":1}`, `reversed {"n":1,"f":2.5,"x":3.5}`, `floats {"u":1,"v":[2.5,3.5]}`,
		`doubles {"u":1,"v":2,"w":3,"x":4}`, `bits {"low":5,"f":0.5}`, `packed {"c":1,"n":70000}`, `wide {"x":1.25}`, `either {"f":0,"n":0}`,
		`big {"p":1,"q":2,"r":3}`, "extended 1.5", "complex_float" + complexNumber, "complex_double" + complexNumber, "complex_extended" + complexNumber,
		"vector [1,2,3,4]",
	}
	program := build(t, "results.c", "-O2")
	expectResults(t, []string{"--", program}, results...)
	expectResults(t, []string{"--from", recordRun(t, "--", program)}, results...)
	expectResults(t, []string{"--", build(t, "classes.cc")}, `trivial {"n":1}`, `destroyed {"n":2}`, `copied {"n":3}`, `holder {"inner":{"n":4}}`,
		`shared {"base":"<cannot show a virtual base>","n":5}`)
	expectResults(t, []string{"--", build(t, "results.c", "-m32")}, results[:len(results)-1]...)
}

func TestEntryValues(t *testing.T) {
	line, lost := lineOf(t, "passed.c", "FORGOTTEN"), ` "<optimized out>"`
	for _, flags := range []string{"-gdwarf-5", "-gdwarf-4"} {
		program := build(t, "passed.c", "-O2", flags)
		want := []string{line + " 7", line + " 11", line + " 30", line + lost, line + lost}
		eachEngine(t, func(t *testing.T, engine string) {
			expect(t, summary(trace(t, "--engine", engine, "-b", line, "--print", "n", "--", program), "n"), want...)
		})
		expect(t, summary(trace(t, "-b", line, "--print", "x", "--", program), "x"), line+" 1.5", line+" 2.5", line+" 0.5", line+lost, line+" 4.5")
	}
}

func TestThreadLocalsOfLibraries(t *testing.T) {
	const noBlock = ` "<the thread has not yet allocated this module's thread-local storage>"`
	expressions := []string{"exported", "hidden", "n ? 0 : errno"}
	for _, flags := range []string{"-ftls-model=global-dynamic", "-ftls-model=initial-exec", "-ftls-model=initial-exec -m32"} {
		t.Run(flags, func(t *testing.T) {
			options := strings.Fields(flags + " -O2")
			library := build(t, "locals.c", append(options, "-DLIBRARY", "-shared", "-fPIC")...)
			first := "*:change 5 6 0"
			if strings.Contains(flags, "dynamic") {
				first = "*:change" + noBlock + noBlock + " 0"
			}
			args := slices.Concat([]string{"-b", "*:change"}, printing(expressions...), []string{"--", build(t, "locals.c", options...), library})
			expect(t, summary(trace(t, args...), expressions...), first, "*:change 6 7 9", first, "*:change 15 16 2")
		})
	}
}

func TestBuffers(t *testing.T) {
	want := [][2]string{
		{"name@2", `"on"`}, {"name@0", `""`}, {"buffer@counter / 2", `"abc\u0000\u0000"`}, {"item->pair@2", "[7,-8]"}, {"*item->pair@1", "[7]"},
		{"item->pair[1]@1", "[-8]"}, {"item->id@1", "[1]"}, {"((long)name + 1)@2", `"ne"`}, {"(name@3)[2]", "101"}, {`name@2 == "on"`, "1"},
		{"name@-counter", `"<a length of -10>"`}, {"(void *)8@1", `"<cannot read 0x8>"`},
	}
	args := []string{"-b", "inspect", "--if", `name == "one"`}
	for _, row := range want {
		args = append(args, "--print", row[0])
	}
	records := trace(t, append(args, "--", build(t, "values.c"))...)
	for _, row := range want {
		if got := string(records[0].Values[row[0]]); got != row[1] {
			t.Errorf("%s = %s, want %s", row[0], got, row[1])
		}
	}
}

func TestValueThatIsLeftOutIsNamed(t *testing.T) {
	r := run(t, traceCommand(t, "-b", "add", "-b", "scale", "--print", "factor", "--", build(t, "values.c")))
	if !strings.Contains(r.stderr, `"factor" is left out where it is not in scope: at add`) || strings.Count(r.stdout, "factor=") != 2 {
		t.Errorf("%+v", r)
	}
}

func TestRustEnums(t *testing.T) {
	source := writeFile(t, "enums.rs", `#[inline(never)] fn pick(n: Option<u32>, s: Option<&str>) -> &str { s.unwrap_or(["", "none"][n.unwrap_or(1) as usize]) }
		fn main() { pick(Some(0), Some("crab")); pick(None, None); }`)
	program := strings.TrimSuffix(source, ".rs")
	runTool(t, t.TempDir(), "rustc", "rustc", "-g", "-o", program, source)
	records := trace(t, "-b", "enums::pick", "--print", "n", "--print", "s", "--", program)
	expect(t, summary(records, "n", "s"), `enums::pick {"Some":{"__0":0}} {"Some":{"__0":"crab"}}`, `enums::pick {"None":{}} {"None":{}}`)
	expect(t, summary(trace(t, "-b", "enums::pick%return", "--print", "$retval", "--", program), "$retval"), `enums::pick%return "crab"`, `enums::pick%return "none"`)
}
