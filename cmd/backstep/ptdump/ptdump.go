// Package ptdump is backstep decode: it shows a saved Intel PT trace.
//
// Any input is first made into a perfdata.File, or a recording into a series of them. A trace
// adds what decoding needs: the schedule says which thread ran at each time, and the address
// spaces what it had mapped. Those mappings are an image, which reads its bytes and names from
// files. A view then writes the trace out.
package ptdump

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"os"

	"github.com/backstep-dev/backstep/decode/perfdata"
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
	// Unfiltered says that raw packets were made with no filter.
	Unfiltered bool
	// Part and History are for a backstep recording, as in backstep replay.
	Part    string
	History uint64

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

// A showFunc shows one of an input's traces, which is a share, from 0 to 1, of the whole.
type showFunc func(file *perfdata.File, share float64) error

// A session passes an input's traces to the view.
type session struct {
	options *Options
	files   *files
	out     *output
	view    view // nil until the first trace has proved usable, so that a refusal writes nothing
}

// Run shows all that can be decoded, and then fails if that was not everything.
func Run(options Options) error {
	showInput := showFile
	if isRecording(options.Path) {
		showInput = showRecording
	} else if options.Part != "" {
		return fmt.Errorf("--part is for a backstep recording, and %s is not one", options.Path)
	}
	s := session{
		options: &options, files: &files{sysroot: options.Sysroot, known: map[fileKey]codeFile{}},
		out: &output{Writer: bufio.NewWriterSize(options.Out, 64<<10), progress: newProgress(&options)},
	}
	defer s.files.close()
	err := showInput(&options, s.files, s.show)
	if s.view != nil {
		err = cmp.Or(err, s.view.finish(), s.out.Flush())
	}
	s.out.progress.end()
	if err == nil && s.out.gaps > 0 {
		return fmt.Errorf("%s: %s", options.Path, s.out.describeGaps())
	}
	return err
}

func (s *session) show(file *perfdata.File, share float64) error {
	if err := s.prepareCode(file); err != nil {
		return err
	}
	if s.view == nil {
		s.view = newView(s.options.View, s.out)
	}
	s.out.progress.begin(file, share)
	return cmp.Or(s.view.show(newTrace(file, s.files)), s.out.Flush())
}

// prepareCode does what the views that follow the code need first.
func (s *session) prepareCode(file *perfdata.File) error {
	if s.options.View == Packets {
		return nil
	}
	if s.view == nil {
		if err := s.files.openGiven(s.options, file.Kallsyms); err != nil {
			return err
		}
	}
	return setFilters(file, s.options.Filters, s.files.given.mappings)
}
