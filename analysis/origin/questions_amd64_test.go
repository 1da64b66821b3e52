package origin_test

import (
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/backstep-dev/backstep/decode/printable"
	"github.com/backstep-dev/backstep/test/testenv"
)

const values = "testdata/values.c"

// outline is an explanation's kinds and functions, with its findings between the chain and the heap's history.
func outline(e explanation) string {
	list := func(steps []step) (text string) {
		for _, s := range steps {
			text += fmt.Sprintf("%s:%s ", s.Kind, s.Function)
		}
		return text
	}
	return fmt.Sprintf("%s => %s%v %s", e.Subject, list(e.Chain), e.Findings, list(e.Heap))
}

func expect(t *testing.T, text, pattern string) {
	t.Helper()
	if !regexp.MustCompile(pattern).MatchString(text) {
		t.Errorf("%s does not match:\n%s", pattern, text)
	}
}

func output(args ...string) string {
	printed, _ := exec.Command(args[0], args[1:]...).CombinedOutput() // the text says what has failed
	return string(printed)
}

func TestUnusualFailures(t *testing.T) {
	t.Parallel()
	program := testenv.Compile(t, values, "-O2", "-w")
	for mode, pattern := range map[string]string{
		"churn":   `use after free: churn\(\).* freed:release allocated:first_owner $`,
		"grow":    `constant:sow \[\] $`,
		"corrupt": `corrupted top size => .*:overrun \[write beyond a block: overrun\(\).* allocated:corrupt $`,
		"handled": `seed is 0x29 => copy:handled constant:sow `,
		"spawn":   `transfer:spawn constant:zero `,
	} {
		t.Run(mode, func(t *testing.T) { expect(t, outline(explain(t, record(t, program, "", mode))), pattern) })
	}
}

func TestExpressions(t *testing.T) {
	t.Parallel()
	recording := record(t, testenv.Compile(t, values, "-O2", "-w"), "", "optimized")
	for expression, pattern := range map[string]string{
		"seed":     `^seed is 41 => constant:sow `,
		"held":     `^held is 123 => computed:optimized constant:sow `,
		"gone":     `^gone is optimized out; in optimized\(\) .* it was 41 => copy:optimized constant:sow `,
		"seed + 1": `is 42 => computed:optimized constant:sow `,
		"$rsp":     `=> computed:optimized `,
	} {
		expect(t, outline(explain(t, recording, expression)), pattern)
	}
	sown := explain(t, recording, "seed").Chain[0].Moment
	listed := output(testenv.Backstep(t), "debug", "--gdb", testenv.GDB(t), "--gdb-arg=-batch", "--gdb-arg=-nx", "--gdb-arg=-ex=when", "--from", recording, "--at", "crash")
	crashTime := regexp.MustCompile(`time (\d+\.\d+)`).FindStringSubmatch(listed)
	if crashTime == nil {
		t.Fatal(listed)
	}
	for at, pattern := range map[string]string{"begin": "is 0", sown: "is 0 .*constant:sow", "end": "is 41", "crash": "is 41", crashTime[1]: "^seed is "} {
		expect(t, outline(explain(t, "--at", at, recording, "seed")), pattern)
	}
	expect(t, output(testenv.Backstep(t), "explain", recording, "sead"), `sead is not in scope.*seed`)
}

func TestWithoutDebugInformation(t *testing.T) {
	t.Parallel()
	for flag, pattern := range map[string]string{"-g0": `copy:handled constant:sow `, "-s": `copy:values\+0x\w+ constant:values\+0x\w+ `} {
		expect(t, outline(explain(t, record(t, testenv.Compile(t, values, "-O2", "-w", flag), "", "handled"))), pattern)
	}
}

func TestTheProgramsTextIsEscaped(t *testing.T) {
	t.Parallel()
	text, err := os.ReadFile(values)
	testenv.Must(t, err)
	source := t.TempDir() + "/\x1b[1m\u009b.c"
	testenv.Must(t, os.WriteFile(source, []byte(strings.ReplaceAll(string(text), "*form.count;", "*form.count; // \x1b[2J\u202e")), 0o600))
	recording := record(t, testenv.Compile(t, source, "-w"), "a line\tof text\nin", "text")
	for _, format := range []string{"text", "json"} {
		printed := output(testenv.Backstep(t), "explain", "--format", format, recording)
		expect(t, printed, `\[2J(?s:.*)read\(0, \.\.\.\), bytes 8 to 15 of .?"a line\\+tof`)
		if strings.ContainsFunc(strings.ReplaceAll(printed, "\n", ""), printable.NeedsEscape) {
			t.Errorf("%q", printed)
		}
	}
}

func TestInGDB(t *testing.T) {
	t.Parallel()
	program := testenv.Compile(t, values, "-w")
	commands := []string{
		"tbreak reuse", "continue", "break release", "continue", "continue", "heap kept", "echo MARK\n", "origin", "undo", "origin kept", "undo",
		"monitor origin --format json kept->name", "heap 8", "origin nothing", "reverse-continue", "continue", "continue",
	}
	for name, operands := range map[string][]string{"live": {"--", program, "reuse"}, "file": {"--from", record(t, program, "", "reuse"), "--at", "begin"}} {
		t.Run(name, func(t *testing.T) {
			args := []string{"sh", "-c", `ulimit -c 0; exec "$@"`, "sh", testenv.Backstep(t), "debug", "--gdb", testenv.GDB(t), "--gdb-arg=-batch", "--gdb-arg=-nx"}
			for _, command := range commands {
				args = append(args, "--gdb-arg=-ex="+command)
			}
			expect(t, output(append(args, operands...)...), `(?s)received signal SIGSEGV.*at offset 0 of a live block\n`+
				`  allocated +first_owner.*  freed +release.*  allocated +first_owner.*MARK`+
				`.*SIGSEGV in reuse\(\) at values.c:\d+: kept->count is .*written by free.*#\d .*release \(\).*#0 .*reuse \(\)`+
				`.*kept is 0x.*the result of malloc.*first_owner \(\).*#0 .*reuse \(\)`+
				`.*"subject":"kept-\\u003ename is .*No block that was allocated in this history has held 0x8.*No symbol "nothing"`+
				`.*Breakpoint 2, release.*received signal SIGSEGV`)
		})
	}
}

func TestAnInterruptPrintsTheChainSoFar(t *testing.T) {
	t.Parallel()
	recording := record(t, testenv.Compile(t, "testdata/ring.c"), "")
	searching := testenv.Start(t, testenv.Backstep(t), "explain", recording)
	searching.Expect("searching at tick")
	testenv.Must(t, searching.Signal(os.Interrupt))
	searching.Expect(`(?s)SIGSEGV in main.*the search was interrupted`)
	searching.ExpectExit(0)
}

func TestCallThatNeverReturnedMayHaveTakenBytes(t *testing.T) {
	t.Parallel()
	program := testenv.Compile(t, "testdata/unfinished.c", "-w", "-pthread")
	for _, ending := range []string{"killed", "exits"} {
		path := record(t, program, "", ending)
		expect(t, outline(explain(t, path)), `input:main unknown:main \[\] $`)
		expect(t, output(testenv.Backstep(t), "syscalls", "--part=2", path), `recvfrom\(.* = \?`)
	}
}
