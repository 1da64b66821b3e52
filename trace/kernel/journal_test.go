package kernel_test

import (
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/backstep-dev/backstep/cmd/backstep/doctor"
	"github.com/backstep-dev/backstep/test/testenv"
)

func debug(t *testing.T, record, events string, commands ...string) string {
	testenv.Need(t, doctor.Tracefs())
	args := []string{"debug", "--gdb", testenv.GDB(t), "--record=" + record, "--kernel-events=" + events, "--gdb-arg=-nx", "--gdb-arg=-batch"}
	for _, command := range commands {
		args = append(args, "--gdb-arg=-ex", "--gdb-arg="+command)
	}
	program := testenv.Compile(t, "testdata/waiter.c", "-pthread", "-Wl,-z,now")
	output, _ := exec.CommandContext(t.Context(), testenv.Backstep(t), append(args, "--", program)...).CombinedOutput()
	return string(output)
}

func matches(pattern, text string) (found []string) {
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		found = append(found, match[1])
	}
	return found
}

func TestOnlyTheProgramsOwnCallsAreListed(t *testing.T) {
	for _, record := range []string{"off", "full"} {
		t.Run(record, func(t *testing.T) {
			output := debug(t, record, "syscalls,signal", "break step", "continue", "continue", "next", "continue", "continue", "monitor kernel 1000")
			calls := matches(`kernel +(?:syscalls:sys_|signal:)(\w+)`, output)
			sleep := slices.Index(calls, "exit_clock_nanosleep")
			want := slices.Concat(slices.Repeat([]string{"enter_getpriority", "exit_getpriority"}, 3), []string{"enter_write", "exit_read", "exit_write"})
			got := slices.Clone(calls[sleep+1:])
			if len(got) == len(want) {
				slices.Sort(got[len(got)-2:]) // these two race
			}
			if !slices.Equal(got, want) || len(matches(`(sys_enter_clone)`, output)) != 1 || len(matches(`(sys_enter_read) .* count=1\n`, output)) != 1 {
				t.Errorf("got %v, want %v, in:\n%s", got, want, output)
			}
		})
	}
}

func TestGoingToAnEvent(t *testing.T) {
	output := debug(t, "full", "sys_enter_getpriority", "break step if round == 4", "continue", "monitor kernel goto 2", "frame function step", "monitor kernel", "monitor kernel goto 9")
	_, past, _ := strings.Cut(output, "step (round=2)")
	if got := matches(`(who=\d|=>)`, past); !slices.Equal(got, []string{"who=1", "=>", "who=2", "who=3"}) || !strings.Contains(past, "expected a number") {
		t.Fatalf("got %v in:\n%s", got, output)
	}
	// The stop, then the position after the move, then the listing, all on one clock.
	stop := matches(`time (\S+) \(the present\)`, output)
	times := append(matches(`(\d+\.\d{9})`, past), stop...)
	if len(stop) == 0 || len(times) < 6 || !slices.IsSorted([]string{times[0], times[1], times[3], times[2], times[4], stop[len(stop)-1]}) {
		t.Errorf("times %v in:\n%s", times, output)
	}
}

func TestUnknownEventIsRefusedBeforeGDBStarts(t *testing.T) {
	if output := debug(t, "full", "sched_swich"); !strings.HasPrefix(output, "backstep: --kernel-events") || !strings.Contains(output, "sched:sched_switch") {
		t.Error(output)
	}
}
