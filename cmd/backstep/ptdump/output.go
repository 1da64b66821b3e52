package ptdump

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"

	"github.com/backstep-dev/backstep/decode/perfdata"
	"github.com/backstep-dev/backstep/decode/printable"
	"github.com/backstep-dev/backstep/decode/pt"
)

// An output is where a view writes, and what it has to report afterwards.
type output struct {
	*bufio.Writer
	progress *byteProgress
	gaps     int
	firstGap error
}

func (o *output) addGaps(gaps ...error) {
	for _, gap := range gaps {
		o.gaps++
		o.firstGap = cmp.Or(o.firstGap, gap)
	}
}

func (o *output) describeGaps() string {
	text := fmt.Sprintf("the output marks %d gap(s), the first at %s", o.gaps, printable.Escape(o.firstGap.Error()))
	if errors.Is(o.firstGap, pt.ErrFilters) {
		text += "; give them with --filter, or --filter none if there were none"
	}
	return text
}

// printf leaves an error to the next checked write.
func (o *output) printf(format string, args ...any) { _, _ = fmt.Fprintf(o, format, args...) }

// err returns the first error of any write.
func (o *output) err() error {
	_, err := o.Write(nil)
	return err
}

// eachPiece names each stream and each loss in the output, and has show list the packets between.
func (o *output) eachPiece(streams []perfdata.Stream, show func(*perfdata.Stream, []byte) error) error {
	for _, stream := range streams {
		if stream.CPU != perfdata.Any {
			o.printf("# cpu %d\n", stream.CPU)
		} else if stream.TID != perfdata.Any {
			o.printf("# thread %d\n", stream.TID)
		}
		for n, piece := range stream.Pieces {
			if n > 0 {
				o.printf("# %v\n", errPacketsLost)
			}
			if err := show(&stream, piece); err != nil {
				return err
			}
		}
	}
	return nil
}
