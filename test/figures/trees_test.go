package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/backstep-dev/backstep/test/testenv"
)

func runIn(b *testing.B, dir string, argv ...string) float64 {
	command := exec.Command(argv[0], argv[1:]...)
	command.Dir = dir
	return timed(func() {
		if output, err := command.CombinedOutput(); err != nil {
			b.Fatalf("%s: %v\n%s", command, err, output)
		}
	})
}

// recordTree times `backstep record`, and checks that the recording has a program so many times.
func recordTree(b *testing.B, dir, program string, times int, argv ...string) float64 {
	path := filepath.Join(b.TempDir(), "run.rec")
	took := runIn(b, dir, append([]string{testenv.Backstep(b), "record", "-o", path, "--"}, argv...)...)
	list, err := exec.Command(testenv.Backstep(b), "replay", "--list", path).Output()
	if err != nil || strings.Count(string(list), program) != times {
		b.Fatalf("the recording should have %s %d times, and has (%v):\n%s", program, times, err, list)
	}
	return took
}

// BenchmarkTestSuites edits a small package before each run, so that the tests are built again.
func BenchmarkTestSuites(b *testing.B) {
	for _, c := range []struct {
		argv                                            []string
		debianPackage, manifest, project, file, program string
		source                                          string
	}{
		{
			[]string{"go", "test"}, "golang", "go.mod", "module sums\n", "sums_test.go", "/sums.test ",
			"package sums\nimport \"testing\"\nfunc TestSum(t *testing.T) { sum := 0; for i := range [1000]int{} { sum += i }; if sum == -%d { t.Fail() } }\n",
		},
		{
			[]string{"cargo", "test", "--offline"}, "cargo", "Cargo.toml", "[package]\nname = \"sums\"\nversion = \"1.0.0\"\nedition = \"2021\"\n", "src/main.rs", "/deps/sums-",
			"fn main() {}\n#[test]\nfn sum() { assert_ne!((0..1000).sum::<i64>(), -%d); }\n",
		},
	} {
		b.Run(c.argv[0]+" test", func(b *testing.B) {
			testenv.Tool(b, c.argv[0], c.debianPackage)
			dir, edits := b.TempDir(), 0
			must(b, os.Mkdir(filepath.Join(dir, "src"), 0o700))
			must(b, os.WriteFile(filepath.Join(dir, c.manifest), []byte(c.project), 0o600))
			edit := func() {
				edits++
				must(b, os.WriteFile(filepath.Join(dir, c.file), fmt.Appendf(nil, c.source, edits), 0o600))
			}
			native := func() float64 {
				edit()
				return runIn(b, dir, c.argv...)
			}
			recorded := func() float64 {
				edit()
				return recordTree(b, dir, c.program, 1, c.argv...)
			}
			native() // builds the standard library's part
			took := inTurns(b, native, recorded)
			b.ReportMetric(1000*took[0], "native-ms")
			b.ReportMetric(1000*took[1], "recorded-ms")
			b.ReportMetric(took[1]/took[0], "x-native")
		})
	}
}

// BenchmarkTwoChildren needs two idle cores.
func BenchmarkTwoChildren(b *testing.B) {
	program := testenv.Compile(b, "testdata/children.c", "-O2")
	children := func(n int) func() float64 {
		return func() float64 { return recordTree(b, "", program, 1+n, program, fmt.Sprint(n)) }
	}
	took := inTurns(b, children(1), children(2))
	b.ReportMetric(1000*took[0], "one-ms")
	b.ReportMetric(1000*took[1], "two-ms")
	b.ReportMetric(took[1]/took[0], "x-one")
}
