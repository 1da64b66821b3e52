package transparencytest

import (
	"encoding/json"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/backstep-dev/backstep/test/testenv"
)

const (
	python = "/usr/bin/python3"
	// suitePatience is for a whole module's suite, some of which sleep for a minute.
	suitePatience = 5 * time.Minute
)

var pythonModules = []string{"os", "signal", "subprocess", "select", "socket", "mmap", "threading"}

// pythonModes have backstep's arguments. The traced function is reached at each OSError.
var pythonModes = map[string][]string{
	"native": nil,
	"record": {"record", "-o", "../recording", "--"},
	"trace":  {"trace", "-o", "../trace", "--engine=ptrace", "-b", "PyErr_SetFromErrnoWithFilenameObjects", "--"},
}

// verdict is how one of CPython's tests ended: passed, skipped or failed.
type verdict struct{ Kind, Details string }

func TestCPython(t *testing.T) {
	if os.Getenv("BACKSTEP_TEST_CPYTHON") == "" {
		t.Skip("these suites take minutes: set BACKSTEP_TEST_CPYTHON=1")
	}
	if _, err := os.Stat("/usr/lib/python3.11/test/test_os.py"); err != nil {
		testenv.Unavailable(t, "CPython's tests are missing: apt-get install libpython3.11-testsuite")
	}
	for _, module := range pythonModules {
		t.Run(module, func(t *testing.T) {
			t.Parallel()
			differences := compareSuite(t, "test.test_"+module)
			// Many of the tests are timed, and so can fail in any mode on a busy machine.
			for _, name := range slices.Sorted(maps.Keys(differences)) {
				t.Logf("%s is run again, by itself: %s", name, differences[name])
				for _, difference := range compareSuite(t, name) {
					t.Errorf("%s: %s", name, difference)
				}
			}
		})
	}
}

// compareSuite runs a module or a test in all modes at once, since it mostly sleeps. It describes each test that ends otherwise than natively.
func compareSuite(t *testing.T, suite string) map[string]string {
	var all sync.WaitGroup
	var mu sync.Mutex
	verdicts := map[string]map[string]verdict{}
	for mode := range pythonModes {
		all.Go(func() {
			t.Run(mode, func(t *testing.T) {
				found := runSuite(t, mode, suite)
				mu.Lock()
				defer mu.Unlock()
				verdicts[mode] = found
			})
		})
	}
	all.Wait()
	differences := map[string]string{}
	for mode, found := range verdicts {
		for name, want := range verdicts["native"] {
			if got := found[name]; got.Kind != want.Kind {
				differences[name] += mode + " gives " + got.Kind + ", and native " + want.Kind + "\n" + got.Details + want.Details
			}
		}
	}
	return differences
}

func runSuite(t *testing.T, mode, suite string) map[string]verdict {
	r := newRun(t, python, "")
	r.patience = suitePatience
	r.env = append(r.env, "HOME="+r.path("cwd"), "TMPDIR="+r.path("cwd"), "LC_ALL=C.UTF-8")
	r.isolate()
	// Root's tests would need more ids than one.
	argv := []string{"unshare", "--map-user=1000", "--map-group=1000", "env", "--default-signal"}
	if mode != "native" {
		argv = slices.Concat(argv, []string{r.backstep}, pythonModes[mode])
	}
	r.wait(r.start(append(argv, python, r.sandbox.CopyIn("testdata/cpython.py"), suite, r.path("results"))...))
	results, err := os.ReadFile(r.path("results"))
	if err != nil {
		t.Fatalf("the suite did not finish:\n%s", r.lastOutput())
	}
	var verdicts map[string]verdict
	testenv.Must(t, json.Unmarshal(results, &verdicts))
	counts := map[string]int{}
	for name, v := range verdicts {
		counts[v.Kind]++
		if v.Kind == "failed" {
			t.Logf("%s: %s", name, v.Details)
		}
	}
	t.Log(counts)
	if mode == "native" && strings.Count(suite, ".") == 1 && counts["passed"] == 0 {
		t.Error("no test of the module passed")
	}
	if mode == "record" {
		r.verify()
	}
	return verdicts
}
