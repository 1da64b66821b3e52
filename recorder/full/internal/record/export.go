//go:build amd64

package record

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/linux/clock"
	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/recorder"
	"github.com/backstep-dev/backstep/recorder/full/internal/codecache"
	"github.com/backstep-dev/backstep/recorder/full/internal/digest"
	"github.com/backstep-dev/backstep/recorder/full/internal/history"
	"github.com/backstep-dev/backstep/recorder/full/internal/pages"
	"github.com/backstep-dev/backstep/recorder/full/internal/space"
	"github.com/backstep-dev/backstep/recorder/full/internal/tracefile"
)

// programInfo is what a file says of a history beside the history itself, as it was when recording began.
type programInfo struct {
	tracefile.Identity
	auxv      []byte
	vdso      codecache.VDSO
	process   recorder.Process
	firstTick recorder.Tick
}

// describeProgram precedes the beginning of the history. What /proc will not say stays empty.
func (a *addressSpace) describeProgram() *programInfo {
	p := &programInfo{vdso: a.vdso, firstTick: a.Guest.Tick + 1}
	p.PID = a.pid
	p.Executable, _ = procfs.Executable(a.Current)
	p.auxv, _ = procfs.ReadFile(fmt.Sprintf("/proc/%d/auxv", a.Current))
	p.process, _ = readProcess(a.pid, a.Current)
	return p
}

// markedDigest is a digest at a mark.
type markedDigest struct {
	tracefile.Mark
	digest *digest.Digest // or nil
}

// Export is a history in memory, with all else that it takes to write it to a file.
type Export struct {
	history *history.History
	program *programInfo
	scale   clock.Scale
	// These are for the last part, unless a gap ends that. tail has the records that the log has yet to take.
	end     tracefile.Mark // zero if the last event is all that is known
	endedAt clock.TSC
	ending  tracefile.Ending
	last    markedDigest
	tail    []byte

	Bookmarks []recorder.Bookmark
	// Progress, unless nil, is told the share that is done.
	Progress func(share float64)
	Notify   func(string)
}

// Export returns the history of a paused process, as far as the present. It is valid until the process next runs.
func (s *Session) Export() (*Export, error) {
	if err := s.Replayable(); err != nil {
		return nil, err
	}
	a := s.space
	x := &Export{
		history: a.history, program: a.program, scale: s.clock.Scale(),
		end: a.mark(), endedAt: s.clock.StoppedAt(), ending: s.Outlook(), last: markedDigest{Mark: a.mark()},
	}
	d, err := a.digest(pages.AnyBacking, nil)
	if errors.Is(err, errFileChanged) {
		d, err = a.digest(pages.AnonymousOnly, nil)
	}
	x.last.digest = d
	return x, err
}

// Export returns the history. Without a Digest its last part ends in a gap.
func (e *Ended) Export() *Export {
	x := &Export{history: e.History, program: e.program, scale: e.Clock.Scale(), endedAt: clock.ReadTSC()}
	if e.Digest != nil {
		x.end, x.last = e.End, markedDigest{e.End, e.Digest}
		x.ending = tracefile.Ending{Fate: tracefile.Stopped, Text: "it " + e.Reason}
	}
	return x
}

// foreseen is how the program will end if it goes on from a position.
type foreseen struct {
	at     recorder.Position
	ending tracefile.Ending
}

func (a *addressSpace) foresee(fate tracefile.Fate, status int) {
	a.foreseen = foreseen{a.Position(), tracefile.Ending{Fate: fate, Status: status}}
}

// crashSignals end a program unless it handles them, and no debugger holds them back.
var crashSignals = []unix.Signal{unix.SIGSEGV, unix.SIGBUS, unix.SIGFPE, unix.SIGILL, unix.SIGABRT, unix.SIGSYS}

