package trace_test

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/backstep-dev/backstep/test/testenv"
)

func breaking(locations ...string) (args []string) {
	for _, location := range locations {
		args = append(args, "-b", location)
	}
	return args
}

func TestSpellings(t *testing.T) {
	program := build(t, "places.cc", "-O0", "-std=c++17")
	source, err := filepath.Abs("testdata/places.cc")
	must(t, err)
	link := filepath.Join(t.TempDir(), "link")
	must(t, os.Symlink(filepath.Dir(source), link))
	_, last, _ := strings.Cut(lineOf(t, "places.cc", "LAST"), ":")
	wanted := map[string][]string{
		"shop::Till::add": {
			"Till::add(const char *, unsigned)", "'shop::Till::add(char const*, unsigned int) const'", "add(const std::string &)",
			"-qualified shop::Till::add(char const*, unsigned)",
		},
		"shop::Till::operator*": {"Till::operator*", "operator *(long int)"},
		"shop::Till::~Till":     {"Till::~Till()"},
		"shop::twice<int>":      {"twice<int>(int)", "int shop::twice<int>(int)", "twice", "_ZN4shop5twiceIiEET_S1_"},
		"shop::receipt":         {"receipt(void)", "::shop::receipt", "shop::receipt[abi:cxx11]()"},
		"parse_head":            {"places.cc:parse_head", "'places.cc':'parse_head'", "-source places.cc -function parse_head", "*&parse_head", "parse_head(int)"},
		"parse_tail":            {"parse_tail:out", "places.cc:parse_tail:out", "-f parse_tail -label out"},
		"main":                  {last, "places.cc : " + last, "-s places.cc -line " + last, source + ":" + last, link + "/places.cc:" + last, "./testdata/places.cc:" + last},
	}
	var args []string
	for _, locations := range wanted {
		args = append(args, breaking(locations...)...)
	}
	hits := map[string][]string{}
	for _, r := range trace(t, append(args, "--engine=ptrace", "--stack", "--", program)...) {
		hits[r.Name] = append(hits[r.Name], strings.TrimSuffix(r.functions()[0], "[abi:cxx11]"))
	}
	for function, locations := range wanted {
		for _, location := range locations {
			if !slices.Equal(hits[location], []string{function}) {
				t.Errorf("-b %q hit %v, want %s", location, hits[location], function)
			}
		}
	}
}

func TestWildcardsAndList(t *testing.T) {
	program := build(t, "places.cc", "-O0", "-std=c++17")
	got := trace(t, "-b", "parse_*", "-b", "places:*_tail%return", "-b", "shop::Till::a?d", "-b", "places:*_head", "--", program)
	expect(t, summary(got), "shop::Till::add", "shop::Till::add", "parse_head", "parse_head", "parse_tail", "parse_tail%return")
	if r := run(t, traceCommand(t, "-b", "*", "--", program)); r.status != 1 || !regexp.MustCompile(`matches \d{4,} functions, and the limit is 1000`).MatchString(r.stderr) {
		t.Errorf("got %+v", r)
	}
	want := regexp.MustCompile(`^places:parse_head  0x\w+\nplaces:parse_tail  0x\w+\nplaces:main  0x\w+  at places.cc:\d+\n$`)
	for _, source := range [][]string{{"--", program}, {"--from", recordRun(t, "--", program)}} {
		if r := run(t, traceCommand(t, append([]string{"--list", "-b", "places:parse_*", "-b", "places:main"}, source...)...)); r.status != 0 || !want.MatchString(r.stdout) {
			t.Errorf("got %+v", r)
		}
	}
}

func buildProbed(t *testing.T, flags string) string {
	found, _ := filepath.Glob("/usr/include/*/sys/sdt.h")
	if _, err := os.Stat("/usr/include/sys/sdt.h"); err != nil && found == nil {
		testenv.Unavailable(t, "apt-get install systemtap-sdt-dev")
	} else if err != nil {
		flags += " -idirafter " + strings.TrimSuffix(found[0], "/sys/sdt.h") // for -m32
	}
	return build(t, "probed.c", strings.Fields(flags)...)
}

