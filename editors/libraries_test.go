package editors_test

import (
	"os/exec"
	"path/filepath"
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

// gdb takes a library with the same name and address for the same one, and the file on disk is another build.
func TestALibraryThatIsReloadedFromOnePath(t *testing.T) {
	inEachGDB(t, func(t *testing.T, gdb string) {
		sources := []string{"file"}
		hasXML := !strings.Contains(run(t, gdb, "--configuration"), "--without-expat") // else it takes no names from the stub
		if hasXML {
			sources = append(sources, "live")
		}
		for _, from := range sources {
			t.Run(from, func(t *testing.T) {
				dir := t.TempDir()
				argv := []string{testenv.Compile(t, "testdata/reloads.c", "-ldl"), filepath.Join(dir, "plugin.so")}
				for _, build := range []string{"1", "2", "3", "4"} {
					copied := filepath.Join(dir, build)
					run(t, "cp", testenv.Compile(t, "testdata/reloads.c", "-shared", "-fPIC", "-DBUILD="+build), copied)
					argv = append(argv, copied)
				}
				d := testenv.StartGDB(t, gdb, "-x", script(t), argv[0])
				if from == "live" {
					d.Do("target remote " + testenv.StartStub(t, nil, argv...).Address)
				} else {
					recording := filepath.Join(dir, "run.rec")
					run(t, append([]string{testenv.Backstep(t), "record", "-o", recording, "--"}, argv...)...)
					d.Do("set sysroot target:")
					d.Do("target remote | " + testenv.Backstep(t) + " replay - " + recording)
				}
				d.Script(`
					set breakpoint pending on
					break done
					continue => Breakpoint 1, done
					break plug
					reverse-continue => plug \(round=3\)
					print sizeof table => = 3\b
					reverse-continue => plug \(round=2\)
					print sizeof table => = 2\b
					reverse-continue => plug \(round=1\)
					print sizeof table => = 1\b`)
				if !hasXML {
					return
				}
				d.Script(`
					undo => plug \(round=2\)
					print sizeof table => = 2\b
					undo => plug \(round=3\)
					print sizeof table => = 3\b
					continue => Breakpoint 1, done`)
			})
		}
	})
}

func run(t *testing.T, argv ...string) string {
	t.Helper()
	output, err := exec.Command(argv[0], argv[1:]...).CombinedOutput()
	if err != nil {
		t.Fatalf("%q: %v\n%s", argv, err, output)
	}
	return string(output)
}
