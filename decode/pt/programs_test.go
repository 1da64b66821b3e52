package pt_test

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/decode/pt"
	"github.com/backstep-dev/backstep/test/pttest"
	"github.com/backstep-dev/backstep/test/testenv"
)

func decode(t *testing.T, trace []byte, image *pttest.Image) []arch.Addr {
	t.Helper()
	addrs, events := pttest.Drain(pt.NewDecoder(trace, pt.Unchanging(image), pt.Config{}))
	if i := slices.IndexFunc(events, func(e *pt.Event) bool { return e.Kind == pt.Gap }); i >= 0 {
		t.Fatal(events[i])
	}
	return addrs
}

// disturb adds what a processor might at any instruction: an interrupt, time or padding.
func disturb(e *pt.Encoder, run *pttest.Run) func(int) {
	random := rand.New(rand.NewPCG(1, 2))
	return func(i int) {
		switch random.IntN(300) {
		case 0:
			e.Interrupt(run.Addrs[i])
			e.Enable(run.Addrs[i])
		case 1:
			e.Packet(pt.Packet{Kind: pt.MTC, Payload: uint64(i) & 0xff})
		case 2:
			e.Packet(pt.Packet{Kind: pt.PAD})
		}
	}
}

func TestDecodersAgreeWithSingleStepping(t *testing.T) {
	const limit = 40_000
	libipt := pttest.NewLibipt(t)
	for name, command := range map[string][]string{
		"64-bit": {pttest.Branches(t)}, "32-bit": {pttest.Branches(t, "-m32")},
		"gzip": {testenv.Tool(t, "gzip", "gzip"), "-c", "packet.go"},
	} {
		run := pttest.Step(t, limit, command[0], command[1:]...)
		want := run.Listed()
		for style, e := range map[string]*pt.Encoder{
			"plain": {}, "uncompressed": {NoReturnCompression: true, PSBPeriod: 64},
			"deferred": {DeferTIPs: true, PSBPeriod: 100}, "long": {LongTNTs: true, DeferTIPs: true},
		} {
			t.Run(name+"/"+style, func(t *testing.T) {
				trace := run.Encode(e, disturb(e, run))
				pttest.SameAddrs(t, "ours", decode(t, trace, &run.Image), want)
				pttest.SameAddrs(t, "libipt", slices.Collect(libipt.Addrs(trace, run.Image)), want)
				pttest.SameAddrs(t, "perf", slices.Collect(pttest.PerfAddrs(t, pttest.Save(t, run.File(trace)))), want)

				var joined []arch.Addr
				addrs := func(d *pt.Decoder) []arch.Addr { addrs, _ := pttest.Drain(d); return addrs }
				for _, part := range pt.Parallel(trace, pt.Unchanging(&run.Image), pt.Config{}, 3, addrs) {
					joined = append(joined, part...)
				}
				pttest.SameAddrs(t, "segments", joined, want)
			})
		}
	}
}

func TestOverflowLosesOnlyWhatWasDropped(t *testing.T) {
	run := pttest.Step(t, 0, pttest.Branches(t))
	var e pt.Encoder
	const from, to = 1000, 3000
	var head []byte
	tail := run.Encode(&e, func(i int) {
		switch i {
		case from:
			head = e.Take()
		case to:
			e.Take()
			e.Overflow(run.Addrs[i])
		}
	})
	trace := slices.Concat(head, tail)
	got := decode(t, trace, &run.Image)
	kept := len(got) - len(run.Addrs[to:])
	if kept < from-30 || kept > from {
		t.Fatalf("%d instructions precede the overflow, want nearly %d", kept, from)
	}
	pttest.SameAddrs(t, "ours", got, slices.Concat(run.Addrs[:kept], run.Addrs[to:]))
	theirs := slices.Collect(pttest.NewLibipt(t).Addrs(trace, run.Image))
	pttest.SameAddrs(t, "libipt", theirs[len(theirs)-len(run.Addrs[to:]):], run.Addrs[to:])
}

// Whatever happens to one segment, the later ones come out right.
func TestDamageEndsAtTheNextPSB(t *testing.T) {
	run := pttest.Step(t, 0, pttest.Branches(t))
	trace := run.Encode(&pt.Encoder{PSBPeriod: 200}, nil)
	segments := pt.Index(trace, pt.Config{})
	want := decode(t, trace[segments[3].Start:], &run.Image)
	random := rand.New(rand.NewPCG(3, 4))
	for range 500 {
		damaged := slices.Clone(trace)
		for range 1 + random.IntN(4) {
			damaged[random.IntN(segments[2].Start)] = byte(random.Uint32())
		}
		got, _ := pttest.Drain(pt.NewDecoder(damaged, pt.Unchanging(&run.Image), pt.Config{}))
		pttest.SameAddrs(t, "after damage", got[max(len(got)-len(want), 0):], want)
	}
	for size := range trace {
		if got, _ := pttest.Drain(pt.NewDecoder(trace[:size], pt.Unchanging(&run.Image), pt.Config{})); !slices.Equal(got, run.Addrs[:len(got)]) {
			t.Fatalf("the first %d bytes give instructions that did not run", size)
		}
	}
}

func FuzzIntelPT(f *testing.F) {
	f.Add(everyPacketBytes(), []byte(program))
	f.Add(unhex("9901 3d1000 0223 16 2d1000 01 311e00 3d1e00 01"), []byte(program))
	f.Fuzz(func(t *testing.T, packets, code []byte) {
		data, image := append(unhex(psb), packets...), pttest.Bytes(0x10, string(code))
		config := pt.Config{CPU: pt.CPU{Family: 6, Model: 0x5e}, MTCPeriod: 3, TSCTicks: 5, CrystalTicks: 2, NominalRatio: 9}
		decoder := pt.NewDecoder(data, pt.Unchanging(image), config)
		first, _ := pttest.Drain(decoder)
		decoder.Reset(data)
		if again, _ := pttest.Drain(decoder); !slices.Equal(first, again) {
			t.Errorf("a warm cache changes the flow from %v to %v", first, again)
		}
		pt.Index(data, config)
	})
}
