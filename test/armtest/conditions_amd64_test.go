package armtest

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/backstep-dev/backstep/test/armguest"
	"github.com/backstep-dev/backstep/test/testenv"
)

// BenchmarkFalseConditions reports their rate under gdbserver in each guest, and how many times as fast backstep is.
func BenchmarkFalseConditions(b *testing.B) {
	const count = 200
	for _, kind := range armguest.Kinds {
		b.Run(kind.Name, func(b *testing.B) {
			g := kind.Guest(b)
			program := g.Put(b, g.Compile(b, "testdata/debugged.c", "-O1", "-no-pie", "-fno-pie", "-pthread"))
			var theirs, ours []float64
			for b.Loop() {
				theirs = append(theirs, timeConditions(b, g, "gdbserver", program, count))
				ours = append(ours, timeConditions(b, g, g.Backstep(b), program, count))
			}
			b.ReportMetric(count/slices.Min(theirs), "gdbserver/s")
			b.ReportMetric(slices.Min(theirs)/slices.Min(ours), "x-gdbserver")
		})
	}
}

// timeConditions returns the seconds that it takes to reach the last call of visit, by a condition that is false at the others.
func timeConditions(b *testing.B, g armguest.Guest, server, program string, count int) float64 {
	symbols, err := testenv.Symbols(program)
	testenv.Must(b, err)
	point := func(function string) string {
		const thumbKind, wordKind = 2, 4
		if start := uint64(symbols[function].Start); start&1 != 0 {
			return fmt.Sprintf("0,%x,%d", start-1, thumbKind)
		}
		return fmt.Sprintf("0,%x,%d", uint64(symbols[function].Start), wordKind)
	}
	stub, port := serve(b, g, server+" --once --no-startup-with-shell", fmt.Sprint(program, " ", count))
	client := testenv.Dial(b, "tcp", fmt.Sprint("127.0.0.1:", port), "swbreak+;vContSupported+")
	client.Expect("?", "T.*")
	client.OK("Z" + point("begin"))
	client.Expect("vCont;c", "T05.*swbreak.*")
	client.OK("z" + point("begin"))
	client.OK(fmt.Sprintf("Z%s;Xa,26000024%08x1327", point("visit"), count-1)) // reg 0, const32, equal, end
	began := time.Now()
	client.Expect("vCont;c", "T05.*swbreak.*")
	took := time.Since(began)
	client.Expect("g", fmt.Sprintf("%02x%02x0000.*", (count-1)&0xff, (count-1)>>8))
	client.Send("k")
	testenv.Must(b, client.Close())
	stub.Expect(`\[exit \d+\]`)
	return took.Seconds()
}
