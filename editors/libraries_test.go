package editors_test

import (
	"strings"
	"testing"

	"github.com/backstep-dev/backstep/test/testenv"
)

func TestGoingBackOverLibraryLoads(t *testing.T) {
	inEachGDB(t, func(t *testing.T, gdb string) {
		argv := []string{testenv.Compile(t, "testdata/plugins.c", "-ldl")}
		for _, name := range strings.Fields("first second closed third fourth fifth sixth") {
			argv = append(argv, testenv.Compile(t, "testdata/plugins.c", "-shared", "-fPIC", "-DPLUGIN", "-DNAME="+name))
		}
		d := testenv.StartGDB(t, gdb, "-x", script(t), argv[0])
		d.Do("target remote " + testenv.StartStub(t, nil, argv...).Address)
		d.Script(`
			set breakpoint pending on
			break main
			break loaded
			continue => Breakpoint 1, main
			continue => Breakpoint 2, loaded
			tcatch unload
			reverse-continue => unloaded
			info address fifth => is a function
			info address sixth => No symbol
			continue => Breakpoint 2, loaded
			break closed
			reverse-continue => closed \(n=3\)
			info address third => No symbol
			info address second => is a function
			reverse-continue => Breakpoint 1, main
			info address second => No symbol
			delete 4
			continue => Breakpoint 2, loaded`)
		if stops := strings.Count(d.Do("with debug remote 1 -- reverse-continue"), "Sending packet: $bc"); stops == 0 || stops > 16 { // how many fewer depends on the checkpoints
			t.Errorf("going back over 16 hits of the loader's breakpoint took %d stops", stops)
		}
	})
}
