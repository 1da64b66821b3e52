package trace_test

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/backstep-dev/backstep/cmd/backstep/doctor"
	"github.com/backstep-dev/backstep/test/testenv"
)

// record is a line of --format json.
type record struct {
	Time                      int64 `json:"time_ns"`
	Duration                  int64 `json:"duration_ns"`
	PID, TID, CPU             int
	Kind, Name, Engine, Phase string
	Text, Syscall             string
	Depth, Count, Line        int
	Values, Fields            map[string]json.RawMessage
	Stack                     []struct{ Function string }
}

func (r record) functions() (names []string) {
	for _, frame := range r.Stack {
		names = append(names, frame.Function)
	}
	return names
}

var needs = map[string]func() error{
	"hwbp": sync.OnceValue(doctor.PerfBreakpoints), "uprobe": sync.OnceValue(doctor.Uprobes),
	"ptrace": sync.OnceValue(doctor.Ptrace), "tracefs": sync.OnceValue(doctor.Tracefs),
}

func need(t testing.TB, features ...string) {
	t.Helper()
	for _, feature := range features {
		testenv.Need(t, needs[feature]())
	}
}

func eachEngine(t *testing.T, body func(t *testing.T, engine string)) {
	for _, engine := range []string{"hwbp", "uprobe", "ptrace"} {
		t.Run(engine, func(t *testing.T) {
			need(t, engine)
			body(t, engine)
		})
	}
}

var must = testenv.Must

func build(t testing.TB, source string, flags ...string) string {
	return testenv.Compile(t, filepath.Join("testdata", source), flags...)
}

func example(t testing.TB, name string) string {
	path, err := filepath.Abs(filepath.Join("..", "examples", "trace", name))
	must(t, err)
	return path
}

func command(t testing.TB, name string, args ...string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(context.Background(), 3*time.Minute)
	t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, name, args...)
	cmd.Dir = t.TempDir()
	return cmd
}

func traceCommand(t testing.TB, args ...string) *exec.Cmd {
	return command(t, testenv.Backstep(t), append([]string{"trace"}, args...)...)
}

type result struct {
	stdout, stderr string
	status         int
}

func run(t testing.TB, cmd *exec.Cmd) result {
	t.Helper()
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); cmd.ProcessState == nil {
		t.Fatal(err)
	}
	return result{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
}

// parse also checks that the records are in order of time.
func parse(t testing.TB, output string) (records []record) {
	t.Helper()
	for line := range strings.Lines(output) {
		var r record
		if err := json.Unmarshal([]byte(line), &r); err != nil {
			t.Fatalf("%v in %q", err, line)
		}
		if len(records) > 0 && r.Time < records[len(records)-1].Time {
			t.Fatalf("out of order: %s", line)
		}
		records = append(records, r)
	}
	return records
}

func trace(t testing.TB, args ...string) []record {
	t.Helper()
	r := run(t, traceCommand(t, append([]string{"--format=json"}, args...)...))
	if r.status == 1 {
		t.Fatalf("trace %q: %s", args, r.stderr)
	}
	return parse(t, r.stdout)
}

// summary gives each record as its name and the values of some expressions.
func summary(records []record, expressions ...string) (lines []string) {
	for _, r := range records {
		line := r.Name
		for _, expression := range expressions {
			if value, ok := r.Values[expression]; ok {
				line += " " + string(value)
			}
		}
		lines = append(lines, line)
	}
	return lines
}

func expect(t testing.TB, got []string, want ...string) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Errorf("got:\n\t%s\nwant:\n\t%s", strings.Join(got, "\n\t"), strings.Join(want, "\n\t"))
	}
}

func printing(expressions ...string) (args []string) {
	for _, expression := range expressions {
		args = append(args, "--print", expression)
	}
	return args
}

// lineOf returns the location of the line of a fixture that has a mark.
func lineOf(t testing.TB, source, mark string) string {
	text, err := os.ReadFile(filepath.Join("testdata", source))
	must(t, err)
	before, _, _ := strings.Cut(string(text), "// "+mark)
	return fmt.Sprintf("%s:%d", source, 1+strings.Count(before, "\n"))
}

func writeFile(t testing.TB, name, text string) string {
	path := filepath.Join(t.TempDir(), name)
	must(t, os.WriteFile(path, []byte(text), 0o755))
	return path
}
