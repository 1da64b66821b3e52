package dap_test

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-dap"

	"github.com/backstep-dev/backstep/test/testenv"
)

// visits gives a command until it leaves the loop, and checks i at each stop in it.
func (c *ide) visits(command string, want ...int) {
	c.t.Helper()
	for _, i := range want {
		c.moves(command, "breakpoint", takesOrder, fmt.Sprint("i=", i))
	}
	end := reports
	if command == "reverseContinue" {
		end = namesShop
	}
	c.moves(command, "breakpoint", end)
}

func (s shop) breakInLoop(c *ide, point object) dap.Breakpoint {
	c.t.Helper()
	point["line"] = takesOrder
	return c.setBreakpoints(s.source, point, object{"line": namesShop}, object{"line": reports})[0]
}

func (s shop) testHitCounts(t *testing.T) {
	c := s.runTo(t, namesShop)
	for _, rule := range []struct {
		point               object
		forwards, backwards []int
	}{
		{object{"hitCondition": "3"}, []int{2}, []int{7}},
		{object{"hitCondition": ">= 9"}, []int{8, 9}, []int{1, 0}},
		{object{"hitCondition": "% 4"}, []int{3, 7}, []int{6, 2}},
		{object{"hitCondition": "2", "condition": "i % 2"}, []int{3}, []int{7}},
		{object{"hitCondition": "%5", "logMessage": "at {i} of {name}"}, nil, nil},
	} {
		s.breakInLoop(c, rule.point)
		c.visits("continue", rule.forwards...)
		c.visits("reverseContinue", rule.backwards...)
	}
	if got := regexp.MustCompile(`at (\d) of "corner shop"\n`).FindAllStringSubmatch(c.output["console"], -1); len(got) != 4 ||
		got[0][1]+got[1][1]+got[2][1]+got[3][1] != "4950" {
		t.Errorf("the log has %q", got)
	}

	// Passing a hit again does not count it again, nor does a change of other breakpoints start afresh.
	s.breakInLoop(c, object{"hitCondition": "3"})
	c.moves("continue", "breakpoint", takesOrder, "i=2")
	c.moves("stepBack", "step", 23)
	s.breakInLoop(c, object{"hitCondition": "3"})
	c.visits("continue", 2)

	for _, bad := range []string{"often", "% 0", "=> 3", "-1"} {
		if point := s.breakInLoop(c, object{"hitCondition": bad}); point.Verified || !strings.Contains(point.Message, ">= 3") {
			t.Errorf("%q gives %+v", bad, point)
		}
	}
}

func (s shop) testConditions(t *testing.T) {
	c := s.runTo(t, namesShop)
	// The first pass calls in the live program, and the others in its past.
	s.breakInLoop(c, object{"condition": `((int (*)(int))abs)(-i) > 3`, "hitCondition": "2"})
	c.visits("continue", 5)
	c.visits("reverseContinue", 8)
	c.visits("continue", 5)
	s.breakInLoop(c, object{"condition": "orders.size() == 4"})
	c.visits("reverseContinue", 4)
	c.moves("next", "step", 23)
	s.breakInLoop(c, object{"condition": "*(int *)0"})
	c.moves("continue", "breakpoint", takesOrder, "i=0")
	c.awaitOutput("console", "Cannot test the condition")
	if point := s.breakInLoop(c, object{"condition": "nothing > 1"}); point.Verified {
		t.Errorf("an unknown name gives %+v", point)
	}
	c.do("setFunctionBreakpoints", object{"breakpoints": []object{{"name": "take", "condition": "i == 5"}}})
	c.moves("continue", "function breakpoint", 17, "i=5")
}

func TestNoDebug(t *testing.T) {
	c := newIDE(t)
	source, program := build(t, ledger)
	c.do("launch", object{"program": program, "noDebug": true, "stopOnEntry": true, "env": object{"LEDGER_SIGNAL": "1"}})
	c.breakAt(source, 12)
	c.do("configurationDone", nil)
	if code := await[*dap.ExitedEvent](c).Body.ExitCode; code != 7 {
		t.Errorf("the exit code is %d", code)
	}
}

func TestProgramWithoutLines(t *testing.T) {
	c := newIDE(t)
	source, _ := build(t, ledger)
	c.do("launch", object{"program": testenv.Compile(t, source, "-g0")})
	if point := c.setBreakpoints(source, object{"line": 12})[0]; point.Verified || !strings.Contains(point.Message, "-g") {
		t.Errorf("the breakpoint is %+v", point)
	}
	c.do("configurationDone", nil)
	c.awaitOutput("important", "Build it with -g")
	c.stops("pause", 0)
	if frame := c.frame(); frame.Source != nil {
		t.Errorf("a frame of the C library has the source %+v", frame.Source)
	}
	c.do("terminate", nil)
	if code := await[*dap.ExitedEvent](c).Body.ExitCode; code != 137 {
		t.Errorf("the exit code is %d", code)
	}
}

// Nearly all the time goes to the calls, so that is where a request finds the program.
func TestPauseAmidConditions(t *testing.T) {
	c := newIDE(t)
	source, program := build(t, talker)
	c.do("launch", object{"program": program})
	busy := object{"line": 12, "condition": "((int (*)(int))usleep)(20000) == 0", "logMessage": "passed {ticks}"}
	c.setBreakpoints(source, busy)
	c.do("configurationDone", nil)
	c.awaitOutput("console", "passed 2")
	c.setBreakpoints(source, busy, object{"line": 26})
	c.awaitOutput("console", "passed 5")
	c.moves("pause", "pause", 0)
	for range 10 {
		seen := len(c.output["console"])
		c.do("continue", object{"threadId": c.thread})
		for !strings.Contains(c.output["console"][seen:], "passed") {
			c.next()
		}
		c.moves("pause", "pause", 0)
	}
	if strings.Contains(c.output["console"], "Cannot") {
		t.Errorf("the console has %s", c.output["console"])
	}
}
