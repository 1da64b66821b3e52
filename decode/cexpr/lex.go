package cexpr

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"sync"
)

// lazyPattern spares each start of the program the time to compile it.
func lazyPattern(pattern string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(pattern) })
}

var (
	namePattern     = lazyPattern(`^[\pL_$][\pL\d_$]*(::[\pL_][\pL\d_]*)*`)
	floatPattern    = lazyPattern(`^\d+(\.\d*([eE][-+]?\d+)?|[eE][-+]?\d+)`)
	integerPattern  = lazyPattern(`^(0[xX][[:xdigit:]]+|0[bB][01]+|\d+)([uUlL]*)`)
	quotedPattern   = lazyPattern(`^(?s:"([^"\\]|\\.)*"|'([^'\\]|\\.)+')`)
	operatorPattern = lazyPattern(`^(->|<<|>>|<=|>=|==|!=|&&|\|\||[-+*/%&|^~!<>?:.,@()\[\]{}])`)
)

// operator and end are the kinds of token that are not also leaves.
const (
	operator Kind = -1 - iota
	end
)

func lex(text string) ([]*Node, error) {
	var tokens []*Node
	for {
		text = strings.TrimSpace(text)
		if text == "" {
			return append(tokens, &Node{Kind: end}), nil
		}
		token, length, err := lexOne(text)
		if err != nil {
			return nil, err
		}
		if n := len(tokens); n > 0 && token.Kind == String && tokens[n-1].Kind == String {
			tokens[n-1].Text += token.Text
		} else {
			tokens = append(tokens, token)
		}
		text = text[length:]
	}
}

func lexOne(text string) (token *Node, length int, err error) {
	if word := operatorPattern().FindString(text); word != "" {
		return &Node{Kind: operator, Text: word}, len(word), nil
	}
	if word := namePattern().FindString(text); word != "" {
		return &Node{Kind: Name, Text: word}, len(word), nil
	}
	if word := floatPattern().FindString(text); word != "" {
		value, err := strconv.ParseFloat(word, 64)
		return &Node{Kind: Float, Text: word, Float: value}, len(word), err
	}
	if parts := integerPattern().FindStringSubmatch(text); parts != nil {
		value, err := integerLiteral(parts[1], strings.ToLower(parts[2]))
		return &Node{Kind: Number, Text: parts[0], Int: value}, len(parts[0]), err
	}
	if word := quotedPattern().FindString(text); word != "" {
		value := unescape(word[1 : len(word)-1])
		if word[0] == '"' {
			return &Node{Kind: String, Text: value}, len(word), nil
		}
		if len(value) == 1 {
			return &Node{Kind: Number, Text: word, Int: MakeInt(uint64(int8(value[0])), 4, true)}, len(word), nil
		}
		return &Node{Kind: Name, Text: value}, len(word), nil // as in gdb, quotes allow any name
	}
	if text[0] == '=' {
		return nil, 0, fmt.Errorf("cannot assign; compare with ==")
	}
	return nil, 0, fmt.Errorf("cannot read %q", text)
}

func integerLiteral(digits, suffix string) (Int, error) {
	bits, err := strconv.ParseUint(digits, 0, 64)
	if err != nil {
		return Int{}, fmt.Errorf("%s is not a 64-bit integer", digits)
	}
	unsigned := strings.Contains(suffix, "u")
	if !strings.Contains(suffix, "l") && (bits < 1<<31 || bits < 1<<32 && (unsigned || digits[0] == '0')) {
		return MakeInt(bits, 4, !unsigned && bits < 1<<31), nil
	}
	return MakeInt(bits, 8, !unsigned && bits < 1<<63), nil
}

func unescape(text string) string {
	var out []byte
	for text != "" {
		r, multibyte, rest, err := strconv.UnquoteChar(text, 0)
		switch {
		case err != nil && text[1] == '0':
			out, rest = append(out, 0), text[2:]
		case err != nil:
			out, rest = append(out, text[1]), text[2:]
		case multibyte:
			out = append(out, string(r)...)
		default:
			out = append(out, byte(r))
		}
		text = rest
	}
	return string(out)
}
