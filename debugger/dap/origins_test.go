package dap_test

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/backstep-dev/backstep/test/testenv"
)

type step struct {
	Kind, Moment string
	Line         int
}

func (c *ide) origin(arguments object, subject string) []step {
	c.t.Helper()
	var body struct {
		Subject string
		Chain   []step
	}
	testenv.Must(c.t, json.Unmarshal(ask[*customResponse](c, "origin", arguments).Body, &body))
	if !strings.HasPrefix(body.Subject, subject) || len(body.Chain) == 0 {
		c.t.Fatalf("the explanation is %+v, want one of %s", body, subject)
	}
	return body.Chain
}

func TestExplainCrash(t *testing.T) {
	c := newIDE(t)
	_, program := build(t, "../../examples/crasher.c")
	c.do("launch", object{"program": program})
	c.do("configurationDone", nil)
	c.stops("exception", 23)
	chain := c.origin(object{}, "order->customer is")
	c.do("goToPosition", object{"position": chain[1].Moment})
	c.stops("goto", 19)
	chain = c.origin(object{"variablesReference": c.container("text"), "name": "text"}, "text is")
	if last := chain[len(chain)-1]; last.Kind != "constant" || last.Line != 31 {
		t.Errorf("the chain is %+v", chain)
	}
	c.refuses("origin", object{"name": "i\nkill"}, "one line")
}

func TestOutputLeadsToItsWrite(t *testing.T) {
	c := newIDE(t)
	_, program := build(t, ledger)
	c.do("launch", object{"program": program})
	c.do("configurationDone", nil)
	c.stops("pause", 25)
	var body struct {
		Lines []struct{ Moment, Text string }
	}
	testenv.Must(t, json.Unmarshal(ask[*customResponse](c, "output", nil).Body, &body))
	if len(body.Lines) != 1 || body.Lines[0].Text != "total 12" {
		t.Fatalf("the output is %+v", body)
	}
	c.do("goToPosition", object{"position": body.Lines[0].Moment})
	c.stops("goto", 0)
	if name := c.frame().Name; !strings.Contains(name, "write") {
		t.Errorf("the line was written in %s", name)
	}
}
