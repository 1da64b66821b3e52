package dap_test

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-dap"

	"github.com/backstep-dev/backstep/test/testenv"
)

// Lines of testdata/shop.cc.
const (
	setsTotal  = 18
	namesShop  = 22
	takesOrder = 24
	raisesCost = 26
	reports    = 27
	mayCrash   = 34
)

// shop is built once for each group of subtests, since C++ takes long to compile.
type shop struct{ source, program string }

func buildShop(t *testing.T) shop {
	t.Helper()
	t.Parallel()
	gdb(t)
	source, program := build(t, "testdata/shop.cc")
	return shop{source, program}
}

// runTo launches the shop, and returns at a line, with no breakpoint left.
func (s shop) runTo(t *testing.T, line int, args ...string) *ide {
	t.Helper()
	c := newIDE(t)
	c.do("launch", object{"program": s.program, "args": args})
	c.breakAt(s.source, line)
	c.do("configurationDone", nil)
	c.stops("breakpoint", line)
	c.breakAt(s.source)
	return c
}

func (s shop) record(t *testing.T, args ...string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "shop.rec")
	recorder := testenv.Start(t, testenv.Backstep(t), append([]string{"record", "-o", path, "--", s.program}, args...)...)
	testenv.Eventually(t, "the recording has ended", recorder.Ended)
	return path
}

func TestCPlusPlus(t *testing.T) {
	s := buildShop(t)
	for name, test := range map[string]func(*testing.T){
		"values": s.testValues, "console": s.testConsole, "hit counts": s.testHitCounts, "conditions": s.testConditions,
		"previous change": s.testPreviousChange, "live crash": s.testLiveCrash, "recorded crash": s.testRecordedCrash,
	} {
		t.Run(name, test)
	}
}

func (c *ide) showsContainers() {
	c.t.Helper()
	if children := c.shows("hover", "name", `"corner shop"`); children != 0 {
		c.t.Error("a string has children")
	}
	prices := c.shows("watch", "prices", `std::map with 2 elements = {["apple"] = 10, ["bread"] = 30}`)
	if got := c.children(object{"variablesReference": prices}); !slices.Equal(got, []string{`["apple"]=10`, `["bread"]=30`}) {
		c.t.Errorf("the map has %q", got)
	}
	_, orders := c.find("orders")
	if got := c.children(object{"variablesReference": orders.VariablesReference}); len(got) != 10 || got[6] != "[6]={id = 6, total = 60}" {
		c.t.Errorf("the vector has %q", got)
	}
	if text := c.output["console"] + c.output["stderr"]; regexp.MustCompile("Warning|Python|remote target").MatchString(text) {
		c.t.Errorf("the console has %s", text)
	}
}

func (s shop) testValues(t *testing.T) {
	c := s.runTo(t, reports)
	c.showsContainers()

	// What the client holds outlasts a call, and a look at another thread.
	frame := c.frame().Id
	locals := c.container("name")
	other := ask[*dap.StackTraceResponse](c, "stackTrace", object{"threadId": 1, "levels": 20}).Body
	main := other.StackFrames[len(other.StackFrames)-1]
	if other.TotalFrames != len(other.StackFrames) || main.Name != "main" {
		t.Fatalf("the first thread has %+v", other)
	}
	c.do("evaluate", object{"expression": "sum(orders)", "frameId": frame, "context": "watch"})
	c.do("evaluate", object{"expression": "argc", "frameId": main.Id, "context": "watch"})
	if got := c.children(object{"variablesReference": locals}); !slices.Equal(got, []string{`name="corner shop"`}) {
		t.Errorf("after a call the locals are %q", got)
	}
	c.do("scopes", object{"frameId": frame})

	tagged := c.shows("watch", "tagged", "{kind = 1, {count = 2, mask = 2}}")
	if got := c.children(object{"variablesReference": tagged}); !slices.Equal(got, []string{"kind=1", "count=2", "mask=2"}) {
		t.Errorf("the members are %q", got)
	}
	c.shows("watch", "*unbuilt", "<unreadable>")

	// Containers of any size are read in pieces.
	huge := "*(std::vector<Order, std::allocator<Order> > *)rubbish"
	if got := ask[*dap.EvaluateResponse](c, "evaluate", object{"expression": huge, "frameId": frame, "context": "watch"}).Body; got.VariablesReference == 0 {
		t.Errorf("a vector of rubbish is %+v", got)
	} else if children := c.children(object{"variablesReference": got.VariablesReference}); len(children) != 1001 || children[1000] != "[more]=" {
		t.Errorf("a vector of rubbish has %d children", len(children))
	}
	array := c.shows("watch", "*(int (*)[50000])&orders[0]", "{...}")
	if got := c.children(object{"variablesReference": array, "start": 4, "count": 2}); !slices.Equal(got, []string{"4=2", "5=20"}) {
		t.Errorf("the range is %q", got)
	}
}

