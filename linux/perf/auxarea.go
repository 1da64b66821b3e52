package perf

import (
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/linux/clock"
	"github.com/backstep-dev/backstep/ptrace"
)

// AuxConfig describes an event whose hardware writes to an AUX area.
type AuxConfig struct {
	PMU    uint32
	Config uint64
	Kernel bool
	// Bytes is the size of the area, a power of two of pages.
	Bytes int
	// Streaming has the reader keep up with the hardware, which otherwise overwrites the oldest bytes.
	Streaming bool
	// Filter is in the kernel's syntax for address filters.
	Filter string
}

// Aux is such an event on one thread, with a ring for the records of its switches, its triggers and its area.
// Only Watch and Unwatch may be called concurrently with its other methods.
type Aux struct {
	Handle
	open     Opener
	tid      ptrace.TID
	records  ring
	area     []byte
	triggers []Handle
}

// ErrLocked means that an area would pass the limit on locked memory.
var ErrLocked = errors.New("not enough locked memory; raise ulimit -l or kernel.perf_event_mlock_kb")

const auxPause = 1 << 1 // of aux_action

var auxRecordBytes = 4 * pageSize

// RingBytes is the locked memory that a thread's Aux and Mappings take besides the AUX area.
var RingBytes = uint64(2*pageSize + auxRecordBytes + mappingRecordBytes)

// stamped gives an event's records the thread, the one clock's time, the CPU and the event's id.
func stamped(attr unix.PerfEventAttr) *unix.PerfEventAttr {
	attr.Size, attr.Clockid, attr.Sample = unix.PERF_ATTR_SIZE_VER6, clock.ID, 1
	attr.Bits |= unix.PerfBitUseClockID | unix.PerfBitSampleIDAll
	attr.Sample_type = unix.PERF_SAMPLE_IDENTIFIER | unix.PERF_SAMPLE_TID | unix.PERF_SAMPLE_TIME | unix.PERF_SAMPLE_CPU
	return &attr
}

// SampleTime returns the time of a sample record that one of an Aux's triggers made.
func SampleTime(record []byte) clock.Time { return clock.Time(order.Uint64(record[HeaderSize+16:])) }

// OpenAux opens and maps an event, and leaves it disabled.
func OpenAux(open Opener, tid ptrace.TID, config AuxConfig) (*Aux, error) {
	attr := stamped(unix.PerfEventAttr{
		Type: config.PMU, Config: config.Config, Wakeup: uint32(auxRecordBytes / 4), Aux_watermark: uint32(config.Bytes / 4),
		Bits: unix.PerfBitDisabled | unix.PerfBitExcludeHv | unix.PerfBitWatermark | unix.PerfBitContextSwitch,
	})
	if !config.Kernel {
		attr.Bits |= unix.PerfBitExcludeKernel
	}
	h, err := open(attr, tid, nil)
	if err != nil {
		return nil, err
	}
	a := &Aux{Handle: h, open: open, tid: tid}
	if err = a.mapAreas(config); err == nil && config.Filter != "" {
		if err = h.SetFilter(config.Filter); err != nil {
			err = fmt.Errorf("set the address filter %q: %w", config.Filter, err)
		}
	}
	if err != nil {
		return nil, errors.Join(err, a.Close())
	}
	return a, nil
}

func (a *Aux) mapAreas(config AuxConfig) (err error) {
	auxOffset := pageSize + auxRecordBytes
	a.records.mapping, err = a.Map(0, auxOffset, unix.PROT_READ|unix.PROT_WRITE)
	if err == nil {
		control, protection := controlPage(a.records.mapping), unix.PROT_READ
		control.Aux_offset, control.Aux_size = uint64(auxOffset), uint64(config.Bytes)
		if config.Streaming {
			protection |= unix.PROT_WRITE // which is what selects that mode
		}
		a.area, err = a.Map(auxOffset, config.Bytes, protection)
	}
	return explainMap(err, config.Bytes)
}

