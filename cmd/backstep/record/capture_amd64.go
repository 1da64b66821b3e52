package record

import (
	"errors"
	"io"
	"os"
)

// capture is the standard streams of a run that has others beside it.
type capture struct{ input, output *os.File }

func openCapture() (c capture, err error) {
	input := os.DevNull
	if info, err := os.Stdin.Stat(); err == nil && info.Mode().IsRegular() {
		input = "/proc/self/fd/0" // for a position of its own
	}
	c.input, err = os.Open(input)
	if err != nil {
		return c, err
	}
	c.output, err = os.CreateTemp("", "backstep-output-")
	if err != nil {
		return c, errors.Join(err, c.input.Close())
	}
	return c, os.Remove(c.output.Name())
}

// close passes on the output of a run that is kept.
func (c capture) close(kept bool) (err error) {
	if kept {
		_, err = io.Copy(os.Stdout, io.NewSectionReader(c.output, 0, 1<<62))
	}
	return errors.Join(err, c.input.Close(), c.output.Close())
}
