//go:build !amd64

package record

import (
	"cmp"
	"context"
	"errors"

	"github.com/backstep-dev/backstep/arch/hostarch"
)

// Run refuses, since the recorder translates only x86-64 code.
func Run(context.Context, Options) (status int, err error) {
	return 0, cmp.Or(hostarch.Check(), errors.New("recording needs an x86-64 machine"))
}
