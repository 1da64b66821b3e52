package perfdata_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/backstep-dev/backstep/arch"
	"github.com/backstep-dev/backstep/decode/perfdata"
	"github.com/backstep-dev/backstep/decode/pt"
	"github.com/backstep-dev/backstep/test/pttest"
)

func TestClockVectors(t *testing.T) {
	quipper := perfdata.Clock{Shift: 31, Mult: 1789569706, Zero: 18446744041015200657}
	dynamorio := perfdata.Clock{Shift: 31, Mult: 581029125, Zero: 18444502336406842448}
	for _, v := range []struct {
		clock     perfdata.Clock
		tsc, time uint64
	}{
		{quipper, 808741436466, 641256845844}, {quipper, 808742735848, 641257928663},
		{dynamorio, 13406382048021155, 1385530564048269}, {dynamorio, 13406382048120097, 1385530564075039},
		{perfdata.ClockThrough(9e15, 5e9, 9e15+3e9, 6e9), 9e15 + 3e6, 5e9 + 1e6},
		{perfdata.ClockThrough(1000, 5e9, 2000, 5e9+8000), 1500, 5e9 + 4000},
	} {
		if got := v.clock.Time(v.tsc); got != v.time {
			t.Errorf("TSC %d is %d, want %d", v.tsc, got, v.time)
		}
		if first := v.clock.TSC(v.time); v.clock.Time(first) != v.time || v.clock.Time(first-1) >= v.time {
			t.Errorf("%d is not the first TSC at %d", first, v.time)
		}
	}
}

func pipeForm(t *testing.T, path string) []byte {
	return pttest.Must(pttest.Perf(t, "inject", "-i", path, "-o", "-").Output())
}

func TestRealRecording(t *testing.T) {
	path := pttest.Capture(t, "quipper-perfdata/perf.data")
	for form, data := range map[string][]byte{"file": pttest.Must(os.ReadFile(path)), "pipe": pipeForm(t, path)} {
		f := pttest.Must(perfdata.Read(data))
		config := pt.Config{CPU: pt.CPU{Family: 6, Model: 78, Stepping: 3}, MTCPeriod: 3, TSCTicks: 100, CrystalTicks: 2, NominalRatio: 12, NearTSC: f.Config.NearTSC}
		if form == "pipe" { // perf inject leaves the processor's name out
			config.CPU = pt.CPU{}
		}
		if f.Damage != nil || !reflect.DeepEqual(f.Config, config) || f.Clock.Time(808741436466) != 641256845844 {
			t.Errorf("%s: %v, %+v, %+v", form, f.Damage, f.Config, f.Clock)
		}
		if len(f.Mappings) != 66 || len(f.Tasks) != 3 || len(f.Samples) != 15 || f.Samples[0].Name != "cycles" || len(f.Streams) != 2 {
			t.Fatalf("%s: %d mappings, %d tasks, %d streams, samples %v", form, len(f.Mappings), len(f.Tasks), len(f.Streams), f.Samples)
		}
		for _, s := range f.Streams {
			raw := pttest.Must(os.ReadFile(pttest.Capture(t, map[int]string{0: "quipper-perfdata/cpu0.pt", 3: "quipper-perfdata/cpu3.pt"}[s.CPU])))
			if len(s.Pieces) != 1 || !bytes.Equal(s.Pieces[0], raw) {
				t.Errorf("%s: CPU %d has the wrong packets", form, s.CPU)
			}
			first := f.Clock.Time(pt.Index(raw, f.Config)[0].TSC)
			if !slices.ContainsFunc(f.Switches, func(w perfdata.Switch) bool {
				return w.CPU == s.CPU && w.TID == s.TID && !w.Out && first-w.Time >= 1700 && first-w.Time < 2150
			}) {
				t.Errorf("%s: CPU %d's first TSC is not some 2 µs after its thread began", form, s.CPU)
			}
		}
	}
}

// packets returns a segment with a time, padded as in a file.
func packets(tsc uint64) []byte {
	var e pt.Encoder
	e.SetTime(tsc)
	e.Enable(0x1000)
	e.Interrupt(0x1000)
	data := e.Take()
	return append(data, make([]byte, -len(data)&7)...)
}

func example() *perfdata.File {
	at := func(time uint64) perfdata.Stamp { return perfdata.Stamp{Time: time, PID: 10, TID: 11, CPU: 2} }
	return &perfdata.File{
		Config: pt.Config{CPU: pt.CPU{Family: 6, Model: 94, Stepping: 3}, MTCPeriod: 3, TSCTicks: 216, CrystalTicks: 2, NominalRatio: 26, NearTSC: 5000},
		Clock:  perfdata.Clock{Shift: 1, Mult: 1, Zero: 5}, NoReturnCompression: true, Kallsyms: []byte(pttest.Kallsyms),
		Filters: perfdata.Filters{{Path: "/bin/prog", Start: 0x3000, Size: 0x20}, {Start: uint64(pttest.KernelStart), Size: 8, Stop: true}},
		Streams: []perfdata.Stream{{PID: 10, TID: 11, CPU: perfdata.Any, Pieces: [][]byte{packets(1000), packets(2000)}}},
		Sideband: perfdata.Sideband{
			Mappings: []perfdata.Mapping{
				{Stamp: at(1), Range: arch.Span(0x1000, 0x1000), Offset: 0x3000, Path: "/a file", BuildID: []byte("12345678")},
				{Stamp: at(2), Range: arch.Span(0x2000, 3), Path: "//anon", Code: []byte("abc"), Writable: true},
				{Stamp: perfdata.Stamp{Time: 3, PID: perfdata.Any}, Range: arch.Span(pttest.KernelStart, 2), Path: "[kernel patch]", Code: []byte("xy"), Replaced: []byte("ab")},
			},
			Tasks:    []perfdata.Task{{Stamp: at(1), Parent: 9}, {Stamp: at(2), Name: "name", Exec: true}},
			Switches: []perfdata.Switch{{Stamp: at(4)}, {Stamp: at(5), Out: true}},
			Samples:  []perfdata.Sample{{Stamp: at(6), Name: "sched:sched_switch"}, {Stamp: at(7), Name: "irq:softirq_entry"}},
		},
	}
}