// Outlook returns how the paused program is about to end, if it is. A crash lasts while its thread stands where it happened.
func (s *Session) Outlook() tracefile.Ending {
	a := s.space
	if a.foreseen.at == a.Position() {
		return a.foreseen.ending
	}
	for _, t := range a.Threads {
		signal := t.Signal.Signal()
		if regs, err := a.ThreadRegisters(t.ID); err != nil || !slices.Contains(crashSignals, signal) || regs.PC() != t.SignalAt.PC {
			continue
		}
		if status, err := procfs.ReadStatus(t.ID); err == nil && !status.Caught.Has(signal) && !status.Ignored.Has(signal) {
			return tracefile.Ending{Fate: tracefile.Killed, Status: int(signal)}
		}
	}
	return tracefile.Ending{Fate: tracefile.Stopped, Text: "its history was saved here"}
}

// Save writes a part for each stretch between gaps. A failure to write is the Writer's to tell.
func (x *Export) Save(saver *Saver) error {
	var origin recorder.Origin
	for _, stretch := range x.stretches() {
		if err := x.dropUnreadable(&stretch); err != nil {
			x.Notify(fmt.Sprintf("some of the history is left out: %v", err))
		}
		if len(stretch.checkpoints) == 0 {
			continue
		}
		w := &partExporter{Export: x, stretch: stretch, saver: saver, stream: saver.newPart()}
		if err := w.write(origin); err != nil {
			return err
		}
		origin = recorder.Origin{Kind: recorder.Continued, Part: int(w.stream), Tick: stretch.end.Tick}
	}
	if origin.Kind == recorder.NoOrigin {
		return errors.New("nothing is left of the history")
	}
	return nil
}

// stretch is a history between two gaps.
type stretch struct {
	// checkpoints are those of the live process that still have their memory.
	checkpoints history.Checkpoints
	end         tracefile.Mark
	ending      tracefile.Ending
	// reason is tracefile.Identity's, if a gap comes before.
	reason string
}

func (x *Export) stretches() (all []stretch) {
	h := x.history
	for _, c := range h.Checkpoints {
		if !c.IsReference() || h.InGap(c.Position()) {
			continue
		}
		next := stretch{checkpoints: history.Checkpoints{c}, end: x.end, ending: x.ending}
		if gap, found := h.GapAfter(c.Position()); found {
			next.end = tracefile.Mark{Position: gap.End, Check: gap.Check}
			next.ending = tracefile.Ending{Fate: tracefile.Broken, Text: gap.Reason, Sound: next.end}
		}
		if gap, found := h.GapBefore(c.Position()); found {
			next.reason = gap.Reason
		}
		if last := len(all) - 1; last >= 0 && all[last].end == next.end {
			all[last].checkpoints = append(all[last].checkpoints, c)
		} else {
			all = append(all, next)
		}
	}
	return all
}

// dropUnreadable makes a stretch begin after the last use of any file that was too large to keep, and has gone.
func (x *Export) dropUnreadable(s *stretch) (cause error) {
	for _, file := range x.filesOf(*s) {
		if err := file.Contents(0, 1, func(uint64, []byte) error { return nil }); err != nil {
			cause, s.reason = err, ""
			s.checkpoints = slices.DeleteFunc(s.checkpoints, func(c *history.Checkpoint) bool { return c.Guest.Tick <= file.LastUse })
		}
	}
	return cause
}

// filesOf returns the files that a stretch maps, in the order of their ids.
func (x *Export) filesOf(s stretch) (files []*space.File) {
	used := map[space.FileID]bool{}
	for _, m := range s.checkpoints[0].Mappings.All() {
		used[m.File] = true
	}
	for record := range x.records(s) {
		editMappings(record, func(m *space.Mapping) { used[m.File] = true })
	}
	for _, id := range slices.Sorted(maps.Keys(used)) {
		if file := x.history.Files.Get(id); file != nil {
			files = append(files, file)
		}
	}
	return files
}

func (x *Export) pairAt(tsc clock.TSC) clock.Pair {
	at, _ := x.scale.Time(tsc) // the history's beginning has left two pairs
	return clock.Pair{TSC: tsc, Time: at}
}

// processAt describes the process at a checkpoint. Its descriptors then are not known.
func (x *Export) processAt(c *history.Checkpoint, origin recorder.Origin) *recorder.Process {
	p := x.program.process
	p.Origin, p.Directory, p.Began = origin, c.Directory, x.pairAt(c.TSC).Time
	p.Date = time.Now().Add(p.Began.Sub(clock.Now()))
	return &p
}
