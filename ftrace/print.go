package ftrace

import (
	"cmp"
	"fmt"
	"net/netip"
	"regexp"
	"strings"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/decode/cexpr"
)

// Text renders the record as the kernel would, by its print format. It reports false if that
// needs something that only the kernel has, such as its memory.
func (r *Record) Text() (string, bool) {
	if r.Format.printArgs == nil {
		return "", false
	}
	p := printer{record: r}
	text := p.printf(r.Format.printArgs[0].Text, r.Format.printArgs[1:])
	return strings.TrimSpace(text), !p.failed
}

// operand is a C value: an integer, or the bytes of an array or string.
type operand struct {
	cexpr.Int
	bytes []byte
	field *Field
}

func text(s string) operand { return operand{bytes: append([]byte{}, s...)} }

type printer struct {
	record *Record
	failed bool
}

func (p *printer) fail() operand {
	p.failed = true
	return operand{}
}

var conversionPattern = regexp.MustCompile(`%([-+ #0]*\d{0,4}(?:\.\d{1,4})?)(hh|h|ll|l|L|z|t)?(p[[:alnum:]]*|.)`)

// lengthSizes lacks l, z and t, which are the kernel's word.
var lengthSizes = map[string]int{"hh": 1, "h": 2, "": 4, "ll": 8, "L": 8}

func (p *printer) printf(format string, args []*cexpr.Node) string {
	var out strings.Builder
	for {
		at := conversionPattern.FindStringSubmatch(format)
		if at == nil {
			return out.String() + format
		}
		before, after, _ := strings.Cut(format, at[0])
		out.WriteString(before)
		format = after
		switch {
		case at[3] == "%":
			out.WriteByte('%')
		case len(args) == 0:
			p.fail()
		default:
			out.WriteString(p.convert(at[1], cmp.Or(lengthSizes[at[2]], wordSize()), at[3], p.eval(args[0])))
			args = args[1:]
		}
	}
}

func (p *printer) convert(flags string, size int, verb string, value operand) string {
	switch {
	case verb == "d" || verb == "i":
		return fmt.Sprintf("%"+flags+"d", int64(cexpr.MakeInt(value.Bits, size, true).Bits))
	case verb == "u":
		return fmt.Sprintf("%"+flags+"d", cexpr.MakeInt(value.Bits, size, false).Bits)
	case verb == "x" || verb == "X" || verb == "o" || verb == "c":
		return fmt.Sprintf("%"+flags+verb, cexpr.MakeInt(value.Bits, size, false).Bits)
	case verb == "s" && value.bytes != nil:
		return fmt.Sprintf("%"+flags+"s", arch.CString(value.bytes))
	case verb == "p" || verb == "px" || verb == "pK":
		return fmt.Sprintf("%0*x", 2*wordSize(), value.Bits)
	case verb == "ps" || verb == "pS":
		return symbolize(value.Bits, verb == "pS")
	case verb == "pI4" || verb == "pI6c":
		if addr, ok := netip.AddrFromSlice(value.bytes); ok {
			return addr.String()
		}
	}
	p.fail()
	return ""
}

func (p *printer) eval(node *cexpr.Node) operand {
	switch node.Kind {
	case cexpr.Number:
		return operand{Int: node.Int}
	case cexpr.String:
		return text(node.Text)
	case cexpr.Member:
		if node.Args[0].Text == "REC" {
			return p.field(node.Text)
		}
	case cexpr.Index:
		array, index := p.eval(node.Args[0]), p.eval(node.Args[1])
		if f := array.field; f != nil && index.Bits < uint64(len(array.bytes)) {
			return operand{Int: cexpr.LoadInt(slice(array.bytes, int(index.Bits)*f.elementSize, f.elementSize), f.Signed)}
		}
	case cexpr.Cast:
		value := p.eval(node.Args[0])
		if zero, ok := cexpr.IntType(node.Text, wordSize()); ok {
			value.Int = zero.With(value.Bits)
		} else if strings.HasPrefix(node.Text, "struct") {
			break // arithmetic on it would need the struct's size
		}
		return value
	case cexpr.Unary:
		if node.Text != "*" && node.Text != "&" {
			return operand{Int: p.eval(node.Args[0]).Unary(node.Text)}
		}
	case cexpr.Binary:
		if result, err := p.eval(node.Args[0]).Binary(node.Text, p.eval(node.Args[1]).Int); err == nil {
			return operand{Int: result}
		}
	case cexpr.Choice:
		if test := p.eval(node.Args[0]); test.Bits != 0 || test.bytes != nil {
			return p.eval(node.Args[1])
		}
		return p.eval(node.Args[2])
	case cexpr.Call:
		return p.call(node.Text, node.Args)
	}
	return p.fail()
}

func (p *printer) field(name string) operand {
	field := p.record.Format.field(name)
	switch {
	case field == nil:
		return p.fail()
	case field.array:
		return operand{bytes: field.Bytes(p.record.Data), field: field}
	}
	return operand{Int: field.integer(p.record.Data)}
}

func (p *printer) call(name string, args []*cexpr.Node) operand {
	if len(args) == 0 {
		return p.fail()
	}
	switch strings.TrimSuffix(name, "_u64") {
	case "__get_str", "__get_rel_str", "__get_dynamic_array":
		return p.field(args[0].Text)
	case "__builtin_expect":
		return p.eval(args[0])
	case "__print_symbolic":
		value := p.eval(args[0]).Bits
		for bits, label := range p.labels(args[1:]) {
			if bits == value {
				return text(label)
			}
		}
		return text(fmt.Sprintf("%#x", value))
	case "__print_flags":
		if len(args) >= 2 {
			return text(strings.Join(p.flagNames(p.eval(args[0]).Bits, args[2:]), args[1].Text))
		}
	}
	return p.fail()
}

// labels yields a table of {VALUE, "LABEL"}, up to an entry that has no label.
func (p *printer) labels(table []*cexpr.Node) func(func(uint64, string) bool) {
	return func(yield func(uint64, string) bool) {
		for _, entry := range table {
			if len(entry.Args) != 2 || entry.Args[1].Kind != cexpr.String || !yield(p.eval(entry.Args[0]).Bits, entry.Args[1].Text) {
				return
			}
		}
	}
}

func (p *printer) flagNames(flags uint64, table []*cexpr.Node) (names []string) {
	for mask, label := range p.labels(table) {
		if flags != 0 && flags&mask == mask {
			names = append(names, label)
			flags &^= mask
		}
	}
	if flags != 0 {
		names = append(names, fmt.Sprintf("%#x", flags))
	}
	return names
}
