package ptdump

import (
	"math"
	"slices"
	"sort"
	"sync"

	"github.com/backstep-dev/backstep/decode/perfdata"
	"github.com/backstep-dev/backstep/decode/pt"
)

// A machine knows, for each time, what every process had mapped and where every thread ran.
type machine struct {
	clock    perfdata.Clock
	files    *files
	spaces   map[perfdata.ID]*space
	shared   *space // the kernel, and what the user supplied
	byCPU    map[int][]perfdata.Stamp
	byThread map[perfdata.ID][]perfdata.Stamp
	images   sync.Map // from image to *image, so that equal ones are the same
}

// A space is the history of an address space's code.
type space struct{ epochs []*epoch }

// An epoch is a time in which code is added but none is replaced. Later mappings hide earlier ones.
type epoch struct {
	from     uint64 // a TSC
	mappings []*perfdata.Mapping
}

func newSpace() *space { return &space{[]*epoch{{}}} }

func (s *space) last() *epoch { return s.epochs[len(s.epochs)-1] }

func (s *space) begin(tsc uint64, mappings []*perfdata.Mapping) {
	s.epochs = append(s.epochs, &epoch{tsc, mappings})
}

func (s *space) add(tsc uint64, m *perfdata.Mapping) {
	for _, old := range slices.Backward(s.last().mappings) {
		if tsc > s.last().from && old.Overlaps(m.Range) {
			s.begin(tsc, s.last().mappings)
			break
		}
	}
	s.last().mappings = append(s.last().mappings, m)
}

func (s *space) at(tsc uint64) (_ *epoch, until uint64) {
	next := sort.Search(len(s.epochs), func(i int) bool { return s.epochs[i].from > tsc })
	if next == len(s.epochs) {
		return s.last(), math.MaxUint64
	}
	return s.epochs[next-1], s.epochs[next].from
}

func newMachine(file *perfdata.File, options *Options) (*machine, error) {
	m := &machine{
		clock: file.Clock, spaces: map[perfdata.ID]*space{}, shared: newSpace(),
		byCPU: map[int][]perfdata.Stamp{}, byThread: map[perfdata.ID][]perfdata.Stamp{},
	}
	var err error
	if m.files, err = openFiles(file, options); err != nil {
		return nil, err
	}
	m.spaces[perfdata.Any] = m.shared
	m.replay(file)
	for _, s := range file.Switches {
		if !s.Out {
			m.byCPU[s.CPU], m.byThread[s.TID] = append(m.byCPU[s.CPU], s.Stamp), append(m.byThread[s.TID], s.Stamp)
		}
	}
	return m, nil
}

func (m *machine) space(pid perfdata.ID) *space {
	if m.spaces[pid] == nil {
		m.spaces[pid] = newSpace()
	}
	return m.spaces[pid]
}

// tsc converts the time of a record. Those with no time describe the beginning.
func (m *machine) tsc(time uint64) uint64 {
	if time == 0 {
		return 0
	}
	return m.clock.TSC(time)
}

func (m *machine) replay(file *perfdata.File) {
	tasks := file.Tasks
	applyTasks := func(until uint64) {
		for ; len(tasks) > 0 && tasks[0].Time <= until; tasks = tasks[1:] {
			if t := tasks[0]; t.Exec {
				m.space(t.PID).begin(m.tsc(t.Time), nil)
			} else if t.Parent != 0 && t.Parent != t.PID {
				m.space(t.PID).begin(m.tsc(t.Time), slices.Clip(m.space(t.Parent).last().mappings))
			}
		}
	}
	undone := false
	for i := range file.Mappings {
		mapping := &file.Mappings[i]
		if applyTasks(mapping.Time); mapping.Replaced != nil && !undone {
			undone = true
			m.undoPatches(file.Mappings[i:])
		}
		m.space(mapping.PID).add(m.tsc(mapping.Time), mapping)
	}
	applyTasks(math.MaxUint64)
}

// undoPatches gives the kernel its first text, since a kcore is copied after the patches.
func (m *machine) undoPatches(mappings []perfdata.Mapping) {
	for _, patch := range slices.Backward(mappings) {
		if patch.Code = patch.Replaced; len(patch.Code) > 0 {
			for _, e := range m.shared.epochs {
				e.mappings = append(slices.Clip(e.mappings), &patch)
			}
		}
	}
}

// latest returns the last of some switches that is not after a TSC, or else the first.
func (m *machine) latest(switches []perfdata.Stamp, tsc uint64) (_ perfdata.Stamp, until uint64) {
	next := max(sort.Search(len(switches), func(i int) bool { return m.tsc(switches[i].Time) > tsc }), 1)
	if next == len(switches) {
		return switches[next-1], math.MaxUint64
	}
	return switches[next-1], m.tsc(switches[next].Time)
}

// running returns the thread and the CPU of a stream at a TSC.
func (m *machine) running(stream *perfdata.Stream, tsc uint64) (_ perfdata.Stamp, until uint64) {
	switches := m.byCPU[stream.CPU]
	if stream.CPU == perfdata.Any {
		switches = m.byThread[stream.TID]
	}
	if len(switches) == 0 || m.clock.Mult == 0 {
		return perfdata.Stamp{PID: stream.PID, TID: stream.TID, CPU: stream.CPU}, math.MaxUint64
	}
	return m.latest(switches, tsc)
}

// streamCode is the pt.Code of one stream.
type streamCode struct {
	*machine
	stream *perfdata.Stream
}

func (c streamCode) At(tsc uint64) (pt.Image, uint64) {
	thread, until := c.running(c.stream, tsc)
	key := image{files: c.files}
	for i, s := range []*space{c.spaces[thread.PID], c.shared} {
		if s != nil {
			epoch, end := s.at(tsc)
			key.layers[i], until = epoch, min(until, end)
		}
	}
	key.timeless = c.clock.Mult == 0
	same, _ := c.images.LoadOrStore(key, &key)
	return same.(*image), until
}
