package trace

import (
	"fmt"
	"path"
	"slices"

	"github.com/backstep-dev/backstep/debuginfo/suggest"
	"github.com/backstep-dev/backstep/debuginfo/symbols"
)

// A name shorter than this may well be one slip from a library's by chance.
const distinctLength = 5

// whyMissing explains a location that is in none of the images, and says whether a library that
// is loaded later may hold it.
func (p *process) whyMissing(pr *probe) (mayCome bool, reason error) {
	executable := p.space.Images[0]
	images := slices.DeleteFunc(slices.Clone(p.space.Images), func(i symbols.Image) bool { return !pr.isIn(i.Path) })
	switch {
	case len(images) == 0:
		return true, fmt.Errorf("%v: no file named %s is loaded", pr, pr.object)
	case pr.usdt != "":
		return pr.object == "*" || p.loadsLibraries() && pr.object == "", whyNoStaticProbe(pr, images)
	case pr.function == "" && pr.source == "":
		return false, fmt.Errorf("%v: that address is not in the program's code", pr)
	}
	wanted, what := pr.function, "function"
	list := func(image symbols.Image) []string { return image.Names(true) }
	if pr.starred != nil {
		wanted = "*" + wanted
	}
	source := p.sourceOf(pr)
	if pr.line > 0 {
		wanted, what, list = path.Base(source), "source file", symbols.Image.Sources
	}
	var names []string
	for _, image := range images {
		if pr.line > 0 {
			if _, known := image.Line(source, pr.line); known {
				return false, fmt.Errorf("%v: %s has no code at line %d or after it", pr, source, pr.line)
			}
		}
		names = append(names, list(image)...)
	}
	hint := suggest.Hint(wanted, slices.Values(names))
	if pr.line == 0 && source != "" {
		hint = " in " + source + hint
	} else if pr.line > 0 && wanted != source {
		hint = " in " + path.Dir(source) + hint
	}
	if !executable.HasDebugInfo() && (pr.source != "" || executable.Symbol("main") == nil) {
		hint += fmt.Sprintf(" (%s has no debug information: build it with -g, or install its debug package)", executable.Path)
	}
	if len(wanted) < distinctLength {
		names = list(executable)
	}
	isSlip := slices.ContainsFunc(names, func(name string) bool { return suggest.IsSlip(name, wanted) })
	mayCome = pr.object == "*" || pr.object == "" && p.loadsLibraries() && !isSlip
	if !mayCome && pr.object == "" {
		hint += fmt.Sprintf("\nIf it is in a library or program that is loaded later, write -b 'FILE:%s' or -b '*:%[1]s'.", pr.What)
	}
	return mayCome, fmt.Errorf("%v: there is no %s %s%s", pr, what, wanted, hint)
}

func (p *process) loadsLibraries() bool {
	return slices.ContainsFunc(p.space.Images, func(i symbols.Image) bool { return i.Imports("dlopen") || i.Imports("dlmopen") })
}
