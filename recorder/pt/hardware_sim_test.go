//go:build amd64

package pt

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"fmt"
	"math/bits"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/fstest"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/arch/amd64"
	"github.com/backstep-dev/backstep/linux/clock"
	"github.com/backstep-dev/backstep/linux/perf"
	"github.com/backstep-dev/backstep/linux/procfs"
	"github.com/backstep-dev/backstep/ptrace"
	"github.com/backstep-dev/backstep/test/pttest"
)

// A generation is what sysfs shows for a processor, and whether its kernel has AUX pause.
type generation struct {
	name     string
	model    int
	caps     string
	ratio    string
	canPause bool
	config   uint64 // that capture should choose
}

const laterCaps = "psb_cyc=1 ip_filtering=1 mtc=1 num_address_ranges=2 mtc_periods=249 psb_periods=3f "

var (
	broadwell   = generation{"Broadwell", 0x3d, "psb_cyc=0 ip_filtering=0 mtc=0", "0:0", false, 0x400}
	skylake     = generation{"Skylake", 0x5e, laterCaps + "cycle_thresholds=3fff", "216:2", false, 0x100c600}
	alderLake   = generation{"AlderLake", 0x97, laterCaps + "cycle_thresholds=3f ptwrite=1", "166:2", true, 0x100c600}
	generations = []generation{broadwell, skylake, alderLake}
)

const (
	simulatedPMU = 11
	// The scheduler's clock, which the perf page describes, is this far ahead of the one clock.
	schedulerLead = 7_000_000_000
)

// A simulation is a kernel with an intel_pt PMU. It refuses what Linux refuses.
type simulation struct {
	generation
	t      *testing.T
	root   fstest.MapFS
	maps   []procfs.Mapping
	mapsOf func(ptrace.TID) ([]procfs.Mapping, error)
	locked lockedMemory
	// pair reads the clocks, and enabled, unless nil, is told when a trace is first enabled.
	pair    func() clock.Pair
	enabled func(*simulatedEvent)

	mu         sync.Mutex
	events     []*simulatedEvent
	lockable   int
	privileged bool
	// vmx says that a virtual machine exists, which stops Broadwell's tracing.
	vmx bool
}

func simulate(t *testing.T, g generation) *simulation {
	s := &simulation{generation: g, t: t, root: fstest.MapFS{}, pair: clock.ReadPair, lockable: 1 << 30}
	add := func(prefix, pairs string) {
		for pair := range strings.FieldsSeq(pairs) {
			name, value, _ := strings.Cut(pair, "=")
			s.root[pmuDirectory+prefix+name] = &fstest.MapFile{Data: []byte(value + "\n")}
		}
	}
	add("", fmt.Sprintf("type=%d max_nonturbo_ratio=26 tsc_art_ratio=%s", simulatedPMU, g.ratio))
	add("caps/", g.caps)
	add("format/", "pt=config:0 cyc=config:1 mtc=config:9 tsc=config:10 noretcomp=config:11 branch=config:13 "+
		"mtc_period=config:14-17 cyc_thresh=config:19-22 psb_period=config:24-27")
	s.root["proc/cpuinfo"] = &fstest.MapFile{Data: fmt.Appendf(nil, "vendor_id\t: GenuineIntel\ncpu family\t: 6\nmodel\t\t: %d\nmodel name\t: x\nstepping\t: 3\n\n", g.model)}
	t.Cleanup(func() {
		if len(s.events) > 0 {
			t.Errorf("%d events were left open", len(s.events))
		}
	})
	return s
}

// limitLockedMemory makes the user an ordinary one, with a limit on locked memory, on a machine with some CPUs.
func (s *simulation) limitLockedMemory(limit, cpus int) {
	const kibEach = 516
	s.lockable = limit + cpus*kibEach<<10
	for name, text := range map[string]string{
		"self/limits":                    fmt.Sprintf("Max stack size 1 1 bytes\nMax locked memory %d %[1]d bytes\n", limit),
		"self/status":                    "CapEff:\t0000000000000000\n",
		"sys/kernel/perf_event_mlock_kb": fmt.Sprintln(kibEach),
		"cpuinfo":                        string(s.root["proc/cpuinfo"].Data) + strings.Repeat("processor\t: 0\n\n", cpus),
	} {
		s.root["proc/"+name] = &fstest.MapFile{Data: []byte(text)}
	}
}

