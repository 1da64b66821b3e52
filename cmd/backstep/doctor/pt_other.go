//go:build !amd64

package doctor

import (
	"errors"
	"fmt"
	"io"
)

func probePT() error { return fmt.Errorf("%w: this is not an x86-64 machine", errors.ErrUnsupported) }

// SelfTest needs Intel PT.
func SelfTest(io.Writer) error { return probePT() }
