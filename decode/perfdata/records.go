package perfdata

import (
	"bytes"
	"math/bits"

	"github.com/backstep-dev/backstep/arch"
)

// SampleType is the sample_type that Sideband.Add expects of the event, with sample_id_all.
const SampleType = sampleTID | sampleTime | sampleCPU | sampleIdentifier

// Add takes one record from the kernel's ring, header and all.
// It reports false if the record is too short for its type.
func (s *Sideband) Add(record []byte) bool {
	c := cursor{rest: record}
	kind, misc, _ := c.u32(), c.u16(), c.u16()
	s.add(kind, misc, &c, c.trailer(SampleType))
	return !c.short
}

// The optional fields that begin a sample, and those that end any other record.
var (
	sampleFields  = []uint64{sampleIdentifier, sampleIP, sampleTID, sampleTime, sampleAddr, sampleID, sampleStreamID, sampleCPU}
	trailerFields = []uint64{sampleTID, sampleTime, sampleID, sampleStreamID, sampleCPU, sampleIdentifier}
)

func (c *cursor) stamp(fields []uint64, sampleType uint64) (stamp Stamp, eventID uint64) {
	stamp = Stamp{PID: Any, TID: Any, CPU: Any}
	for _, field := range fields {
		switch field & sampleType {
		case 0:
		case sampleTID:
			stamp.PID, stamp.TID = c.id(), c.id()
		case sampleTime:
			stamp.Time = c.u64()
		case sampleCPU:
			stamp.CPU = int(int32(c.u64()))
		case sampleID, sampleIdentifier:
			eventID = c.u64()
		default:
			c.u64()
		}
	}
	return stamp, eventID
}

// trailer takes the stamp off the end of a record.
func (c *cursor) trailer(sampleType uint64) Stamp {
	size := 8 * bits.OnesCount64(sampleType&(SampleType|sampleID|sampleStreamID))
	c.short = c.short || size > len(c.rest)
	end := cursor{rest: c.rest[max(len(c.rest)-size, 0):]}
	c.rest = c.rest[:len(c.rest)-len(end.rest)]
	stamp, _ := end.stamp(trailerFields, sampleType)
	return stamp
}

func (s *Sideband) add(kind uint32, misc uint16, c *cursor, stamp Stamp) {
	switch kind {
	case recordMmap, recordMmap2:
		s.addMapping(kind, misc, c, stamp)
	case recordTextPoke:
		start, before, after := arch.Addr(c.u64()), uint64(c.u16()), uint64(c.u16())
		m := Mapping{Stamp: stamp, Range: arch.Span(start, after), Path: "[kernel patch]"}
		m.PID, m.Replaced, m.Code = Any, bytes.Clone(c.bytes(before)), bytes.Clone(c.bytes(after))
		s.Mappings = append(s.Mappings, m)
	case recordComm:
		stamp.PID, stamp.TID = c.id(), c.id()
		s.Tasks = append(s.Tasks, Task{Stamp: stamp, Name: arch.CString(c.rest), Exec: misc&miscExec != 0})
	case recordFork:
		task := Task{Stamp: stamp}
		task.PID, task.Parent, task.TID = c.id(), c.id(), c.id()
		s.Tasks = append(s.Tasks, task)
	case recordItraceStart:
		stamp.PID, stamp.TID = c.id(), c.id()
		s.Switches = append(s.Switches, Switch{Stamp: stamp})
	case recordSwitch, recordSwitchCPUWide:
		out := misc&miscOut != 0
		s.Switches = append(s.Switches, Switch{stamp, out})
		if kind == recordSwitchCPUWide && out { // the next thread runs before its own record is made
			stamp.PID, stamp.TID = c.id(), c.id()
			s.Switches = append(s.Switches, Switch{Stamp: stamp})
		}
	case recordLost:
		c.u64()
		s.Lost += c.u64()
	}
}

func (s *Sideband) addMapping(kind uint32, misc uint16, c *cursor, stamp Stamp) {
	m := Mapping{Stamp: stamp}
	m.PID, m.TID = c.id(), c.id()
	m.Range = arch.Span(arch.Addr(c.u64()), c.u64())
	m.Offset = c.u64()
	isCode := misc&miscData == 0
	if kind == recordMmap2 {
		size, id := uint8(c.u32()), c.bytes(buildIDSize)
		if misc&miscBuildID != 0 && int(size) <= len(id) {
			m.BuildID = bytes.Clone(id[:size])
		}
		protection := c.u64()
		isCode, m.Writable = protection&protExecute != 0, protection&protWrite != 0
	}
	m.Path = arch.CString(c.rest)
	if isCode && !c.short {
		s.Mappings = append(s.Mappings, m)
	}
}
