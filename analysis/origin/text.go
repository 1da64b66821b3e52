package origin

import (
	"encoding/json"
	"fmt"
	"io"
	"path"
	"strings"
	"unicode/utf16"

	"github.com/backstep-dev/backstep/decode/printable"
)

// Formats are those that Write takes.
var Formats = []string{"text", "json"}

// Write prints an explanation in one of the Formats, with all of the program's text escaped.
func (e *Explanation) Write(out io.Writer, format string) error {
	text := e.text
	if format == "json" {
		text = e.json
	}
	_, err := io.WriteString(out, text())
	return err
}

// json also escapes what JSON allows and a terminal would act on.
func (e *Explanation) json() string {
	encoded, _ := json.Marshal(e) // it has only strings and numbers
	var text strings.Builder
	for _, r := range string(encoded) {
		if !printable.NeedsEscape(r) {
			text.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&text, `\u%04x`, unit)
		}
	}
	return text.String() + "\n"
}

func (s *Site) function() string {
	if s.File == "" && strings.Contains(s.Function, "0x") { // an address
		return s.Function
	}
	return s.Function + "()"
}

func (s *Site) place() string {
	if s.File == "" {
		return ""
	}
	if s.Line == 0 {
		return path.Base(s.File)
	}
	return fmt.Sprintf("%s:%d", path.Base(s.File), s.Line)
}

// String gives the function and the line.
func (s *Site) String() string {
	if s.File == "" {
		return s.function()
	}
	return s.function() + " at " + s.place()
}

func (e *Explanation) text() string {
	t := &table{site: e.Site, shown: map[string]int{}}
	switch {
	case e.Failure != "":
		t.line("%s in %v: %s", e.Failure, &e.Site, e.Subject)
	case len(e.Chain) > 0:
		t.line("In %v: %s", &e.Site, e.Subject)
	default:
		t.line("%s", e.Subject)
	}
	t.steps(e.Chain, "  ")
	for _, finding := range e.Findings {
		t.line("%s", strings.ToUpper(finding[:1])+finding[1:])
	}
	clear(t.shown)
	t.steps(e.Heap, "  ")
	return t.String()
}

// table lines up the steps of an explanation.
type table struct {
	site  Site
	rows  [][]string // a row of one cell is a whole line
	shown map[string]int
}

func (t *table) line(format string, args ...any) { t.row(fmt.Sprintf(format, args...)) }

func (t *table) row(cells ...string) {
	for i, cell := range cells {
		cells[i] = printable.Escape(cell)
	}
	t.rows = append(t.rows, cells)
}

// steps leaves out the later rounds of a loop.
func (t *table) steps(steps []Step, indent string) {
	const mostRounds = 3
	omitted := 0
	for i, step := range steps {
		key := fmt.Sprint(indent, step.Kind, &step.Site)
		t.shown[key]++
		if t.shown[key] > mostRounds && i < len(steps)-1 {
			omitted++
			continue
		}
		if omitted > 0 {
			t.line("%s(%d more on these lines)", indent, omitted)
		}
		omitted = 0
		t.step(step, indent)
	}
}

func (t *table) step(s Step, indent string) {
	const longestSource, longestFunction = 72, 40
	var notes []string
	if s.Variable != "" {
		notes = append(notes, "to "+s.Variable)
	}
	if s.Detail != "" {
		notes = append(notes, s.Detail)
	}
	if s.PID != t.site.PID {
		notes = append(notes, fmt.Sprint("in process ", s.PID))
	} else if s.TID != t.site.TID {
		notes = append(notes, fmt.Sprint("in thread ", s.TID))
	}
	t.row(indent+string(s.Kind), shorten(s.function(), longestFunction), s.place(), shorten(s.Source, longestSource), s.Moment.String())
	if len(notes) > 0 {
		t.row("", strings.Join(notes, "; "))
	}
	for _, input := range s.Inputs {
		if len(input.Chain) > 0 {
			t.line("%s%s", indent, input.Subject)
			t.steps(input.Chain, indent+"  ")
		}
	}
}

func shorten(text string, longest int) string {
	if runes := []rune(text); len(runes) > longest {
		return string(runes[:longest-3]) + "..."
	}
	return text
}

// String pads each cell but the last of its row.
func (t *table) String() string {
	var widths [4]int
	for _, row := range t.rows {
		for i, cell := range row[:len(row)-1] {
			widths[i] = max(widths[i], len([]rune(cell))+2)
		}
	}
	var text strings.Builder
	for _, row := range t.rows {
		line := ""
		for i, cell := range row[:len(row)-1] {
			line += fmt.Sprintf("%-*s", widths[i], cell)
		}
		text.WriteString(strings.TrimRight(line+row[len(row)-1], " ") + "\n")
	}
	return text.String()
}
