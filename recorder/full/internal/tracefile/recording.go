//go:build amd64

package tracefile

import (
	"errors"
	"fmt"

	"github.com/backstep-dev/backstep/arch/amd64"
	"github.com/backstep-dev/backstep/recorder"
	"github.com/backstep-dev/backstep/recorder/recfile"
)

// Recording is a file's sections, sorted by what they belong to.
type Recording struct {
	Processor amd64.Processor
	// Parts are those whose beginning is whole, in the order in which they began.
	Parts []*Part

	file       *recfile.Reader
	contents   map[recfile.Stream][]recfile.Section
	companions map[recfile.Stream]recfile.Section
	recent     recent
}

// Part is the history of one program in one process.
type Part struct {
	Identity
	Ending
	Process recorder.Process
	Marks   Marks
	// needs name what a reader must know, beyond format 2, to replay the part.
	needs     []string
	recording *Recording
	sections  []recfile.Section
}

// Open lists the parts. They keep at most room bytes of what they have read.
func Open(file *recfile.Reader, room int64) (*Recording, error) {
	r := &Recording{file: file, contents: map[recfile.Stream][]recfile.Section{}, recent: recent{room: room}}
	r.companions = map[recfile.Stream]recfile.Section{}
	parts := map[recfile.Stream]*Part{}
	for _, s := range file.Sections {
		var err error
		switch {
		case s.Kind == recfile.Machine:
			err = file.Decode(s, maxDescription, func(d *recfile.Decoder) { r.Processor = decodeMachine(d) })
		case s.Kind == recfile.Content:
			r.contents[s.Stream] = append(r.contents[s.Stream], s)
		case s.Kind == recfile.Companions && s.Stream != 0 && file.Version > 1:
			r.companions[s.Stream] = s
		case s.Kind == recfile.KernelEvents, s.Kind == recfile.Close, s.Kind >= recfile.Optional && file.Version == 1:
		case parts[s.Stream] == nil && len(parts) == MaxParts:
			err = fmt.Errorf("it has more than %d parts, which is the limit", MaxParts)
		default:
			if parts[s.Stream] == nil {
				parts[s.Stream] = &Part{recording: r}
			}
			err = parts[s.Stream].add(s)
		}
		if err != nil {
			return nil, err
		}
	}
	r.resolveOrigins()
	switch {
	case len(r.Parts) > 0:
		return r, nil
	case file.CutShort:
		return nil, errors.New("the recording was cut short before the program's first state was whole, so it has nothing to replay")
	}
	return nil, errors.New("the recording holds no program")
}

func (p *Part) add(s recfile.Section) error {
	r := p.recording
	p.sections = append(p.sections, s)
	switch {
	case s.Kind == recfile.Begin && p.PID != 0, s.Kind == recfile.Events && p.PID == 0:
		return &recfile.DamageError{Offset: s.Offset, Cause: errors.New("a part's sections are out of order")}
	case s.Kind == recfile.Begin:
		r.Parts = append(r.Parts, p)
		return r.file.Decode(s, maxDescription, func(d *recfile.Decoder) { p.Identity = decodeIdentity(d) })
	case s.Kind == recfile.Process:
		return r.file.Decode(s, maxDescription, p.takeProcess)
	case s.Kind == recfile.Marks:
		return r.file.Decode(s, maxDescription, p.takeMarks)
	case s.Kind == recfile.Ending:
		return r.file.Decode(s, maxDescription, func(d *recfile.Decoder) { p.Ending = decodeEnding(d) })
	}
	return nil
}

// resolveOrigins turns the streams of the parts' origins into their numbers. An origin must be an earlier part.
func (r *Recording) resolveOrigins() {
	numbers := map[int]int{}
	for i, p := range r.Parts {
		origin := &p.Process.Origin
		origin.Part = numbers[origin.Part]
		if origin.Part == 0 {
			*origin = recorder.Origin{}
		}
		numbers[int(p.sections[0].Stream)] = i + 1
	}
}

// File is a mapped file.
type File struct {
	Name string
	Contents
	companions recfile.Stream
}

// Version returns the file's format.
func (r *Recording) Version() int { return r.file.Version }
