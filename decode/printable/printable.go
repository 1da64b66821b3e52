// Package printable keeps a target's bytes from acting on the terminal that shows them.
package printable

import (
	"strconv"
	"strings"
	"unicode/utf8"
)

// Escape replaces whatever a terminal would not simply print by Go's escapes.
func Escape(text string) string {
	if isPlainASCII(text) || !strings.ContainsFunc(text, NeedsEscape) {
		return text
	}
	var out []byte
	for text != "" {
		r, size := utf8.DecodeRuneInString(text)
		if piece := text[:size]; NeedsEscape(r) {
			quoted := strconv.Quote(piece)
			out = append(out, quoted[1:len(quoted)-1]...)
		} else {
			out = append(out, piece...)
		}
		text = text[size:]
	}
	return string(out)
}

// NeedsEscape reports whether a terminal would do other than print r.
func NeedsEscape(r rune) bool {
	return r < ' ' || r > '~' && (r == utf8.RuneError || !strconv.IsPrint(r))
}

func isPlainASCII(text string) bool {
	for i := range len(text) {
		if text[i] < ' ' || text[i] > '~' {
			return false
		}
	}
	return true
}
