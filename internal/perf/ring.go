package perf

import (
	"sync/atomic"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/internal/clock"
)

// ring is one CPU's buffer: a page of control, then a power of two of data.
type ring struct {
	cpu, fd int
	mapping []byte
	joined  []byte     // a record that wrapped around
	latest  clock.Time // of the last sample
}

// read passes on the records that are there now, and frees each when visit returns.
// It reports false if it stopped early, to bound what the caller must hold.
func (r *ring) read(visit func(kind uint32, body []byte)) bool {
	const headerSize, most = 8, 16 << 10
	count := 0
	control, data := controlPage(r.mapping), r.mapping[arch.PageSize:]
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
		visit(order.Uint32(record), record[headerSize:size])
		tail += uint64(size)
		atomic.StoreUint64(&control.Data_tail, tail)
	}
	return true
}
