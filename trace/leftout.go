package trace

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// warnOfLeftOut names the values that some hits will lack.
func (s *session) warnOfLeftOut(sites []*site) {
	const mostNamed = 4
	lacking := map[string][]*site{}
	for _, at := range sites {
		for _, text := range at.probe.Values {
			if at.unknown[text] != nil {
				lacking[text] = append(lacking[text], at)
			}
		}
	}
	for _, text := range slices.Sorted(maps.Keys(lacking)) {
		var names []string
		for _, at := range lacking[text] {
			names = append(names, at.name)
		}
		names = slices.Compact(names)
		if len(names) > mostNamed {
			names = append(names[:mostNamed], fmt.Sprintf("and %d more", len(names)-mostNamed))
		}
		s.warn("%q is left out where it is not in scope: at %s", text, strings.Join(names, ", "))
		if lost := lacking[text][0].image.LostDebugInfo(); lost != nil {
			s.warn("%v", lost)
		}
	}
}
