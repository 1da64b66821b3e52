package parts

import (
	"io"
	"time"

	"github.com/backstep-dev/backstep/recorder"
)

// Sibling checks another part of the same file, by its number. It shares the file, and is not to be closed.
func (r *Recording) Sibling(number int, messages io.Writer) (*Recording, error) {
	sibling := *r
	sibling.Part, sibling.at, sibling.messages, sibling.told = r.parts[number-1], "", messages, time.Now()
	var err error
	sibling.Run, err = r.load(number-1, sibling.progress("reading"))
	return &sibling, err
}

// Parts returns them all, in the order of their numbers.
func (r *Recording) Parts() []recorder.Part { return r.parts }
