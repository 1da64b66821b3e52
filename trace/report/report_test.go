package report

import (
	"encoding/json"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/backstep-dev/backstep/debuginfo/expr"
	"github.com/backstep-dev/backstep/decode/printable"
	"github.com/backstep-dev/backstep/linux/clock"
)

func TestMergerOrdersNearlySortedSources(t *testing.T) {
	const jitter = 20
	random := rand.New(rand.NewPCG(1, 2))
	var m Merger[clock.Time]
	var got []clock.Time
	keep := func(at clock.Time) { got = append(got, at) }
	for now := range clock.Time(5000) {
		at := now + clock.Time(random.IntN(jitter))
		if m.Push(random.IntN(5), at, at); random.IntN(30) == 0 {
			m.Flush(now, keep)
		}
	}
	if m.Flush(1<<62, keep); len(got) != 5000 || !slices.IsSorted(got) || m.Len() != 0 {
		t.Errorf("%d items, %d left, sorted: %v", len(got), m.Len(), slices.IsSorted(got))
	}
}

func write(t *testing.T, name string, events ...Event) string {
	format, err := NewFormat(name)
	if err != nil {
		t.Fatal(err)
	}
	var out strings.Builder
	w := NewWriter(&out, format)
	for i := range events {
		w.Write(&events[i])
	}
	if err := w.Close(); err != nil {
		t.Fatal(err)
	}
	return out.String()
}

func TestTextNestsCallsUnderHits(t *testing.T) {
	got := write(t, "text",
		Event{Time: 12_000_000_001, TID: 7, Kind: Breakpoint, Name: "f", Site: &Site{Engine: "hwbp"}, Values: []expr.Field{{Name: "n", Value: int64(-1)}}},
		Event{Time: 12_000_000_002, TID: 7, Kind: Kernel, Name: "outer", Phase: Enter},
		Event{Time: 12_000_000_003, TID: 7, Kind: Kernel, Name: "leaf", Phase: Enter, Depth: 1},
		Event{Time: 12_000_000_004, TID: 7, Kind: Kernel, Name: "leaf", Phase: Exit, Depth: 1, Duration: 1},
		Event{Time: 12_000_000_005, TID: 7, CPU: 1, Kind: Kernel, Name: "outer", Phase: Exit, Duration: 3},
		Event{Time: 12_000_000_006, CPU: 1, Kind: Lost, Name: "samples", Count: 9},
	)
	const want = `#        SECONDS     TID CPU  SOURCE  EVENT
    12.000000001       7   0  hwbp    f  n=-1
    12.000000002       7   0  kernel    outer() {
    12.000000003       7   0  kernel      leaf();  1ns
    12.000000005       7   1  kernel    } outer  3ns
    12.000000006       0   1  lost    9 samples lost
`
	if got != want {
		t.Errorf("got:\n%s", got)
	}
}

func TestPerfettoEndsSlicesWhoseExitsWereLost(t *testing.T) {
	got := write(t, "perfetto",
		Event{Phase: Enter}, Event{Phase: Enter, Depth: 1}, Event{Phase: Enter, Depth: 2}, Event{Phase: Exit, Depth: 1},
		Event{Phase: Enter}, Event{Phase: Exit},
	)
	var file struct{ TraceEvents []struct{ Ph string } }
	err := json.Unmarshal([]byte(got), &file)
	phases := ""
	for _, e := range file.TraceEvents {
		phases += e.Ph
	}
	if err != nil || phases != "BBBEEEBE" {
		t.Errorf("%s, %v", phases, err)
	}
	if empty := write(t, "perfetto"); !json.Valid([]byte(empty)) {
		t.Errorf("not JSON: %s", empty)
	}
}

func FuzzStringsStayText(f *testing.F) {
	f.Add("a\x00\x1b\r\n\"\\\x7f\u009b\u202e\U000e0001\xffé")
	f.Fuzz(func(t *testing.T, text string) {
		for _, name := range []string{"text", "json"} {
			got := write(t, name, Event{Kind: Kernel, Name: text, Fields: []expr.Field{{Name: text, Value: text}, {Name: "word", Value: expr.Word(text)}}})
			line := got[strings.LastIndexByte(got[:len(got)-1], '\n')+1 : len(got)-1]
			if strings.ContainsFunc(line, printable.NeedsEscape) || strings.Count(got, "\n") > 2 || name == "json" && !json.Valid([]byte(got)) {
				t.Errorf("%s: %q", name, got)
			}
		}
	})
}
