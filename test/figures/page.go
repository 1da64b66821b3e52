package main

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
)

// table leaves a cell empty where its row lacks the unit.
func (s section) table(rows []row) (string, error) {
	if s.mean != "" {
		logs := 0.0
		for _, r := range rows {
			logs += math.Log(r.values[s.mean])
		}
		rows = append(rows, row{"**Geometric mean**", map[string]float64{s.mean: math.Exp(logs / float64(len(rows)))}})
	}
	head, rule := "| "+s.subject+" |", "|---|"
	for _, c := range s.columns {
		if !slices.ContainsFunc(rows, func(r row) bool { _, has := r.values[c.unit]; return has }) {
			return "", fmt.Errorf("no benchmark reported %s", c.unit)
		}
		head, rule = head+" "+c.heading+" |", rule+"---:|"
	}
	text := head + "\n" + rule + "\n"
	for _, r := range rows {
		text += "| " + r.label + " |"
		for _, c := range s.columns {
			if value, has := r.values[c.unit]; has {
				text += " " + number(value)
			}
			text += " |"
		}
		text += "\n"
	}
	return text, nil
}

// number rounds to three significant digits, and groups thousands.
func number(value float64) string {
	rounded, _ := strconv.ParseFloat(strconv.FormatFloat(value, 'g', 3, 64), 64)
	whole, fraction, hasFraction := strings.Cut(strconv.FormatFloat(rounded, 'f', -1, 64), ".")
	for at := len(whole) - 3; at > 0; at -= 3 {
		whole = whole[:at] + "," + whole[at:]
	}
	if hasFraction {
		return whole + "." + fraction
	}
	return whole
}

// replaceBlock replaces what stands between a section's two comments.
func replaceBlock(page, name, block string) (string, error) {
	opening, closing := "<!-- scripts/figures "+name+" -->\n", "<!-- end -->\n"
	before, rest, _ := strings.Cut(page, opening)
	old, after, closed := strings.Cut(rest, closing)
	if !closed || strings.Contains(old, "<!--") {
		return "", fmt.Errorf("%s lacks %q, or the %q after it", pagePath, opening, closing)
	}
	return before + opening + block + closing + after, nil
}
