package editors_test

import (
	"testing"

	"github.com/backstep-dev/backstep/test/testenv"
)

func TestLLDBGoesBack(t *testing.T) {
	t.Parallel()
	program := testenv.Compile(t, "testdata/ledger.c")
	stub := testenv.StartStub(t, []string{"--once"}, program)
	steps := []struct{ command, want string }{
		{"gdb-remote " + stub.Address, "stopped"},
		{"b 19", "Breakpoint 1"},
		{"continue", `ledger.c:19`},
		{"b add", "Breakpoint 2"},
		{"process continue -R", `breakpoint 2.1\s+frame #0: \S+ ledger.add\(amount=3\)`},
		{"p total", `\(int\) 6\n`},
		{"process continue -R", `add\(amount=2\)`},
		{"breakpoint delete 2", "deleted"},
		{"process continue -F", `ledger.c:19`},
		{"watchpoint set variable total", "Watchpoint created"},
		{"process continue -R", `watchpoint 1\s+frame #0: \S+ ledger.add\(amount=3\) at ledger.c:12`},
		{"p total", `\(int\) 6\n`},
		{"watchpoint delete 1", "deleted"},
		{"process continue -R", "history boundary"},
	}
	args := []string{"--no-lldbinit", "--batch", program}
	for _, step := range steps {
		args = append(args, "-o", step.command)
	}
	lldb := testenv.Start(t, testenv.LLDB21(t), args...)
	for _, step := range steps {
		lldb.Expect(step.want)
	}
}
