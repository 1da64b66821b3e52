package kernel

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/debuginfo/expr"
	"github.com/backstep-dev/backstep/decode/cexpr"
	"github.com/backstep-dev/backstep/decode/printable"
	"github.com/backstep-dev/backstep/trace/report"
)

// Selection picks among a recording's events as the kernel would have for the same requests.
type Selection []selector

type selector struct {
	request *report.Request
	names   []string
	filter  *cexpr.Node // or nil
}

// Select takes the requests for kernel events, and a sample of each event that there is, by name.
// It also returns the requests that name none of those.
func Select(requests []*report.Request, available map[string]*report.Event) (s Selection, absent []*report.Request, err error) {
	names := slices.Sorted(maps.Keys(available))
	for _, request := range requests {
		if request.Graph {
			return nil, nil, errors.New("a recording holds no kernel call graphs: use --graph on a live program")
		}
		wanted, filter := splitRequest(request.What)
		next := selector{request: request, names: eventsNamed(strings.TrimPrefix(wanted, functionPrefix), names)}
		if filter != "" {
			next.filter, err = parseFilter(filter)
			for i := 0; err == nil && i < len(next.names); i++ {
				_, err = evaluate(next.filter, available[next.names[i]])
			}
		}
		if err != nil {
			return nil, nil, fmt.Errorf("the filter of -k %s: %w", request.What, err)
		}
		s = append(s, next)
		if len(next.names) == 0 {
			absent = append(absent, request)
		}
	}
	return s, absent, nil
}

// Takes reports whether an event was asked for, and gives it its Request.
func (s Selection) Takes(e *report.Event) bool {
	for _, wanted := range s {
		if e.Kind == report.Lost {
			return true
		}
		if slices.Contains(wanted.names, e.Name) && wanted.passes(e) {
			e.Request = wanted.request
			return true
		}
	}
	return false
}

func (s selector) passes(e *report.Event) bool {
	if s.filter == nil {
		return true
	}
	holds, err := evaluate(s.filter, e)
	return holds || err != nil // leaving it out would claim that the filter was false
}

// globOperator stands in for the filters' ~, which C does not have, and binds as tightly.
const globOperator = "^"

// parseFilter returns nil for an empty one.
func parseFilter(filter string) (*cexpr.Node, error) {
	if filter == "" {
		return nil, nil
	}
	return cexpr.Parse(strings.ReplaceAll(filter, " ~ ", " "+globOperator+" "))
}

var errFilterForm = errors.New("expected comparisons of a field with a constant, joined by && and ||")

// evaluate does not stop early, so that any one event shows up a mistake.
func evaluate(filter *cexpr.Node, e *report.Event) (bool, error) {
	switch op := filter.Text; {
	case filter.Kind == cexpr.Unary && op == "!":
		holds, err := evaluate(filter.Args[0], e)
		return !holds, err
	case filter.Kind == cexpr.Binary && (op == "&&" || op == "||"):
		left, leftErr := evaluate(filter.Args[0], e)
		right, rightErr := evaluate(filter.Args[1], e)
		return left && right || op == "||" && (left || right), errors.Join(leftErr, rightErr)
	case filter.Kind != cexpr.Binary || filter.Args[0].Kind != cexpr.Name:
		return false, errFilterForm
	}
	name := filter.Args[0].Text
	i := slices.IndexFunc(e.Fields, func(f expr.Field) bool { return f.Name == name })
	if i < 0 {
		return false, fmt.Errorf("%s has no field %s", printable.Escape(e.Name), name)
	}
	return compare(e.Fields[i].Value, filter.Text, filter.Args[1])
}

func compare(field any, op string, constant *cexpr.Node) (bool, error) {
	number := cexpr.Int{Size: 8}
	switch field := field.(type) {
	case string:
		switch op {
		case globOperator:
			return matches(strings.ReplaceAll(constant.Text, "/", "\x00"), strings.ReplaceAll(field, "/", "\x00")), nil // so that * spans a path
		case "==", "!=":
			equal := field == constant.Text
			return equal == (op == "=="), nil
		}
		return false, errFilterForm
	case int64:
		number.Bits, number.Signed = uint64(field), true
	case uint64:
		number.Bits = field
	case arch.Addr:
		number.Bits = uint64(field)
	default:
		return false, errFilterForm
	}
	sign := uint64(1)
	if constant.Kind == cexpr.Unary && constant.Text == "-" {
		sign, constant = -sign, constant.Args[0]
	}
	if _, compares := cexpr.Compare(op, 0); constant.Kind != cexpr.Number || !compares && op != "&" {
		return false, errFilterForm
	}
	result, err := number.Binary(op, number.With(sign*constant.Int.Bits))
	return result.Bits != 0, err
}
