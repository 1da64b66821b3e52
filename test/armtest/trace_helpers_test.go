package armtest

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/backstep-dev/backstep/test/armguest"
)

// tracedKinds leaves out A72, where only atomic sequences differ.
var tracedKinds = []armguest.Kind{armguest.ARM64, armguest.Compat, armguest.ARMHF}

// traceEvent is a line of --format json.
type traceEvent struct {
	Time                                int64 `json:"time_ns"`
	Name, Engine, Phase, Function, Text string
	Values, Fields                      map[string]json.RawMessage
	Stack                               []tracedFrame
	Truncated                           bool `json:"stack_truncated"`
}

type tracedFrame struct {
	Function string
	PC       uint64
	Guessed  bool
}

// traceIn runs `backstep trace ARGUMENTS`, which are a shell's words, and returns its status, events and messages.
// It checks that the events are in order of time.
func traceIn(t *testing.T, guest armguest.Guest, arguments string) (status int, events []traceEvent, messages string) {
	t.Helper()
	status, output := guest.Run(t, "out=$(mktemp); "+guest.Backstep(t)+" trace --format json -o $out "+arguments+"; status=$?; cat $out; exit $status")
	for line := range strings.Lines(output) {
		var e traceEvent
		if json.Unmarshal([]byte(line), &e) != nil {
			messages += line
			continue
		}
		if len(events) > 0 && e.Time < events[len(events)-1].Time {
			t.Errorf("out of order: %s", line)
		}
		events = append(events, e)
	}
	return status, events, messages
}

// mustTrace is traceIn, for a program that ends with a known status.
func mustTrace(t *testing.T, guest armguest.Guest, wantStatus int, arguments string) []traceEvent {
	t.Helper()
	status, events, messages := traceIn(t, guest, arguments)
	if status != wantStatus || len(events) == 0 {
		t.Fatalf("trace %s: status %d and %d events\n%s", arguments, status, len(events), messages)
	}
	return events
}

func buildFor(t *testing.T, guest armguest.Guest, source, flags string) string {
	t.Helper()
	return guest.Put(t, guest.Compile(t, "testdata/"+source, strings.Fields(flags)...))
}

// expectEvents compares each event's name, followed by those of the values or fields that it has.
func expectEvents(t *testing.T, events []traceEvent, keys string, want ...string) {
	t.Helper()
	var got []string
	for _, e := range events {
		words := []string{e.Name}
		for key := range strings.FieldsSeq(keys) {
			words = append(words, string(e.Values[key])+string(e.Fields[key]))
		}
		got = append(got, strings.Join(strings.Fields(strings.Join(words, " ")), " "))
	}
	if !slices.Equal(got, want) {
		t.Errorf("got:\n\t%s\nwant:\n\t%s", strings.Join(got, "\n\t"), strings.Join(want, "\n\t"))
	}
}

func printOptions(expressions string) (options string) {
	for expression := range strings.FieldsSeq(expressions) {
		options += " --print " + armguest.Quote(expression)
	}
	return options
}
