package pt_test

import (
	"os"
	"slices"
	"testing"

	"github.com/backstep-dev/backstep/decode/pt"
	"github.com/backstep-dev/backstep/test/pttest"
)

func eventTimes(data []byte, config pt.Config) (times []uint64) {
	var e pt.Event
	for events := pt.NewEventReader(data, config); events.Next(&e); {
		if e.Kind != pt.Synced {
			times = append(times, e.TSC)
		}
	}
	return times
}

func TestTime(t *testing.T) {
	const note = " 0283 " // any event
	crystal := pt.Config{MTCPeriod: 3, TSCTicks: 100, CrystalTicks: 2, NominalRatio: 20}
	for _, c := range []struct {
		name, packets string
		config        pt.Config
		want          []uint64
	}{
		{"MTC counts from the crystal tick of TMA, and wraps", "19 10270000000000 0273 f407 00 0a00" + note + "59ff" + note + "5901" + note,
			crystal, []uint64{10000, 9990 + 4*50, 9990 + 20*50}},
		{"TMA lacks the high bits of a slow MTC", "19 10270000000000 0273 fffd 00 0000 59ff" + note + "5900" + note,
			pt.Config{MTCPeriod: 9, TSCTicks: 1, CrystalTicks: 1}, []uint64{10001, 10513}},
		{"MTC before TMA is ignored", "19 10270000000000 5901" + note, crystal, []uint64{10000}},
		{"CYC scales by CBR", "19 10270000000000 0203 2800 53" + note, crystal, []uint64{10005}},
		{"CYC scales by the last MTC period", "19 10270000000000 0273 0000 00 0000 5901 a3 5902 53" + note, crystal, []uint64{10800 + 200}},
		{"time never falls", "19 10270000000000" + note + "19 0f270000000000" + note, crystal, []uint64{10000, 10000}},
		{"the top byte comes from a near reading", "19 ffffffffffffff" + note, pt.Config{NearTSC: 3<<56 + 5}, []uint64{3<<56 - 1}},
	} {
		if got := eventTimes(unhex(psb+"0223"+c.packets), c.config); !slices.Equal(got, c.want) {
			t.Errorf("%s: %v, want %v", c.name, got, c.want)
		}
	}
}

// The capture's program is not public, but the lengths of its instructions are.
func TestRealCaptureFlowAndTime(t *testing.T) {
	const mov, movabs, syscall = "\xb8\x00\x00\x00\x00", "\x48\xbe\x00\x00\x00\x00\x00\x00\x00\x00", "\x0f\x05"
	data := pttest.Must(os.ReadFile(pttest.Capture(t, "dynamorio-hello/trace.pt")))
	config := pt.Config{CPU: pt.CPU{Family: 6, Model: 85}, MTCPeriod: 3, TSCTicks: 308, CrystalTicks: 2, NominalRatio: 37}
	image := pttest.Bytes(0x401000, mov+mov+movabs+mov+syscall+mov+mov+syscall)
	want := "synced, enabled to 0x401000, interrupted at 0x401000, enabled to 0x401000, 401000 401005 40100a 401014 401019, disabled, " +
		"enabled to 0x40101b, 40101b 401020 401025, disabled"
	if got := story(pt.NewDecoder(data, pt.Unchanging(image), config)); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
	libipt := []uint64{13406382048021155, 13406382048023888, 13406382048052000, 13406382048052805, 13406382048119961, 13406382048120097}
	if got := eventTimes(data, config); !slices.Equal(got, libipt) {
		t.Errorf("times %v, want %v", got, libipt)
	}
}

// Each TSC packet must agree with the estimate that MTC had led to, within one period.
func TestRealMTCKeepsPaceWithTSC(t *testing.T) {
	const period = 8 * 100 / 2
	data := pttest.Must(os.ReadFile(pttest.Capture(t, "quipper-perfdata/cpu3.pt")))
	packets, _ := readPackets(data, pt.CPU{})
	checked := 0
	for i, p := range packets {
		if p.Kind != pt.PSB || i == 0 {
			continue
		}
		times := eventTimes(append(data[:p.Offset:p.Offset], 0x02, 0x83), pt.Config{MTCPeriod: 3, TSCTicks: 100, CrystalTicks: 2})
		var sync pt.Event
		if pt.NewEventReader(data[p.Offset:], pt.Config{}).Next(&sync); !sync.HasAt {
			continue // the clock's packets stop while the thread is away
		}
		if checked++; sync.TSC-times[len(times)-1] > 2*period {
			t.Errorf("the PSB at %#x has TSC %d, but the estimate was %d", p.Offset, sync.TSC, times[len(times)-1])
		}
	}
	if checked == 0 {
		t.Error("no PSB came while tracing was on")
	}
}
