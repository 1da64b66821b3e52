package frontend_test

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/backstep-dev/backstep/test/testenv"
)

// debug runs `backstep debug` with gdb in batch mode, and returns all that is printed.
func debug(t *testing.T, commands []string, operands ...string) string {
	t.Helper()
	args := []string{"debug", "--gdb", testenv.GDB(t), "--gdb-arg=-batch", "--gdb-arg=-nx", "--gdb-arg=-iex=set debuginfod enabled off"}
	for _, command := range commands {
		args = append(args, "--gdb-arg=-ex="+command)
	}
	output, _ := exec.Command(testenv.Backstep(t), append(args, operands...)...).CombinedOutput()
	return string(output)
}

// inOrder checks that the patterns match one after another.
func inOrder(t *testing.T, output string, patterns ...string) {
	t.Helper()
	rest := output
	for _, pattern := range patterns {
		found := regexp.MustCompile(pattern).FindStringIndex(rest)
		if found == nil {
			t.Fatalf("%q is missing, or out of order, in:\n%s", pattern, output)
		}
		rest = rest[found[1]:]
	}
}

// At each of several calls of malloc, gdb notes all registers and some memory, and finds them again going back.
func TestStockPrograms(t *testing.T) {
	const stops = 6
	note := []string{"echo <<<\\n", "info all-registers", "x/256gx $sp", "x/64gx $fs_base", "x/4i $pc", "echo >>>\\n"}
	commands := []string{"set breakpoint pending on", "break __libc_start_main", "continue", "delete", "break *__libc_malloc"}
	for i := range stops {
		commands = append(append(commands, fmt.Sprint("ignore 2 ", i*3), "continue"), note...)
	}
	commands = append(commands, "disable", "continue", "monitor bookmark last", "monitor goto begin", "enable")
	for i := range stops {
		commands = append(commands, fmt.Sprint("ignore 2 ", i*3), "continue")
	}
	for i := stops - 1; i >= 0; i-- {
		commands = append(append(commands, note...), fmt.Sprint("ignore 2 ", i*3), "reverse-continue")
	}
	// Until libc is loaded a breakpoint there cannot be hit, so the second pass starts where the first did.
	commands = slices.Insert(commands, 4, "monitor bookmark first")
	commands[slices.Index(commands, "monitor goto begin")] = "monitor goto first"
	commands = append(commands, "delete", "monitor goto last", "continue", "continue")
	for name, program := range map[string][]string{
		"ls":      {"ls", "coreutils", "-l", "/usr/include/linux"},
		"sqlite3": {"sqlite3", "sqlite3", ":memory:", "select 6 * 7"},
		"lua":     {"lua5.4", "lua5.4", "-e", "print(('x'):rep(3))"},
		"python3": {"/usr/bin/python3", "python3", "-c", "print(6 * 7)"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			output := debug(t, commands, append([]string{"--", testenv.Tool(t, program[0], program[1])}, program[2:]...)...)
			notes := regexp.MustCompile(`(?s)<<<\n(rax.*?)>>>`).FindAllStringSubmatch(output, -1)
			if len(notes) != 2*stops {
				t.Fatalf("%d notes in:\n%s", len(notes), output)
			}
			for i := range stops {
				if forward, back := notes[i][1], notes[2*stops-1-i][1]; forward != back || i > 0 && forward == notes[i-1][1] {
					t.Fatalf("stop %d was\n%s\nand came back as\n%s", i, forward, back)
				}
			}
			inOrder(t, output, "about to exit with status 0", "exited normally")
		})
	}
}

func TestCallsInThePast(t *testing.T) {
	output := debug(t, []string{
		"continue", "break free", "reverse-continue", "delete", "print count()", "print count()", `print shout("hey!") != 0`,
		`print (int) strcmp("abc", "abd") < 0`, `print (int) puts("aside")`, "print calls", "set var calls = 5", "set var $rbx = 5", "print calls", "continue", "print calls",
	}, "--", testenv.Compile(t, "testdata/prompt.c"))
	inOrder(t, output, `\$1 = 1\n`, `\$2 = 1\n`, `\$4 = 1\n`, `\$5 = 6\n`, `\$6 = 0\n`, "Cannot access memory|read-only", "Could not write register|read-only",
		`\$7 = 0\n`, "about to exit with status 3", `\$8 = 0\n`)
}

func TestCallReturnsText(t *testing.T) {
	output := debug(t, []string{"continue", "reverse-stepi", "print label(7)", "print label::text[0] + 0"}, "--", testenv.Compile(t, "testdata/prompt.c"))
	inOrder(t, output, `"item 7 of many"`, `\$2 = 0\n`)
}

func TestStepsPassOverCallsAtThePresent(t *testing.T) {
	output := debug(t, []string{"break 19", "continue", "print count()", "reverse-next", "print calls", "next", "next", "print calls"},
		"--", testenv.Compile(t, "testdata/prompt.c"))
	inOrder(t, output, `\$1 = 1\n`, `^18\t`, `\$2 = 0\n`, `19\t`, `\$3 = 1\n`)
}

