package testenv

import (
	"regexp"
	"strings"
	"testing"
)

// Debugger is a running gdb.
type Debugger struct{ *Process }

const prompt = "<<gdb>>"

// StartGDB starts the gdb at path, with local libraries and none of their debug information.
// The arguments follow its own.
func StartGDB(t testing.TB, path string, args ...string) *Debugger {
	t.Helper()
	options := []string{"-nx", "-q"}
	for _, setting := range []string{
		"confirm off", "pagination off", "width 0", "sysroot", "debug-file-directory",
		"debuginfod enabled off", "auto-load off", "breakpoint pending on", "remotetimeout 60",
	} {
		options = append(options, "-iex", "set "+setting)
	}
	d := &Debugger{Start(t, path, append(options, args...)...)}
	d.Do("set prompt " + prompt) // not by an argument, which `info os` would show
	return d
}

// Reply returns the output up to the next prompt.
func (d *Debugger) Reply() string {
	d.t.Helper()
	return d.Expect(`(?s)^(.*?)` + prompt)[1]
}

// Do runs a command and returns its output, which must match each of the patterns.
func (d *Debugger) Do(command string, patterns ...string) string {
	d.t.Helper()
	d.Send(command)
	output := d.Reply()
	for _, pattern := range patterns {
		if !regexp.MustCompile("(?s)" + pattern).MatchString(output) {
			d.t.Fatalf("%s printed %q, want a match for %s", command, output, pattern)
		}
	}
	return output
}

// Script runs a command a line. After " => " comes a pattern for its output.
// A command without one must print no error.
func (d *Debugger) Script(script string) {
	d.t.Helper()
	for line := range strings.Lines(strings.TrimSpace(script)) {
		command, pattern, checked := strings.Cut(strings.TrimSpace(line), " => ")
		if output := d.Do(command, pattern); !checked && complaint.MatchString(output) {
			d.t.Fatalf("%s printed %q", command, output)
		}
	}
}

var complaint = regexp.MustCompile(`(?i)error|cannot|could not|couldn't|undefined|no symbol|not being run|failure`)

// Print returns the value of an expression.
func (d *Debugger) Print(expression string) string {
	d.t.Helper()
	_, value, _ := strings.Cut(d.Do("print "+expression, `\$\d+ = `), " = ")
	return strings.TrimSpace(value)
}
