package perf

import (
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/linux/clock"
)

var pageSize = int(arch.PageSize)

// HeaderSize is the length of the type, flags and size that begin a record.
const HeaderSize = 8

// ring is one CPU's or thread's buffer: a page of control, then a power of two of data.
type ring struct {
	cpu, fd int
	mapping []byte
	joined  []byte     // a record that wrapped around
	latest  clock.Time // of the last sample
}

// read passes on the records that are there now, and frees each when visit returns.
// It leaves a Sampler's samples after until. It reports false if it stopped early, to bound what the caller must hold.
func (r *ring) read(until clock.Time, visit func(kind uint32, record []byte)) bool {
	const most, timeAt = 16 << 10, HeaderSize + 16
	count := 0
	control, data := controlPage(r.mapping), r.mapping[pageSize:]
	for tail, head := control.Data_tail, atomic.LoadUint64(&control.Data_head); tail < head; count++ {
		if count == most {
			return false
		}
		record := data[tail%uint64(len(data)):] // records are aligned, so a header never wraps
		size := int(order.Uint16(record[6:]))
		if size > len(record) {
			r.joined = append(append(r.joined[:0], record...), data[:size-len(record)]...)
			record = r.joined
		}
		kind := order.Uint32(record)
		if until != Forever && kind == unix.PERF_RECORD_SAMPLE && clock.Time(order.Uint64(record[timeAt:])) > until {
			break
		}
		visit(kind, record[:size])
		tail += uint64(size)
		atomic.StoreUint64(&control.Data_tail, tail)
	}
	return true
}

// readAll is read for a ring too small to stop early. It reports whether the ring has been too
// full for a record: the kernel itself tells of a loss only with its next one, which may never come.
func (r *ring) readAll(visit func(kind uint32, record []byte), longestRecord uint64) (overflowed bool) {
	control := controlPage(r.mapping)
	tail := control.Data_tail
	r.read(Forever, visit)
	return atomic.LoadUint64(&control.Data_head)-tail+longestRecord > uint64(len(r.mapping)-pageSize)
}
