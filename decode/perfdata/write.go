package perfdata

import (
	"bufio"
	"fmt"
	"io"
	"slices"

	"github.com/backstep-dev/backstep/decode/pt"
)

const (
	ptPMU       = 8 // any number that the kernel has not fixed
	softwarePMU = 1
	dummyEvent  = 9
	ptEventID   = 1
	maxPath     = 4096
)

// A writer gathers a file as a list of parts, so that the packets are not copied.
type writer struct {
	*File
	names []string // of the events, whose ids count from ptEventID
	parts [][]byte
	size  uint64
}

// Write writes a perf.data in file form. Config.Filters and Lost are not kept.
func Write(out io.Writer, f *File) error {
	w := writer{File: f, names: []string{"intel_pt//"}}
	w.info()
	w.sideband()
	w.streams()
	recordBytes := w.size

	var ids, attrs builder
	for i := range w.names {
		attrs = append(attrs, w.attr(i)...).u64(fileHeaderSize+uint64(len(ids)), 8)
		ids = ids.u64(ptEventID + uint64(i))
	}
	start := fileHeaderSize + uint64(len(ids)+len(attrs))
	present := w.features(start)
	header := builder(magic).u64(fileHeaderSize, attrSize+sectionSize, fileHeaderSize+uint64(len(ids)), uint64(len(attrs)))
	header = header.u64(start, recordBytes, 0, 0).u64(present[:]...)

	buffered := bufio.NewWriter(out)
	for _, part := range slices.Concat([][]byte{header, ids, attrs}, w.parts) {
		_, _ = buffered.Write(part) // Flush returns the first error
	}
	return buffered.Flush()
}

func (w *writer) add(parts ...[]byte) {
	for _, part := range parts {
		w.parts, w.size = append(w.parts, part), w.size+uint64(len(part))
	}
}

func (w *writer) record(kind uint32, misc uint16, body builder) {
	w.add(append(builder(nil).u32(kind, uint32(misc)|uint32(recordHeader+len(body))<<16), body...))
}

func (b builder) stamp(s Stamp) builder {
	return b.ids(s.PID, s.TID).u64(s.Time).u32(uint32(s.CPU), 0)
}

func (w *writer) stamped(kind uint32, misc uint16, body builder, s Stamp) {
	w.record(kind, misc, body.stamp(s).u64(ptEventID))
}

func flag[T uint16 | uint32 | uint64](set bool, bits T) T {
	if set {
		return bits
	}
	return 0
}

func (w *writer) attr(event int) builder {
	pmu, config := uint32(softwarePMU), uint64(dummyEvent)
	if event == 0 {
		pmu, config = ptPMU, flag[uint64](w.Clock.Mult != 0, configTSC)|flag[uint64](w.NoReturnCompression, configNoRetComp)|
			flag(w.Config.CrystalTicks != 0, configMTC|uint64(w.Config.MTCPeriod)<<configMTCShift)
	}
	hasKernel := slices.ContainsFunc(w.Mappings, func(m Mapping) bool { return m.PID == Any })
	attr := builder(nil).u32(pmu, attrSize).u64(config, 1, SampleType|sampleIP, 0, flagSampleIDAll|flag[uint64](!hasKernel, flagExcludeKernel))
	return append(attr, make([]byte, attrSize-len(attr))...)
}

func (w *writer) info() {
	const switchRecords = 3
	perCPU := slices.ContainsFunc(w.Streams, func(s Stream) bool { return s.CPU != Any })
	filters := w.Filters.String()
	info := [infoWords]uint64{
		infoPMUType: ptPMU, infoTimeShift: uint64(w.Clock.Shift), infoTimeMult: uint64(w.Clock.Mult), infoTimeZero: w.Clock.Zero,
		infoHasTimeZero: flag[uint64](w.Clock.Mult != 0, 1), infoTSCBit: configTSC, infoNoRetCompBit: configNoRetComp,
		infoHasSwitches: flag[uint64](perCPU, switchRecords), infoPerCPU: flag[uint64](perCPU, 1),
		infoMTCBit: configMTC, infoMTCPeriodBits: 15 << configMTCShift, infoCYCBit: configCYC,
		infoTSCTicks: uint64(w.Config.TSCTicks), infoCrystalTicks: uint64(w.Config.CrystalTicks),
		infoNominalRatio: uint64(w.Config.NominalRatio), infoFilterLength: uint64(len(filters)),
		// Only in snapshot mode does perf look for a new PSB in each piece.
		infoSnapshot: flag[uint64](slices.ContainsFunc(w.Streams, func(s Stream) bool { return len(s.Pieces) > 1 }), 1),
	}
	body := builder(nil).u64(auxtraceIntelPT).u64(info[:]...)
	if filters != "" {
		body = body.cString(filters)
	}
	w.record(recordAuxtraceInfo, 0, body)
}

