package transparencytest

import (
	"cmp"
	"flag"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/backstep-dev/backstep/test/testenv"
)

// program is a C file, and how its directives say to run it.
type program struct {
	name, source           string
	flags, variants, modes []string
	status                 int
	attaches, isolated     bool
}

var (
	separately  = flag.Bool("separately", false, "also run each part of a variant such as thread+handled by itself")
	directive   = regexp.MustCompile(`(?m)^// (flags|variants|modes|i386|status|namespaces): (.*)$`)
	allVariants = []string{"plain", "thread", "ignored", "handled"}
)

// readProgram returns one program, or two if it is for i386 too.
func readProgram(t *testing.T, source string) []program {
	text, err := os.ReadFile(source)
	testenv.Must(t, err)
	said := map[string]string{"variants": "plain thread ignored", "status": "0"}
	for _, match := range directive.FindAllStringSubmatch(string(text), -1) {
		said[match[1]] = match[2]
	}
	p := program{
		name:     strings.TrimSuffix(filepath.Base(source), ".c"),
		source:   source,
		flags:    strings.Fields(said["flags"]),
		variants: strings.Fields(said["variants"]),
		modes:    strings.Fields(said["modes"]),
		attaches: strings.Contains(string(text), "attach_now("),
		isolated: said["namespaces"] != "",
	}
	p.status, err = strconv.Atoi(said["status"])
	testenv.Must(t, err)
	for _, name := range strings.Fields(strings.ReplaceAll(said["variants"], "+", " ")) {
		if !slices.Contains(allVariants, name) {
			t.Fatalf("%s: there is no variant %s", source, name)
		}
		if *separately && !slices.Contains(p.variants, name) {
			p.variants = append(p.variants, name)
		}
	}
	for _, name := range p.modes {
		if !slices.ContainsFunc(modes, func(m mode) bool { return m.name == name }) {
			t.Fatalf("%s: there is no mode %s", source, name)
		}
	}
	if said["i386"] == "" {
		return []program{p}
	}
	narrow := p
	narrow.name += "-i386"
	narrow.flags = slices.Concat(p.flags, []string{"-m32", "-D_FILE_OFFSET_BITS=64"})
	return []program{p, narrow}
}

func (p program) runsIn(m mode) bool {
	if m.attach != nil && !p.attaches || strings.Contains(m.name, "record") && slices.Contains(p.flags, "-m32") {
		return false
	}
	if m.checks != "" && os.Getenv("BACKSTEP_TEST_PARANOID") == "" {
		return false
	}
	return len(p.modes) == 0 || slices.Contains(p.modes, cmp.Or(m.checks, m.name))
}

func TestPrograms(t *testing.T) {
	sources, err := filepath.Glob("testdata/*.c")
	testenv.Must(t, err)
	harness := testenv.Compile(t, harnessSource, "-c")
	for _, source := range sources {
		for _, p := range readProgram(t, source) {
			t.Run(p.name, func(t *testing.T) {
				t.Parallel()
				executable := p.compile(t, harness)
				for _, variant := range p.variants {
					t.Run(variant, func(t *testing.T) { p.compare(t, executable, variant) })
				}
			})
		}
	}
}

const harnessSource = "testdata/harness/harness.c"

// compile takes the harness as it is compiled with no flags.
func (p program) compile(t *testing.T, harness string) string {
	if len(p.flags) > 0 {
		harness = harnessSource
	}
	return testenv.Compile(t, p.source, append([]string{harness, "-pthread"}, p.flags...)...)
}

func (p program) prepare(t *testing.T, executable, variant string) *run {
	r := newRun(t, executable, variant)
	if p.isolated {
		r.isolate()
	}
	return r
}

// compare runs one variant natively, and then in each mode.
func (p program) compare(t *testing.T, executable, variant string) {
	want := p.prepare(t, executable, variant).in(native)
	if want.status != p.status {
		t.Fatalf("natively the status is %d, want %d. The output:\n%s", want.status, p.status, want.output)
	}
	for _, m := range modes {
		if !p.runsIn(m) {
			continue
		}
		t.Run(m.name, func(t *testing.T) {
			got := p.prepare(t, executable, variant).in(m)
			if got.status != want.status {
				t.Errorf("the status is %d, and natively %d", got.status, want.status)
			}
			reportDifference(t, "the output", got.output, want.output)
			reportDifference(t, "the files", got.files, want.files)
		})
	}
}

// reportDifference shows the lines that differ, or both texts if they are not of one length.
func reportDifference(t *testing.T, what, got, want string) {
	t.Helper()
	if got == want {
		return
	}
	gotLines, wantLines := strings.Split(got, "\n"), strings.Split(want, "\n")
	if len(gotLines) != len(wantLines) {
		t.Errorf("%s:\n%s\nand natively:\n%s", what, got, want)
		return
	}
	for i, line := range gotLines {
		if line != wantLines[i] {
			t.Errorf("line %d of %s:\n          %s\nnatively: %s", i+1, what, line, wantLines[i])
		}
	}
}
