package origin_test

import (
	"context"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/backstep-dev/backstep/test/testenv"
)

const source = "testdata/bugs.c"

type step struct {
	Kind, Detail, File, Function, Variable, Moment string
	Line                                           int
	Inputs                                         []explanation
}

type explanation struct {
	Subject     string
	Chain, Heap []step
	Findings    []string
}

const badAccount = "12345678\x08\x00\x00\x00\x00\x00\x00\x00"

func record(t *testing.T, program, input string, args ...string) string {
	path := filepath.Join(t.TempDir(), "run.rec")
	command := exec.Command("sh", "-c", `ulimit -c 0; exec "$@"`, "sh", testenv.Backstep(t), "record", "-o", path, "--", program)
	command.Args = append(command.Args, args...)
	command.Stdin = strings.NewReader(input)
	if output, _ := command.CombinedOutput(); !strings.Contains(string(output), "replays it") {
		t.Fatalf("%s", output)
	}
	return path
}

func explain(t *testing.T, args ...string) (e explanation) {
	ctx, cancel := context.WithTimeout(t.Context(), testenv.Patience)
	defer cancel()
	var messages strings.Builder
	command := exec.CommandContext(ctx, testenv.Backstep(t), append([]string{"explain", "--format=json"}, args...)...)
	command.Stderr = &messages
	output, err := command.Output()
	if err != nil {
		t.Fatalf("%v\n%s", err, &messages)
	}
	testenv.Must(t, json.Unmarshal(output, &e))
	return e
}

func TestEveryStepIsOnTheBadValuesWay(t *testing.T) {
	text, err := os.ReadFile(source)
	testenv.Must(t, err)
	lines := strings.Split(string(text), "\n")
	marked := func(s step, mark string) bool {
		_, marks, _ := strings.Cut(lines[s.Line-1], "// ")
		return slices.Contains(strings.Fields(marks), mark)
	}
	for _, level := range []string{"-O0", "-O2"} {
		program := testenv.Compile(t, source, level, "-w", "-pthread", "-fno-stack-protector", "-fno-optimize-sibling-calls")
		for mode, last := range map[string]string{
			"copies": "constant", "input": "input", "threads": "constant", "division": "constant", "assertion": "constant",
			"jump": "constant", "smash": "constant", "signals": "constant", "remapped": "input",
		} {
			t.Run(mode+level, func(t *testing.T) {
				t.Parallel()
				chain := explain(t, record(t, program, badAccount, mode)).Chain
				if end := chain[len(chain)-1]; end.Kind != last || !marked(end, mode+"*") {
					t.Errorf("the chain is %+v", chain)
				}
				for _, s := range chain {
					if level == "-O0" && !marked(s, mode) && !marked(s, mode+"*") { // optimized code moves values on other lines too
						t.Errorf("%+v is not on the way", s)
					}
				}
			})
		}
	}
}

func TestARunThatDidNotFailNeedsAnExpression(t *testing.T) {
	recording := record(t, testenv.Compile(t, source, "-w", "-pthread"), "", "sound")
	refused := testenv.Start(t, testenv.Backstep(t), "explain", recording)
	refused.Expect("name a value to explain")
	refused.ExpectExit(1)
	if chain := explain(t, recording, "count").Chain; len(chain) != 1 || chain[0].Kind != "constant" || chain[0].Detail != "7" {
		t.Errorf("the chain is %+v", chain)
	}
}
