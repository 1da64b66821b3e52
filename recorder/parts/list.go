package parts

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/backstep-dev/backstep/decode/printable"
	"github.com/backstep-dev/backstep/linux/clock"
	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder"
)

// listings writes parts in each format. picked is the index of the one that Open would pick.
var listings = map[string]func(out *bufio.Writer, parts []recorder.Part, picked int){
	"text": listLines, "tree": listTree, "json": listJSON,
}

// List describes each part in a format: text, tree or json.
func List(source Source, format string, out, messages io.Writer) error {
	list := listings[format]
	if list == nil {
		return fmt.Errorf("there is no format %q for a list of parts: give text, tree or json", format)
	}
	r, err := open(source, messages)
	if err != nil {
		return err
	}
	defer r.Close()
	picked, _ := pick(r.parts, source.Part)
	buffered := bufio.NewWriter(out)
	list(buffered, r.parts, picked)
	return buffered.Flush()
}

// writeLine leaves any error to Flush.
func writeLine(out *bufio.Writer, n, picked int, text string) {
	mark := " "
	if n == picked {
		mark = "*"
	}
	_, _ = fmt.Fprintf(out, "%s%3d  %s\n", mark, n+1, text)
}

func listLines(out *bufio.Writer, parts []recorder.Part, picked int) {
	for n, part := range parts {
		writeLine(out, n, picked, Describe(part))
	}
}

// listTree puts each part under its origin.
func listTree(out *bufio.Writer, parts []recorder.Part, picked int) {
	const deepestIndent = 32
	following := make([][]int, len(parts)+1)
	for n, part := range parts {
		following[part.Origin.Part] = append(following[part.Origin.Part], n)
	}
	var walk func(origin, depth int)
	walk = func(origin, depth int) {
		for _, n := range following[origin] {
			writeLine(out, n, picked, strings.Repeat("  ", min(depth, deepestIndent))+describeInTree(parts[n], parts[0].Began))
			walk(n+1, depth+1)
		}
	}
	walk(0, 0)
}

func describeInTree(p recorder.Part, start clock.Time) string {
	if p.Began == 0 {
		return Describe(p)
	}
	times := fmt.Sprintf("from %.3f s", p.Began.Sub(start).Seconds())
	if p.Ended != 0 {
		times += fmt.Sprintf(" to %.3f s", p.Ended.Sub(start).Seconds())
	}
	text := fmt.Sprintf("%s (process %d, %s), which %s", strings.Join(p.Arguments, " "), p.PID, times, p.Ending)
	if p.Origin.Kind != recorder.NoOrigin {
		text = p.Origin.Kind.String() + ": " + text
	}
	return printable.Escape(text)
}

type listedPart struct {
	Part        int               `json:"part"`
	Default     bool              `json:"default"`
	PID         ptrace.TID        `json:"pid"`
	Parent      ptrace.TID        `json:"ppid,omitempty"`
	Origin      *listedOrigin     `json:"origin,omitempty"`
	Executable  string            `json:"executable"`
	Arguments   []string          `json:"arguments,omitempty"`
	Directory   string            `json:"directory,omitempty"`
	Date        time.Time         `json:"date,omitzero"`
	Began       clock.Time        `json:"begin_ns,omitempty"`
	Ended       clock.Time        `json:"end_ns,omitempty"`
	Ending      string            `json:"ending"`
	Failed      bool              `json:"failed"`
	Replayable  bool              `json:"replayable"`
	Descriptors []procfs.OpenFile `json:"descriptors,omitempty"`
}

type listedOrigin struct {
	Kind string        `json:"kind"`
	Part int           `json:"part"`
	Tick recorder.Tick `json:"tick"`
}

func listJSON(out *bufio.Writer, parts []recorder.Part, picked int) {
	encoder := json.NewEncoder(out)
	for n, p := range parts {
		listed := listedPart{
			Part: n + 1, Default: n == picked, PID: p.PID, Parent: p.Parent, Executable: p.Executable, Arguments: p.Arguments,
			Directory: p.Directory, Date: p.Date, Began: p.Began, Ended: p.Ended, Ending: p.Ending, Failed: p.Failed,
			Replayable: p.Replayable, Descriptors: p.Descriptors,
		}
		if p.Origin.Kind != recorder.NoOrigin {
			listed.Origin = &listedOrigin{p.Origin.Kind.String(), p.Origin.Part, p.Origin.Tick}
		}
		_ = encoder.Encode(listed) // Flush has the error
	}
}
