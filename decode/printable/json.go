package printable

import (
	"fmt"
	"unicode/utf16"
	"unicode/utf8"
)

var plainInJSON = func() (plain [256]bool) {
	for b := ' '; b <= '~'; b++ {
		plain[b] = b != '"' && b != '\\'
	}
	return plain
}()

// AppendJSON appends text as a JSON string. It writes a byte that is not UTF-8 as the character of that number.
func AppendJSON(out []byte, text string) []byte {
	out = append(out, '"')
	for i := 0; i < len(text); {
		start := i
		for i < len(text) && plainInJSON[text[i]] {
			i++
		}
		out = append(out, text[start:i]...)
		if i == len(text) {
			break
		}
		if b := text[i]; b == '"' || b == '\\' {
			out, i = append(out, '\\', b), i+1
			continue
		}
		r, size := utf8.DecodeRuneInString(text[i:])
		if size == 1 {
			out = fmt.Appendf(out, `\u%04x`, text[i])
		} else if NeedsEscape(r) {
			for _, unit := range utf16.AppendRune(nil, r) {
				out = fmt.Appendf(out, `\u%04x`, unit)
			}
		} else {
			out = append(out, text[i:i+size]...)
		}
		i += size
	}
	return append(out, '"')
}
