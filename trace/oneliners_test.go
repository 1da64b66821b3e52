package trace_test

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/backstep-dev/backstep/test/testenv"
)

// oneLiners has what each of the manual's must print, by its task, and what it needs.
var oneLiners = map[string]struct{ pattern, needs string }{
	"All system calls":              {`read\(3, "root:.*\) = \d+ `, "ptrace"},
	"The files that are opened":     {`openat\(AT_FDCWD, "/etc/passwd", O_RDONLY\) = 3 `, "ptrace"},
	"Who writes":                    {`write\(1, .*\n +#0 .*write`, "ptrace"},
	"System calls, counted":         {`^\w+ \d+(, \w+ \d+){4}$`, "tracefs"},
	"A running process's calls":     {`nanosleep\(CLOCK_REALTIME, .*\) = 0 `, "tracefs"},
	"A library call's argument":     {`getenv  \(char \*\)\$arg1="LC_ALL"`, "ptrace"},
	"Why a call fails":              {`open%return  errno=2\b`, "ptrace"},
	"What is written":               {`write  \$arg2@\$arg3="root:`, "ptrace"},
	"Allocations, as a flame graph": {`^\S+;\S*malloc \d+$`, "ptrace"},
	"Where a program sleeps":        {`do_nanosleep \(kernel\)\n(.*\(kernel\)\n)+.*nanosleep`, "tracefs"},
}

func TestOneLinersOfTheManual(t *testing.T) {
	manual, err := os.ReadFile("../docs/trace.md")
	must(t, err)
	rows := regexp.MustCompile("(?m)^\\| ([^|]+) \\| `(?:strace|ltrace|bpftrace) .*` \\| `backstep (trace .*)` \\|$").FindAllStringSubmatch(string(manual), -1)
	if len(rows) != len(oneLiners) {
		t.Fatalf("the manual has %d one-liners, want %d", len(rows), len(oneLiners))
	}
	for _, row := range rows {
		want, arguments := oneLiners[row[1]], row[2]
		t.Run(row[1], func(t *testing.T) {
			need(t, want.needs)
			cmd := command(t, "sh", "-c", `exec "$0" `+arguments, testenv.Backstep(t))
			cmd.Dir, cmd.Env = filepath.Dir(example(t, "write.c")), append(os.Environ(), "LC_ALL=C")
			if strings.Contains(arguments, "$PID") {
				expectOfASleeper(t, cmd, want.pattern)
			} else {
				expectMatches(t, run(t, cmd), want.pattern)
			}
		})
	}
}

// expectOfASleeper gives a command a process to attach to, and ends that once a line matches.
func expectOfASleeper(t *testing.T, cmd *exec.Cmd, pattern string) {
	sleeper := command(t, testenv.Compile(t, writeFile(t, "sleeper.c", "#include <unistd.h>\nint main(void) { for (;;) usleep(20000); }")))
	must(t, sleeper.Start())
	defer func() { _ = sleeper.Process.Kill(); _ = sleeper.Wait() }()
	cmd.Env = append(cmd.Env, fmt.Sprint("PID=", sleeper.Process.Pid))
	output, err := cmd.StdoutPipe()
	must(t, err)
	must(t, cmd.Start())
	var all strings.Builder
	wanted := regexp.MustCompile(pattern)
	for lines := bufio.NewScanner(output); lines.Scan(); {
		all.WriteString(lines.Text() + "\n")
		if wanted.MatchString(lines.Text()) {
			_ = sleeper.Process.Kill() // it may have been already
		}
	}
	must(t, cmd.Wait())
	expectMatches(t, result{stdout: all.String()}, pattern)
}