func write(f *perfdata.File) []byte {
	var data bytes.Buffer
	return pttest.Must(&data, perfdata.Write(&data, f)).Bytes()
}

func TestWriteAndRead(t *testing.T) {
	if got := pttest.Must(perfdata.Read(write(example()))); !reflect.DeepEqual(got, example()) {
		t.Errorf("got  %+v\nwant %+v", got, example())
	}
	output, err := pttest.Perf(t, "script", "--itrace=e", "--show-mmap-events", "--show-switch-events", "-i", pttest.Save(t, example())).CombinedOutput()
	for _, want := range []string{"/a file", "SWITCH OUT", "sched:sched_switch"} {
		if err != nil || !strings.Contains(string(output), want) {
			t.Errorf("perf script does not show %q: %v\n%s", want, err, output)
		}
	}
}

func TestPerfReadsTheFilters(t *testing.T) {
	output, err := pttest.Perf(t, "script", "-D", "-i", pttest.Save(t, example())).CombinedOutput()
	if want := "filter 0x3000/0x20@/bin/prog,stop 0xffffffff81000000/0x8\n"; err != nil || !strings.Contains(string(output), want) {
		t.Errorf("perf script does not show %q: %v\n%s", want, err, output)
	}
}

func TestFilters(t *testing.T) {
	library := &perfdata.Mapping{Range: arch.Span(0x7000, 0x1000), Offset: 0x2000, Path: "/lib.so"}
	for text, want := range map[string][]arch.Addr{ // the addresses that are traced
		"0x7010/0x10":                           {0x7010, 0x701f},
		"filter 0x2010/16@/lib.so":              {0x7010, 0x701f},
		"filter 0x2010/16@/other.so":            nil,
		"tracestop 0x2010 / 16 @ /lib.so":       {0x700f, 0x7020},
		"0x7000/0x20,stop 0x701f/1,0x7020/0x10": {0x700f, 0x7010, 0x7020},
	} {
		filters := pttest.Must(perfdata.ParseFilters(text))
		got := slices.DeleteFunc([]arch.Addr{0x700f, 0x7010, 0x701f, 0x7020}, func(addr arch.Addr) bool { return filters.Exclude(addr, library) })
		if !slices.Equal(got, want) {
			t.Errorf("%s traces %v, want %v", text, got, want)
		}
	}
	for _, text := range []string{"", "main", "0x10", "0x10/0", "main/8@/a", "start 1/2", "1/2@", "1/2,"} {
		if filters, err := perfdata.ParseFilters(text); err == nil {
			t.Errorf("%q reads as %v", text, filters)
		}
	}
}

func TestSnapshotsThatOverlapAreJoined(t *testing.T) {
	f := example()
	a, b, c, d := packets(1000), packets(2000), packets(3000), packets(4000)
	f.Streams[0].Pieces = [][]byte{slices.Concat(a, b), slices.Concat(a[8:], b, c), d}
	if got := pttest.Must(perfdata.Read(write(f))).Streams[0].Pieces; !reflect.DeepEqual(got, [][]byte{slices.Concat(a, b, c), d}) {
		t.Errorf("the pieces are %x", got)
	}
}

func TestCutFileKeepsWhatItCan(t *testing.T) {
	data := write(example())
	whole := bytes.Index(data, packets(2000))
	for size := range data {
		f, err := perfdata.Read(data[:size])
		if err == nil && f.Damage == nil || size >= whole && (err != nil || !bytes.Equal(f.Streams[0].Pieces[0], packets(1000))) {
			t.Fatalf("%d of %d bytes: %+v, %v", size, len(data), f, err)
		}
	}
}

func TestRecordingWithoutPT(t *testing.T) {
	f := example()
	f.Streams = nil
	if _, err := perfdata.Read(write(f)); !errors.Is(err, perfdata.ErrNoTrace) {
		t.Error(err)
	}
}

func FuzzPerfData(f *testing.F) {
	whole := write(example())
	f.Add(whole)
	// The pipe form is a short header, and then only records.
	start, size := binary.LittleEndian.Uint64(whole[40:]), binary.LittleEndian.Uint64(whole[48:])
	f.Add(append([]byte("PERFILE2\x10\x00\x00\x00\x00\x00\x00\x00"), whole[start:start+size]...))
	f.Fuzz(func(t *testing.T, data []byte) {
		if file, err := perfdata.Read(data); err == nil && len(file.Streams) == 0 {
			t.Error("no error and no stream")
		}
	})
}
