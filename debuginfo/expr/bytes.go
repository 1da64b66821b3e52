package expr

import (
	"fmt"

	"github.com/backstep-dev/backstep/debuginfo/symbols"
)

// Type returns that of the expression's value.
func (e *Expr) Type() *symbols.Type { return e.root.typ }

// Bytes returns the value as memory would hold it, wherever it is. It must be of at most a few KiB.
func (e *Expr) Bytes(t Thread) ([]byte, error) {
	const largest = 4096
	if size := e.root.typ.Size; size == 0 || size > largest {
		return nil, fmt.Errorf("it has %d bytes: name a part of it, of 1 to %d", size, largest)
	}
	m := e.machine.reset(t)
	v, err := e.root.eval(m)
	if err != nil {
		return nil, err
	}
	return m.load(v, e.root.typ.Size)
}
