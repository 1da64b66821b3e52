//go:build amd64

package pt

import (
	"io"
	"math"
	"os"
	"sort"
	"time"

	"github.com/backstep-dev/backstep/decode/perfdata"
	ptcodec "github.com/backstep-dev/backstep/decode/pt"
	"github.com/backstep-dev/backstep/linux/clock"
)

// decoderConfig returns what a decoder needs to know of the packets.
func (s *Snapshot) decoderConfig() ptcodec.Config {
	t := &s.Timing
	return ptcodec.Config{
		CPU:       ptcodec.CPU{Family: uint16(s.CPU.Family), Model: uint8(s.CPU.Model), Stepping: uint8(s.CPU.Stepping)},
		MTCPeriod: t.mtcPeriod(), TSCTicks: t.TSCRatio, CrystalTicks: t.CrystalRatio,
		Filters: s.Filters, NominalRatio: t.NominalRatio, NearTSC: uint64(t.Scale[len(t.Scale)-1].TSC),
	}
}

func (t *Timing) mtcPeriod() uint8 {
	const mtcPeriodAt = 14 // in the event's config
	return uint8(t.Config >> mtcPeriodAt & 15)
}

// lag returns how much earlier than the truth a packet's time can be. Without MTC there is no bound.
func (t *Timing) lag() (time.Duration, bool) {
	const slowestCrystalTick = 53 * time.Nanosecond // 19.2 MHz
	return 2 * slowestCrystalTick << t.mtcPeriod(), t.CrystalRatio != 0
}

func (t *Timing) timeOf(tsc uint64) clock.Time {
	time, _ := t.Scale.Time(clock.TSC(tsc)) // it has two pairs
	return time
}

// tscOf returns the first reading of the counter that is no earlier than a time.
func (t *Timing) tscOf(time clock.Time) uint64 {
	return uint64(sort.Search(math.MaxInt64/2, func(tsc int) bool { return t.timeOf(uint64(tsc)) >= time }))
}

// WritePerfData writes the snapshot as a perf.data file. name is the program's, and events
// are others to put on the same timeline.
func (s *Snapshot) WritePerfData(out io.Writer, name string, events []perfdata.Sample) error {
	first, last := s.Timing.Scale[0], s.Timing.Scale[len(s.Timing.Scale)-1]
	pid := perfdata.ID(s.PID)
	file := &perfdata.File{
		Config: s.decoderConfig(),
		Clock:  perfdata.ClockThrough(uint64(first.TSC), uint64(first.Time), uint64(last.TSC), uint64(last.Time)),
	}
	// A mapping must come before the packets that need it, by the file's own conversion.
	before := func(time clock.Time) uint64 {
		if time == 0 {
			return 0
		}
		return file.Clock.Time(s.Timing.tscOf(time)) - 1
	}
	for _, t := range s.Threads {
		tid := perfdata.ID(t.TID)
		file.Streams = append(file.Streams, perfdata.Stream{PID: pid, TID: tid, CPU: perfdata.Any, Pieces: t.Pieces})
		file.Tasks = append(file.Tasks, perfdata.Task{Stamp: perfdata.Stamp{PID: pid, TID: tid}, Name: name})
	}
	for _, m := range s.Mappings {
		stamp := perfdata.Stamp{Time: before(m.Time), PID: pid, TID: pid}
		if m.Start.InKernel() {
			stamp.PID = perfdata.Any
		}
		file.Mappings = append(file.Mappings, perfdata.Mapping{Stamp: stamp, Range: m.Range, Offset: m.Offset, Path: m.Path, BuildID: m.BuildID, Code: m.portableCode(), Writable: m.Unstable})
	}
	for _, change := range s.Switches {
		stamp := perfdata.Stamp{Time: uint64(change.Time), PID: pid, TID: perfdata.ID(change.TID), CPU: change.CPU}
		file.Switches = append(file.Switches, perfdata.Switch{Stamp: stamp, Out: change.Out})
	}
	for _, f := range s.FilterFiles {
		file.Filters = append(file.Filters, perfdata.Filter{Path: f.Path, Start: f.Offset, Size: f.Size})
	}
	file.NoReturnCompression = len(s.FilterFiles) > 0
	file.Samples, file.Kallsyms = events, s.Kallsyms
	return perfdata.Write(out, file)
}

// portableCode returns the code, unless whoever opens Path will find it there.
func (m *Mapping) portableCode() []byte {
	if m.File == nil || m.Code != nil || m.Unstable || isAt(m.File, m.Path) {
		return m.Code
	}
	code := make([]byte, m.Len())
	n, _ := m.File.ReadAt(code, int64(m.Offset)) // the last page may be short
	return code[:n]
}

func isAt(file *os.File, path string) bool {
	opened, err := file.Stat()
	named, pathErr := os.Stat(path)
	return err == nil && pathErr == nil && os.SameFile(opened, named)
}
