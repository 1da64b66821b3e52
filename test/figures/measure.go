package main

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"time"
)

// row is one benchmark's results, by unit.
type row struct {
	label  string
	values map[string]float64
}

func (s section) measure() (rows []row, err error) {
	for _, b := range s.benchmarks {
		command := exec.Command("go", "test", b.pkg, "-run=^$", "-bench=^Benchmark"+b.name+"$", fmt.Sprintf("-benchtime=%dx", b.rounds), "-timeout=20m")
		command.Env = append(os.Environ(), "CI=true") // so that a missing tool is an error, not a missing row
		output, err := command.CombinedOutput()
		found := parseRows(string(output), b.label)
		if err != nil || found == nil {
			return nil, fmt.Errorf("%s gave no results (%v):\n%s", command, err, output)
		}
		rows = append(rows, found...)
	}
	return rows, nil
}

var resultLine = regexp.MustCompile(`(?m)^Benchmark[^/\s]+?(?:/(\S+?))?(?:-\d+)?\s+\d+\s+(.*)$`)

// parseRows labels each row by its sub-benchmark, if it has one.
func parseRows(output, label string) (rows []row) {
	for _, match := range resultLine.FindAllStringSubmatch(output, -1) {
		r := row{cmp.Or(strings.NewReplacer("_", " ", "/", ", ").Replace(match[1]), label), map[string]float64{}}
		for fields := strings.Fields(match[2]); len(fields) >= 2; fields = fields[2:] {
			if value, err := strconv.ParseFloat(fields[0], 64); err == nil {
				r.values[fields[1]] = value
			}
		}
		rows = append(rows, r)
	}
	return rows
}

// find returns the first submatch of a pattern in what a command prints.
func find(pattern string, argv ...string) string {
	output, _ := exec.Command(argv[0], argv[1:]...).CombinedOutput() // what fails is shown as unknown
	if match := regexp.MustCompile(pattern).FindSubmatch(output); match != nil {
		return string(match[1])
	}
	return "(unknown)"
}

// circumstances names the day, the commit, the machine and the versions of the tools.
func circumstances(tools []string) string {
	processor := func(field string) string { return find(field+`\s*: (.*)`, "cat", "/proc/cpuinfo") }
	machine := fmt.Sprintf("%d cores of %s, family %s model %s", runtime.NumCPU(), processor("model name"), processor("cpu family"), processor("model"))
	if find(`(hypervisor)`, "cat", "/proc/cpuinfo") == "hypervisor" {
		machine += " (virtual)"
	}
	facts := []string{machine, "Linux " + find(`^(\d+\.\d+)`, "uname", "-r")}
	for _, tool := range tools {
		argv, special := versionCommands[tool]
		if !special {
			argv = []string{tool, "--version"}
		}
		facts = append(facts, tool+" "+find(`(\d+\.\d+(\.\d+)?)`, argv...))
	}
	return fmt.Sprintf("%s, commit %s: %s.", time.Now().Format(time.DateOnly), find(`^([0-9a-f]+)\n`, "git", "rev-parse", "--short", "HEAD"), strings.Join(facts, ", "))
}

var versionCommands = map[string][]string{
	"lua":     {"lua5.4", "-v"},
	"python3": {"/usr/bin/python3", "--version"},
	"redis":   {"redis-server", "--version"},
	"libipt":  {"sh", "-c", `basename "$(realpath "$(gcc -print-file-name=libipt.so)")"`},
}
