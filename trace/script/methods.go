package script

import (
	"maps"
	"slices"

	"go.starlark.net/starlark"
)

// unpacker takes a call's arguments, as starlark.UnpackArgs does.
type unpacker func(pairs ...any) error

// methods are those of a type of ours, by name.
type methods[T any] map[string]func(T, unpacker) (starlark.Value, error)

func (m methods[T]) names() []string { return slices.Sorted(maps.Keys(m)) }

// bind returns nil if there is no such method.
func (m methods[T]) bind(receiver T, name string) starlark.Value {
	method := m[name]
	if method == nil {
		return nil
	}
	return builtin(name, func(unpack unpacker) (starlark.Value, error) { return method(receiver, unpack) })
}

func builtin(name string, body func(unpacker) (starlark.Value, error)) *starlark.Builtin {
	return starlark.NewBuiltin(name, func(_ *starlark.Thread, _ *starlark.Builtin, args starlark.Tuple, named []starlark.Tuple) (starlark.Value, error) {
		return body(func(pairs ...any) error { return starlark.UnpackArgs(name, args, named, pairs...) })
	})
}
