//go:build !amd64

package record

import (
	"context"
	"errors"
)

// Run refuses, since the recorder translates only x86-64 code.
func Run(context.Context, Options) (status int, err error) {
	return 0, errors.New("recording needs an x86-64 machine")
}