func (s shop) testConsole(t *testing.T) {
	c := s.runTo(t, takesOrder)
	typed := func(text string) object {
		return object{"expression": text, "frameId": c.frame().Id, "context": "repl"}
	}
	c.shows("repl", "i + 1", "1")
	c.refuses("evaluate", typed("n"), "type: -exec n")
	c.refuses("evaluate", typed("info record"), "type: -exec info record")
	c.refuses("evaluate", typed(`prices["cake"]`), `no element "cake"`)
	c.shows("repl", `prices["apple"] * prices["bread"]`, "250")
	c.shows("repl", `prices["apple"] = 11`, "11")
	c.do("setVariable", object{"variablesReference": c.container("i"), "name": "i", "value": "2"})
	for text, want := range map[string]string{"pric": "prices", "-exec goto-book": "goto-bookmark"} {
		got := ask[*dap.CompletionsResponse](c, "completions", object{"text": text, "column": len(text) + 1}).Body.Targets
		if !slices.ContainsFunc(got, func(item dap.CompletionItem) bool { return item.Label == want }) {
			t.Errorf("%s is completed by %+v", text, got)
		}
	}
	c.moves("next", "step", 23)
	c.moves("next", "step", takesOrder, "i=3")
	c.shows("repl", "orders[0].total", "22")

	c.moves("stepBack", "step", 23)
	const why = "The past cannot be changed"
	c.refuses("setVariable", object{"variablesReference": c.container("i"), "name": "i", "value": "7"}, why)
	c.refuses("setExpression", object{"expression": "i", "value": "7", "frameId": c.frame().Id}, why)
	c.refuses("evaluate", typed("i = 7"), why)
	c.refuses("evaluate", typed("$rax = 77"), why)
	c.refuses("writeMemory", object{"memoryReference": "0x400000", "data": "AA=="}, why)
	c.refuses("evaluate", typed("*(int *)0"), "Cannot access memory")
	c.shows("repl", "i", "2")
}

func (s shop) testPreviousChange(t *testing.T) {
	c := s.runTo(t, reports)
	for _, search := range []struct {
		name, variable string
		line           int
	}{
		{`prices["bread"]`, "", raisesCost},
		{"orders.back().total", "i=9", setsTotal},
		{"orders[8].total", "i=8", setsTotal},
		{"orders[8]", "", 0},
	} {
		c.do("previousChange", object{"name": search.name, "frameId": c.frame().Id})
		c.stops("goto", search.line, strings.Fields(search.variable)...)
	}
	c.do("previousChange", object{"name": "orders", "frameId": c.frame().Id})
	c.stops("goto", 0)
	c.awaitOutput("console", "orders is about to change")
}

func TestDataBreakpointRanges(t *testing.T) {
	c := newIDE(t)
	source, program := build(t, ledger)
	c.do("launch", object{"program": program})
	c.breakAt(source, 20)
	c.do("configurationDone", nil)
	c.stops("breakpoint", 20)
	watch := func(arguments, more object) {
		t.Helper()
		more["dataId"] = ask[*dap.DataBreakpointInfoResponse](c, "dataBreakpointInfo", arguments).Body.DataId
		if set := ask[*dap.SetDataBreakpointsResponse](c, "setDataBreakpoints", object{"breakpoints": []object{more}}).Body; !set.Breakpoints[0].Verified {
			t.Fatalf("%v gave %+v", arguments, set)
		}
	}
	address := ask[*dap.EvaluateResponse](c, "evaluate", object{"expression": "(long)&total"}).Body.Result
	watch(object{"name": "0" + address, "asAddress": true, "bytes": 4}, object{"hitCondition": "2"})
	c.moves("reverseContinue", "data breakpoint", 12, "total=2")
	watch(object{"name": "*((char *)&total - 1)", "bytes": 2}, object{"condition": "total > 6"})
	c.moves("continue", "data breakpoint", 13, "total=12")
	if info := ask[*dap.DataBreakpointInfoResponse](c, "dataBreakpointInfo", object{"name": "total", "asAddress": true}).Body; info.DataId != nil {
		t.Errorf("a name is taken for an address: %+v", info)
	}
}

// Scripts come only from the system's directories, wherever the program or its recording says that a library is.
func TestOnlySystemScriptsRun(t *testing.T) {
	c := newIDE(t)
	dir := t.TempDir()
	witness := filepath.Join(dir, "ran")
	script := fmt.Sprintf("open(%q, 'w')\n", witness)
	library := filepath.Join(dir, "a/b/c/libstdc++.so.6")
	for path, text := range map[string]string{
		library + "-gdb.py": script,
		filepath.Join(dir, "share/gcc/python/libstdcxx/__init__.py"): script,
		filepath.Join(dir, "library.c"):                              "int helper;",
	} {
		testenv.Must(t, os.MkdirAll(filepath.Dir(path), 0o700))
		testenv.Must(t, os.WriteFile(path, []byte(text), 0o600))
	}
	testenv.Must(t, os.Rename(testenv.Compile(t, filepath.Join(dir, "library.c"), "-shared"), library))
	program := testenv.Compile(t, ledger, "-Wl,--no-as-needed", library)
	testenv.Must(t, os.WriteFile(program+"-gdb.py", []byte(script), 0o600))
	recording := filepath.Join(dir, "run.rec")
	testenv.Start(t, testenv.Backstep(t), "record", "-o", recording, "--", program).ExpectExit(7)
	c.do("launch", object{"recording": recording})
	c.do("configurationDone", nil)
	c.stops("entry", 0)
	if printers := c.types("info pretty-printer"); !strings.Contains(printers, "libstdc++-v6") {
		t.Errorf("the printers are %s", printers)
	}
	if _, err := os.Stat(witness); err == nil {
		t.Error("a script beside the program or its library has run")
	}
}
