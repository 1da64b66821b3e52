// Package suggest finds the names that a mistyped one may have meant.
package suggest

import (
	"cmp"
	"iter"
	"slices"
	"strings"
)

const maxMatches = 5

// nearest returns the candidates that are a few edits from name or contain it, best first.
func nearest(name string, candidates iter.Seq[string]) []string {
	type match struct {
		name  string
		score int
	}
	var matches []match
	allowed := min(3, 1+len(name)/4)
	wanted := strings.ToLower(name)
	for candidate := range candidates {
		lower := strings.ToLower(candidate)
		last := lower[strings.LastIndexAny(lower, ":.")+1:] // people leave out qualifiers
		if d := min(distance(wanted, lower, allowed), distance(wanted, last, allowed)); d <= allowed {
			matches = append(matches, match{candidate, d})
		} else if len(name) >= 3 && strings.Contains(lower, wanted) {
			matches = append(matches, match{candidate, allowed + len(candidate)})
		}
	}
	slices.SortFunc(matches, func(a, b match) int { return cmp.Or(a.score-b.score, cmp.Compare(a.name, b.name)) })
	matches = slices.Compact(matches)
	var names []string
	for _, m := range matches[:min(len(matches), maxMatches)] {
		names = append(names, m.name)
	}
	return names
}

// Hint returns "; did you mean ...?" to end an error with, or "" if nothing is near.
func Hint(name string, candidates iter.Seq[string]) string {
	near := nearest(name, candidates)
	if len(near) == 0 {
		return ""
	}
	return "; did you mean " + strings.Join(near, ", ") + "?"
}

// IsSlip reports whether a and b differ by at most one wrong, missing or swapped letter.
func IsSlip(a, b string) bool { return distance(a, b, 1) <= 1 }

// distance counts insertions, deletions, changes and swaps. Past limit it is only a lower bound.
func distance(a, b string, limit int) int {
	if gap := max(len(a)-len(b), len(b)-len(a)); gap > limit {
		return gap
	}
	older, last, row := make([]int, len(b)+1), make([]int, len(b)+1), make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := 1; i <= len(a); i++ {
		older, last, row = last, row, older
		row[0] = i
		for j := 1; j <= len(b); j++ {
			row[j] = min(last[j], row[j-1], last[j-1]) + 1
			if a[i-1] == b[j-1] {
				row[j] = min(row[j], last[j-1])
			} else if i > 1 && j > 1 && a[i-1] == b[j-2] && a[i-2] == b[j-1] {
				row[j] = min(row[j], older[j-2]+1)
			}
		}
	}
	return row[len(b)]
}
