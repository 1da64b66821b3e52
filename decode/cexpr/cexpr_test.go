package cexpr

import (
	"fmt"
	"strings"
	"testing"
)

func describe(n *Node) string {
	if len(n.Args) == 0 {
		return n.Text
	}
	parts := []string{map[Kind]string{Choice: "?", Index: "[]", List: "{}", Member: "."}[n.Kind] + n.Text}
	for _, arg := range n.Args {
		parts = append(parts, describe(arg))
	}
	return "(" + strings.Join(parts, " ") + ")"
}

func TestParse(t *testing.T) {
	for text, want := range map[string]string{
		"a - b - c * -d":                "(- (- a b) (* c (- d)))",
		"*p->q[1].r":                    "(* (.r ([] (.q p) 1)))",
		"(a) - (long)-b":                "(- a (long (- b)))",
		"(const struct s **)$rdi":       "(struct s** $rdi)",
		"(gfp_t)(1) | (x * y)":          "(| (gfp_t 1) (* x y))",
		"a ? b : c ? ns::d : e":         "(? a b (? c ns::d e))",
		`f(x, { 1, "a" "b" }) && 'g.h'`: "(&& (f x ({} 1 ab)) g.h)",
	} {
		if node, err := Parse(text); err != nil || describe(node) != want {
			t.Errorf("%s: got %v, %v", text, node, err)
		}
	}
	for _, text := range []string{"", "a b", "(a", "a.", "a, b", "1 = 2", `"open`, "99999999999999999999", strings.Repeat("(", 5000)} {
		if _, err := Parse(text); err == nil {
			t.Errorf("%.20s was accepted", text)
		}
	}
}

func TestUsualConversions(t *testing.T) {
	minusOne, unsigned, long := MakeInt(1<<64-1, 4, true), MakeInt(2, 4, false), MakeInt(2, 8, true)
	for _, c := range []struct {
		left  Int
		op    string
		right Int
		want  string
	}{
		{minusOne, "<", unsigned, "0"}, {minusOne, "<", long, "1"}, {minusOne, "/", unsigned, "2147483647"},
		{minusOne, ">>", unsigned, "-1"}, {MakeInt(255, 1, false), "+", MakeInt(255, 1, false), "510"}, {unsigned, "-", long, "0"},
	} {
		if got, _ := c.left.Binary(c.op, c.right); fmt.Sprint(got.Number()) != c.want {
			t.Errorf("%v %s %v = %v", c.left, c.op, c.right, got)
		}
	}
}

func TestLengthIsLimited(t *testing.T) {
	longest := strings.Repeat(" ", MaxLength-1) + "1"
	if _, err := Parse(longest); err != nil {
		t.Error(err)
	}
	if _, err := Parse(longest + "1"); err == nil || !strings.Contains(err.Error(), "at most 262144 bytes") {
		t.Errorf("got %v, want the limit", err)
	}
}
