package pt_test

import (
	"flag"
	"iter"
	"runtime"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/decode/pt"
	"github.com/backstep-dev/backstep/test/pttest"
)

var long = flag.Bool("long", false, "compare the decoders on over 100 million instructions of each program")

const longWork = 100

// agree checks a peer's addresses against ours as they come, and returns their number.
func agree(t *testing.T, who string, r *pttest.Recording, theirs iter.Seq[arch.Addr]) (count int) {
	steps, stop := iter.Pull(pt.NewDecoder(r.Trace, pt.Unchanging(&r.Image), pt.Config{}).Steps())
	defer stop()
	var next arch.Addr
	var sizes []uint8
	more := func() bool {
		for len(sizes) == 0 {
			step, ok := steps()
			if !ok {
				return false
			} else if step.Block != nil {
				next, sizes = step.Block.Start, step.Block.Sizes
			} else if step.Event.Lost() {
				t.Fatal(step.Event)
			}
		}
		return true
	}
	for addr := range theirs {
		if !more() || addr != next {
			t.Fatalf("instruction %d is at %v, but %s says %v", count, next, who, addr)
		}
		next, sizes, count = next+arch.Addr(sizes[0]), sizes[1:], count+1
	}
	if more() {
		t.Fatalf("%s ends after %d instructions, before the one at %v", who, count, next)
	}
	return count
}

func TestDecodersAgreeOnStockPrograms(t *testing.T) {
	libipt := pttest.NewLibipt(t)
	for _, name := range pttest.Workloads {
		t.Run(name, func(t *testing.T) {
			work, least := 1, 1_000_000
			if *long {
				work, least = longWork, 100_000_000
			}
			r := pttest.Record(t, name, work)
			count := agree(t, "libipt", r, libipt.Addrs(r.Trace, r.Image))
			if *long || name != "python3" { // whose start alone takes perf many seconds
				agree(t, "perf", r, pttest.PerfAddrs(t, r.Path))
			}
			if t.Logf("%d instructions in %d bytes", count, len(r.Trace)); count < least {
				t.Errorf("want at least %d", least)
			}
		})
	}
}

func cpuTime() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_PROCESS_CPUTIME_ID, &now) // which includes the collector
	return time.Duration(now.Nano())
}

func countInstructions(r *pttest.Recording) (count int) {
	decoder, steps := pt.NewDecoder(r.Trace, pt.Unchanging(&r.Image), pt.Config{}), make([]pt.Step, 512)
	for n := decoder.Read(steps); n > 0; n = decoder.Read(steps) {
		for i := range steps[:n] {
			if b := steps[i].Block; b != nil {
				count += len(b.Sizes)
			}
		}
	}
	return count
}

func countPackets(r *pttest.Recording) (count int) {
	reader, packets := pt.NewPacketReader(r.Trace, pt.CPU{}), make([]pt.Packet, 512)
	for {
		n, err := reader.Read(packets)
		if count += n; err != nil {
			return count
		}
	}
}

// Each round starts both decoders with empty caches, and takes the CPU time of each.
func BenchmarkBesideLibipt(b *testing.B) {
	libipt := pttest.NewLibipt(b)
	for _, name := range pttest.Workloads {
		b.Run(name, func(b *testing.B) {
			r := pttest.Record(b, name, longWork)
			for _, layer := range []struct {
				name, unit string
				count      func(*pttest.Recording) int
			}{{"blocks", "Minstructions/s", countInstructions}, {"packets", "Mpackets/s", countPackets}} {
				b.Run(layer.name, func(b *testing.B) {
					defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
					var ours, theirs time.Duration
					total := 0
					for b.Loop() {
						start := cpuTime()
						count := layer.count(r)
						ours += cpuTime() - start
						want, took := libipt.Count(layer.name, r.Trace, r.Image)
						if theirs, total = theirs+took, total+count; count != want {
							b.Fatalf("we count %d, and libipt %d", count, want)
						}
					}
					b.ReportMetric(0, "ns/op")
					b.ReportMetric(float64(total)/ours.Seconds()/1e6, layer.unit)
					b.ReportMetric(float64(theirs)/float64(ours), "x-libipt")
				})
			}
		})
	}
}
