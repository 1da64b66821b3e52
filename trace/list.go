package trace

import (
	"bufio"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/debuginfo/symbols"
	"github.com/backstep-dev/backstep/decode/printable"
	"github.com/backstep-dev/backstep/ftrace"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/trace/kernel"
	"github.com/backstep-dev/backstep/trace/report"
)

// listed is a line of --list.
type listed struct {
	Kind      report.Kind `json:"kind"`
	Name      string      `json:"name"`
	Object    string      `json:"object,omitempty"`
	PC        uint64      `json:"pc,omitempty"`
	File      string      `json:"file,omitempty"`
	Line      int         `json:"line,omitempty"`
	Arguments []string    `json:"arguments,omitempty"`
}

// errListed ends the run of a program once its libraries are known, before any of its own code.
var errListed = errors.New("the list is complete")

// everythingToList stands in for a lack of requests.
func everythingToList() []*report.Request {
	return []*report.Request{{Kind: report.Breakpoint, What: "*"}, {Kind: report.Breakpoint, What: anyStaticProbe}}
}

const anyStaticProbe = usdtPrefix + "*:*"

func (s *session) runList(requests []*report.Request) (err error) {
	if s.Format != "text" && s.Format != "json" {
		return errors.Join(errors.New("--list writes text or json"), s.close())
	}
	s.probes = slices.DeleteFunc(s.probes, func(pr *probe) bool { return pr.Kind == report.Watch })
	s.listing, err = listKernel(slices.DeleteFunc(requests, isHitRequest))
	switch {
	case err != nil || len(s.probes) == 0:
	case s.From.Path != "":
		if err = s.openRecording(nil); err == nil {
			err = ptrace.Run(s.replay)
		}
	default:
		err = ptrace.Run(s.run)
	}
	if err == nil && len(s.probes) == 0 {
		err = s.list(nil)
	}
	if errors.Is(err, errListed) {
		err = nil
	}
	return cmp.Or(err, s.close())
}

func listKernel(requests []*report.Request) (lines []listed, err error) {
	if len(requests) == 0 {
		return nil, nil
	}
	fs, err := ftrace.Open()
	if err != nil {
		return nil, err
	}
	defer fs.Close()
	for _, request := range requests {
		names, err := kernel.List(fs, request)
		if err != nil {
			return nil, err
		}
		for _, name := range names {
			lines = append(lines, listed{Kind: report.Kernel, Name: name})
		}
	}
	return lines, nil
}

// list writes what the probes stand for in some processes, and returns errListed if it could.
func (s *session) list(processes []*process) error {
	for _, pr := range s.probes {
		seen := map[listedPlace]bool{}
		for _, p := range processes {
			if err := p.list(pr, seen); err != nil {
				return err
			}
		}
		if len(seen) == 0 && pr.What != anyStaticProbe {
			_, err := processes[0].whyMissing(pr)
			return err
		}
	}
	return cmp.Or(s.writeList(), errListed)
}

// listedPlace is the same in every process that has the file.
type listedPlace struct {
	file *symbols.File
	pc   arch.Addr
}

func (p *process) list(pr *probe, seen map[listedPlace]bool) error {
	add := func(image symbols.Image, pc arch.Addr, line listed) {
		if at := (listedPlace{image.File, pc}); !seen[at] {
			line.Kind, line.Object, line.PC = report.Breakpoint, image.Path, uint64(pc+image.Bias)
			seen[at], p.session.listing = true, append(p.session.listing, line)
		}
	}
	if pr.starred != nil && !slices.ContainsFunc(p.space.Images, func(i symbols.Image) bool { return i.Symbol(pr.function) != nil }) {
		pr.takeStarAsWildcard()
	}
	if pr.pattern != nil { // there may be too many to look each up in the debug information
		for _, image := range p.space.Images {
			if pr.isIn(image.Path) {
				for _, function := range p.matches(pr, image) {
					add(image, function.Start, listed{Name: function.PlainName()})
				}
			}
		}
		return nil
	}
	spots, err := p.resolveAnyhow(pr, p.space.Images)
	for _, at := range spots {
		place := at.scope.Place()
		line := listed{Name: cmp.Or(place.Function, pr.What), File: place.File, Line: place.Line}
		if at.static != nil {
			line.Name, line.Arguments = usdtPrefix+staticName(at.static), at.static.Arguments
		}
		add(at.image, at.scope.PC, line)
	}
	return err
}

func (s *session) writeList() error {
	if err := s.output.file.Begin(); err != nil {
		return err
	}
	out := bufio.NewWriter(s.output.file)
	for _, line := range s.listing {
		text := line.String()
		if s.Format == "json" {
			line.Name, line.Object, line.File = printable.Escape(line.Name), printable.Escape(line.Object), printable.Escape(line.File)
			encoded, _ := json.Marshal(line) // it has only strings and numbers
			text = string(encoded)
		}
		_, _ = fmt.Fprintln(out, text) // Flush has the error
	}
	return out.Flush()
}

// String begins with what can be given to -b or -k.
func (l listed) String() string {
	text := l.Name
	if l.Object != "" {
		text = fmt.Sprintf("%s:%s  %v", path.Base(l.Object), l.Name, arch.Addr(l.PC))
	}
	if l.Arguments != nil {
		text += "  " + strings.Join(l.Arguments, " ")
	}
	if l.File != "" {
		text += fmt.Sprintf("  at %s:%d", path.Base(l.File), l.Line)
	}
	return printable.Escape(text)
}