func (w *writer) sideband() {
	named := map[ID]bool{}
	for _, t := range w.Tasks {
		named[t.TID] = true
		if t.Parent != 0 {
			w.stamped(recordFork, 0, builder(nil).ids(t.PID, t.Parent).ids(t.TID, t.Parent).u64(t.Time), t.Stamp)
		} else {
			w.name(t)
		}
	}
	for _, s := range w.Streams {
		if !named[s.TID] && s.TID != Any { // perf learns a thread's process from this
			w.name(Task{Stamp: Stamp{PID: s.PID, TID: s.TID}, Name: fmt.Sprint(":", s.TID)})
		}
	}
	for _, m := range w.Mappings {
		w.mapping(m)
	}
	for _, s := range w.Switches {
		w.stamped(recordSwitch, flag[uint16](s.Out, miscOut), nil, s.Stamp)
	}
	for _, s := range w.Samples {
		event := slices.Index(w.names[1:], s.Name) + 1
		if event == 0 {
			event, w.names = len(w.names), append(w.names, s.Name)
		}
		w.record(recordSample, miscKernel, builder(nil).u64(ptEventID+uint64(event), 0).stamp(s.Stamp))
	}
}

func clip(text string) string { return text[:min(len(text), maxPath-1)] }

func (w *writer) name(t Task) {
	w.stamped(recordComm, flag[uint16](t.Exec, miscExec), builder(nil).ids(t.PID, t.TID).cString(clip(t.Name)), t.Stamp)
}

func (w *writer) mapping(m Mapping) {
	const private = 2
	if m.Replaced != nil {
		body := builder(nil).u64(uint64(m.Start)).u32(uint32(len(m.Replaced) | len(m.Code)<<16))
		body = slices.Concat(body, m.Replaced, m.Code)
		w.stamped(recordTextPoke, miscKernel, append(body, padding(len(body))...), m.Stamp)
		return
	}
	misc := uint16(miscUser)
	if m.PID == Any {
		misc = miscKernel
	}
	if m.TID == 0 {
		m.TID = m.PID
	}
	if m.Path == "" {
		m.Path = "//anon"
	}
	var id [buildIDSize]byte
	size := copy(id[:], m.BuildID)
	body := builder(nil).ids(m.PID, m.TID).u64(uint64(m.Start), m.Len(), m.Offset).u32(uint32(size))
	body = append(body, id[:]...).u32(protRead|protExecute|flag[uint32](m.Writable, protWrite), private).cString(clip(m.Path))
	w.stamped(recordMmap2, misc|flag[uint16](size > 0, miscBuildID), body, m.Stamp)
}

func (w *writer) streams() {
	for ring, s := range w.Streams {
		offset := uint64(0)
		for _, piece := range s.Pieces {
			near := w.Config.NearTSC
			if segments := pt.Index(piece, w.Config); len(segments) > 0 {
				near = max(near, segments[len(segments)-1].TSC)
			}
			size := uint64(len(piece) + len(padding(len(piece))))
			w.record(recordAuxtrace, 0, builder(nil).u64(size, offset, near).u32(uint32(ring), uint32(s.TID), uint32(s.CPU), 0))
			w.add(piece, padding(len(piece)))
			offset += size
		}
	}
}

// features adds the sections that follow the records, which began at start.
func (w *writer) features(start uint64) (present [4]uint64) {
	events := builder(nil).u32(uint32(len(w.names)), attrSize)
	for i, name := range w.names {
		events = append(events, w.attr(i)...).u32(1).text(name).u64(ptEventID + uint64(i))
	}
	var code, cpuid builder
	for i, m := range w.Mappings {
		if m.Code != nil {
			code = append(code.u64(uint64(i), uint64(len(m.Code))), m.Code...)
		}
	}
	if cpu := w.Config.CPU; cpu != (pt.CPU{}) {
		cpuid = cpuid.text(fmt.Sprintf(cpuidFormat, cpu.Family, cpu.Model, cpu.Stepping))
	}
	var bodies [][]byte
	for feature, body := range [...][]byte{
		featureArch: builder(nil).text("x86_64"), featureCPUID: cpuid, featureEventDesc: events,
		featureKallsyms: w.Kallsyms, featureCode: code,
	} {
		if len(body) > 0 {
			present[feature/64] |= 1 << (feature % 64)
			bodies = append(bodies, body)
		}
	}
	offset := start + w.size + sectionSize*uint64(len(bodies))
	for _, body := range bodies {
		w.add(builder(nil).u64(offset, uint64(len(body))))
		offset += uint64(len(body))
	}
	w.add(bodies...)
	return present
}
