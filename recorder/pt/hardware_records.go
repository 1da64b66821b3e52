//go:build amd64

package pt

import (
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/decode/perfdata"
	"github.com/backstep-dev/backstep/linux/clock"
	"github.com/backstep-dev/backstep/linux/perf"
	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/ptrace"
)

const maxSwitches = 1 << 20

// collect empties a thread's rings.
func (s *hardware) collect(t *tracedThread) {
	if t.event == nil {
		return
	}
	s.collectMappings(t)
	var disabled, lost bool
	overflowed := t.event.Records(func(kind uint32, record []byte) {
		switch kind {
		case unix.PERF_RECORD_SAMPLE:
			s.freezeAt(perf.SampleTime(record))
		case unix.PERF_RECORD_LOST:
			lost = true
		case unix.PERF_RECORD_AUX:
			if !lost && t.takeAux(record) {
				disabled = true
			}
		default:
			s.addSwitches(record)
		}
	})
	if lost || overflowed {
		stopped, err := t.takeLoss(s.pmu.stoppedByVMX)
		disabled = disabled || stopped
		s.note(err)
	}
	if disabled {
		s.enable(t)
	}
	if now := s.host.readPair(); now.Time.Sub(s.scale[len(s.scale)-1].Time) > time.Minute {
		s.scale.Add(now)
	}
}

func (s *hardware) addSwitches(record []byte) {
	var told perfdata.Sideband
	told.Add(record)
	for _, change := range told.Switches {
		if len(s.switches) == maxSwitches {
			s.switches = slices.Delete(s.switches, 0, maxSwitches/2)
		}
		s.switches = append(s.switches, Switch{clock.Time(change.Time), ptrace.TID(change.TID), change.CPU, change.Out})
	}
}

func (s *hardware) collectMappings(t *tracedThread) {
	began, lost, filtered := s.host.readPair().Time, false, false
	overflowed := t.mappings.Records(func(_ uint32, record []byte) {
		var told perfdata.Sideband
		told.Add(record)
		lost = lost || told.Lost > 0
		for _, task := range told.Tasks {
			if task.Exec { // the thread has taken its leader's id
				t.tid = ptrace.TID(task.TID)
			}
		}
		for _, m := range told.Mappings {
			e := s.code.add(t.tid, mappingOf(&m, record), clock.Time(m.Time), false)
			filtered = filtered || slices.ContainsFunc(s.config.Filters, func(f Filter) bool { return f.selects(e) })
		}
	})
	if lost || overflowed {
		s.code.addLoss(t.tid, t.heard, s.host.readPair().Time)
	}
	t.heard = began
	if filtered || lost || overflowed {
		s.refilter()
	}
}

func mappingOf(told *perfdata.Mapping, record []byte) procfs.Mapping {
	m := procfs.Mapping{Range: told.Range, Prot: unix.PROT_EXEC, Offset: told.Offset, Path: told.Path}
	m.Device, m.Inode, m.Shared = perf.MappedFile(record)
	if told.Writable {
		m.Prot |= unix.PROT_WRITE
	}
	if m.Path == "//anon" {
		m.Path = ""
	}
	return m
}

// refilter has the kernel look again for the filters' files. When one is mapped, it adjusts only the thread that mapped it.
func (s *hardware) refilter() {
	for t := range s.living {
		if t.config.Filter != "" {
			_ = t.event.SetFilter(t.config.Filter) // it fails if the thread or the file has just gone
		}
	}
}
