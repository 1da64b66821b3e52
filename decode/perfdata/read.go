package perfdata

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/backstep-dev/backstep/arch"
)

// Is reports whether data begins as a perf.data does.
func Is(data []byte) bool { return bytes.HasPrefix(data, []byte(magic)) }

// ErrNoTrace means that a perf.data was recorded without Intel PT.
var ErrNoTrace = errors.New("it holds no Intel PT; record with: perf record -e intel_pt//u")

// maxIDs bounds the ids in a header. There is one for each event on each CPU or thread.
const maxIDs = 1 << 22

// An event is one perf_event_attr.
type event struct {
	pmu                       uint32
	config, sampleType, flags uint64
	name                      string
}

// A reader parses records into a File. What depends on later records waits for finish.
type reader struct {
	File
	events   []*event
	byID     map[uint64]*event
	sampled  []*event // of each of Samples
	info     []uint64
	aux      auxData
	buildIDs map[string][]byte
}

// Read parses a perf.data in file or pipe form. The result refers to data.
// If only the later part is cut or damaged, it returns the rest and sets Damage.
func Read(data []byte) (*File, error) {
	c := cursor{rest: data}
	if string(c.bytes(uint64(len(magic)))) != magic {
		return nil, errors.New("not a little-endian perf.data")
	}
	r := reader{byID: map[uint64]*event{}, buildIDs: map[string][]byte{}}
	if c.u64() == pipeHeaderSize {
		r.Damage = r.records(c.rest, pipeHeaderSize)
	} else if err := r.sections(data, &c); err != nil {
		return nil, err
	}
	if len(r.aux.chunks) == 0 || r.info == nil {
		return nil, cmp.Or(r.Damage, ErrNoTrace)
	}
	r.finish()
	return &r.File, nil
}

// section reads the offset and size of a part of data, and returns what there is of that part.
func (c *cursor) section(data []byte) (part []byte, offset uint64, whole bool) {
	offset, size := c.u64(), c.u64()
	part = data[min(offset, uint64(len(data))):]
	return part[:min(size, uint64(len(part)))], offset, size <= uint64(len(part)) && !c.short
}

// sections reads the file form: a header that locates the events, the records and the features.
func (r *reader) sections(data []byte, header *cursor) error {
	entrySize := header.u64()
	attrs, _, whole := header.section(data)
	records, start, allRecords := header.section(data)
	header.bytes(sectionSize)
	features := header.bytes(32)
	if !whole || header.short || entrySize < 64+sectionSize || start > uint64(len(data)) {
		return errors.New("the perf.data's header is damaged or cut short")
	}
	idBytes := 0
	for list := (cursor{rest: attrs}); uint64(len(list.rest)) >= entrySize; {
		attr := list.bytes(entrySize - sectionSize)
		ids, _, _ := list.section(data)
		idBytes += len(ids)
		if idBytes > min(len(data), 8*maxIDs) {
			return fmt.Errorf("the perf.data's header is damaged: its events have more ids than fit, or than the limit of %d", maxIDs)
		}
		r.addEvent(attr, ids)
	}
	if len(records) == 0 { // perf was killed before it filled in the header
		records, allRecords = data[start:], false
	}
	r.Damage = r.records(records, start)
	table := cursor{rest: data[start+uint64(len(records)):]}
	for feature := 0; feature < 8*len(features) && allRecords; feature++ {
		if features[feature/8]>>(feature%8)&1 != 0 {
			body, _, whole := table.section(data)
			if whole {
				r.feature(uint64(feature), &cursor{rest: body})
			}
			allRecords = whole
		}
	}
	if !allRecords && r.Damage == nil {
		r.Damage = fmt.Errorf("offset %#x: the perf.data is cut short", len(data))
	}
	return nil
}

func (r *reader) addEvent(attr, ids []byte) {
	c, e := cursor{rest: attr}, &event{}
	e.pmu, _, e.config, _, e.sampleType, _, e.flags = c.u32(), c.u32(), c.u64(), c.u64(), c.u64(), c.u64(), c.u64()
	e.name = fmt.Sprintf("event %d/%#x", e.pmu, e.config)
	r.events = append(r.events, e)
	for id := range slices.Chunk(ids, 8) {
		r.byID[arch.Word(id)] = e
	}
}

func (r *reader) records(data []byte, start uint64) error {
	for all := (cursor{rest: data}); len(all.rest) > 0; {
		offset := start + uint64(len(data)-len(all.rest))
		kind, misc, size := all.u32(), all.u16(), uint64(all.u16())
		body := cursor{rest: all.bytes(size - recordHeader)}
		if kind == recordCompressed || kind == recordCompressed2 {
			return errors.New("the perf.data is compressed; expand it with: perf inject -i FILE -o NEW")
		}
		if !all.short {
			r.record(kind, misc, &body, &all)
		}
		if all.short || body.short {
			return fmt.Errorf("offset %#x: a record of the perf.data is damaged or cut short", offset)
		}
	}
	return nil
}

