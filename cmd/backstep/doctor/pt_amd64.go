package doctor

import (
	"io"

	"github.com/backstep-dev/backstep/recorder/pt"
)

func probePT() error { return pt.Probe() }

// SelfTest checks Intel PT against single-stepping. Without Intel PT the error matches errors.ErrUnsupported.
func SelfTest(out io.Writer) error { return pt.SelfTest(out) }
