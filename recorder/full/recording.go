package full

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch/amd64"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder/full/internal/history"
	"github.com/backstep-dev/backstep/recorder/full/internal/space"
	"github.com/backstep-dev/backstep/recorder/full/internal/tracefile"
	"github.com/backstep-dev/backstep/recorder/recfile"
)

// Recording is a file that a Saver wrote.
type Recording struct {
	tape    *tracefile.Recording
	history uint64
}

// Part is the history of one program in one process.
type Part struct {
	PID        ptrace.TID
	Executable string
	// Beginning and Ending complete "the program ...". Beginning is empty for a part that begins at an exec.
	Beginning, Ending string
	// Failed says that the program was killed, or exited with a status other than 0.
	Failed bool
	// System says that the program is one of the operating system's.
	System bool
	// Replayable is false if the history turned out to be untrue. Ending then says why.
	Replayable bool
}

// OpenRecording lists a file's parts. Replay of one will take at most history bytes, beside the program's own memory.
func OpenRecording(file *recfile.Reader, history uint64) (*Recording, error) {
	history = max(history, MinHistory)
	opened, err := tracefile.Open(file, int64(min(history/4, 256<<20)))
	return &Recording{opened, history}, err
}

// Parts returns them in the order in which they began.
func (r *Recording) Parts() (parts []Part) {
	for _, p := range r.tape.Parts {
		parts = append(parts, Part{
			PID: p.PID, Executable: p.Executable, Beginning: p.Reason, Ending: describeEnding(p.Ending),
			Failed: p.Fate == tracefile.Killed || p.Status != 0, System: IsSystemProgram(p.Executable), Replayable: p.Fate != tracefile.Invalidated,
		})
	}
	return parts
}

// IsSystemProgram reports whether a program came with the operating system, as shells and make do.
func IsSystemProgram(path string) bool {
	return space.IsSystemFile(path) && !strings.HasPrefix(path, "/usr/local/") && !strings.HasPrefix(path, "/usr/src/")
}

func describeEnding(e tracefile.Ending) string {
	switch e.Fate {
	case tracefile.Exited:
		return fmt.Sprintf("exited with status %d", e.Status)
	case tracefile.Killed:
		return "was ended by " + history.SignalName(unix.Signal(e.Status))
	case tracefile.Execed:
		return fmt.Sprintf("execed %q", e.Text)
	case tracefile.Stopped:
		if e.Text != "" {
			return fmt.Sprintf("ran on unrecorded (%s)", e.Text)
		}
		return "ran on unrecorded"
	case tracefile.Invalidated:
		return e.Text
	}
	return "was still running where the recording is cut short"
}

// Run is a part that is ready to be replayed, any number of times.
type Run struct {
	*stored
	bound uint64
}

// stored is what a history that comes from a file has beyond others.
type stored struct {
	*tracefile.History
	recording *tracefile.Recording
	processor amd64.Processor // this machine's
	watchdog  watchdog
}

// Load checks all of a part, and that this machine can replay it. It tells progress how far into the file it is.
func (r *Recording) Load(part int, progress func(offset int64)) (*Run, error) {
	return r.loadFor(amd64.ThisProcessor(), part, progress)
}

func (r *Recording) loadFor(processor amd64.Processor, part int, progress func(offset int64)) (*Run, error) {
	p := r.tape.Parts[part]
	if p.Fate == tracefile.Invalidated {
		return nil, fmt.Errorf("that part cannot be replayed truly: the program %s", p.Text)
	}
	history, err := p.Load(int64(r.history/2), progress)
	if err != nil {
		return nil, err
	}
	s := &stored{History: history, recording: r.tape, processor: processor}
	if lacking := s.processor.Lacks(&r.tape.Processor); history.AskedProcessor {
		if lacking = slices.DeleteFunc(lacking, func(name string) bool { return !slices.Contains(chosenByLibraries, name) }); len(lacking) > 0 {
			return nil, fmt.Errorf("the recording needs CPU features that this machine lacks: %s; replay it on a processor like the %q that it was made on",
				strings.Join(lacking, ", "), r.tape.Processor.Model)
		}
	}
	return &Run{s, r.history}, nil
}

// chosenByLibraries are the features that the C library uses in every program, if the processor has them.
var chosenByLibraries = strings.Fields("ssse3 sse4_1 sse4_2 popcnt movbe abm bmi1 bmi2 xsave xsavec fma avx avx2 avx512f avx512vl avx512bw avx512dq")

// processorDifference says how this machine may run instructions otherwise than the recording one did.
func (s *stored) processorDifference() string {
	theirs := &s.recording.Processor
	if lacking := s.processor.Lacks(theirs); len(lacking) > 0 {
		return fmt.Sprintf("this machine lacks CPU features of the %q that it was recorded on: %s", theirs.Model, strings.Join(lacking, ", "))
	}
	if theirs.Vendor != s.processor.Vendor {
		return fmt.Sprintf("it was recorded on %q, whose approximate instructions and undefined flags differ from this processor's", theirs.Model)
	}
	return ""
}

// Executable returns the path that the program had.
func (r *Run) Executable() string { return r.History.Executable }

// Auxv returns the auxiliary vector that the program started with.
func (r *Run) Auxv() []byte { return r.Beginning.Auxv }

// ThreadName returns the last name that a thread was seen to have.
func (r *Run) ThreadName(tid ptrace.TID) string { return r.Names[tid] }

// File returns the contents of a file that the program mapped, by a Mapping's Inode; or nil.
func (r *Run) File(inode uint64) *io.SectionReader {
	for id, file := range r.Files {
		if uint64(id) == inode {
			return io.NewSectionReader(file, 0, file.Size)
		}
	}
	return nil
}

// FileNamed returns the contents of the first file that the program mapped by a name; or nil.
func (r *Run) FileNamed(name string) *io.SectionReader {
	first := uint64(0)
	for id, file := range r.Files {
		if file.Name == name && (first == 0 || uint64(id) < first) {
			first = uint64(id)
		}
	}
	return r.File(first)
}