func TestUSDT(t *testing.T) {
	for _, flags := range []string{"-O2", "-O0 -m32 -no-pie -fno-pie"} {
		program := buildProbed(t, flags)
		got := trace(t, append(printing("$arg1", "$arg2", "$_probe_arg2", "(char *)$arg4"), "-b", "-probe shop:sale", "--", program)...)
		expect(t, summary(got, "$arg1", "$arg2", "$_probe_arg2", "(char *)$arg4"), `-probe shop:sale -1 -3 30 "tea"`)
		expect(t, summary(trace(t, "-b", "usdt:shop:*", "--", program), "$arg1"), "usdt:shop:sale -1", "usdt:shop:audit 42")
	}
}

func TestIFUNCsAreTheChosenCode(t *testing.T) {
	for _, flags := range []string{"-Wl,-z,lazy", "-Wl,-z,now", "-static"} {
		program := build(t, "chosen.c", "-O1", "-fno-builtin", "-Wl,--no-as-needed", "-lm", flags)
		records := trace(t, "-b", "work", "-b", "floor", "--stack", "--print", "(int)$arg1", "--", program)
		if len(records) != 3 {
			t.Fatalf("%s: got %v", flags, records)
		}
		expect(t, summary(records[:2], "(int)$arg1"), "work 7", "work 8")
		expect(t, records[0].functions(), "fancy", "main")
		expect(t, records[2].functions()[1:], "main")
	}
}

func TestReturnsOfCallsThatAreLeft(t *testing.T) {
	leaving, thrown := build(t, "leaving.c", "-O2", "-pthread"), build(t, "thrown.cc", "-O2")
	for _, c := range []struct{ program, locations, want string }{
		{leaving, "relay%return", "20 60 50"},
		{thrown, "pass_on%return guard%return", "100 200 100 102 204 102"},
	} {
		for _, source := range [][]string{{"--", c.program}, {"--from", recordRun(t, "--", c.program)}} {
			var got []string
			for _, r := range trace(t, slices.Concat(breaking(strings.Fields(c.locations)...), printing("$retval"), source)...) {
				got = append(got, string(r.Values["$retval"]))
			}
			expect(t, got, strings.Fields(c.want)...)
		}
	}
}

func TestSlowerThan(t *testing.T) {
	const sleep = 300e6
	for _, flags := range []string{"-O0", "-O2"} {
		args := []string{"-b", "relay", "-b", "act", "--print", "n", "--print", "$retval", "--", build(t, "leaving.c", flags, "-pthread")}
		all := trace(t, append([]string{"--slower-than=0"}, args...)...)
		slices.SortStableFunc(all, func(a, b record) int { return strings.Compare(a.Name, b.Name) })
		expect(t, summary(all, "n", "$retval"), "act 2 20", "act 6 60", "act 5 50", "relay 2 20", "relay 6 60", "relay 5 50")
		expect(t, summary(trace(t, append([]string{"--slower-than=0", "--if", "n == 1 || n == 6"}, args[2:]...)...), "n"), "act 6")
		slow := trace(t, append([]string{"--slower-than=300ms"}, args...)...)
		if len(slow) < 4 || slices.ContainsFunc(slow, func(r record) bool { return r.Duration < sleep }) {
			t.Errorf("%s: got %+v", flags, slow)
		}
	}
}

func TestOptionGivenTwice(t *testing.T) {
	for _, args := range []string{"trace -b main -o a -o b true", "record -o a --output b true", "verify --history 1G --history 2G a", "debug -p 1 -p 2"} {
		if r := run(t, command(t, testenv.Backstep(t), strings.Fields(args)...)); r.status != 1 || !strings.Contains(r.stderr, "is given twice") {
			t.Errorf("%s: got %+v", args, r)
		}
	}
}

func TestScriptsUnderALimitOnAddressSpace(t *testing.T) {
	script := writeFile(t, "sum.star", "print(1 + 2)\nbreakpoint('hit', lambda hit: None)\n")
	r := run(t, command(t, "sh", "-c", fmt.Sprint("ulimit -v ", 3<<20, `; exec "$@"`), "sh", testenv.Backstep(t), "trace", "--script", script, build(t, "calls.c"), "1"))
	if r.stdout != "3\n" || strings.Contains(r.stderr, "Starlark") {
		t.Errorf("got %+v", r)
	}
}
