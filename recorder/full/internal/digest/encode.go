//go:build amd64

package digest

import (
	"encoding/binary"
	"errors"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/arch/amd64"
	"github.com/backstep-dev/backstep/recorder/full/internal/pages"
)

const userSpaceEnd = 1 << 47

// counts starts a stored digest.
type counts struct{ Threads, Skipped, Runs uint32 }

var errMalformed = errors.New("the recording is damaged: a digest of memory is malformed")

// Encode returns the digest as docs/format.md lays it out.
func (d *Digest) Encode() (data []byte) {
	runs := d.runs()
	for _, field := range []any{counts{uint32(len(d.Threads)), uint32(len(d.Skipped)), uint32(len(runs))}, d.Threads, d.Skipped, runs, d.parity[:]} {
		data, _ = binary.Append(data, binary.LittleEndian, field) // of a fixed size
	}
	for _, page := range d.pages {
		data = binary.LittleEndian.AppendUint32(data, page.sum)
	}
	return data
}

// Decode is the inverse of Encode. It trusts nothing in data.
func Decode(data []byte) (*Digest, error) {
	var n counts
	used, err := binary.Decode(data, binary.LittleEndian, &n)
	if err != nil || int(n.Threads)*binary.Size(Thread{})+(int(n.Skipped)+int(n.Runs))*binary.Size(arch.Range{}) > len(data) {
		return nil, errMalformed
	}
	d, runs := &Digest{Threads: make([]Thread, n.Threads), Skipped: make(pages.Runs, n.Skipped)}, make(pages.Runs, n.Runs)
	data = data[used:]
	for _, field := range []any{d.Threads, d.Skipped, runs, d.parity[:]} {
		used, err := binary.Decode(data, binary.LittleEndian, field)
		if err != nil {
			return nil, errMalformed
		}
		data = data[used:]
	}
	const sumSize = 4
	_, orderly := countPages(d.Skipped)
	if count, ok := countPages(runs); !orderly || !ok || count*sumSize != uint64(len(data)) {
		return nil, errMalformed
	}
	for _, r := range runs {
		for addr := r.Start; addr < r.End; addr += amd64.PageSize {
			d.pages, data = append(d.pages, pageSum{addr, binary.LittleEndian.Uint32(data)}), data[sumSize:]
		}
	}
	return d, nil
}

// countPages also reports whether runs are whole pages of a program's, in order.
func countPages(runs pages.Runs) (count uint64, ok bool) {
	below := arch.Addr(0)
	for _, r := range runs {
		if r.Start < below || r.End <= r.Start || r.End > userSpaceEnd || (r.Start|r.End)%amd64.PageSize != 0 {
			return 0, false
		}
		count, below = count+r.Len()/amd64.PageSize, r.End
	}
	return count, true
}