// record takes one record. Some have a payload, which is at the start of following.
func (r *reader) record(kind uint32, misc uint16, c, following *cursor) {
	switch kind {
	case recordAttr:
		attr := c.bytes(arch.Word(c.rest) >> 32)
		r.addEvent(attr, c.rest)
	case recordTracingData:
		following.bytes(uint64(c.u32()))
	case recordBuildID:
		r.addBuildID(misc, c)
	case recordFeature:
		r.feature(c.u64(), &cursor{rest: c.rest})
	case recordEventUpdate:
		const updateName = 2
		if what, e := c.u64(), r.byID[c.u64()]; what == updateName && e != nil {
			e.name = arch.CString(c.rest)
		}
	case recordAuxtraceInfo:
		if uint32(c.u64()) == auxtraceIntelPT {
			r.info = make([]uint64, infoWords)
			for i := range min(infoWords, len(c.rest)/8) {
				r.info[i] = c.u64()
			}
			r.addFilters(c)
		}
	case recordAuxtrace:
		r.Config.NearTSC = r.aux.addChunk(c, following)
	default:
		if kind < recordAttr && len(r.events) > 0 {
			r.kernelRecord(kind, misc, c)
		}
	}
}

// addFilters reads the text that follows the words of an AUXTRACE_INFO record.
func (r *reader) addFilters(c *cursor) {
	if length := r.info[infoFilterLength]; length > 0 {
		filters, err := ParseFilters(string(c.bytes(length)))
		r.Filters, c.short = filters, err != nil
	}
}

func (r *reader) kernelRecord(kind uint32, misc uint16, c *cursor) {
	// Events agree on where the id is. Without IDENTIFIER they agree on every field before it.
	e := r.events[0]
	if kind == recordSample {
		ahead, idFields := *c, cmp.Or(e.sampleType&sampleIdentifier, e.sampleType)
		_, id := ahead.stamp(sampleFields, idFields)
		e = cmp.Or(r.byID[id], e)
		stamp, _ := c.stamp(sampleFields, e.sampleType)
		r.Samples, r.sampled = append(r.Samples, Sample{Stamp: stamp}), append(r.sampled, e)
		return
	}
	if e.sampleType&sampleIdentifier != 0 && len(c.rest) >= 8 {
		e = cmp.Or(r.byID[order.Uint64(c.rest[len(c.rest)-8:])], e)
	}
	sampleType := e.sampleType
	if e.flags&flagSampleIDAll == 0 {
		sampleType = 0
	}
	stamp := c.trailer(sampleType)
	if kind == recordAux {
		r.aux.addLoss(c, stamp)
	}
	r.add(kind, misc, c, stamp)
}

func (r *reader) feature(feature uint64, c *cursor) {
	switch feature {
	case featureCPUID:
		cpu := &r.Config.CPU
		_, _ = fmt.Sscanf(c.text(), cpuidFormat, &cpu.Family, &cpu.Model, &cpu.Stepping) // another vendor has no errata
	case featureBuildID:
		for len(c.rest) > 0 {
			_, misc, size := c.u32(), c.u16(), uint64(c.u16())
			r.addBuildID(misc, &cursor{rest: c.bytes(size - recordHeader)})
		}
	case featureEventDesc:
		count, size := int(c.u32()), uint64(c.u32())
		for _, e := range r.events[:min(count, len(r.events))] {
			c.bytes(size)
			ids := uint64(c.u32())
			e.name = cmp.Or(c.text(), e.name)
			c.bytes(8 * ids)
		}
	case featureKallsyms:
		r.Kallsyms = c.rest
	case featureCode:
		for len(c.rest) > 0 {
			if i, code := c.u64(), c.bytes(c.u64()); i < uint64(len(r.Mappings)) {
				r.Mappings[i].Code = code
			}
		}
	}
}

const cpuidFormat = "GenuineIntel,%d,%d,%d"

func (r *reader) addBuildID(misc uint16, c *cursor) {
	_, id, size := c.id(), c.bytes(buildIDSize), uint8(c.u32())
	if misc&miscBuildIDSize != 0 {
		id = id[:min(int(size), len(id))]
	}
	r.buildIDs[arch.CString(c.rest)] = id
}

func (r *reader) finish() {
	if r.info[infoHasTimeZero] != 0 {
		r.Clock = Clock{uint16(r.info[infoTimeShift]), uint32(r.info[infoTimeMult]), r.info[infoTimeZero]}
	}
	r.Config.TSCTicks, r.Config.CrystalTicks = uint32(r.info[infoTSCTicks]), uint32(r.info[infoCrystalTicks])
	r.Config.NominalRatio = uint8(r.info[infoNominalRatio])
	for _, e := range r.events {
		if uint64(e.pmu) == r.info[infoPMUType] {
			r.Config.MTCPeriod, r.NoReturnCompression = uint8(e.config>>configMTCShift&15), e.config&configNoRetComp != 0
		}
	}
	for i, e := range r.sampled {
		r.Samples[i].Name = e.name
	}
	for i := range r.Mappings {
		if m := &r.Mappings[i]; m.BuildID == nil {
			m.BuildID = r.buildIDs[m.Path]
		}
	}
	sortByTime(r.Mappings)
	sortByTime(r.Tasks)
	sortByTime(r.Switches)
	sortByTime(r.Samples)
	r.Streams = r.aux.join(&r.Sideband, r.info[infoSnapshot] != 0)
}

func (s Stamp) time() uint64 { return s.Time }

func sortByTime[T interface{ time() uint64 }](list []T) {
	slices.SortStableFunc(list, func(a, b T) int { return cmp.Compare(a.time(), b.time()) })
}
