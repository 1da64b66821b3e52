// Package cexpr parses C expressions that have no side effects, and does C's integer arithmetic.
// It serves both the user's expressions and the print formats of kernel events.
package cexpr

import (
	"errors"
	"fmt"
	"strings"
)

// Kind is the form of a Node.
type Kind int8

// The forms, with the fields that each uses.
const (
	Number Kind = iota // Int
	Float              // Float
	String             // Text
	Name               // Text
	Unary              // Text Args[0]
	Binary             // Args[0] Text Args[1]
	Choice             // Args[0] ? Args[1] : Args[2]
	Member             // Args[0].Text, or Args[0]->Text
	Index              // Args[0][Args[1]]
	Call               // Text(Args...)
	Cast               // (Text) Args[0], where Text ends in a star for each level of pointer
	List               // {Args...}
)

// Node is an expression.
type Node struct {
	Kind  Kind
	Text  string
	Int   Int
	Float float64
	Args  []*Node
}

var precedence = map[string]int{
	"||": 1, "&&": 2, "|": 3, "^": 4, "&": 5, "==": 6, "!=": 6, "<": 7, ">": 7, "<=": 7, ">=": 7,
	"<<": 8, ">>": 8, "@": 9, "+": 10, "-": 10, "*": 11, "/": 11, "%": 11,
}

// MaxLength is the longest text that is parsed. The kernel's longest print formats have some 10 KiB.
const MaxLength = 256 << 10

const maxDepth = 200

// Parse parses one expression.
func Parse(text string) (*Node, error) {
	nodes, err := ParseList(text)
	if err != nil {
		return nil, err
	}
	if len(nodes) != 1 {
		return nil, fmt.Errorf("expected one expression, found %d", len(nodes))
	}
	return nodes[0], nil
}

// ParseList parses expressions separated by commas.
func ParseList(text string) ([]*Node, error) {
	if len(text) > MaxLength {
		return nil, fmt.Errorf("an expression has at most %d bytes, and this has %d", MaxLength, len(text))
	}
	tokens, err := lex(text)
	if err != nil {
		return nil, err
	}
	p := parser{tokens: tokens}
	nodes := p.list("")
	return nodes, p.err
}

// parser stops at its first error, by moving to the end.
type parser struct {
	tokens []*Node
	depth  int
	err    error
}

func (p *parser) fail(err error) *Node {
	if p.err == nil {
		p.err = err
	}
	p.tokens = p.tokens[len(p.tokens)-1:]
	return &Node{}
}

func (p *parser) unexpected() *Node {
	if p.tokens[0].Kind == end {
		return p.fail(errors.New("the expression ends too soon"))
	}
	return p.fail(fmt.Errorf("unexpected %q", p.tokens[0].Text))
}

func (p *parser) take() *Node {
	token := p.tokens[0]
	if token.Kind != end {
		p.tokens = p.tokens[1:]
	}
	return token
}

// at reports whether token n is the operator, or the end if that is "".
func (p *parser) at(n int, op string) bool { return p.tokens[n].Kind < 0 && p.tokens[n].Text == op }

func (p *parser) accept(op string) bool { return p.at(0, op) && p.take() != nil }

func (p *parser) expect(op string) {
	if !p.accept(op) {
		p.unexpected()
	}
}

func (p *parser) list(closer string) (nodes []*Node) {
	for p.err == nil && !p.accept(closer) {
		nodes = append(nodes, p.choice())
		if !p.at(0, closer) {
			p.expect(",")
		}
	}
	return nodes
}

func (p *parser) choice() *Node {
	test := p.binary(1)
	if !p.accept("?") {
		return test
	}
	then := p.choice()
	p.expect(":")
	return &Node{Kind: Choice, Args: []*Node{test, then, p.choice()}}
}

func (p *parser) binary(lowest int) *Node {
	left := p.unary()
	for p.tokens[0].Kind == operator && precedence[p.tokens[0].Text] >= lowest {
		op := p.take().Text
		left = &Node{Kind: Binary, Text: op, Args: []*Node{left, p.binary(precedence[op] + 1)}}
	}
	return left
}

func (p *parser) unary() *Node {
	p.depth++
	if p.depth > maxDepth {
		return p.fail(fmt.Errorf("nested more than %d deep", maxDepth))
	}
	defer func() { p.depth-- }()
	for _, op := range []string{"-", "+", "!", "~", "*", "&"} {
		if p.accept(op) {
			return &Node{Kind: Unary, Text: op, Args: []*Node{p.unary()}}
		}
	}
	if name, ok := p.castType(); ok {
		return &Node{Kind: Cast, Text: name, Args: []*Node{p.unary()}}
	}
	return p.postfix(p.primary())
}

// castType takes "(TYPE)" if that is next. A lone unknown name is a type only if an operand follows.
func (p *parser) castType() (string, bool) {
	if !p.at(0, "(") {
		return "", false
	}
	var words []string
	n, stars := 1, ""
	for ; p.tokens[n].Kind == Name; n++ {
		if word := p.tokens[n].Text; word != "const" && word != "volatile" {
			words = append(words, word)
		}
	}
	for ; p.at(n, "*"); n++ {
		stars += "*"
	}
	if len(words) == 0 || !p.at(n, ")") {
		return "", false
	}
	name := strings.Join(words, " ")
	_, known := IntType(name, 8)
	if !known && n == 2 && p.tokens[n+1].Kind < 0 && !p.at(n+1, "(") && !p.at(n+1, "~") {
		return "", false
	}
	p.tokens = p.tokens[n+1:]
	return name + stars, true
}

func (p *parser) primary() *Node {
	switch {
	case p.accept("("):
		inner := p.choice()
		p.expect(")")
		return inner
	case p.accept("{"):
		return &Node{Kind: List, Args: p.list("}")}
	case p.tokens[0].Kind < 0:
		return p.unexpected()
	}
	leaf := p.take()
	if leaf.Kind == Name && p.accept("(") {
		return &Node{Kind: Call, Text: leaf.Text, Args: p.list(")")}
	}
	return leaf
}

func (p *parser) postfix(node *Node) *Node {
	for {
		switch {
		case p.accept(".") || p.accept("->"):
			if p.tokens[0].Kind != Name {
				return p.unexpected()
			}
			node = &Node{Kind: Member, Text: p.take().Text, Args: []*Node{node}}
		case p.accept("["):
			node = &Node{Kind: Index, Args: []*Node{node, p.choice()}}
			p.expect("]")
		default:
			return node
		}
	}
}
