package agent

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/backstep-dev/backstep/arch"
)

// maxString bounds what one %s prints.
const maxString = 64 << 10

// directive matches an escape, which gdb sends as the user typed it, or a conversion.
var directive = regexp.MustCompile(`(?s)\\(?:[0-7]{1,3}|.)|%([-+ #0']*)(\d{0,4})(\.\d{0,4})?(hh|h|ll|l|z|j|t|)(.?)`)

var (
	escapes     = map[byte]byte{'a': '\a', 'b': '\b', 'e': 0x1b, 'f': '\f', 'n': '\n', 'r': '\r', 't': '\t', 'v': '\v'}
	integerBits = map[string]uint64{"hh": 8, "h": 16, "": 32, "l": 64, "ll": 64, "z": 64, "j": 64, "t": 64}
)

func (m *Machine) printf() {
	args := make([]uint64, m.operand(1))
	format, _, _ := bytes.Cut(m.bytes(int(m.operand(2))), []byte{0})
	m.pop() // a function and a channel to print with, which gdb leaves zero
	m.pop()
	for i := range args {
		args[i] = m.pop()
	}
	text := directive.ReplaceAllStringFunc(string(format), func(match string) string {
		switch {
		case match[0] == '\\':
			return unescape(match[1:])
		case match == "%%":
			return "%"
		case len(args) == 0:
			m.fail(errors.New("printf has too few arguments"))
			return ""
		}
		value := args[0]
		args = args[1:]
		parts := directive.FindStringSubmatch(match)
		return m.convert(conversion{strings.ReplaceAll(parts[1], "'", ""), parts[2], parts[3], parts[4], parts[5]}, value)
	})
	m.printed += 1 + len(format) + len(text)
	if m.printed > maxPrinted {
		m.fail(fmt.Errorf("it prints more than %d bytes", maxPrinted))
	}
	if m.has(m.Output != nil, "printf") {
		_, err := m.Output.Write([]byte(text))
		m.fail(err)
	}
}

func unescape(code string) string {
	if octal, err := strconv.ParseUint(code, 8, 16); err == nil {
		return string([]byte{byte(octal)})
	}
	if b, known := escapes[code[0]]; known {
		return string([]byte{b})
	}
	return code
}

type conversion struct{ flags, width, precision, length, verb string }

func (m *Machine) convert(c conversion, value uint64) string {
	bits := integerBits[c.length]
	switch c.verb {
	case "d", "i":
		return fmt.Sprintf("%"+c.flags+c.width+c.precision+"d", signExtend(value, bits))
	case "u", "o", "x", "X":
		return c.unsigned(zeroExtend(value, bits))
	case "c":
		return c.pad(string([]byte{byte(value)}))
	case "p":
		if value == 0 {
			return c.pad("(nil)")
		}
		return c.pad(arch.Addr(value).String())
	case "s":
		limit := maxString
		if c.precision != "" {
			limit, _ = strconv.Atoi(c.precision[1:]) // no digits mean 0
		}
		return c.pad(m.readString(arch.Addr(value), limit))
	}
	m.fail(fmt.Errorf("printf cannot convert %%%s", c.verb))
	return ""
}

// unsigned makes up for Go, which signs unsigned numbers, prefixes zero and leaves 0x out of the width.
func (c conversion) unsigned(value uint64) string {
	flags := strings.NewReplacer("+", "", " ", "").Replace(c.flags)
	if value == 0 {
		flags = strings.ReplaceAll(flags, "#", "")
	}
	zeroPadded := strings.Contains(flags, "0") && !strings.Contains(flags, "-") && c.precision == ""
	if width, _ := strconv.Atoi(c.width); zeroPadded && strings.Contains(flags, "#") && strings.EqualFold(c.verb, "x") {
		c.width = strconv.Itoa(max(width-len("0x"), 1))
	}
	return fmt.Sprintf("%"+flags+c.width+c.precision+strings.Replace(c.verb, "u", "d", 1), value)
}

func (c conversion) pad(text string) string {
	width, _ := strconv.Atoi(c.width)
	padding := strings.Repeat(" ", max(width-len(text), 0))
	if strings.Contains(c.flags, "-") {
		return text + padding
	}
	return padding + text
}

func (m *Machine) readString(addr arch.Addr, limit int) string {
	if addr == 0 {
		return "(null)"
	}
	text, err := arch.ReadString(m.Target.ReadMemory, addr, limit)
	if err != nil {
		m.fail(fmt.Errorf("%w at %v", ErrUnreadable, addr))
	}
	return text
}
