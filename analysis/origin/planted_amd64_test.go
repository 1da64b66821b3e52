package origin_test

import (
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/backstep-dev/backstep/test/testenv"
)

var otherLevel = flag.Bool("other-level", false, "build each planted bug at -O2 in place of -O0, and the reverse")

// planted is a program with a bug. Its first line has the compiler's flags, up to a colon. A comment marks the
// line of the BUG, those on the bad value's way, and those where its block was allocated, freed or written beyond.
type planted struct {
	path  string
	lines []string
}

func readPlanted(t *testing.T, path string) planted {
	text, err := os.ReadFile(path)
	testenv.Must(t, err)
	return planted{path, strings.Split(string(text), "\n")}
}

func (p planted) build(t *testing.T) string {
	flags, _, _ := strings.Cut(strings.TrimPrefix(p.lines[0], "// "), ":")
	if *otherLevel {
		flags = strings.NewReplacer("-O0", "-O2", "-O2", "-O0", "level=0", "level=2", "level=2", "level=0").Replace(flags)
	}
	if filepath.Ext(p.path) != ".rs" {
		return testenv.Compile(t, p.path, append(strings.Fields(flags), "-w")...)
	}
	program := filepath.Join(t.TempDir(), "program")
	args := append(strings.Fields(flags), "-g", "-o", program, p.path)
	if output, err := exec.Command(testenv.Tool(t, "rustc", "rustc"), args...).CombinedOutput(); err != nil {
		t.Fatalf("rustc: %v\n%s", err, output)
	}
	return program
}

func marksOf(line string) []string {
	_, marks, _ := strings.Cut(line, " // ")
	return strings.Fields(marks)
}

func (p planted) marks(s step) []string {
	if filepath.Base(s.File) != filepath.Base(p.path) || s.Line < 1 {
		return nil
	}
	return marksOf(p.lines[s.Line-1])
}

func (p planted) count(mark string) (n int) {
	for _, line := range p.lines {
		if slices.Contains(marksOf(line), mark) {
			n++
		}
	}
	return n
}

// finding is what explain must call the bug, if that is a misuse of the heap.
func (p planted) finding() string {
	switch {
	case p.count("beyond") > 0:
		return "write beyond a block"
	case p.count("freed") > 1:
		return "double free"
	case p.count("freed") > 0:
		return "use after free"
	}
	return ""
}

func withInputs(chain []step) (all []step) {
	for _, s := range chain {
		all = append(all, s)
		for _, input := range s.Inputs {
			all = append(all, withInputs(input.Chain)...)
		}
	}
	return all
}

func (p planted) check(t *testing.T, e explanation) {
	chain := withInputs(e.Chain)
	if !slices.ContainsFunc(slices.Concat(chain, e.Heap), func(s step) bool { return slices.Contains(p.marks(s), "BUG") }) {
		t.Error("the planted line is missing")
	}
	for _, s := range chain {
		if s.File == "" { // a thread that has only a library's frames names no line
			continue
		}
		if marks := p.marks(s); !slices.Contains(marks, "way") && !slices.Contains(marks, "BUG") {
			t.Errorf("%+v is not on the way", s)
		}
	}
	for _, s := range e.Heap {
		if !slices.Contains(p.marks(s), s.Kind) {
			t.Errorf("%+v is false", s)
		}
	}
	if want := p.count("allocated") + p.count("freed"); len(e.Heap) != want {
		t.Errorf("the heap's history has %d steps, not %d", len(e.Heap), want)
	}
	found := strings.Join(e.Findings, "\n")
	if want := p.finding(); !strings.HasPrefix(found, want) || want == "" && found != "" {
		t.Errorf("the findings are %q, not %q", found, want)
	}
}

func TestPlantedBugs(t *testing.T) {
	paths, err := filepath.Glob("testdata/planted/*")
	testenv.Must(t, err)
	for _, path := range paths {
		t.Run(filepath.Base(path), func(t *testing.T) {
			t.Parallel()
			p := readPlanted(t, path)
			e := explain(t, record(t, p.build(t), "leave it with next door"))
			p.check(t, e)
			if t.Failed() {
				t.Logf("%+v", e)
			}
		})
	}
}