func explainMap(err error, size int) error {
	switch {
	case errors.Is(err, unix.EPERM), errors.Is(err, unix.ENOMEM):
		return fmt.Errorf("map a trace buffer of %d KiB: %w", size>>10, ErrLocked)
	case err != nil:
		return fmt.Errorf("map a trace buffer: %w", err)
	}
	return nil
}

// PauseOn has a trigger add a sample record and wake the watcher. Where the kernel can, as Linux
// 6.13 does, the trigger also pauses the hardware at once.
func (a *Aux) PauseOn(trigger Trigger) error {
	attr := stamped(trigger.attr)
	attr.Wakeup, *AuxAction(attr) = 1, auxPause
	attr.Bits |= unix.PerfBitDisabled
	if attr.Type == unix.PERF_TYPE_BREAKPOINT { // an address means nothing in the next program
		attr.Bits |= removeOnExec
	}
	h, err := a.open(attr, a.tid, a.Handle)
	if errors.Is(err, unix.EINVAL) || errors.Is(err, unix.EOPNOTSUPP) || errors.Is(err, unix.E2BIG) {
		*AuxAction(attr) = 0
		h, err = a.open(attr, a.tid, nil)
	}
	if err != nil {
		return err
	}
	a.triggers = append(a.triggers, h)
	if trigger.filter != "" {
		if err := h.SetFilter(trigger.filter); err != nil {
			return fmt.Errorf("set the filter %q: %w", trigger.filter, err)
		}
	}
	if err := h.SetOutput(a.Handle); err != nil {
		return fmt.Errorf("share a perf ring: %w", err)
	}
	return h.Enable(true)
}

// DropTriggers undoes PauseOn.
func (a *Aux) DropTriggers() (err error) {
	for _, h := range a.triggers {
		err = errors.Join(err, h.Close())
	}
	a.triggers = nil
	return err
}

// Records passes on the records that are there now, each with its header, and reports whether later ones may have been dropped.
func (a *Aux) Records(visit func(kind uint32, record []byte)) (overflowed bool) {
	const longestRecord = 256
	return a.records.readAll(visit, longestRecord)
}

// Head returns how many bytes the hardware has published, when streaming.
func (a *Aux) Head() uint64 { return atomic.LoadUint64(&controlPage(a.records.mapping).Aux_head) }

// Drain returns the bytes up to a value of Head that it has not returned yet, and frees their room.
func (a *Aux) Drain(head uint64) []byte {
	control, size := controlPage(a.records.mapping), uint64(len(a.area))
	if head <= control.Aux_tail {
		return nil
	}
	start, count := control.Aux_tail%size, min(head-control.Aux_tail, size)
	data := slices.Concat(a.area[start:min(start+count, size)], a.area[:max(start+count, size)-size])
	atomic.StoreUint64(&control.Aux_tail, head)
	return data
}

// Copy returns what an overwritten area holds, oldest first. The event must be disabled.
func (a *Aux) Copy() (data []byte, wrapped bool) {
	// The head counts no laps, but bytes that were never written are zero.
	head := a.Head() % uint64(len(a.area))
	if !slices.ContainsFunc(a.area[head:], func(b byte) bool { return b != 0 }) {
		return slices.Clone(a.area[:head]), false
	}
	return slices.Concat(a.area[head:], a.area[:head]), true
}

// CopySince is Copy for the bytes from an offset that a record has given up to the head. It is less than a lap.
func (a *Aux) CopySince(offset uint64) []byte {
	start, head := offset%uint64(len(a.area)), a.Head()%uint64(len(a.area))
	if start <= head {
		return slices.Clone(a.area[start:head])
	}
	return slices.Concat(a.area[start:], a.area[:head])
}

// Close ends the event. Watch must have returned.
func (a *Aux) Close() error {
	err := a.DropTriggers()
	for _, mapping := range [][]byte{a.area, a.records.mapping} {
		if mapping != nil {
			err = errors.Join(err, a.Unmap(mapping))
		}
	}
	return errors.Join(err, a.Handle.Close())
}
