package trace_test

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/backstep-dev/backstep/test/testenv"
)

func expectMatches(t *testing.T, r result, patterns ...string) {
	t.Helper()
	for _, pattern := range patterns {
		if !regexp.MustCompile("(?m)" + pattern).MatchString(r.stdout) {
			t.Errorf("nothing matches %s in:\n%s%s", pattern, r.stdout, r.stderr)
		}
	}
}

func TestSystemCallsOnOneLine(t *testing.T) {
	const opened = ` O_WRONLY\|O_CLOEXEC\) = -1 ENOENT \(No such file or directory\)  [\d.]+.?s$`
	for _, flags := range []string{"-O2", "-m32"} {
		t.Run(flags, func(t *testing.T) {
			program := build(t, "asks.c", flags)
			check := func(r result, patterns ...string) {
				t.Helper()
				expectMatches(t, r, append(patterns, `  mmap2?\(NULL, \d+, PROT_READ.* = 0x`, `exit_group\(3\) = \?$`)...)
				if r.status != 3 || strings.Contains(r.stdout, "sys_enter") {
					t.Errorf("%+v", r)
				}
			}
			check(run(t, traceCommand(t, "-k", "syscalls", "--", program)),
				`openat\(AT_FDCWD, "/no/such file",`+opened, `write\(21, "a\\0b\\n", 4\) = 4 `, `read\(20, "a\\0b\\n", 8\) = 4 `)
			need(t, "tracefs", "uprobe")
			check(run(t, traceCommand(t, "--engine=uprobe", "-k", "syscalls", "--", program)),
				`openat\(AT_FDCWD, ("/no/such file"|0x\w+),`+opened, `write\(21, ("a\\0b\\n"|0x\w+), 4\) = 4 `, `read\(20, 0x\w+, 8\) = 4 `)
			records := trace(t, "-k", "sys_enter_dup2 if newfd == 21", "-k", "syscalls:write", "--", program)
			expect(t, summary(records), "syscalls:sys_enter_dup2", "syscalls:sys_enter_write", "syscalls:sys_exit_write")
			if string(records[1].Fields["count"]) != "4" || !strings.HasSuffix(records[2].Syscall, ", 4) = 4") {
				t.Errorf("got %+v", records)
			}
		})
	}
}

func TestKernelStackIsJoinedToTheProgramsOwn(t *testing.T) {
	need(t, "tracefs", "hwbp")
	records := trace(t, "-k", "sched_switch", "--kernel-stack", "--", build(t, "asks.c"))
	asleep := slices.IndexFunc(records, func(r record) bool { return slices.Contains(r.functions(), "do_nanosleep") })
	if asleep < 0 {
		t.Fatalf("got %+v", records)
	}
	stack := records[asleep].functions()
	if !strings.Contains(stack[0], "schedule") || !slices.Equal(stack[len(stack)-2:], []string{"rests", "main"}) {
		t.Errorf("got %q", stack)
	}
}

func TestOffCPUExample(t *testing.T) {
	need(t, "tracefs", "hwbp")
	r := run(t, traceCommand(t, "--script", example(t, "offcpu.star"), "--", build(t, "asks.c")))
	found := regexp.MustCompile(`(?m)^main;rests;.*;do_nanosleep_\[k\];.* (\d+)$`).FindStringSubmatch(r.stdout)
	if found == nil {
		t.Fatalf("%+v", r)
	}
	if microseconds, _ := strconv.Atoi(found[1]); microseconds < 100_000 {
		t.Errorf("a sleep of 200 ms took %d µs", microseconds)
	}
}

func TestFramesWithoutASymbol(t *testing.T) {
	program := build(t, "asks.c")
	runTool(t, t.TempDir(), "objcopy", "binutils", "--strip-all", program, program+".bare")
	stack := trace(t, "-b", "usleep", "--stack", "--", program+".bare")[0].functions()
	offset, found := strings.CutPrefix(stack[1], "asks.bare+")
	named := run(t, command(t, testenv.Tool(t, "addr2line", "binutils"), "-fe", program, offset))
	if !found || !strings.HasPrefix(named.stdout, "rests\n") {
		t.Errorf("%q: %s", stack, named.stdout)
	}
}
