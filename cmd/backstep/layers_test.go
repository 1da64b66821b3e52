package main

import (
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/backstep-dev/backstep/test/testenv"
)

const module = "github.com/backstep-dev/backstep/"

// forbidden are imports, direct or not, that the layers allow and the design does not.
var forbidden = []struct{ from, to string }{
	{"gdbstub", "ptrace"},
	{"recorder/full/internal/record", "recorder/full/internal/replay"},
	{"recorder/full/internal/replay", "recorder/full/internal/record"},
}

// documentedLayers numbers the rows of the architecture's first table, by top-level folder.
func documentedLayers(t *testing.T) map[string]int {
	page, err := os.ReadFile("../../docs/architecture.md")
	testenv.Must(t, err)
	_, table, _ := strings.Cut(string(page), "|---|\n")
	table, _, _ = strings.Cut(table, "\n\n")
	layers := map[string]int{}
	for number, row := range strings.Split(table, "\n") {
		for _, name := range regexp.MustCompile("`(.*?)/`").FindAllStringSubmatch(strings.Split(row, "|")[1], -1) {
			if _, err := os.Stat("../../" + name[1]); err != nil {
				t.Errorf("docs/architecture.md names a folder that is gone: %v", err)
			}
			layers[name[1]] = number
		}
	}
	return layers
}

// dependencies lists, for each of the module's packages, those of them that it needs.
func dependencies(t *testing.T) map[string][]string {
	list, err := exec.Command("go", "list", "-f", `{{.ImportPath}} {{join .Deps " "}}`, module+"...").Output()
	testenv.Must(t, err)
	needs := map[string][]string{}
	for line := range strings.Lines(string(list)) {
		var names []string
		for _, path := range strings.Fields(line) {
			if name, ours := strings.CutPrefix(path, module); ours {
				names = append(names, name)
			}
		}
		needs[names[0]] = names[1:]
	}
	return needs
}

func TestImportsPointDownTheDocumentedLayers(t *testing.T) {
	layers, needs := documentedLayers(t), dependencies(t)
	layer := func(name string) int {
		folder, _, _ := strings.Cut(name, "/")
		number, found := layers[folder]
		if !found {
			t.Fatalf("give %s/ a row in docs/architecture.md", folder)
		}
		return number
	}
	for name, used := range needs {
		own := layer(name)
		for _, other := range used {
			if layer(other) < own {
				t.Errorf("%s must not depend on %s, which is in a layer above it", name, other)
			}
		}
	}
	for _, rule := range forbidden {
		if needs[rule.from] == nil || needs[rule.to] == nil {
			t.Errorf("the rule that %s must not depend on %s names a package that is gone", rule.from, rule.to)
		}
		if slices.Contains(needs[rule.from], rule.to) {
			t.Errorf("%s must not depend on %s", rule.from, rule.to)
		}
	}
}

func TestArchitectureNamesFilesThatExist(t *testing.T) {
	page, err := os.ReadFile("../../docs/architecture.md")
	testenv.Must(t, err)
	for _, name := range regexp.MustCompile("`([a-z]+/[a-z0-9_/.]+)`").FindAllStringSubmatch(string(page), -1) {
		_, err := os.Stat("../../" + name[1])
		if _, innerErr := os.Stat("../../recorder/full/internal/" + name[1]); err != nil && innerErr != nil {
			t.Errorf("docs/architecture.md names %s, which is gone", name[1])
		}
	}
}
