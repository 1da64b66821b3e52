package dap_test

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"
	"testing"

	"github.com/google/go-dap"

	"github.com/backstep-dev/backstep/test/testenv"
)

type place struct {
	Kind, Label, Position, Location string
	Tick                            uint64
}

type track struct {
	Begin, Current, End place
	Marks               []place
}

// timeline checks the marks of the only track, each written KIND LABEL LOCATION.
func (c *ide) timeline(want ...string) track {
	c.t.Helper()
	var body struct{ Tracks []track }
	testenv.Must(c.t, json.Unmarshal(ask[*customResponse](c, "timeline", nil).Body, &body))
	var got []string
	for _, mark := range body.Tracks[0].Marks {
		got = append(got, fmt.Sprint(mark.Kind, " ", mark.Label, " ", mark.Location))
	}
	if !slices.Equal(got, want) {
		c.t.Fatalf("the marks are %q, want %q", got, want)
	}
	return body.Tracks[0]
}

const mainMark, crashMark = "main main shop.cc:31", "crash SIGSEGV shop.cc:34"

func (s shop) testLiveCrash(t *testing.T) {
	c := s.runTo(t, reports, "crash")
	c.do("addBookmark", object{"name": "all taken"})
	c.refuses("addBookmark", object{"name": "a\nkill"}, "one line")
	c.moves("continue", "exception", mayCrash)
	marks := c.timeline(mainMark, "bookmark all taken shop.cc:27", crashMark).Marks

	c.do("goToPosition", object{"position": marks[1].Position})
	c.stops("goto", reports, `name="corner shop"`)
	saved := filepath.Join(t.TempDir(), "saved run.rec")
	c.do("saveRecording", object{"path": saved})
	t.Run("saved", func(t *testing.T) {
		c := newIDE(t)
		c.do("launch", object{"recording": saved, "at": "all taken"})
		c.do("configurationDone", nil)
		c.stops("entry", reports, `name="corner shop"`)
		c.timeline("bookmark all taken shop.cc:27", crashMark)
	})
	c.do("deleteBookmark", object{"name": "all taken"})
	if now := c.timeline(mainMark, crashMark); now.Current.Position != marks[1].Position || now.Current.Tick >= now.End.Tick {
		t.Errorf("the timeline is %+v", now)
	}
	c.do("goToPosition", object{"position": "99999999999"})
	c.stops("goto", reports)
	c.awaitOutput("important", "outside the history")
	c.do("goToPosition", object{"position": marks[2].Position})
	c.stops("exception", mayCrash)

	c.moves("continue", "exception", mayCrash)
	c.awaitOutput("important", "SIGSEGV is about to end the program")
	c.moves("stepBack", "step", 0)
	c.moves("continue", "exception", mayCrash)
	c.moves("continue", "exception", mayCrash)
	c.do("continue", object{"threadId": c.thread})
	if code := await[*dap.ExitedEvent](c).Body.ExitCode; code != 139 {
		t.Errorf("the exit code is %d", code)
	}
}

func (s shop) testRecordedCrash(t *testing.T) {
	c := newIDE(t)
	c.do("launch", object{"recording": s.record(t, "crash")})
	c.breakAt(s.source, reports)
	c.do("configurationDone", nil)
	c.stops("exception", mayCrash, "first=0x0")
	c.timeline(mainMark, crashMark)
	c.moves("reverseContinue", "breakpoint", reports)
	c.showsContainers()
}

func TestDoubleClick(t *testing.T) {
	c := newIDE(t)
	source, program := build(t, ledger)
	c.do("launch", object{"program": program})
	c.breakAt(source, 20)
	c.do("configurationDone", nil)
	c.stops("breakpoint", 20)
	c.send("stepBack", object{"threadId": c.thread})
	c.do("stepBack", object{"threadId": c.thread})
	if stop := await[*dap.StoppedEvent](c).Body; stop.Reason != "step" {
		t.Errorf("the stop is %+v", stop)
	}
}

// processes checks the timeline's list, each written as its state, after a star if it is shown.
func (c *ide) processes(want ...string) {
	c.t.Helper()
	var body struct {
		Parts []struct {
			State string
			Shown bool
		}
	}
	testenv.Must(c.t, json.Unmarshal(ask[*customResponse](c, "timeline", nil).Body, &body))
	var got []string
	for _, part := range body.Parts {
		got = append(got, map[bool]string{true: "*"}[part.Shown]+part.State)
	}
	if !slices.Equal(got, want) {
		c.t.Fatalf("the processes are %q, want %q", got, want)
	}
}

func TestProcesses(t *testing.T) {
	c, path := newIDE(t), filepath.Join(t.TempDir(), "run.rec")
	source, program := build(t, "testdata/workers.c")
	testenv.Start(t, testenv.Backstep(t), "record", "-o", path, "--", program).ExpectExit(0)
	c.do("launch", object{"recording": path})
	c.do("configurationDone", nil)
	c.stops("exception", 4, "job=2")
	c.processes("running", "over", "*running")
	c.do("goToPart", object{"part": 1})
	c.stops("goto", 0)
	c.processes("*running", "over", "running")
	c.timeline()
	c.do("goToPart", object{"part": 3})
	c.stops("exception", 4, "job=2")
	c.breakAt(source, 9)
	c.moves("reverseContinue", "breakpoint", 9, "job=2")
	c.processes("*running", "over", "to come")
}
