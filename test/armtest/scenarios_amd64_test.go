package armtest

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/backstep-dev/backstep/test/armguest"
	"github.com/backstep-dev/backstep/test/inferiortest"
	"github.com/backstep-dev/backstep/test/testenv"
)

var scenarios = flag.String("scenarios", "", "run only the scenarios that match this")

func runScenarios(t *testing.T, g armguest.Guest, flags ...string) {
	source := filepath.Join(t.TempDir(), "scenarios.c")
	testenv.Must(t, os.WriteFile(source, inferiortest.Source, 0o600))
	program := g.Put(t, g.Compile(t, source, append(flags, inferiortest.Flags...)...))
	tests := g.Put(t, g.Machine.Go(t, "native.test", "test", "-c", "../../inferior/native"))
	output := g.Must(t, fmt.Sprintf("%s -test.v -patience 2m -test.run %s -program %s", tests, armguest.Quote("^TestScenarios$/"+*scenarios), program))
	if !strings.Contains(output, "--- PASS: TestScenarios/") || strings.Contains(output, "--- SKIP") {
		t.Errorf("not all were run:\n%s", output)
	}
	t.Log(output)
}

func TestScenarios(t *testing.T) {
	armguest.Each(t, armguest.Kinds, func(t *testing.T, g armguest.Guest) { runScenarios(t, g) })
}

// The 32-bit programs above are Thumb-2.
func TestScenariosInARMCode(t *testing.T) {
	armguest.Each(t, []armguest.Kind{armguest.ARMHF}, func(t *testing.T, g armguest.Guest) { runScenarios(t, g, "-marm") })
}
