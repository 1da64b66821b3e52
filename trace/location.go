package trace

import (
	"errors"
	"fmt"
	"path"
	"regexp"
	"strconv"
	"strings"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/decode/cexpr"
	"github.com/backstep-dev/backstep/trace/report"
)

// maxSites bounds the instructions of one range.
const maxSites = 4096

// location is a parsed -b:
//
//	[OBJECT:]FUNCTION[+OFFSET] | [OBJECT:]FILE:LINE | [*]0xADDRESS, then perhaps /COUNT or ..END
//	[OBJECT:]FUNCTION%return
type location struct {
	object   string // a pattern for the names of the files to look in
	function string
	source   string
	line     int
	// offset is from the function's start, or else it is the address.
	offset arch.Addr
	// exact says that the instruction was named, and no later one will do.
	exact    bool
	atReturn bool
	// A range has count instructions, or ends before end, which is like offset.
	count int
	end   arch.Addr
}

var (
	objectPattern  = regexp.MustCompile(`^([^:<(\[]+):([^:].*)$`)
	linePattern    = regexp.MustCompile(`^(.*[^:]):(\d+)$`)
	countPattern   = regexp.MustCompile(`^(.+)/(\d+)i?$`)
	endPattern     = regexp.MustCompile(`^(.+)\.\.((?:[^/]*\+|\*)?\d[[:alnum:]]*)$`)
	addressPattern = regexp.MustCompile(`^(?:(.*[^+])\+)?(\d[[:alnum:]]*)$`)
	returnPattern  = regexp.MustCompile(`^(.+)%return$`)
)

func parseLocation(text string) (l location, err error) {
	text = strings.TrimSpace(text)
	if parts := returnPattern.FindStringSubmatch(text); parts != nil {
		text, l.atReturn = parts[1], true
	}
	var end string
	if parts := countPattern.FindStringSubmatch(text); parts != nil {
		l.count, err = strconv.Atoi(parts[2])
		if err != nil || l.count < 1 || l.count > maxSites {
			return l, fmt.Errorf("a range has 1 to %d instructions", maxSites)
		}
		text = parts[1]
	} else if parts := endPattern.FindStringSubmatch(text); parts != nil {
		text, end = parts[1], parts[2]
	}
	if parts := linePattern.FindStringSubmatch(text); parts != nil {
		l.line, err = strconv.Atoi(parts[2])
		if err != nil || l.line < 1 {
			return l, fmt.Errorf("%s is not a line number", parts[2])
		}
		text = parts[1]
	}
	if parts := objectPattern.FindStringSubmatch(text); parts != nil {
		l.object, text = parts[1], parts[2]
	}
	if l.line > 0 {
		l.source = text
	} else {
		l.function, l.offset, l.exact, err = parseAddress(text)
	}
	if err != nil {
		return l, err
	}
	if end != "" {
		if strings.HasPrefix(end, "+") {
			end = l.function + end
		}
		var function string
		function, l.end, _, err = parseAddress(end)
		if err != nil {
			return l, err
		}
		if l.source != "" || function != "" && function != l.function || l.end <= l.offset {
			return l, errors.New("a range is FUNCTION+OFFSET..FUNCTION+OFFSET in one function, or ADDRESS..ADDRESS, and ends after it starts")
		}
	}
	l.exact = l.exact || l.isRange()
	if l.atReturn && (l.exact || l.function == "") {
		return l, errors.New("only a function's name can come before %return")
	}
	return l, nil
}

func parseAddress(text string) (function string, offset arch.Addr, exact bool, err error) {
	if rest, starred := strings.CutPrefix(text, "*"); starred {
		text, exact = rest, true
	}
	parts := addressPattern.FindStringSubmatch(text)
	switch {
	case text == "":
		return "", 0, false, errors.New("the location is empty")
	case parts == nil:
		return text, 0, exact, nil
	case parts[1] == "" && !exact && !strings.HasPrefix(text, "0x") && len(text) < 6:
		return "", 0, false, fmt.Errorf("write FILE:%s for a line, or 0x... for an address", text)
	}
	number, err := strconv.ParseUint(parts[2], 0, 63)
	if err != nil {
		return "", 0, false, fmt.Errorf("%s is not a number", parts[2])
	}
	return strings.TrimSpace(parts[1]), arch.Addr(number), true, nil
}

func (l *location) isRange() bool { return l.count > 0 || l.end > 0 }

// isIn reports whether the location is to be looked for in a file: "libc" matches libc.so.6.
func (l *location) isIn(file string) bool {
	for _, suffix := range []string{"", ".so*", ".[0-9]*", "-[0-9]*"} {
		if ok, _ := path.Match(path.Base(l.object)+suffix, path.Base(file)); ok {
			return true
		}
	}
	return l.object == ""
}

// probe is a request for hits.
type probe struct {
	*report.Request
	location
	// loose is set once the exact name has been looked for in vain.
	loose bool
	// missing says why the probe has no site yet. It is nil once it has had one.
	missing error
}

func (p *probe) String() string {
	if p.Kind == report.Watch {
		return "-w " + p.What
	}
	return "-b " + p.What
}

func parseProbes(requests []*report.Request) (probes []*probe, err error) {
	for _, request := range requests {
		if !isHitRequest(request) {
			continue
		}
		p := &probe{Request: request}
		if p.Kind == report.Watch {
			_, err = cexpr.Parse(p.What)
		} else {
			p.location, err = parseLocation(p.What)
		}
		if err != nil {
			return nil, fmt.Errorf("%v: %w", p, err)
		}
		for _, text := range p.expressions() {
			if _, err := cexpr.Parse(text); err != nil {
				return nil, fmt.Errorf("the expression %q: %w", text, err)
			}
		}
		probes = append(probes, p)
	}
	return probes, nil
}

func (p *probe) expressions() []string {
	if p.Condition == "" {
		return p.Values
	}
	return append([]string{p.Condition}, p.Values...)
}
