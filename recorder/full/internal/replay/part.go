//go:build amd64

package replay

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/arch/amd64"
	"github.com/backstep-dev/backstep/recorder/full/internal/codecache"
	"github.com/backstep-dev/backstep/recorder/full/internal/history"
	"github.com/backstep-dev/backstep/recorder/full/internal/space"
	"github.com/backstep-dev/backstep/recorder/full/internal/tracefile"
)

// Part is a part of a recording that has been checked, and that this machine can replay.
type Part struct {
	*tracefile.History
	recording *tracefile.Recording
	processor amd64.Processor // this machine's
}

// LoadPart checks all of a recording's nth part, and that processor can replay it.
// It tells progress how far into the file it is.
func LoadPart(recording *tracefile.Recording, n int, processor amd64.Processor, progress func(offset int64)) (*Part, error) {
	part := recording.Parts[n]
	if part.Fate == tracefile.Invalidated {
		return nil, fmt.Errorf("that part cannot be replayed truly: the program %s", part.Text)
	}
	loaded, err := part.Load(progress)
	if err != nil {
		return nil, err
	}
	lacking := slices.DeleteFunc(processor.Lacks(&recording.Processor), func(name string) bool { return !slices.Contains(chosenByLibraries, name) })
	if loaded.AskedProcessor && len(lacking) > 0 {
		return nil, fmt.Errorf("the recording needs CPU features that this machine lacks: %s; replay it on a processor like the %q that it was made on",
			strings.Join(lacking, ", "), recording.Processor.Model)
	}
	return &Part{loaded, recording, processor}, nil
}

// chosenByLibraries are the features that the C library uses in every program, if the processor has them.
var chosenByLibraries = strings.Fields("ssse3 sse4_1 sse4_2 popcnt movbe abm bmi1 bmi2 xsave xsavec fma avx avx2 avx512f avx512vl avx512bw avx512dq")

// AdoptXState returns recorded vector registers in this processor's layout.
func (p *Part) AdoptXState(state arch.ExtraRegisters) arch.ExtraRegisters {
	return p.processor.Adopt(state, &p.recording.Processor)
}

// processorDifference says how this machine may run instructions otherwise than the recording one did.
func (p *Part) processorDifference() string {
	theirs := &p.recording.Processor
	if lacking := p.processor.Lacks(theirs); len(lacking) > 0 {
		return fmt.Sprintf("this machine lacks CPU features of the %q that it was recorded on: %s", theirs.Model, strings.Join(lacking, ", "))
	}
	if theirs.Vendor != p.processor.Vendor {
		return fmt.Sprintf("it was recorded on %q, whose approximate instructions and undefined flags differ from this processor's", theirs.Model)
	}
	return ""
}

// firstCheckpoint returns the beginning as an image. Its pages stay in the file.
func (p *Part) firstCheckpoint() *history.Checkpoint {
	b := &p.Beginning
	first := &history.Checkpoint{Image: true, Mappings: new(space.Space)}
	first.Current, first.TSC = b.Current, b.Clock.TSC
	first.Directory, first.Landmarks = p.Surroundings.Directory, p.Surroundings.Landmarks
	for _, t := range b.Threads {
		vectors := &history.Vectors{ExtraRegisters: p.AdoptXState(p.Vectors[t.ID])}
		first.Threads = append(first.Threads, &history.Thread{ID: t.ID, Name: cmp.Or(p.Surroundings.Names[t.ID], p.LastNames[t.ID]), Regs: t.Regs, Repeats: t.Repeats, Vectors: vectors})
		if t.ID == b.Current {
			first.Guest = codecache.Guest{Regs: t.Regs, Tick: b.Tick, Repeats: t.Repeats}
		}
	}
	for _, m := range b.Mappings {
		first.Mappings.Apply(space.Change{Op: space.Map, Mapping: m}, space.Version(b.Tick))
	}
	return first
}
