package parts

import (
	"fmt"
	"io"

	"github.com/backstep-dev/backstep/recorder"
)

// OpenAll is Open for a command that reads every part. It loads none, and sets Part only if the source names one.
func OpenAll(source Source, messages io.Writer) (*Recording, error) {
	r, err := open(source, messages)
	if err != nil || source.Part == "" {
		return r, err
	}
	n, err := pick(r.parts, source.Part)
	if err != nil {
		r.Close()
		return nil, fmt.Errorf("%s: %w", source.Path, err)
	}
	r.Part = r.parts[n]
	return r, nil
}

// Journal is a part whose events can be listed.
type Journal struct {
	Part recorder.Part
	// Open checks the part. Any goroutine may call it.
	Open func() (recorder.Journal, error)
}

// Journals returns one for each part.
func (r *Recording) Journals() (all []Journal) {
	for n, part := range r.parts {
		all = append(all, Journal{part, func() (recorder.Journal, error) { return r.load(n, func(int64) {}) }})
	}
	return all
}
