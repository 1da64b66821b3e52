// Package stap turns the arguments of USDT probes, as SystemTap's <sys/sdt.h> writes them, into C expressions.
package stap

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/backstep-dev/backstep/arch"
)

// types are by the size before the @, which is negative if signed and ends in f for floating point.
var types = map[string]string{
	"1": "unsigned char", "-1": "signed char", "2": "unsigned short", "-2": "short", "4": "unsigned int", "-4": "int",
	"8": "unsigned long long", "-8": "long long", "4f": "float", "-4f": "float", "8f": "double", "-8f": "double",
}

var (
	constant = regexp.MustCompile(`^[$#](-?\d\w*)$`)
	register = regexp.MustCompile(`^%?([a-z]\w*)$`)
	// DISPLACEMENT(BASE,INDEX,SCALE) on x86, and [BASE,OFFSET] or [BASE,INDEX,lsl SHIFT] on ARM.
	x86Memory = regexp.MustCompile(`^([\w.+-]*)(?:\((?:%(\w+))?(?:,%(\w+)(?:,([1248]))?)?\))?$`)
	armMemory = regexp.MustCompile(`^\[(\w+)(?:,#?(-?\d\w*)|,([a-z]\w*))?\]$`)
	term      = regexp.MustCompile(`[+-]?[\w.]+`)
)

// Expression returns an argument, such as -4@16(%rsp), as an expression over $registers. address finds a symbol.
func Expression(argument string, abi *arch.ABI, address func(symbol string) (arch.Addr, bool)) (string, error) {
	kind, operand := "long", argument
	if size, rest, sized := strings.Cut(argument, "@"); sized {
		kind, operand = types[size], rest
	}
	t := translation{abi: abi, address: address, ok: kind != ""}
	value := t.operand(operand, kind)
	if !t.ok {
		return "", fmt.Errorf("the operand %q cannot be read", argument)
	}
	return "(" + value + ")", nil
}

type translation struct {
	abi     *arch.ABI
	address func(string) (arch.Addr, bool)
	ok      bool
}

func (t *translation) operand(text, kind string) string {
	isARM, isFloat := !strings.HasSuffix(t.abi.Names[t.abi.PC], "ip"), kind == "float" || kind == "double"
	if isARM && text != "" && strings.ContainsAny(text[:1], "-0123456789") {
		text = "#" + text
	}
	if parts := constant.FindStringSubmatch(text); parts != nil {
		t.ok = t.ok && !isFloat
		return "(" + kind + ")" + t.sum(parts[1])
	}
	if symbolic, isAddress := strings.CutPrefix(text, "$"); isAddress {
		return "(" + kind + ")(" + t.sum(symbolic) + ")"
	}
	if parts := register.FindStringSubmatch(text); parts != nil && (isARM || text[0] == '%') {
		alias := t.abi.Aliases[parts[1]]
		t.ok = t.ok && alias.Float == isFloat && (!isFloat || (alias.Size == 8) == (kind == "double"))
		return "(" + kind + ")" + t.register(parts[1])
	}
	var address string
	if parts := armMemory.FindStringSubmatch(text); parts != nil {
		address = t.scaled(parts[1], "") + t.scaled(parts[3], "") + t.sum(parts[2])
	} else if parts := x86Memory.FindStringSubmatch(text); parts != nil && text != "" {
		if parts[2] == "rip" { // the displacement is a symbol, which says it all
			parts[2] = ""
		}
		address = t.scaled(parts[2], "") + t.scaled(parts[3], parts[4]) + t.sum(parts[1])
	} else {
		t.ok = false
	}
	return "*(" + kind + " *)(" + address + ")"
}

func (t *translation) register(name string) string {
	if len(name) == 2 && name[1] == 'h' { // x86's second bytes
		return "(" + t.register(name[:1]+"x") + " >> 8)"
	}
	_, isAlias := t.abi.Aliases[name]
	t.ok = t.ok && (isAlias || name == "sp" || name == "fp" || slices.Contains(t.abi.Names, name))
	return "$" + name
}

// scaled returns a term of a sum and its plus sign, or nothing if there is no register.
func (t *translation) scaled(name, scale string) string {
	switch {
	case name == "":
		return ""
	case scale == "":
		return "(unsigned long)" + t.register(name) + " + "
	}
	return "(unsigned long)" + t.register(name) + " * " + scale + " + "
}

// sum adds up numbers and symbols.
func (t *translation) sum(text string) string {
	var total uint64
	for _, piece := range term.FindAllString(text, -1) {
		name := strings.TrimLeft(piece, "+-")
		value, err := strconv.ParseUint(name, 0, 64)
		if err != nil {
			addr, found := t.address(name)
			value, t.ok = uint64(addr), t.ok && found
		}
		if piece[0] == '-' {
			value = -value
		}
		total += value
	}
	return fmt.Sprintf("%#xull", total)
}