// host has the simulated kernel, and processes that have the simulation's mappings and never write to them.
func (s *simulation) host() host {
	h := s.hostOfRealProcesses()
	h.maps = func(ptrace.TID) ([]procfs.Mapping, error) { return s.maps, nil }
	h.memory = func(ptrace.TID, arch.Addr, []byte) (int, error) { return 0, unix.EIO }
	h.written = func(_ ptrace.TID, r arch.Range) []bool { return make([]bool, r.Len()/amd64.PageSize) }
	h.openMapped = func(_ ptrace.TID, m *procfs.Mapping) *os.File { return pttest.Must(os.Open(m.Path)) }
	s.mapsOf = h.maps
	return h
}

func (s *simulation) hostOfRealProcesses() host {
	h := thisHost
	h.root, h.open, h.readPair, h.locked = s.root, s.open, func() clock.Pair { return s.pair() }, &s.locked
	s.mapsOf = h.maps
	return h
}

func (s *simulation) has(capability string) uint64 {
	_, rest, _ := strings.Cut(" "+s.caps+" ", " "+capability+"=")
	text, _, _ := strings.Cut(rest, " ")
	value, _ := strconv.ParseUint(text, 16, 64)
	return value
}

func (s *simulation) allows(config uint64) bool {
	const known, pt, mtc, branch = 1 | 7<<9 | 1<<13 | 15<<14 | 15<<24, 1, 1 << 9, 1 << 13
	mtcPeriod, psbPeriod := config>>14&15, config>>24&15
	return config&^known == 0 && config&(pt|branch) != branch &&
		(psbPeriod == 0 || s.has("psb_cyc") != 0 && s.has("psb_periods")>>psbPeriod&1 != 0) &&
		(config&mtc == 0 && mtcPeriod == 0 || s.has("mtc") != 0 && s.has("mtc_periods")>>mtcPeriod&1 != 0)
}

func (s *simulation) open(attr *unix.PerfEventAttr, tid ptrace.TID, leader perf.Handle) (perf.Handle, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	e := &simulatedEvent{simulation: s, attr: *attr, tid: tid, on: attr.Bits&unix.PerfBitDisabled == 0, wake: make(chan chan struct{}), stop: make(chan struct{})}
	e.leader, _ = leader.(*simulatedEvent)
	switch action := *perf.AuxAction(attr); {
	case attr.Bits&unix.PerfBitExcludeKernel == 0 && !s.privileged:
		return nil, unix.EACCES
	case attr.Type == simulatedPMU && !s.allows(attr.Config),
		action != 0 && (!s.canPause || attr.Size < 120 || e.leader == nil),
		e.leader != nil && (e.leader.tid != tid || e.leader.attr.Clockid != attr.Clockid):
		return nil, unix.EINVAL
	case attr.Type == simulatedPMU && s.find(tid) != nil:
		return nil, unix.EBUSY
	}
	s.events = append(s.events, e)
	return e, nil
}

func (s *simulation) find(tid ptrace.TID) *simulatedEvent {
	for _, e := range s.events {
		if e.tid == tid && e.attr.Type == simulatedPMU {
			return e
		}
	}
	return nil
}

func (s *simulation) thread(tid ptrace.TID) *simulatedEvent {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.find(tid)
}

type simulatedEvent struct {
	*simulation
	attr              unix.PerfEventAttr
	tid               ptrace.TID
	leader, output    *simulatedEvent
	filters           []addressFilter
	partial           bool
	on, paused, began bool

	ring, area []byte
	streaming  bool
	head, lost uint64 // the head is published only when the thread leaves its CPU
	wake       chan chan struct{}
	stop       chan struct{}
}

func (e *simulatedEvent) page() *unix.PerfEventMmapPage {
	return (*unix.PerfEventMmapPage)(unsafe.Pointer(&e.ring[0]))
}

func (e *simulatedEvent) Map(offset, size, protection int) ([]byte, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	isRing := offset == 0
	switch {
	case e.attr.Bits&unix.PerfBitInherit != 0, isRing && bits.OnesCount(uint(size-amd64.PageSize)) > 1,
		!isRing && (e.ring == nil || offset < len(e.ring) || bits.OnesCount(uint(size)) != 1 || size < amd64.PageSize ||
			e.page().Aux_offset != uint64(offset) || e.page().Aux_size != uint64(size)):
		return nil, unix.EINVAL
	case size > e.lockable:
		return nil, unix.EPERM
	}
	e.lockable -= size
	if !isRing {
		e.area, e.streaming = make([]byte, size), protection&unix.PROT_WRITE != 0
		return e.area, nil
	}
	e.ring = make([]byte, size)
	now := e.pair()
	e.page().Time_mult, e.page().Time_zero = 1, uint64(now.Time)+schedulerLead-uint64(now.TSC)
	return e.ring, nil
}

