package perf

import (
	"errors"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/ptrace"
)

// Mappings is an event that tells of the code that one thread maps, and of its execs. It has a
// ring of its own, so that frequent records cannot crowd these out, and wakes at every record.
type Mappings struct {
	Handle
	records ring
}

var mappingRecordBytes = 4 * pageSize

// OpenMappings opens, maps and enables the event.
func OpenMappings(open Opener, tid ptrace.TID) (*Mappings, error) {
	h, err := open(stamped(unix.PerfEventAttr{
		Type: unix.PERF_TYPE_SOFTWARE, Config: unix.PERF_COUNT_SW_DUMMY, Wakeup: 1,
		Bits: unix.PerfBitExcludeKernel | unix.PerfBitExcludeHv | unix.PerfBitWatermark |
			unix.PerfBitMmap | unix.PerfBitMmap2 | unix.PerfBitComm | unix.PerfBitCommExec,
	}), tid, nil)
	if err != nil {
		return nil, err
	}
	mapping, err := h.Map(0, pageSize+mappingRecordBytes, unix.PROT_READ|unix.PROT_WRITE)
	if err != nil {
		return nil, errors.Join(explainMap(err, mappingRecordBytes), h.Close())
	}
	return &Mappings{h, ring{mapping: mapping}}, nil
}

// Records passes on the records that are there now, and reports whether later ones may have been dropped.
func (m *Mappings) Records(visit func(kind uint32, record []byte)) (overflowed bool) {
	const longestRecord = unix.PathMax + 256
	return m.records.readAll(visit, longestRecord)
}

// Close ends the event. Watch must have returned.
func (m *Mappings) Close() error { return errors.Join(m.Unmap(m.records.mapping), m.Handle.Close()) }

// MappedFile returns what an MMAP2 record says of the file and of its sharing.
func MappedFile(record []byte) (device, inode uint64, shared bool) {
	const majorAt, minorAt, inodeAt, flagsAt = 40, 44, 48, 68
	device = unix.Mkdev(order.Uint32(record[majorAt:]), order.Uint32(record[minorAt:]))
	return device, order.Uint64(record[inodeAt:]), order.Uint32(record[flagsAt:])&unix.MAP_SHARED != 0
}
