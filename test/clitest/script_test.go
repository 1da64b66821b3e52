package clitest

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/backstep-dev/backstep/test/testenv"
)

func TestScripts(t *testing.T) {
	bin := t.TempDir()
	testenv.Must(t, os.Symlink(testenv.Backstep(t), filepath.Join(bin, "backstep")))
	testscript.Run(t, testscript.Params{
		Dir:  "testdata",
		Cmds: map[string]func(*testscript.TestScript, bool, []string){"exits": exits},
		Setup: func(env *testscript.Env) error {
			env.Setenv("PATH", bin+":"+env.Getenv("PATH"))
			return nil
		},
	})
}

func exits(ts *testscript.TestScript, negated bool, args []string) {
	if negated || len(args) < 2 {
		ts.Fatalf("usage: exits STATUS PROGRAM ARGS...")
	}
	status := 0
	err := ts.Exec(args[1], args[2:]...)
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		status = exit.ExitCode()
	} else {
		ts.Check(err)
	}
	if strconv.Itoa(status) != args[0] {
		ts.Fatalf("the exit status is %d, not %s", status, args[0])
	}
}

var (
	commandLine = regexp.MustCompile("(?m)(?:^|[ `|(/])backstep ([^`|#)\n]*)")
	option      = regexp.MustCompile(`(?:^|[\s\[(` + "`" + `])(--[a-z][a-z-]*|-[a-z]\b)`)
	optionCell  = regexp.MustCompile("(?m)^\\| (`-[^|]*)")
	optionHelp  = regexp.MustCompile(`(?m)^ +(?:-\w, )?--[\w-]+`)
	summaryLine = regexp.MustCompile(`(?m)^  backstep ([a-z-]+) `)
)

func options(text string) (names []string) {
	for _, match := range option.FindAllStringSubmatch(text, -1) {
		names = append(names, match[1])
	}
	return names
}

// uses lists the options on backstep's command lines in a text, by subcommand. The stub's are under "".
func uses(text string, subcommands []string) map[string][]string {
	used := map[string][]string{}
	for _, match := range commandLine.FindAllStringSubmatch(text, -1) {
		line, _, _ := strings.Cut(match[1], " -- ")
		command, _, _ := strings.Cut(line, " ")
		if !slices.Contains(subcommands, command) {
			command = ""
			line, _, _ = strings.Cut(line, " ./") // the program's own arguments follow
		}
		used[command] = append(used[command], options(line)...)
	}
	return used
}

func read(t *testing.T, path string) string {
	text, err := os.ReadFile(path)
	testenv.Must(t, err)
	return string(text)
}

func TestTheScriptHasEveryDocumentedOption(t *testing.T) {
	help := func(command string) string {
		text, err := exec.Command(testenv.Backstep(t), strings.Fields(command+" --help")...).Output()
		testenv.Must(t, err)
		return string(text)
	}
	commands := []string{""}
	for _, match := range summaryLine.FindAllStringSubmatch(help(""), -1) {
		commands = append(commands, match[1])
	}
	script := read(t, "testdata/options.txtar")
	accepted := uses(script, commands)
	require := func(source, command string, wanted []string) {
		for _, name := range wanted {
			if !slices.Contains(accepted[command], name) {
				t.Errorf("%s has `backstep %s %s`, and testdata/options.txtar does not", source, command, name)
			}
		}
	}
	for _, command := range commands {
		require("--help", command, options(strings.Join(optionHelp.FindAllString(help(command), -1), " ")))
	}
	pages, err := filepath.Glob("../../docs/*.md")
	testenv.Must(t, err)
	for _, page := range append(pages, "../../README.md") {
		text := read(t, page)
		for command, names := range uses(text, commands) {
			require(page, command, names)
		}
		for _, cell := range optionCell.FindAllStringSubmatch(text, -1) {
			for _, name := range options(cell[1]) {
				if !slices.Contains(options(script), name) {
					t.Errorf("a table of %s has %s, and testdata/options.txtar does not", page, name)
				}
			}
		}
	}
}
