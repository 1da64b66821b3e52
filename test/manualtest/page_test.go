package manualtest

import (
	"regexp"
	"strings"
	"testing"
)

const shellPrompt, gdbPrompt = "$ ", "(gdb) "

// step is a command, and the lines that the page shows after it.
type step struct {
	prompt, command string
	shown           []string
}

type session struct {
	heading string
	steps   []*step
}

var (
	consoleBlock = regexp.MustCompile("(?ms)^```console\n(.*?)^```")
	// A backslash continues either on the next line.
	commandOrLine = regexp.MustCompile(`(?m)^(\$ |\(gdb\) )?((?:.*\\\n)*.*)\n`)
)

func parseSessions(page string) (sessions []session) {
	for section := range strings.SplitSeq(page, "\n## ") {
		heading, _, _ := strings.Cut(section, "\n")
		var steps []*step
		for _, block := range consoleBlock.FindAllStringSubmatch(section, -1) {
			for _, line := range commandOrLine.FindAllStringSubmatch(block[1], -1) {
				prompt, text := line[1], strings.ReplaceAll(line[2], "\\\n", "")
				if prompt != "" {
					steps = append(steps, &step{prompt: prompt, command: text})
				} else {
					last := steps[len(steps)-1]
					last.shown = append(last.shown, text)
				}
			}
		}
		if steps != nil {
			sessions = append(sessions, session{strings.TrimPrefix(heading, "# "), steps})
		}
	}
	return sessions
}

// varying lists what may differ between a page and a run. Whatever has the first form on the page may have the second.
var varying = []struct{ shown, printed string }{
	{`\.\.\.`, `.*`},
	{`\s+`, `\s+`},
	{`0x[0-9a-f]+`, `0x[0-9a-f]+`},
	{`\d+:0x[0-9a-f]+`, `\d+:0x[0-9a-f]+`}, // positions
	{`\d+\.\d+`, `\d+\.\d+`},               // times and sizes
	{`\d{4,}`, `\d+`},                      // process ids and seeds
	{`run \d+`, `run \d+`},
	{`process \d+`, `process \d+`},
	{`client=\d`, `client=\d+`}, // a descriptor
}

// printedNumber is a value from gdb, which is no id however long it is.
var printedNumber = regexp.MustCompile(`^\$\d+ = \d+$`)

func linePattern(shown string) string {
	var forms []string
	for _, v := range varying {
		forms = append(forms, "("+v.shown+")")
	}
	shown = strings.TrimSpace(shown)
	if printedNumber.MatchString(shown) {
		return `(?m:^` + regexp.QuoteMeta(shown) + `$)`
	}
	var pattern strings.Builder
	end := 0
	for _, match := range regexp.MustCompile(strings.Join(forms, "|")).FindAllStringSubmatchIndex(shown, -1) {
		pattern.WriteString(regexp.QuoteMeta(shown[end:match[0]]))
		for i, v := range varying {
			if match[2+2*i] >= 0 {
				pattern.WriteString(v.printed)
			}
		}
		end = match[1]
	}
	return `(?m:^\s*` + pattern.String() + regexp.QuoteMeta(shown[end:]) + `\s*?$)`
}

// firstMissing returns the first of the shown lines that the output lacks, or "".
func firstMissing(shown []string, output string) string {
	for _, line := range shown {
		if strings.TrimSpace(line) == "..." {
			continue
		}
		found := regexp.MustCompile(linePattern(line)).FindStringIndex(output)
		if found == nil {
			return line
		}
		output = output[found[1]:]
	}
	return ""
}

func TestOnlyIdsAndAddressesMayDiffer(t *testing.T) {
	shown := []string{"process 4100 at 0x401136 in f (...)", "$1 = 31337"}
	for output, want := range map[string]string{
		"process 7 at 0x55aa in f (n=1)\nmore\n$1 = 31337\n": "",
		"process 7 at 0x55aa in g (n=1)\n$1 = 31337\n":       shown[0],
		"process 7 at 0x55aa in f (n=1)\n$1 = 31338\n":       shown[1],
		"process 7 at 0x55aa in f (n=1)\n$1 = 313370\n":      shown[1],
		"$1 = 31337\nprocess 7 at 0x55aa in f (n=1)\n":       shown[1],
	} {
		if got := firstMissing(shown, output); got != want {
			t.Errorf("in %q, %q is missing, want %q", output, got, want)
		}
	}
}
