// Package parts opens a recording for the commands that read one: it picks a part, and
// tells the user what there is.
package parts

import (
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/debuginfo/symbols"
	"github.com/backstep-dev/backstep/decode/printable"
	"github.com/backstep-dev/backstep/linux/clock"
	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder"
	"github.com/backstep-dev/backstep/recorder/recfile"
	"github.com/backstep-dev/backstep/recorder/unpack"
)

// Source names a part of a recording.
type Source struct {
	Path string
	// Part is a number from List, a pid, or a program's name. If it is empty, the likeliest is picked.
	Part string
	// All picks no part, for a caller that takes each as a Sibling.
	All bool
	// At, unless it is empty, is where to open the recording: a goal for recorder.Landmarks. It may pick the part.
	At string
	// History bounds the memory that replay takes.
	History uint64
}

// Recording is an open file.
type Recording struct {
	File *recfile.Reader
	// Run and Part are the part that was picked.
	Run  Run
	Part recorder.Part

	at       string
	file     *os.File
	size     int64
	parts    []recorder.Part
	load     loader
	messages io.Writer
	told     time.Time
}

// Run is a part that has been checked, and is ready to be replayed.
type Run interface {
	Executable() string
	Auxv() []byte
	symbols.Stored
	recorder.Journal
	// InodeNamed and FileNamed are for the first file that the program mapped by a name. They return 0 or nil if there is none.
	InodeNamed(name string) uint64
	FileNamed(name string) *io.SectionReader
	// Binaries returns the mapped files for which sources or debug files were kept.
	Binaries() ([]recorder.Binary, error)
	// Unchecked returns the position after which the recording has no digest, unless that is its end.
	Unchecked() (from recorder.Position, some bool)
	// Verify replays it to its end, and tells progress what share of that is done.
	Verify(cores int, progress func(share float64)) (recorder.Verdict, error)
	// LastWriter returns the store, in any part, that gave shared bytes the value which the last event at or before
	// a position shows; or nil if none is known. An error of proceed, which is asked often, ends the search.
	LastWriter(_ *ptrace.Tracer, at recorder.Position, shared arch.Range, proceed func() error) (*recorder.Write, error)
}

// loader checks a part, and tells progress how far into the file it is.
type loader func(part int, progress func(offset int64)) (Run, error)

// Open checks a recording, and says which part it has picked.
func Open(source Source, messages io.Writer) (*Recording, error) {
	r, err := open(source, messages)
	if err != nil || source.All {
		return r, err
	}
	r.at = source.At
	n, err := pickAt(r.parts, source.Part, source.At)
	if err == nil {
		r.Run, err = r.load(n, r.progress("reading"))
	}
	if err != nil {
		r.Close()
		return nil, fmt.Errorf("%s: %w", source.Path, err)
	}
	r.Part = r.parts[n]
	if len(r.parts) > 1 {
		r.say("replaying part %d of %d (`backstep replay --list` shows them, and --part picks one): %s", n+1, len(r.parts), Describe(r.Part))
	} else {
		r.say("replaying %s", Describe(r.Part))
	}
	if from, some := r.Run.Unchecked(); some {
		r.say("it has nothing to check memory against after %v, so there only the general registers are checked", from)
	}
	return r, nil
}

func open(source Source, messages io.Writer) (*Recording, error) {
	file, err := os.OpenFile(source.Path, os.O_RDONLY|unix.O_NONBLOCK, 0) // a FIFO must not hang us
	if err != nil {
		return nil, err
	}
	r := &Recording{file: file, messages: messages, told: time.Now()}
	info, err := file.Stat()
	if err == nil && !info.Mode().IsRegular() {
		err = errors.New("it is not a regular file, and so not a backstep recording")
	}
	if err == nil {
		r.size = info.Size()
		r.File, err = recfile.Open(io.NewSectionReader(file, 0, r.size), r.progress("checking"))
	}
	if err == nil {
		r.parts, r.load, err = readParts(r.File, source.History)
	}
	if err != nil {
		r.Close()
		return nil, fmt.Errorf("%s: %w", source.Path, err)
	}
	if r.File.CutShort {
		r.say("%s was cut short, as by a killed recorder, a full disk or a truncated copy; it is replayed up to its last whole block", printable.Escape(source.Path))
	}
	return r, nil
}

// Replay is an engine that runs a part, and has no present.
type Replay interface {
	recorder.History
	recorder.Surroundings
	Mappings() []procfs.Mapping
}

// ReplayOptions are as in full.Config.
type ReplayOptions struct {
	StopAtExit, HitsWhereResumed bool
	Notify                       func(string)
}

// Clock gives the times of a part's ticks, asked for in order.
type Clock interface {
	At(recorder.Tick) clock.Time
	// Err says whether the file could be read.
	Err() error
}

// Unpack readies the part's sources and debug files for gdb. What cannot be is only told of.
func (r *Recording) Unpack() (*unpack.Files, error) {
	binaries, err := r.Run.Binaries()
	if err != nil {
		return nil, err
	}
	files, err := unpack.Unpack(binaries, func(text string) { r.say("%s", printable.Escape(text)) })
	if err != nil {
		r.say("warning: not all of the recording's sources and debug files can be unpacked, so gdb may show changed ones: %s", printable.Escape(err.Error()))
	}
	return files, nil
}

// Close closes the file.
func (r *Recording) Close() { _ = r.file.Close() } // it was only read

func (r *Recording) say(format string, args ...any) {
	_, _ = fmt.Fprintf(r.messages, "backstep: "+format+"\n", args...) // there is nowhere else to say so
}

func (r *Recording) progress(doing string) func(done int64) {
	const interval = 2 * time.Second
	return func(done int64) {
		if time.Since(r.told) > interval {
			r.told = time.Now()
			r.say("%s the recording: %d%%", doing, 100*done/r.size)
		}
	}
}

// Describe says in a line whose history a part is, and how it ends.
func Describe(p recorder.Part) string {
	text := fmt.Sprintf("%s (process %d), which %s", p.Executable, p.PID, p.Ending)
	switch {
	case !p.Replayable:
		text += "; this part cannot be replayed"
	case p.Origin.Kind == recorder.Forked:
		text += fmt.Sprintf("; forked from part %d", p.Origin.Part)
	case p.Beginning != "":
		text += "; its history begins where it " + p.Beginning
	}
	return printable.Escape(text)
}
