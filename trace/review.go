package trace

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/backstep-dev/backstep/decode/printable"
	"github.com/backstep-dev/backstep/trace/report"
)

// warn says a thing once.
func (s *session) warn(format string, args ...any) {
	if text := fmt.Sprintf(format, args...); !slices.Contains(s.said, text) {
		s.said = append(s.said, text)
		lines := strings.Split(text, "\n")
		for i, line := range lines {
			lines[i] = printable.Escape(line)
		}
		_, _ = fmt.Fprintf(s.Messages, "backstep: %s\n", strings.Join(lines, "\n"))
	}
}

// review refuses, before the program runs, the locations and names that are nowhere to be found.
func (s *session) review(p *process, sites []*site) error {
	var failures, waiting []error
	known := map[string]bool{} // of each expression: whether it means something anywhere
	for _, pr := range s.probes {
		own := slices.DeleteFunc(slices.Clone(sites), func(at *site) bool { return at.probe != pr })
		if len(own) == 0 && pr.Kind == report.Watch {
			failures = append(failures, pr.unknown)
		} else if len(own) == 0 {
			var mayCome bool
			mayCome, pr.missing = p.whyMissing(pr)
			switch {
			case pr.isSecondEnd():
			case mayCome:
				waiting = append(waiting, pr.missing)
			default:
				failures = append(failures, pr.missing)
			}
		}
		for _, text := range pr.expressions() {
			known[text] = known[text] || len(own) == 0 || slices.ContainsFunc(own, func(at *site) bool { return at.unknown[text] == nil })
		}
	}
	for _, at := range sites {
		for _, text := range at.probe.expressions() {
			if !known[text] {
				failures, known[text] = append(failures, at.unknown[text]), true
			}
		}
	}
	if len(failures) == 0 {
		for _, reason := range waiting {
			s.warn("%v (waiting for it to be loaded)", reason)
		}
	}
	return errors.Join(failures...)
}

// checkAllFound fails a trace that was otherwise good, if a location never came.
func (s *session) checkAllFound() error {
	var failures []error
	for _, pr := range s.probes {
		if pr.Kind == report.Breakpoint && pr.missing != nil && !pr.isSecondEnd() {
			failures = append(failures, fmt.Errorf("never found: %w", pr.missing))
		}
	}
	return errors.Join(failures...)
}