func (e *simulatedEvent) Unmap(mapping []byte) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.lockable += len(mapping)
	return nil
}

func (e *simulatedEvent) Enable(on bool) error {
	e.mu.Lock()
	first := on && !e.began && e.area != nil
	wasOn := e.on
	e.on, e.began = on, e.began || on
	if wasOn && !on && e.area != nil {
		e.publish(0)
	}
	e.mu.Unlock()
	if first && e.enabled != nil {
		e.enabled(e)
	}
	return nil
}

// addressFilter is offsets in a file, and the addresses that the kernel has found for them.
type addressFilter struct {
	path           string
	offsets, addrs arch.Range
}

// adjust clips the filter to a mapping of its file, even one that it only touches, and reports whether it did.
func (f *addressFilter) adjust(m *procfs.Mapping) bool {
	wanted, mapped := pttest.Must(os.Stat(f.path)), arch.Span(arch.Addr(m.Offset), m.Len())
	if file, err := os.Stat(m.Path); err != nil || !os.SameFile(file, wanted) || f.offsets.Start > mapped.End || f.offsets.End < mapped.Start {
		return false
	}
	bias := m.Start - mapped.Start
	f.addrs = arch.Range{Start: max(f.offsets.Start, mapped.Start) + bias, End: min(f.offsets.End, mapped.End) + bias}
	return true
}

// SetFilter gives each filter the first mapping that matches, whether or not that is executable.
func (e *simulatedEvent) SetFilter(text string) error {
	if e.attr.Type != simulatedPMU {
		return nil
	}
	var filters []addressFilter
	for clause := range strings.SplitSeq(text, ",") {
		var f addressFilter
		var start, size uint64
		if _, err := fmt.Sscanf(clause, "filter %v/%v@%s", &start, &size, &f.path); err != nil {
			return unix.EINVAL
		}
		if size == 0 || uint64(len(filters)) == e.has("num_address_ranges") {
			return unix.EOPNOTSUPP
		}
		f.offsets = arch.Span(arch.Addr(start), size)
		for _, m := range pttest.Must(e.mapsOf(e.tid)) {
			if f.adjust(&m) {
				break
			}
		}
		filters = append(filters, f)
	}
	e.filters = filters
	return nil
}

// traces reports whether the thread's filters let an address through.
func (e *simulatedEvent) traces(addr arch.Addr) bool {
	return len(e.filters) == 0 || slices.ContainsFunc(e.filters, func(f addressFilter) bool { return f.addrs.Contains(addr) })
}

// mmap has a thread map something. Only executable mappings have records and move filters, and only those of that thread.
func (s *simulation) mmap(tid ptrace.TID, m procfs.Mapping) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.maps = append(slices.DeleteFunc(s.maps, func(old procfs.Mapping) bool { return old.Overlaps(m.Range) }), m)
	slices.SortFunc(s.maps, func(a, b procfs.Mapping) int { return cmp.Compare(a.Start, b.Start) })
	for _, e := range s.events {
		if e.tid != tid || m.Prot&unix.PROT_EXEC == 0 {
			continue
		}
		for i := range e.filters {
			e.filters[i].adjust(&m)
		}
		if e.on && e.attr.Bits&unix.PerfBitMmap2 != 0 {
			words := []uint64{pttest.PID | uint64(tid)<<32, uint64(m.Start), m.Len(), m.Offset, 0, m.Inode, 0, uint64(m.Prot) | unix.MAP_PRIVATE<<32}
			for name := range slices.Chunk([]byte(m.Path+"\x00"), 8) {
				words = append(words, arch.Word(append(name, make([]byte, 8)...)))
			}
			e.record(unix.PERF_RECORD_MMAP2, 0, words...)
		}
	}
}

func (e *simulatedEvent) SetOutput(to perf.Handle) error {
	e.output = to.(*simulatedEvent)
	if e.output.tid != e.tid || e.output.attr.Clockid != e.attr.Clockid {
		return unix.EINVAL
	}
	return nil
}

func (e *simulatedEvent) Watch(woken func()) {
	for {
		select {
		case done := <-e.wake:
			woken()
			close(done)
		case <-e.stop:
			return
		}
	}
}

