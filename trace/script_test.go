package trace_test

import (
	"strings"
	"testing"
)

func TestCountersAndFoldedStacks(t *testing.T) {
	program := build(t, "values.c")
	script := writeFile(t, "count.star", `
stacks, sums = counter(), counter()
def on_add(hit):
    stacks.add(folded(hit.stack))
    sums.add(("a\n", hit.values["a"] > 0), hit.values["a"])
breakpoint("add", on_add, values = ["a"], stack = True)
def on_end():
    print(stacks)
    print(sums, sums.top(1), len(stacks), stacks["main;locals;add"], "other" in stacks)
`)
	const stacks = "main;locals;add 1\nmain;locals;forward;add 1\n"
	if r := run(t, traceCommand(t, "--script", script, "--", program)); r.stdout != stacks+`a\n True 24 [(("a\n", True), 24)] 2 1 False`+"\n" {
		t.Errorf("%+v", r)
	}
	if r := run(t, traceCommand(t, "--format=folded", "-b", "add", "-b", "inspect", "--", program)); r.stdout != "main;forgets_part;inspect 1\nmain;inspect 3\n"+stacks {
		t.Errorf("%+v", r)
	}
}

// Nothing is hit while the program waits for the end of the trace, so only the timer can bring that about.
func TestTimersAndExit(t *testing.T) {
	script := writeFile(t, "ticks.star", `
ticks = []
def tick():
    ticks.append(1)
    print("tick")
    if len(ticks) == 3:
        exit()
        print("not reached")
every(0.05, tick)
breakpoint("chdir")
def on_end():
    print("end")
`)
	const waits = "until grep -q end out; do sleep 0.1; done; cat out; exit 5"
	r := run(t, traceCommand(t, "--format=json", "-o", "out", "--script", script, "--", "sh", "-c", waits))
	records := parse(t, r.stdout)
	var texts []string
	for _, printed := range records {
		texts = append(texts, printed.Text)
	}
	expect(t, texts, "tick", "tick", "tick", "end")
	if r.status != 5 || strings.Contains(r.stderr, "untraced") || records[2].Time-records[0].Time != 100e6 {
		t.Errorf("%+v", r)
	}
}

func TestTimersAndExitInARecording(t *testing.T) {
	script := writeFile(t, "ticks.star", `
ticks = []
every(0.01, lambda: ticks.append(1))
breakpoint("rests", lambda hit: ticks.clear())
breakpoint("rests%return", lambda hit: exit())
breakpoint("main%return")
on_end = lambda: print(len(ticks) >= 19)
`)
	if r := run(t, traceCommand(t, "--script", script, "--from", recordRun(t, "--", build(t, "asks.c")))); r.status != 0 || r.stdout != "True\n" {
		t.Errorf("%+v", r)
	}
}

func TestBadTimersAreRefused(t *testing.T) {
	for source, want := range map[string]string{"every(0, print)": "from 0.001 to a year, not 0", `every("1", print)`: "a number of seconds", "exit()": "only from a handler"} {
		if r := run(t, traceCommand(t, "-b", "main", "--script", writeFile(t, "bad.star", source), "--", "true")); r.status != 1 || !strings.Contains(r.stderr, want) {
			t.Errorf("%s: %+v", source, r)
		}
	}
}
