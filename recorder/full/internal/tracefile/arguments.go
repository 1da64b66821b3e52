//go:build amd64

package tracefile

import (
	"sync"

	"github.com/backstep-dev/backstep/linux/syscalls"
	"github.com/backstep-dev/backstep/recorder/full/internal/eventlog"
	"github.com/backstep-dev/backstep/recorder/recfile"
)

// lastArguments are those of a section's latest calls, by their numbers modulo its length. Only the differences are written.
type lastArguments [512]syscalls.Args

// argumentCounts keeps the registers that a call does not use, which would not compress, out of the file.
var argumentCounts = sync.OnceValue(func() (counts []int) {
	for number := range uint64(len(lastArguments{})) {
		counts = append(counts, len(syscalls.AMD64.Lookup(number, syscalls.Args{}).Signature()))
	}
	return counts
})

func (l *lastArguments) encode(e *recfile.Encoder, h *eventlog.Header, counts []int) {
	last, count := &l[int(h.Number)%len(l)], len(h.Args)
	if int(h.Number) < len(counts) {
		count = counts[h.Number]
	}
	changed := len(*e)
	*e = append(*e, 0)
	for n, arg := range h.Args[:count] {
		if arg != last[n] {
			(*e)[changed] |= 1 << n
			e.Signed(int64(arg - last[n]))
			last[n] = arg
		}
	}
}

func (l *lastArguments) decode(d *recfile.Decoder, number uint16) syscalls.Args {
	last := &l[int(number)%len(l)]
	changed := d.AtMost(1<<len(last)-1, "a set of arguments")
	for n := 0; changed>>n != 0; n++ {
		if changed>>n&1 != 0 {
			last[n] += uint64(d.Signed())
		}
	}
	return *last
}
