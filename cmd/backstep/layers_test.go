package main

import (
	"os"
	"os/exec"
	"path"
	"regexp"
	"strings"
	"testing"

	"github.com/backstep-dev/backstep/internal/testenv"
)

const module = "github.com/backstep-dev/backstep/"

// documentedLayers numbers the rows of the architecture's first table, by package.
func documentedLayers(t *testing.T) map[string]int {
	page, err := os.ReadFile("../../docs/architecture.md")
	testenv.Must(t, err)
	_, table, _ := strings.Cut(string(page), "|---|\n")
	table, _, _ = strings.Cut(table, "\n\n")
	layers := map[string]int{}
	for number, row := range strings.Split(table, "\n") {
		public, internal, _ := strings.Cut(strings.Split(row, "|")[2], "(")
		for prefix, names := range map[string]string{"": public, "internal/": internal} {
			for _, name := range regexp.MustCompile("`(.*?)`").FindAllStringSubmatch(names, -1) {
				if _, err := os.Stat("../../" + prefix + name[1]); err != nil {
					t.Errorf("docs/architecture.md names a package that is gone: %v", err)
				}
				layers[module+prefix+name[1]] = number
			}
		}
	}
	return layers
}

func TestImportsPointDownTheDocumentedLayers(t *testing.T) {
	layers := documentedLayers(t)
	layer := func(name string) int {
		for dir := name; dir != "."; dir = path.Dir(dir) {
			if number, found := layers[dir]; found {
				return number
			}
		}
		t.Fatalf("give %s a row in docs/architecture.md", name)
		return 0
	}
	list, err := exec.Command("go", "list", "-f", `{{.ImportPath}} {{join .Deps " "}}`, module+"...").Output()
	testenv.Must(t, err)
	for line := range strings.Lines(string(list)) {
		names := strings.Fields(line)
		own := layer(names[0])
		for _, used := range names[1:] {
			if strings.HasPrefix(used, module) && layer(used) < own || names[0] == module+"gdbstub" && used == module+"ptrace" {
				t.Errorf("%s must not depend on %s", names[0], used)
			}
		}
	}
}