func (e *simulatedEvent) Unwatch() { close(e.stop) }

func (e *simulatedEvent) Close() error {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.events = slices.DeleteFunc(e.events, func(other *simulatedEvent) bool { return other == e })
	return nil
}

// wakeUp lets the watcher run once.
func (e *simulatedEvent) wakeUp() {
	done := make(chan struct{})
	e.wake <- done
	<-done
}

// run has the processor write packets.
func (e *simulatedEvent) run(packets []byte) {
	e.mu.Lock()
	defer e.mu.Unlock()
	size := uint64(len(e.area))
	for _, b := range packets {
		e.partial = e.partial || e.vmx && e.name == broadwell.name
		if !e.on || e.paused || e.vmx && e.name == broadwell.name {
			return
		}
		e.area[e.head%size] = b
		e.head++
		if e.streaming && e.head-atomic.LoadUint64(&e.page().Aux_tail) == size {
			e.on = false
			e.publish(unix.PERF_AUX_FLAG_TRUNCATED)
		}
	}
}

// publish ends a stretch of tracing. Every one has a record, even when the area is overwritten.
func (e *simulatedEvent) publish(flags uint64) {
	if e.partial {
		flags, e.partial = flags|unix.PERF_AUX_FLAG_PARTIAL, false
	}
	if old, size := e.page().Aux_head, uint64(len(e.area)); !e.streaming {
		atomic.StoreUint64(&e.page().Aux_head, e.head%size)
		e.record(unix.PERF_RECORD_AUX, 0, e.head%size, size, flags|unix.PERF_AUX_FLAG_OVERWRITE)
	} else if e.head > old || flags != 0 {
		atomic.StoreUint64(&e.page().Aux_head, e.head)
		e.record(unix.PERF_RECORD_AUX, 0, old, e.head-old, flags)
	}
}

// idle has the thread spend time on a CPU in code that is not traced. MTC packets come all the same.
func (e *simulatedEvent) idle(crystalTicks int) {
	const mtcBit, mtc = 1 << 9, "\x59\x01"
	if e.attr.Config&mtcBit != 0 {
		e.run(bytes.Repeat([]byte(mtc), crystalTicks>>(e.attr.Config>>14&15)))
	}
}

func (e *simulatedEvent) stamp() []uint64 {
	time := uint64(e.pair().Time)
	if e.attr.Bits&unix.PerfBitUseClockID == 0 || e.attr.Clockid != unix.CLOCK_MONOTONIC_RAW {
		time += schedulerLead
	}
	const cpu = 5
	return []uint64{pttest.PID | uint64(e.tid)<<32, time, cpu}
}

// record writes to the ring, or counts a loss if that is full.
func (e *simulatedEvent) record(kind uint32, misc uint16, words ...uint64) {
	const eventID = 1
	encode := func(kind uint32, misc uint16, words ...uint64) []byte {
		if kind != unix.PERF_RECORD_SAMPLE {
			words = append(append(words, e.stamp()...), eventID)
		}
		header := uint64(kind) | uint64(misc)<<32 | uint64(8+8*len(words))<<48
		return pttest.Must(binary.Append(nil, binary.LittleEndian, append([]uint64{header}, words...)))
	}
	record, data, head := encode(kind, misc, words...), e.ring[amd64.PageSize:], e.page().Data_head
	if e.lost > 0 {
		record = append(encode(unix.PERF_RECORD_LOST, 0, eventID, e.lost), record...)
	}
	if head+uint64(len(record))-atomic.LoadUint64(&e.page().Data_tail) > uint64(len(data)) {
		e.lost++
		return
	}
	for i, b := range record {
		data[(head+uint64(i))%uint64(len(data))] = b
	}
	e.lost = 0
	atomic.StoreUint64(&e.page().Data_head, head+uint64(len(record)))
}

func (e *simulatedEvent) switchOut() {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.publish(0)
	if e.attr.Bits&unix.PerfBitContextSwitch != 0 {
		e.record(unix.PERF_RECORD_SWITCH, unix.PERF_RECORD_MISC_SWITCH_OUT)
	}
}

// trigger has the thread reach each of its triggers.
func (e *simulatedEvent) trigger() {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, other := range e.events {
		if other.output == e && other.on && other.attr.Sample == 1 {
			e.paused = e.paused || other.leader == e && *perf.AuxAction(&other.attr) == 2
			e.record(unix.PERF_RECORD_SAMPLE, 0, append([]uint64{2}, e.stamp()...)...)
		}
	}
}
