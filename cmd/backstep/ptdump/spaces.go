package ptdump

import (
	"math"
	"slices"

	"github.com/backstep-dev/backstep/decode/perfdata"
)

// spaces holds the history of each process's code. The kernel's is under perfdata.Any.
type spaces map[perfdata.ID]history[*epoch]

// An epoch is a time in which code is added but none is replaced. Later mappings hide earlier ones.
type epoch struct{ mappings []*perfdata.Mapping }

// newSpaces applies the mappings, forks and execs in order of time.
func newSpaces(file *perfdata.File) spaces {
	s := spaces{}
	tasks := file.Tasks
	applyTasks := func(until uint64) {
		for ; len(tasks) > 0 && tasks[0].Time <= until; tasks = tasks[1:] {
			if t := tasks[0]; t.Exec {
				s.begin(t.PID, recordTSC(file.Clock, t.Time), nil)
			} else if t.Parent != 0 && t.Parent != t.PID {
				s.begin(t.PID, recordTSC(file.Clock, t.Time), slices.Clip(s.last(t.Parent).value.mappings))
			}
		}
	}
	firstPatch := slices.IndexFunc(file.Mappings, func(m perfdata.Mapping) bool { return m.Replaced != nil })
	for i, m := range file.Mappings {
		applyTasks(m.Time)
		if i == firstPatch {
			s.undoPatches(file.Mappings[i:])
		}
		s.add(recordTSC(file.Clock, m.Time), &m)
	}
	applyTasks(math.MaxUint64)
	return s
}

// of returns a process's epochs. Every process has an empty one from the beginning.
func (s spaces) of(pid perfdata.ID) history[*epoch] {
	if s[pid] == nil {
		s[pid] = history[*epoch]{{value: &epoch{}}}
	}
	return s[pid]
}

func (s spaces) last(pid perfdata.ID) since[*epoch] { return s.of(pid)[len(s.of(pid))-1] }

func (s spaces) begin(pid perfdata.ID, tsc uint64, mappings []*perfdata.Mapping) {
	s[pid] = append(s.of(pid), since[*epoch]{tsc, &epoch{mappings}})
}

func (s spaces) add(tsc uint64, m *perfdata.Mapping) {
	last := s.last(m.PID)
	if tsc > last.tsc && slices.ContainsFunc(last.value.mappings, func(old *perfdata.Mapping) bool { return old.Overlaps(m.Range) }) {
		s.begin(m.PID, tsc, last.value.mappings)
	}
	current := s.last(m.PID).value
	current.mappings = append(current.mappings, m)
}

// undoPatches gives the kernel its first text, since a kcore is copied after the patches.
func (s spaces) undoPatches(mappings []perfdata.Mapping) {
	for _, patch := range slices.Backward(mappings) {
		patch.Code = patch.Replaced
		if len(patch.Code) > 0 {
			for _, e := range s.of(perfdata.Any) {
				e.value.mappings = append(slices.Clip(e.value.mappings), &patch)
			}
		}
	}
}
