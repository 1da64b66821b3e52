// Package ptdump is backstep decode: it shows a saved Intel PT trace.
package ptdump

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"os"

	"github.com/backstep-dev/backstep/decode/perfdata"
	"github.com/backstep-dev/backstep/decode/printable"
	"github.com/backstep-dev/backstep/decode/pt"
	"github.com/backstep-dev/backstep/linux/clock"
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

	Out      io.Writer
	Messages *os.File
}

type dump struct {
	*perfdata.File
	out      *bufio.Writer
	machine  *machine
	progress *progress
	gaps     gaps
}

// gaps counts the places that could not be decoded.
type gaps struct {
	count int
	first error
}

func (g *gaps) add(count int, first error) { g.count, g.first = g.count+count, cmp.Or(g.first, first) }

// Run shows all that can be decoded, and then fails if that was not everything.
func Run(options Options) error {
	file, err := load(&options)
	if err != nil {
		return err
	}
	d := dump{File: file, out: bufio.NewWriterSize(options.Out, 64<<10), progress: newProgress(&options, file)}
	if options.View != Packets {
		if d.machine, err = newMachine(file, &options); err != nil {
			return err
		}
		defer d.machine.files.close()
	}
	views := [...]func() error{Packets: d.packets, Instructions: d.instructions, Calls: d.calls, Perfetto: d.perfetto}
	err = cmp.Or(views[options.View](), d.out.Flush())
	d.progress.end()
	if file.Lost > 0 && options.View != Packets {
		_, _ = fmt.Fprintf(options.Messages, "backstep: the kernel lost %d records, so some code or threads may be misnamed\n", file.Lost)
	}
	switch {
	case err != nil:
		return err
	case file.Damage != nil:
		return fmt.Errorf("%s: %w; what precedes it is shown", options.Path, file.Damage)
	case d.gaps.count > 0:
		return fmt.Errorf("%s: the output marks %d gap(s), the first at %s", options.Path, d.gaps.count, printable.Escape(d.gaps.first.Error()))
	}
	return nil
}

// eachPiece names each stream and each loss in the output, and has show list the packets between.
func (d *dump) eachPiece(show func(*perfdata.Stream, []byte) error) error {
	for i := range d.Streams {
		stream := &d.Streams[i]
		if stream.CPU != perfdata.Any {
			d.printf("# cpu %d\n", stream.CPU)
		} else if stream.TID != perfdata.Any {
			d.printf("# thread %d\n", stream.TID)
		}
		for n, piece := range stream.Pieces {
			if n > 0 {
				d.printf("# %s\n", packetsLost)
			}
			if err := show(stream, piece); err != nil {
				return err
			}
		}
	}
	return nil
}

const packetsLost = "packets were lost"

// printf leaves an error to the next checked write.
func (d *dump) printf(format string, args ...any) { _, _ = fmt.Fprintf(d.out, format, args...) }

// time converts a TSC. Without a clock a tick counts as a nanosecond.
func (d *dump) time(tsc uint64) clock.Time {
	if d.Clock.Mult == 0 || tsc == 0 {
		return clock.Time(tsc)
	}
	return clock.Time(d.Clock.Time(tsc))
}

func (d *dump) packets() error {
	packets := make([]pt.Packet, 1024)
	return d.eachPiece(func(_ *perfdata.Stream, piece []byte) error {
		for reader, done := pt.NewPacketReader(piece, d.Config.CPU), 0; ; done = reader.Offset() {
			n, err := reader.Read(packets)
			for _, p := range packets[:n] {
				if _, err := fmt.Fprintf(d.out, "0x%08x %v\n", p.Offset, p); err != nil {
					return err
				}
			}
			if d.progress.add(reader.Offset() - done); err == io.EOF {
				return nil
			} else if err != nil {
				d.printf("# gap: %v\n", err)
				d.gaps.add(1, err)
			}
		}
	})
}
