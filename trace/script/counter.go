package script

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"go.starlark.net/starlark"

	"github.com/backstep-dev/backstep/decode/printable"
)

// counter sums numbers by key. Printed with folded stacks for keys, it is the input of a flame graph.
type counter struct {
	plain
	sums *starlark.Dict
}

func newCounter(_ *starlark.Thread, b *starlark.Builtin, args starlark.Tuple, named []starlark.Tuple) (starlark.Value, error) {
	return &counter{sums: &starlark.Dict{}}, starlark.UnpackPositionalArgs(b.Name(), args, named, 0)
}

var counterMethods = methods[*counter]{"add": (*counter).add, "clear": (*counter).clear, "top": (*counter).top}

func (c *counter) Type() string                             { return "counter" }
func (c *counter) AttrNames() []string                      { return counterMethods.names() }
func (c *counter) Attr(name string) (starlark.Value, error) { return counterMethods.bind(c, name), nil }
func (c *counter) Len() int                                 { return c.sums.Len() }
func (c *counter) Truth() starlark.Bool                     { return c.Len() > 0 }
func (c *counter) Iterate() starlark.Iterator               { return c.sums.Iterate() }

// sum gives 0 for a key that has not been counted.
func (c *counter) sum(key starlark.Value) (starlark.Int, error) {
	value, _, err := c.sums.Get(key)
	sum, ok := value.(starlark.Int)
	if !ok {
		sum = starlark.MakeInt(0)
	}
	return sum, err
}

// Get implements c[key] and `key in c`.
func (c *counter) Get(key starlark.Value) (starlark.Value, bool, error) { return c.sums.Get(key) }

func (c *counter) add(unpack unpacker) (starlark.Value, error) {
	var key starlark.Value
	amount := starlark.MakeInt(1)
	if err := unpack("key", &key, "n?", &amount); err != nil {
		return nil, err
	}
	sum, err := c.sum(key)
	if err != nil {
		return nil, fmt.Errorf("add: %w; a key is a string, a number or a tuple, and a stack's is folded(stack)", err)
	}
	return starlark.None, c.sums.SetKey(key, sum.Add(amount))
}

func (c *counter) clear(unpack unpacker) (starlark.Value, error) {
	return starlark.None, cmp.Or(unpack(), c.sums.Clear())
}

func (c *counter) top(unpack unpacker) (starlark.Value, error) {
	count := c.Len()
	if err := unpack("n?", &count); err != nil {
		return nil, err
	}
	var pairs []starlark.Value
	for _, pair := range c.largestFirst()[:min(max(count, 0), c.Len())] {
		pairs = append(pairs, pair)
	}
	return starlark.NewList(pairs), nil
}

// largestFirst returns the pairs of a key and its sum. Equal sums stay in the order of their first counts.
func (c *counter) largestFirst() []starlark.Tuple {
	pairs := c.sums.Items()
	slices.SortStableFunc(pairs, func(a, b starlark.Tuple) int { return b[1].(starlark.Int).Sub(a[1].(starlark.Int)).Sign() })
	return pairs
}

func (c *counter) String() string {
	var lines []string
	for _, pair := range c.largestFirst() {
		lines = append(lines, keyText(pair[0])+" "+pair[1].String())
	}
	return strings.Join(lines, "\n")
}

// keyText keeps a key on its line.
func keyText(key starlark.Value) string {
	switch key := key.(type) {
	case starlark.String:
		return printable.Escape(string(key))
	case starlark.Tuple:
		var parts []string
		for _, part := range key {
			parts = append(parts, keyText(part))
		}
		return strings.Join(parts, " ")
	}
	return key.String()
}
