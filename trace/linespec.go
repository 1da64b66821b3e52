package trace

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
)

// explicitOptions are those of gdb's explicit locations, and whether each takes a value.
var explicitOptions = map[string]bool{"source": true, "function": true, "line": true, "label": true, "qualified": false}

var (
	optionPattern = regexp.MustCompile(`(?:^|\s)-([a-z]+)\b`)
	quotedPattern = regexp.MustCompile(`(^|[:*])\s*(?:'([^']*)'|"([^"]*)")`)
	probePattern  = regexp.MustCompile(`^-(?:p|probe|probe-stap)\s+`)
	colonPattern  = regexp.MustCompile(`\s*(::?)\s*`)
)

// plainLinespec rewrites gdb's other ways to write a location: quotes, spaces, -probe and explicit locations.
func plainLinespec(text string) (_ string, err error) {
	text = probePattern.ReplaceAllString(strings.TrimSpace(text), usdtPrefix)
	if strings.HasPrefix(text, "-") && optionPattern.MatchString(text) {
		text, err = fromExplicit(text)
	}
	return colonPattern.ReplaceAllString(quotedPattern.ReplaceAllString(text, "$1$2$3"), "$1"), err
}

func fromExplicit(text string) (string, error) {
	given := map[string]string{}
	values := optionPattern.Split(text, -1)[1:]
	for i, match := range optionPattern.FindAllStringSubmatch(text, -1) {
		names := slices.DeleteFunc(slices.Collect(maps.Keys(explicitOptions)), func(name string) bool { return !strings.HasPrefix(name, match[1]) })
		if len(names) != 1 {
			return "", fmt.Errorf("-%s is not -source, -function, -line, -label or -qualified", match[1])
		}
		var value string
		if i < len(values) {
			value = strings.TrimSpace(values[i])
		}
		if value == "" && explicitOptions[names[0]] {
			return "", fmt.Errorf("-%s needs a value", names[0])
		}
		given[names[0]] = value
	}
	linespec, qualified := given["qualified"]
	function := linespec + given["function"]
	if qualified && !strings.Contains(strings.ReplaceAll(function, "::", ""), ":") && given["source"]+given["label"] == "" {
		function = "::" + strings.TrimPrefix(function, "::")
	}
	parts := []string{given["source"], function, given["label"]}
	if given["line"] != "" {
		parts = []string{given["source"], given["line"]}
	}
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), ":"), nil
}
