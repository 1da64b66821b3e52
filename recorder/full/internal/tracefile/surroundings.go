//go:build amd64

package tracefile

import (
	"maps"
	"slices"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/recorder/recfile"
)

// Surroundings are what /proc tells of a process at a part's beginning.
type Surroundings struct {
	Landmarks procfs.Landmarks
	Directory string
	Names     map[ptrace.TID]string
}

// Encode writes a Surroundings section.
func (s *Surroundings) Encode(e *recfile.Encoder) {
	marks := s.Landmarks
	e.Number(uint64(marks.Arguments.Start), marks.Arguments.Len(), uint64(marks.Heap), uint64(marks.Stack))
	e.Text(s.Directory)
	e.Number(uint64(len(s.Names)))
	for _, tid := range slices.Sorted(maps.Keys(s.Names)) {
		e.Number(uint64(tid))
		e.Text(s.Names[tid])
	}
}

func (s *Surroundings) decode(d *recfile.Decoder) {
	addr := func() arch.Addr { return arch.Addr(d.AtMost(userSpaceEnd, "an address")) }
	s.Landmarks = procfs.Landmarks{Arguments: arch.Span(addr(), uint64(addr())), Heap: addr().PageDown(), Stack: addr().PageDown()}
	s.Directory, s.Names = d.Text(), map[ptrace.TID]string{}
	for range d.AtMost(maxThreads, "the number of threads") {
		tid := decodeTID(d)
		s.Names[tid] = d.Text()
	}
}
