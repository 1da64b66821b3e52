// Package ptdump is backstep decode: it shows a saved Intel PT trace.
//
// Any input is first made into a perfdata.File. A trace adds what decoding needs: the schedule
// says which thread ran at each time, and the address spaces what it had mapped. Those mappings
// are an image, which reads its bytes and names from files. A view then writes the trace out.
package ptdump

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/backstep-dev/backstep/decode/perfdata"
	"github.com/backstep-dev/backstep/decode/printable"
	"github.com/backstep-dev/backstep/decode/pt"
)

// View is a way to show a trace.
type View int

// The views.
const (
	Packets View = iota
	Instructions
	Calls
	Perfetto
)

// Options are those of the command line.
type Options struct {
	Path            string
	View            View
	Code            []string
	Sysroot         string
	Kcore, Kallsyms string
	CPU             pt.CPU
	Filters         perfdata.Filters

	Out      io.Writer
	Messages *os.File
}

// A view writes traces in one form.
type view interface {
	show(*trace) error
	// finish follows the last trace.
	finish() error
}

func newView(kind View, out *output) view {
	switch kind {
	case Packets:
		return packetList{out}
	case Instructions:
		return instructionList{out}
	case Calls:
		return newCallTree(out, newCallText(out))
	}
	return newCallTree(out, newPerfettoJSON(out))
}

// Run shows all that can be decoded, and then fails if that was not everything.
func Run(options Options) error {
	file, err := load(&options)
	if err != nil {
		return err
	}
	files := &files{sysroot: options.Sysroot, known: map[fileKey]codeFile{}}
	defer files.close()
	if options.View != Packets {
		if err := files.openGiven(&options, file.Kallsyms); err != nil {
			return err
		}
		if err := setFilters(file, options.Filters, files.given.mappings); err != nil {
			return err
		}
	}
	out := &output{Writer: bufio.NewWriterSize(options.Out, 64<<10), progress: newProgress(&options, file)}
	v := newView(options.View, out)
	err = cmp.Or(v.show(newTrace(file, files)), v.finish(), out.Flush())
	out.progress.end()
	if file.Lost > 0 && options.View != Packets {
		_, _ = fmt.Fprintf(options.Messages, "backstep: the kernel lost %d records, so some code or threads may be misnamed\n", file.Lost)
	}
	switch {
	case err != nil:
		return err
	case file.Damage != nil:
		return fmt.Errorf("%s: %w; what precedes it is shown", options.Path, file.Damage)
	case out.gaps > 0:
		return fmt.Errorf("%s: %s", options.Path, out.describeGaps())
	}
	return nil
}

// An output is where a view writes, and what it has to report afterwards.
type output struct {
	*bufio.Writer
	progress *progress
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
		text += "; give them with --filter"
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

// packetList is the view --packets.
type packetList struct{ out *output }

func (packetList) finish() error { return nil }

func (l packetList) show(t *trace) error {
	packets := make([]pt.Packet, 1024)
	return l.out.eachPiece(t.Streams, func(_ *perfdata.Stream, piece []byte) error {
		reader := pt.NewPacketReader(piece, t.Config.CPU)
		for reader.Offset() < len(piece) && l.out.err() == nil {
			start := reader.Offset()
			n, err := reader.Read(packets)
			for _, p := range packets[:n] {
				l.out.printf("0x%08x %v\n", p.Offset, p)
			}
			if err != nil && err != io.EOF {
				l.out.printf("# gap: %v\n", err)
				l.out.addGaps(err)
			}
			l.out.progress.add(reader.Offset() - start)
		}
		return l.out.err()
	})
}