func TestSignalsStayInTheirTime(t *testing.T) {
	program := testenv.Compile(t, "testdata/signals.c", "-pthread")
	for _, leave := range []string{"monitor goto end", "monitor record stop"} {
		inOrder(t, debug(t, []string{"break done", "continue", "continue", "reverse-continue", leave, "delete", "continue", "continue"}, "--", program),
			"SIGUSR1", "Breakpoint 1", "SIGUSR1", "exited with code 01")
		inOrder(t, debug(t, []string{"handle SIGUSR1 stop", "continue", "reverse-stepi", leave, "continue", "continue", "continue"}, "--", program),
			"SIGUSR1", "SIGUSR1", "exited with code 01")
	}
}

func TestGDBNoticesGoto(t *testing.T) {
	output := debug(t, []string{
		"handle SIGUSR1 nostop noprint", "break main", "break work", "break done", "continue", "monitor bookmark start", "continue",
		"monitor goto start", "print $_thread", "delete 2", "continue", "watch handled", "monitor goto start", "monitor goto end", "reverse-continue",
		"delete", "continue", "monitor goto start", "watch handled", "monitor goto end", "reverse-continue",
	}, "--", testenv.Compile(t, "testdata/signals.c", "-pthread"))
	inOrder(t, output, `Thread 2 .*work`, `\$1 = 1\n`, `Old value = 1\nNew value = 0`, `Old value = 1\nNew value = 0`)
}

func TestLibraryListIsThatOfTheTime(t *testing.T) {
	output := debug(t, []string{
		"break main", "continue", "break fgets", "info sharedlibrary", "echo back\\n", "reverse-continue", "info sharedlibrary", "echo on\\n", "continue", "continue",
	}, "--", testenv.Compile(t, "testdata/prompt.c"))
	inOrder(t, output, `libc\.so`, "back\n", "No more reverse-execution history", "on\n", "Breakpoint 1, main", `Breakpoint 2, .*fgets`)
	if past := regexp.MustCompile(`(?s)No more reverse.*\non\n`).FindString(output); strings.Contains(past, "libc.so") || strings.Contains(output, "Cannot insert") {
		t.Errorf("before libc was loaded:\n%s", output)
	}
}

func TestMonitorCommands(t *testing.T) {
	output := debug(t, []string{
		"break set_note", "continue", "monitor bookmark one", "continue", "monitor when", "monitor goto one", "up", "print i",
		"monitor goto nowhere", "monitor goto 99999999999", "monitor history", "monitor goto end", "up", "print i",
		"monitor record stop", "monitor when", "continue", "reverse-step", "monitor record start", "continue", "reverse-continue", "up", "print i",
	}, "--", testenv.Compile(t, "../../examples/crasher.c"))
	inOrder(t, output, `bookmark one at \d+:0x`, `position \d+:0x\w+, thread \d+, time \d+\.\d{9} \(the present\)`, `\$1 = 0\n`,
		"expected begin, end, a bookmark", "outside the history", `bookmark one at`, `\$2 = 1\n`,
		"Recording has stopped", "there is no history", "there is no history", "Recording from here on", `\$3 = 2\n`)
}

func TestStepsAsideFrom32Bits(t *testing.T) {
	program := testenv.Compile(t, "testdata/prompt.c", "-m32")
	inOrder(t, debug(t, []string{"continue"}, "--", program), "not recording: the program is 32-bit", "exited with code 03")
	inOrder(t, debug(t, nil, "--record=full", "--", program), "cannot record: the program is 32-bit; --record=off")
}

func TestRunStartsAgain(t *testing.T) {
	inOrder(t, debug(t, []string{"set confirm off", "continue", "run", "reverse-finish"}, "--", testenv.Compile(t, "../../examples/crasher.c")),
		"SIGSEGV", "SIGSEGV", `bill\(&orders\[i\]\)`)
}

func TestAttach(t *testing.T) {
	testenv.AttachToAny(t)
	program := testenv.Start(t, testenv.Compile(t, "testdata/prompt.c"))
	program.Expect("ready")
	program.Send("spin")
	program.Expect("got spin")
	output := debug(t, []string{"watch spins", "continue", "continue", "reverse-continue", "delete", "monitor goto end", "set var spins = -9", "detach"},
		"-p", fmt.Sprint(program.Pid))
	inOrder(t, output, "New value", "New value", "New value", "detached")
	program.Expect("ready")
}

func TestPrettyPrintersInRecording(t *testing.T) {
	t.Parallel()
	recording := filepath.Join(t.TempDir(), "shop.rec")
	program := testenv.Compile(t, "../dap/testdata/shop.cc", "-pthread")
	testenv.Start(t, testenv.Backstep(t), "record", "-o", recording, "--", program).ExpectExit(0)
	commands := []string{"record goto end", "break serve", "reverse-continue", "print prices", "advance 27", `last prices["bread"]`}
	want := []string{`map with 2 elements = {\["apple"\] = 10, \["bread"\] = 25}`, "from 25 to 30"}
	inOrder(t, debug(t, commands, "--from", recording), want...)
}

func TestBadInput(t *testing.T) {
	inOrder(t, debug(t, nil, "--", "./missing"), `missing.*[Nn]o such file`)
	inOrder(t, debug(t, nil, "--", "testdata/prompt.c"), `prompt\.c.*([Pp]ermission denied|not executable)`)
	testenv.Start(t, testenv.Backstep(t), "debug", "--gdb", "no-such-gdb", "--", "true").Expect(`cannot run no-such-gdb(?s).*apt install gdb`)
	inOrder(t, debug(t, nil), `expected a program`)
	inOrder(t, debug(t, nil, "-p", "x"), `-p expects a process id`)
}
