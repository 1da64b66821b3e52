package main

import (
	"os"
	"strings"
	"testing"
)

func TestResultsBecomeATable(t *testing.T) {
	const output = "goos: linux\n" +
		"BenchmarkX/python3_-c_pass-2  \t 3\t 1200 ns/op\t 12345 native-ms\t 8.000 x-native\n" +
		"BenchmarkY-2 \t 3\t 0.5000 x-native\nPASS\n"
	s := section{subject: "Program", columns: []column{{"native-ms", "ms"}, {"x-native", "Times"}}, mean: "x-native"}
	const want = "| Program | ms | Times |\n|---|---:|---:|\n| python3 -c pass | 12,300 | 8 |\n| plain | | 0.5 |\n| **Geometric mean** | | 2 |\n"
	if got, err := s.table(parseRows(output, "plain")); got != want {
		t.Errorf("got (%v)\n%s", err, got)
	}
	s.columns[0].unit = "renamed"
	if _, err := s.table(parseRows(output, "plain")); err == nil {
		t.Error("a column that no benchmark fills was accepted")
	}
}

func TestEachSectionHasItsOwnPlaceAndBenchmarks(t *testing.T) {
	page, err := os.ReadFile("../../" + pagePath)
	if err != nil {
		t.Fatal(err)
	}
	text := string(page)
	for _, s := range sections {
		if text, err = replaceBlock(text, s.name, "fresh\n"); err != nil {
			t.Fatal(err)
		}
		for _, b := range s.benchmarks {
			if find("(Benchmark"+b.name+")", "grep", "-rh", "^func Benchmark"+b.name+"(", "../../"+b.pkg) != "Benchmark"+b.name {
				t.Errorf("%s has no Benchmark%s", b.pkg, b.name)
			}
		}
	}
	if fresh, places := strings.Count(text, "-->\nfresh\n<!--"), strings.Count(text, "<!-- end"); fresh != len(sections) || places != fresh {
		t.Errorf("%d sections filled %d of %d places", len(sections), fresh, places)
	}
}
