package trace

import (
	"errors"
	"fmt"
	"path"
	"regexp"
	"strconv"
	"strings"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/debuginfo/symbols"
	"github.com/backstep-dev/backstep/decode/cexpr"
	"github.com/backstep-dev/backstep/trace/report"
)

// The limits on the instructions of one range, and on the functions of one wildcard.
const maxSites, maxMatches = 4096, 1000

const returnSuffix = "%return"

// location is a parsed -b:
//
//	[OBJECT:][FILE:]FUNCTION[+OFFSET] | [OBJECT:][FILE:]LINE | [*]0xADDRESS, then perhaps /COUNT or ..END
//	[OBJECT:][FILE:]FUNCTION%return | [FILE:]FUNCTION:LABEL | [OBJECT:]usdt:[PROVIDER:]NAME
type location struct {
	object   string // a pattern for the names of the files to look in
	function string
	// pattern is set if function has a wildcard. A leading star is one only if it does not take a
	// function's address, as in gdb: until that is known, the pattern waits in starred.
	pattern, starred *symbols.Pattern
	source           string
	line             int
	// usdt is a pattern for PROVIDER:NAME.
	usdt string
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
	addressPattern = regexp.MustCompile(`^(?:(.*[^+])\+\s*)?(\d[[:alnum:]]*)$`)
	returnPattern  = regexp.MustCompile(`^(.+)` + returnSuffix + `$`)
	bareLine       = regexp.MustCompile(`^\d{1,5}$`)
	sourcePattern  = regexp.MustCompile(`(?i)\.(c|cc|cp|cpp|cxx|c\+\+|h|hh|hpp|hxx|inc|inl|ipp|tcc|m|mm|s|asm|go|rs|zig|d|f|f\d\d|for|ad[bs]|pas|swift|y|l)$`)
	versionPattern = regexp.MustCompile(`@@?[A-Z][\w.]*$`)
)

func parseLocation(text string) (l location, err error) {
	text, err = plainLinespec(text)
	if err != nil {
		return l, err
	}
	if parts := usdtPattern.FindStringSubmatch(text); parts != nil {
		return parseUSDT(parts[1], parts[2])
	}
	if bareLine.MatchString(text) {
		text = mainSource + ":" + text
	}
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
	if l.line > 0 {
		l.source = text
		if parts := objectPattern.FindStringSubmatch(text); parts != nil {
			l.object, l.source = parts[1], parts[2]
		}
	} else if err := l.parseFunction(text); err != nil {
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
		if l.line > 0 || function != "" && function != l.function || l.end <= l.offset {
			return l, errors.New("a range is FUNCTION+OFFSET..FUNCTION+OFFSET in one function, or ADDRESS..ADDRESS, and ends after it starts")
		}
	}
	l.exact = l.exact || l.isRange()
	if l.isRange() {
		l.starred = nil
	}
	if l.atReturn && (l.exact || l.function == "") {
		return l, errors.New("only a function's name can come before %return")
	}
	return l, nil
}

// mainSource stands for the file that holds main, where gdb looks for a line without a file.
const mainSource = "\x00"

// parseFunction takes what is left of a location that has no line.
func (l *location) parseFunction(text string) (err error) {
	for range 2 {
		parts := objectPattern.FindStringSubmatch(text)
		switch {
		case parts == nil:
		case sourcePattern.MatchString(parts[1]) && l.source == "":
			l.source, text = parts[1], parts[2]
		case l.object == "":
			l.object, text = parts[1], parts[2]
		}
	}
	text = versionPattern.ReplaceAllString(text, "")
	rest, starred := strings.CutPrefix(text, "*")
	if pattern := symbols.NewPattern(text); pattern != nil && (!starred || rest == "" || l.atReturn || symbols.NewPattern(rest) != nil) {
		l.function, l.pattern = text, pattern
		return nil
	}
	l.function, l.offset, l.exact, err = parseAddress(text)
	if starred && l.function == rest {
		l.starred = symbols.NewPattern(text)
	}
	return err
}

func parseAddress(text string) (function string, offset arch.Addr, exact bool, err error) {
	if rest, starred := strings.CutPrefix(text, "*"); starred {
		rest = strings.TrimSpace(rest)
		if strings.HasPrefix(rest, "(") && strings.HasSuffix(rest, ")") && !strings.HasPrefix(rest, "(anonymous") {
			rest = rest[1 : len(rest)-1]
		}
		text, exact = strings.TrimPrefix(rest, "&"), true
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

func (l *location) takeStarAsWildcard() {
	l.function, l.pattern, l.starred, l.exact = "*"+l.function, l.starred, nil, false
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
	loose, wasFound bool
	// unknown is why a watch names nothing in some program.
	unknown error
	// missing says why the probe has no site yet. It is nil once it has had one.
	missing error
	// outsideLoader is set once it has been found in another file than the dynamic loader.
	outsideLoader bool
	// times, unless nil, is the user's request, of whose calls this probe sees one end: see callTimer.
	times *report.Request
}

// waits reports whether the probe is meant for files that are still to be loaded.
func (p *probe) waits() bool { return p.missing != nil || strings.ContainsAny(p.object, "*?[") }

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
