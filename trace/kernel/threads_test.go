package kernel

import (
	"encoding/binary"
	"fmt"
	"strings"
	"testing"

	"github.com/backstep-dev/backstep/ftrace"
	"github.com/backstep-dev/backstep/trace/report"
)

const subject, stranger = 4_200_000, 4_200_001 // above any real id

// shown feeds records, each "EVENT FIELD=VALUE...", to an interpreter, and returns those that it shows.
// They are the subject's unless they have a common_pid.
func shown(t *testing.T, records ...string) string {
	graph := &report.Request{Graph: true}
	s := newInterpreter(&plan{patterns: map[ftrace.Tracer][]*report.Request{ftrace.Graph: {graph}}})
	s.threads.byID[subject] = &thread{pid: subject}
	var kept []string
	for _, record := range records {
		words := strings.Fields(record)
		if !strings.Contains(record, "common_pid") {
			words = append(words, fmt.Sprint("common_pid=", subject))
		}
		system, name, _ := strings.Cut(words[0], ":")
		text, data := fmt.Sprintf("name: %s\nID: 1\n", name), []byte(nil)
		for _, word := range words[1:] {
			field, digits, _ := strings.Cut(word, "=")
			var value uint64
			_, _ = fmt.Sscan(digits, &value)
			text += fmt.Sprintf("field:long %s; offset:%d; size:8; signed:1;\n", field, len(data))
			data = binary.LittleEndian.AppendUint64(data, value)
		}
		format, err := ftrace.ParseFormat(system, text)
		if err != nil {
			t.Fatal(err)
		}
		s.purposes[format] = purpose{request: graph}
		if e := s.interpret(&item{Record: ftrace.Record{Format: format, Data: data}}); e != nil {
			kept = append(kept, e.Name[strings.IndexByte(e.Name, ':')+1:]+string(e.Phase))
		}
	}
	return strings.Join(kept, " ")
}

func TestInterruptInATrapDoesNotUncoverIt(t *testing.T) {
	back := fmt.Sprintf("sched:sched_switch common_pid=%d next_pid=%d", stranger, subject)
	got := shown(t,
		"a:own", "signal:signal_generate sig=5 code=128", "irq_vectors:local_timer_entry common_flags=8", "a:trap",
		"sched:sched_switch prev_state=8", back, "a:resuming",
		"irq_vectors:local_timer_entry common_flags=8", "sched:sched_switch prev_state=0", back,
	)
	if want := "own local_timer_entry sched_switch sched_switch"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestInterruptJustBeforeAnExitKeepsTheGraphWhole(t *testing.T) {
	const enter, exit = ftrace.GraphEntryEvent, ftrace.GraphExitEvent
	got := shown(t, enter+" func=1 depth=0", enter+" func=2 depth=0", exit+" func=2 depth=0", exit+" func=1 depth=0", exit+" func=3 depth=0")
	if want := "0x1enter 0x2enter 0x2exit 0x1exit"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestRestOfACallThatBeganUnseenIsLeftOut(t *testing.T) {
	const enter, exit = ftrace.GraphEntryEvent, ftrace.GraphExitEvent
	got := shown(t, enter+" func=2 depth=1", exit+" func=2 depth=1", exit+" func=1 depth=0", enter+" func=3 depth=0", exit+" func=3 depth=0")
	if want := "0x3enter 0x3exit"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
